"""Distributional heads, Munchausen's terms, ensembles and noisy layers, against values worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from steadyq.agent.policy import inverse_cdf
from steadyq.nn.distributions import (
    CategoricalHead,
    ImplicitQuantileHead,
    LevelWeights,
    QuantileHead,
    projected,
    quantile_loss,
)
from steadyq.nn.ensemble import EnsembleHead, Prior
from steadyq.nn.heads import HeadInput, ScalarHead, Step
from steadyq.nn.layers import Dense
from steadyq.nn.munchausen import MunchausenHead
from steadyq.streams import Stream

from probes import box_spec, resolve

KEY = Stream.DROPOUT.key(0)
FIRST, SECOND = jnp.array([0]), jnp.array([1])
HALVED = Step(jnp.ones(1), jnp.full(1, 0.5))  # the target is 1 + return / 2


def predict(head, outputs, low=0, high=100, **given):
    """For one state."""
    outputs = jnp.float32(outputs).reshape(1, -1)
    return head.predict(HeadInput([outputs], return_range=jnp.float32([low, high]), **given))


@pytest.mark.parametrize(
    ("moved", "shares"), [(0.75, [0, 0.25, 0.75]), (0, [0, 1, 0]), (1, [0, 0, 1]), (-7, [1, 0, 0])]
)
def test_c51_shares_a_moved_atom_between_its_neighbours(moved, shares):
    assert projected(jnp.float32([[moved]]), jnp.ones((1, 1)), jnp.float32([-1, 0, 1])).tolist() == [shares]


@given(st.lists(st.tuples(st.floats(-3, 7), st.floats(0.01, 1)), min_size=4, max_size=4))
def test_the_projection_keeps_the_mass_and_the_mean(atoms):
    (values, mass), support = np.float32(atoms).T, np.linspace(-3, 7, 6, dtype=np.float32)
    (shares,) = np.float64(projected(values[None], mass[None], support))
    assert (shares.sum(), shares @ support) == pytest.approx((mass.sum(), mass @ values), abs=1e-4)


def test_c51_by_hand():
    head = CategoricalHead(2, atoms=3)  # for returns from 0 to 10, the atoms are −1, 5 and 11
    prediction = predict(head, np.log([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]]), high=10)
    np.testing.assert_allclose(head.q_values(prediction), [[3.5, 6.5]], rtol=1e-6)
    target = head.target(HALVED, prediction, prediction)  # the second action's atoms move to 0.5, 3.5 and 6.5
    np.testing.assert_allclose(target.atoms, [[0.25, 0.625, 0.125]], rtol=1e-6)
    loss, error, priority = head.loss(prediction, FIRST, target, 1.0)
    assert (loss.item(), error.item()) == pytest.approx((1.75 * np.log(2), 3.5 - 4.25), rel=1e-5)
    assert priority == loss


def test_the_quantile_loss_by_hand():
    def loss(u):
        return quantile_loss(jnp.zeros((1, 1)), jnp.full((1, 1), u), np.float32([0.25]))[0]

    assert [loss(u) for u in (-2.0, 2.0, 0.5)] == [1.125, 0.375, 0.03125]
    assert [jax.grad(loss)(u) for u in (-2.0, 2.0, 0.5)] == [-0.75, 0.25, 0.125]


def test_quantile_regression_by_hand():
    head = QuantileHead(2, atoms=2)  # at levels 0.25 and 0.75
    prediction = predict(head, [[1, 101], [-2, 200]])  # the first action's span of 100 makes κ = 1
    target = head.target(HALVED, prediction, prediction)
    assert (head.q_values(prediction).tolist(), target.atoms.tolist()) == ([[51, 99]], [[0, 101]])
    loss, error, _ = head.loss(prediction, FIRST, target, 1.0)
    assert (loss.item(), error.item()) == pytest.approx(((0.75 * 0.5 + 0.25 * 99.5 + 0.25 * 100.5) / 4, 0.5))


def test_the_next_distribution_follows_the_rule_and_the_mask():
    def atoms(rule, mask=None):
        head, step = QuantileHead(2, rule=rule, atoms=2), HALVED._replace(mask=mask)
        return head.target(step, predict(head, [[9, 9], [0, 0]]), predict(head, [[1, 3], [-2, 10]])).atoms[0]

    assert atoms("max").tolist() == [0, 6]
    assert atoms("double").tolist() == atoms("max", jnp.array([[True, False]])).tolist() == [1.5, 2.5]
    assert atoms("max", jnp.array([[False, False]])).tolist() == [1, 1]


def test_iqn_matches_float64_and_draws_a_level_from_each_share():
    head, rng = ImplicitQuantileHead(2, atoms=4), np.random.default_rng(0)
    weights = LevelWeights(*(np.float32(rng.normal(size=x.shape)) for x in head.init(KEY)))
    features = rng.normal(size=head.outputs)

    def expected(levels):
        cosines = np.cos(np.pi * np.outer(levels, range(64)))
        return ((np.maximum(cosines @ weights.embedding + weights.bias, 0) * features) @ weights.readout).T

    midpoints = expected([0.125, 0.375, 0.625, 0.875])
    np.testing.assert_allclose(
        predict(head, features, weights=weights).detail.fitted[0], midpoints, atol=0.01
    )
    drawn = predict(head, features, weights=weights, key=KEY)
    assert (
        np.int32(4 * drawn.detail.levels).tolist() == [0, 1, 2, 3] != (4 * drawn.detail.levels - 0.5).tolist()
    )
    np.testing.assert_allclose(drawn.detail.fitted[0], expected(np.float64(drawn.detail.levels)), atol=0.01)
    np.testing.assert_allclose(head.q_values(drawn)[0], midpoints.mean(1), atol=0.01)


def test_quantiles_are_read_from_unsorted_atoms():
    found = inverse_cdf(np.array([5, -1, 2]), np.array([0.5, 0.2, 0.3]), np.array([0, 0.19, 0.21, 0.51, 1]))
    assert found.tolist() == [-1, -1, 2, 5, 5]


@pytest.mark.parametrize("scale", [1.0, 1e3])
def test_munchausen_by_hand(scale):
    """The last three outputs are the entropy to come, in units of 100 × (1 − α) × τ = 5."""
    head = MunchausenHead(ScalarHead(3), 0.9, 0.5)
    now = predict(head, [1, 0.5, -9, 0.1, 0.1, 0.1], reward_scale=scale)
    following = predict(head, [2, 2, 2, 0.2, 0.2, 0.2], reward_scale=scale)
    log_policy, entropy = 0.5 * special.log_softmax([2, 1, -18]), 0.5 * np.log(3)
    for action, (fitted, bonus) in enumerate([(1, log_policy[0]), (0.5, log_policy[1]), (-9, -1)]):
        step = Step(jnp.full(1, scale), jnp.full(1, 0.5), None, jnp.array([action]), lambda: now)
        expected = 1 + 0.9 * bonus + 0.5 * (2 + entropy), 0.5 * (0.1 * entropy + 1)
        np.testing.assert_allclose(np.ravel(head.target(step, None, following)) / scale, expected, rtol=1e-5)
        assert head.q_values(now)[0, action] / scale == pytest.approx(fitted - 0.9 * bonus - 0.5, rel=1e-5)


def test_munchausen_leaves_illegal_actions_out_of_its_policy():
    head = MunchausenHead(ScalarHead(2), 0.9, 0.03)
    one, none = (predict(head, [1, 9, 0, 0], mask=jnp.array([[legal, False]])) for legal in (True, False))
    assert (one.value[0], one.bonus[0, 0], one.entropy[0], one.q[0, 0]) == (1, 0, 0, 1)
    assert np.isfinite(none.bonus).all()


def test_each_member_of_an_ensemble_acts_alone_and_fits_its_own_target():
    head = EnsembleHead(ScalarHead(2), 2)
    prediction = predict(head, [[1, 4], [3, 0]])
    assert head.q_values(prediction).tolist() == [[2, 2]]
    assert [head.acting_q(prediction, jnp.array([n])).tolist() for n in (1, 2)] == [[[1, 4]], [[3, 0]]]
    assert not head.is_greedy(prediction, FIRST, None)
    assert head.is_greedy(prediction, FIRST, jnp.array([[True, False]]))
    target = head.target(HALVED, prediction, prediction)
    assert target.tolist() == [[3, 2.5]]
    assert np.ravel(head.loss(prediction, SECOND, target, 1.0)).tolist() == [3.625, -0.75, 1.75]


def test_a_prior_has_the_size_that_is_asked_for():
    prior = Prior(box_spec((50,), 2), 500, 3.0, KEY)
    assert prior(jax.random.normal(jax.random.key(0), (500, 50))).std() == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 9), (9, 4)])
def test_a_noisy_layer_has_factorised_noise(inputs, outputs):
    layer = Dense(resolve("noisy", {}), inputs, outputs, KEY)
    drawn, sigma = jax.vmap(layer.perturbed)(jax.random.split(KEY, 20_000)), 0.5 / np.sqrt(inputs)
    stored = np.float64(drawn.stored - layer.stored[None]) / sigma
    weight, bias = (
        stored.mT if layer.transposed else stored,
        np.float64(drawn.bias - layer.bias[None]) / sigma,
    )
    # The mean of f(ε)² is that of |ε|, √(2 / π).
    assert (weight.mean(), weight.var(), bias.var()) == pytest.approx(
        (0, 2 / np.pi, np.sqrt(2 / np.pi)), abs=0.02
    )
    of_inputs = weight[0] / bias[0]
    np.testing.assert_allclose(of_inputs, np.tile(of_inputs[:, :1], outputs), atol=1e-3)
