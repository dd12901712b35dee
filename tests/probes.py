"""Tiny environments whose right answers are known, and shortcuts for training on them."""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from steadyq.agent.policy import Cuts, Origin, Policy, Score
from steadyq.agent.replay import Transition
from steadyq.config.methods import SettingLayers
from steadyq.envs.base import JaxEnv
from steadyq.envs.reading import ObservationReader
from steadyq.envs.spaces import EnvSpec
from steadyq.envs.tasks import open_task
from steadyq.nn.network import abstract_q_function
from steadyq.nn.weights import weights_of
from steadyq.planning.plan import plan
from steadyq.planning.study import compare
from steadyq.training.loop import train_seeds

SMALL = {"steps": 300, "learning_starts": 50, "hidden": (16, 16), "batch_size": 16, "eval_episodes": 2}
TABULAR = {"steps": 400, "eval_every": 400, "eval_episodes": 2}


class Treadmill(JaxEnv):
    """Every step pays 1. An episode terminates after `length` steps, or is cut at the time limit."""

    max_episode_steps: int = eqx.field(static=True)
    length: int = eqx.field(static=True, default=10**6)
    shows_time: bool = eqx.field(static=True, default=False)

    observation_space = property(lambda self: gym.spaces.Box(0, np.inf, (1,)))
    action_space = property(lambda self: gym.spaces.Discrete(2))

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return state + 1, jnp.float32(1), state + 1 >= self.length

    def observe(self, state):
        return jnp.float32([state * self.shows_time])


class Clock(gym.Env):
    """Pays `reward` a step and truncates by itself after `length`. It counts the steps taken beyond that."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    overrun = 0

    def __init__(self, length=10, reward=1.0):
        self.length, self.reward = length, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        Clock.overrun += self.time > self.length
        return 0, self.reward, False, self.time >= self.length, {}


def box_spec(shape, actions, dtype=np.float32, masked=False):
    return EnvSpec.of(gym.spaces.Box(0, 100, shape, dtype), gym.spaces.Discrete(actions), masked)


def read(spec, observation, mask=None):
    return ObservationReader(spec)(observation, mask)


def resolve(method, explicit, task_defaults=None):
    return SettingLayers.of(method, explicit).merged(task_defaults or {}).checked()


def planned(env, methods, seeds, settings):
    return plan(compare(env, methods, tuple(range(seeds)), settings))


def one_step(observation, action, reward, next_observation, terminated=False, done=False, non_greedy=False):
    """A transition of a single environment."""
    step = Transition(observation, action, np.float32(reward), next_observation, terminated, done, non_greedy)
    return jax.tree.map(lambda x: jnp.asarray(x)[None], step)


def agent_of(driver):
    return jax.tree.map(lambda x: x[0], driver.state.agent)


def small(method="dqn", **changes):
    return resolve(method, SMALL | changes)


def random_policy(settings, spec):
    rng, shapes = np.random.default_rng(0), weights_of(abstract_q_function(settings, spec))
    weights = {name: np.float32(rng.normal(size=x.shape)) for name, x in shapes.items()}
    return Policy(settings, spec, weights, Origin("", "", "", 0, ""), Score(0, 0, 1), list, Cuts(1, 0))


def tabular(**changes):
    return resolve("q-learning", TABULAR | changes)


def run(env, settings, seed=0, **options):
    """Train one seed in this process."""
    return train_seeds(open_task(env, settings), settings, [seed], **options)[0]


def metrics(env, settings, seed=0):
    return pd.DataFrame(run(env, settings, seed).history.metrics)
