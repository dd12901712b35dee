"""The parts that adapt to the task, in whole runs."""

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest

from steadyq.envs.base import JaxEnv

from probes import Treadmill, metrics, resolve, run

FAST = {"hidden": (64, 64), "train_every": 8, "batch_size": 128, "target_rate": 0.2, "learning_rate": 5e-3}
FAST |= {"num_envs": 16, "eval_every": 50_000, "exploration_hold": 4, "exploration_fraction": 0.4}


@pytest.mark.long
def test_values_are_right_at_the_end_with_all_of_them():
    changes = {"center_values": True, "discount_warmup": 0.35, "novelty_bonus": 150, "gamma": 0.9}
    settings = resolve("steady+adaptive", FAST | changes | {"steps": 20_000, "eval_every": 20_000})
    assert metrics(Treadmill(50), settings).q_mean.item() == pytest.approx(10, abs=0.05)


@pytest.mark.long
@pytest.mark.parametrize(("bonus", "expected"), [(0, 0), (150, 0.99)])
def test_the_bonus_finds_the_treasure_of_deep_sea(bonus, expected):
    changes = {"novelty_bonus": bonus, "center_values": True, "discount_warmup": 0.35, "eval_episodes": 1}
    settings = resolve("steady+dueling", FAST | changes)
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
    def first_layer(method):
        arrays = run(Guess(), resolve(method, FAST)).weights
        return {name.removeprefix("params.torso.layers.0."): x for name, x in arrays.items()}

    plain, adaptive = first_layer("steady"), first_layer("steady+adaptive")
    shares = [np.square(x["stored"][0]).sum() / np.square(x["stored"]).sum() for x in (plain, adaptive)]
    assert shares[1] > 2 * shares[0]
    alpha = jax.nn.sigmoid(adaptive["dropout.logit_alpha"][0])
    assert np.median(alpha[1:]) > 2 * alpha[0]
