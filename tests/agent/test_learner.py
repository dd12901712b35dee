import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from steadyq.agent.adam import Adam
from steadyq.agent.learner import Learner, loss, targets, update
from steadyq.agent.replay import Batch
from steadyq.envs.spaces import Observation
from steadyq.methods import resolve
from steadyq.nn.network import QNetwork
from steadyq.nn.random import Stream

import reference
from probes import box_interface
from reference import flat, layers_of, relative_error

INTERFACE = box_interface((8,), 4)
KEY = Stream.DROPOUT.key(0)


def problem(method="dqn", **changes):
    """Real sizes: 128 × 128 and a batch of 64, with a target network that differs from the online one."""
    settings = resolve(method, changes)
    online, target = (QNetwork(settings, INTERFACE, Stream.WEIGHTS.key(seed)) for seed in (0, 1))
    rng = np.random.default_rng(0)
    batch = Batch(
        observation=Observation((jnp.float32(rng.normal(size=(64, 8))),)),
        action=jnp.int32(rng.integers(4, size=64)),
        reward=jnp.float32(rng.normal(size=64)),
        discount=jnp.float32(0.99 * (rng.random(64) > 0.2)),
        successor=Observation((jnp.float32(rng.normal(size=(64, 8))),)),
    )
    return settings, Learner.start(online)._replace(target=target), batch


def noises_of(network, key):
    """The factors that each layer's dropout draws under this key."""
    return [
        np.float64(layer.dropout(jnp.ones((64, len(layer.weight))), jax.random.fold_in(key, depth)))
        if layer.dropout
        else 1.0
        for depth, layer in enumerate(network.layers)
    ]


def jitted_loss_and_gradient(settings, learner, batch):
    return jax.jit(jax.value_and_grad(loss))(learner.online, settings, batch, targets(learner, batch), KEY)


@pytest.mark.parametrize(
    ("method", "kind"), [("dqn", "squared"), ("dqn", "huber"), ("standard", "squared"), ("gaussian", "huber")]
)
def test_loss_and_gradient_match_float64(method, kind):
    settings, learner, batch = problem(method, loss=kind)
    value, gradient = jitted_loss_and_gradient(settings, learner, batch)
    expected, expected_gradient, _ = reference.loss_and_gradient(
        layers_of(learner.online),
        layers_of(learner.target),
        batch,
        kind == "huber",
        noises_of(learner.online, KEY),
    )
    assert value == pytest.approx(expected, rel=1e-5)
    assert relative_error(flat(layers_of(gradient)), flat(expected_gradient)) < 1e-5


def test_variational_loss_and_alpha_gradient_match_float64():
    settings, learner, batch = problem(
        "variational", kl_weight=1e-3, input_dropout_rate=0.2, dropout_rate=0.2
    )
    value, gradient = jitted_loss_and_gradient(settings, learner, batch)
    noises = noises_of(learner.online, KEY)
    td_loss, _, by_noise = reference.loss_and_gradient(
        layers_of(learner.online), layers_of(learner.target), batch, noises=noises
    )
    assert value == pytest.approx(td_loss + 1e-3 * (8 + 128) * 0.733210, rel=1e-5)

    alpha = 0.25
    kl_slope = -(0.5 / alpha + 1.16145124 - 2 * 1.50204118 * alpha + 3 * 0.58629921 * alpha**2)
    for depth in 0, 1:
        by_alpha = (by_noise[depth] * (noises[depth] - 1) / (2 * alpha)).sum(0) + 1e-3 * kl_slope
        actual = gradient.layers[depth].dropout.logit_alpha
        assert relative_error(np.float64(actual), by_alpha * alpha * (1 - alpha)) < 1e-4


def test_whole_updates_match_float64():
    settings, learner, batch = problem()
    mean = square = 0.0
    for count in 1, 2, 3:
        online, target = layers_of(learner.online), layers_of(learner.target)
        gradient = flat(reference.loss_and_gradient(online, target, batch)[1])
        expected, mean, square = reference.adam(flat(online), gradient, mean, square, count, 5e-4)
        learner = jax.jit(update)(settings, learner, batch, count, KEY)
        moved = flat(layers_of(learner.online)) - flat(online)
        assert relative_error(moved, expected - flat(online)) < 1e-3
        np.testing.assert_allclose(
            flat(layers_of(learner.target)), 0.99 * flat(target) + 0.01 * expected, atol=1e-7
        )


def test_adam_equals_optax_where_epsilon_matters():
    gradients = jnp.float32(np.random.default_rng(0).normal(size=(20, 3)) * [1e-9, 1e-7, 1])
    ours = theirs = jnp.zeros(3)
    optimizer, state = optax.adam(0.1), Adam.start(ours)
    their_state = optimizer.init(theirs)
    for gradient in gradients:
        ours, state = state.step(ours, gradient, 0.1)
        change, their_state = optimizer.update(gradient, their_state)
        theirs += change
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_only_the_fitted_prediction_is_noisy():
    settings, learner, batch = problem("standard", dropout_rate=0.5, input_dropout_rate=0.5)
    _, plain, _ = problem()
    wanted = targets(learner, batch)
    np.testing.assert_array_equal(wanted, targets(plain, batch))
    np.testing.assert_array_equal(learner.online(batch.observation), plain.online(batch.observation))
    first, second = (loss(learner.online, settings, batch, wanted, Stream.DROPOUT.key(0, n)) for n in (1, 2))
    assert first != second


def test_a_fixed_rate_is_not_trained():
    settings, learner, batch = problem("gaussian", dropout_rate=0.2)
    assert update(settings, learner, batch, 1, KEY).online.layers[1].dropout.rate == np.float32(0.2)


def test_an_illegal_action_is_never_in_a_target():
    _, learner, batch = problem()
    tempting = eqx.tree_at(lambda net: net.layers[-1].bias, learner.target, jnp.array([[1e6, 0, 0, 0]]))
    mask = np.tile([False, True, True, True], (64, 1))
    mask[0] = False  # as some environments give at the end
    wanted = targets(
        learner._replace(target=tempting), batch._replace(successor=batch.successor._replace(mask=mask))
    )
    legal_best = np.where(mask.any(1), tempting(batch.successor)[:, 1:].max(1), 0)
    np.testing.assert_allclose(wanted, batch.reward + batch.discount * legal_best, atol=1e-6)
