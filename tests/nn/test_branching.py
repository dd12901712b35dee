"""The branched head, against a search through all combinations."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyq.agent.imitation import Margin
from steadyq.nn.branching import BranchedHead, ChoiceWeights, combination_values
from steadyq.nn.heads import HeadInput, Prediction, ScalarHead, Step

COUNTS = 3, 2, 4
COMBINATIONS = np.array(list(product(*map(range, COUNTS))))
HEAD = BranchedHead(COUNTS, double=True)


def random_prediction(seed, mask):
    """The same state in a row for each combination."""
    rng = np.random.default_rng(seed)
    weights = ChoiceWeights(*(jnp.float32(rng.normal(size=x.shape)) for x in HEAD.init(jax.random.key(0))))
    outputs = jnp.float32(np.tile(rng.normal(size=HEAD.outputs), (len(COMBINATIONS), 1)))
    return HEAD.predict(HeadInput([outputs], weights, 2.0, mask))


def random_mask(seed):
    draws = np.random.default_rng(seed).random((3, 4)) * HEAD.legal(None)
    return np.tile(draws >= 0.5 * draws.max(-1, keepdims=True), (len(COMBINATIONS), 1, 1))


@pytest.mark.parametrize(("seed", "masked"), list(product(range(3), [False, True])))
def test_the_greedy_action_and_its_value_are_the_best_of_all_legal_combinations(seed, masked):
    mask = random_mask(seed) if masked else None
    prediction = random_prediction(seed, mask)
    legal = HEAD.legal(mask)[0][range(3), COMBINATIONS].all(1)
    values, q = np.where(legal, HEAD.value(prediction, COMBINATIONS), -np.inf), HEAD.q_values(prediction)
    np.testing.assert_allclose(combination_values(prediction, COUNTS)[0][legal], values[legal], atol=1e-4)
    best = COMBINATIONS[values.argmax()]
    assert HEAD.greedy(q, mask)[0].tolist() == best.tolist()
    np.testing.assert_allclose(HEAD.best_value(q, mask)[0], values.max(), atol=1e-5)
    for branch, choice in np.argwhere(HEAD.legal(mask)[0]):
        begins_so = (COMBINATIONS[:, : branch + 1] == [*best[:branch], choice]).all(1)
        np.testing.assert_allclose(q[0, branch, choice], values[begins_so].max(), atol=1e-4)

    other, ones = random_prediction(seed + 10, mask), jnp.ones(len(COMBINATIONS))
    double = HEAD.target(Step(ones, 0.5 * ones, mask), prediction, other)[0]
    np.testing.assert_allclose(double, 1 + 0.5 * HEAD.value(other, COMBINATIONS)[values.argmax()], atol=1e-5)
    plain = BranchedHead(COUNTS, double=False).target(Step(ones, 0.5 * ones, mask), other, prediction)[0]
    np.testing.assert_allclose(plain, 1 + 0.5 * values.max(), atol=1e-5)


def test_a_tiny_advantage_still_decides_beside_a_huge_value():
    prediction = random_prediction(0, None)
    huge = prediction._replace(value=prediction.value + 1e9)
    np.testing.assert_array_equal(*(HEAD.greedy(HEAD.q_values(x), None) for x in (prediction, huge)))


def test_the_margin_loss_by_hand():
    q, first = jnp.float32([[1, 2], [3, 2], [1, 2]]), jnp.zeros(3, int)
    mask = jnp.array([[True, True], [True, True], [True, False]])
    losses = Margin(0.8, jnp.ones(3)).loss(ScalarHead(2), Prediction(q), first, mask, 1.0)
    np.testing.assert_allclose(losses, [1.8, 0, 0], atol=1e-6)
