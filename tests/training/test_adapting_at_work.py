"""The parts that adapt to the task, in whole runs."""

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest

from steadyq.envs.base import JaxEnv

from probes import Treadmill, metrics, resolve, run

ONCE = {"eval_every": 50_000, "num_envs": 16}


@pytest.mark.long
def test_values_are_right_at_the_end_with_all_of_them():
    settings = resolve("steady", ONCE | {"gamma": 0.9, "steps": 20_000, "eval_every": 20_000})
    assert metrics(Treadmill(50), settings).q_mean.item() == pytest.approx(10, abs=0.05)


@pytest.mark.long
@pytest.mark.parametrize(("bonus", "expected"), [(0, 0), (80, 0.99)])
def test_the_bonus_finds_the_treasure_of_deep_sea(bonus, expected):
    settings = resolve("steady", ONCE | {"novelty_bonus": bonus, "eval_episodes": 1})
    returns = [metrics("steadyq/DeepSea-v0", settings, seed).eval_return.item() for seed in range(3)]
    assert np.median(returns) == pytest.approx(expected, abs=0.02)


class Guess(JaxEnv):
    """The first of 20 features says which action earns 1 more, and the reward is noisy."""

    max_episode_steps: int = eqx.field(static=True, default=1)
    observation_space = property(lambda self: gym.spaces.Box(-np.inf, np.inf, (20,)))
    action_space = property(lambda self: gym.spaces.Discrete(2))

    def reset(self, key):
        return jax.random.normal(key, (20,))

    def step(self, state, action, key):
        return state, (action == (state[0] > 0)) + 3 * jax.random.normal(key), True


@pytest.mark.long
def test_adaptive_dropout_finds_the_features_that_do_not_matter():
    def first_layer(dropout):
        arrays = run(Guess(), resolve("steady", ONCE | {"dropout": dropout})).weights
        return {name.removeprefix("params.torso.layers.0."): x for name, x in arrays.items()}

    plain, adaptive = first_layer("none"), first_layer("adaptive")
    shares = [np.square(x["stored"][0]).sum() / np.square(x["stored"]).sum() for x in (plain, adaptive)]
    assert shares[1] > 2 * shares[0]
    alpha = jax.nn.sigmoid(adaptive["dropout.logit_alpha"][0])
    assert np.median(alpha[1:]) > 2 * alpha[0]
