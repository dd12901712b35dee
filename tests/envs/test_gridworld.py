import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyq.envs.exact import Model, optimal_values
from steadyq.envs.gridworld import Gridworld

KEY = jax.random.key(0)
UP, RIGHT, DOWN, LEFT = range(4)


@pytest.mark.parametrize(("gamma", "value"), [(0.9, -4.738734), (0.99, -5.861400), (1, -6)])
def test_value_of_the_start(gamma, value):
    grid = Gridworld()
    assert optimal_values(grid.model(), gamma)[grid.reset(KEY)] == pytest.approx(value, abs=1e-6)


@given(st.integers(2, 12), st.floats(0.1, 0.99))
def test_values_follow_from_the_distance_to_the_goal(size, gamma):
    values = optimal_values(Gridworld(size).model(), gamma)
    penalised_moves = np.add.outer(np.arange(size), np.arange(size)).ravel() - 1
    expected = gamma**penalised_moves - (1 - gamma**penalised_moves) / (1 - gamma)
    np.testing.assert_allclose(values[1:], expected[1:], atol=1e-9)


def test_a_walk_from_corner_to_corner():
    grid = Gridworld()
    state, trail = grid.reset(KEY), []
    for action in [UP, RIGHT, *[DOWN] * 4, *[LEFT] * 4]:
        state, reward, terminated = grid.step(state, action, KEY)
        trail.append((*grid.observe(state).tolist(), float(reward), bool(terminated)))
    assert trail[:3] == [(4, 4, -1, False), (4, 4, -1, False), (4, 3, -1, False)]
    assert trail[-2:] == [(1, 0, -1, False), (0, 0, 1, True)]
    assert grid.ceiling() == sum(reward for *_, reward, _ in trail[2:])


def test_reward_noise_has_the_stated_sd():
    grid = Gridworld(reward_noise=2)
    rewards = jax.vmap(lambda key: grid.step(grid.reset(key), DOWN, key)[1])(jax.random.split(KEY, 20_000))
    assert (rewards.mean(), rewards.std()) == pytest.approx((-1, 2), abs=0.05)


def test_values_that_grow_without_end_are_not_reported(monkeypatch):
    monkeypatch.setattr("steadyq.envs.exact.MAX_SWEEPS", 1_000)
    one = np.ones((1, 1, 1))
    assert optimal_values(Model(one, np.zeros_like(one, int), one, one == 0), gamma=1) is None
