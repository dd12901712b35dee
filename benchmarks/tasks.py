"""Small tasks that each need one ability: many branches, branches that agree, memory, or a sense of risk."""

import time

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import steadyq
from steadyq.envs.cartpole import CartPole


class Pairs(steadyq.JaxEnv):
    """One step. Branch i is paired with branch i + pairs, and the state names each pair's best choice.

    A pair earns 8 if both take that choice, −12 if only one does, and 0 otherwise (Son et al. 2019). So on
    average the best choice is the worst, and a sum of independent values settles for 0.
    """

    pairs: int = eqx.field(static=True, default=3)
    max_episode_steps: int = eqx.field(static=True, default=1)
    observation_space = property(lambda self: gym.spaces.MultiDiscrete([3] * self.pairs))
    action_space = property(lambda self: gym.spaces.MultiDiscrete([3] * 2 * self.pairs))

    def reset(self, key):
        return jax.random.randint(key, (self.pairs,), 0, 3)

    def step(self, state, action, key):
        takers = (action.reshape(2, -1) == state[None]).sum(0)
        return state, jnp.array([0, -12, 8])[takers].sum() / (8 * self.pairs), True


class Switches(steadyq.JaxEnv):
    """One step. The reward is the share of independent switches that are set as their signals say."""

    switches: int = eqx.field(static=True, default=64)
    max_episode_steps: int = eqx.field(static=True, default=1)
    observation_space = property(lambda self: gym.spaces.MultiBinary(4))
    action_space = property(lambda self: gym.spaces.MultiBinary(self.switches))

    def reset(self, key):
        return jnp.int8(jax.random.bernoulli(key, shape=(4,)))

    def step(self, state, action, key):
        wanted = jnp.resize(jnp.concatenate([state, 1 - state]), self.switches)
        return state, (action == wanted).mean(), True


class PositionsOnly(CartPole):
    """CartPole without its two velocities."""

    observation_space = property(lambda self: gym.spaces.Box(-5, 5, (2,)))

    def observe(self, state):
        return state[::2]


class Cue(steadyq.JaxEnv):
    """A cue is shown once. After `delay` steps of noise, the action that equals it earns 1, else −1."""

    delay: int = eqx.field(static=True, default=20)
    max_episode_steps: int | None = eqx.field(static=True, default=None)
    observation_space = property(lambda self: gym.spaces.Box(-1, 1, (3,)))
    action_space = property(lambda self: gym.spaces.Discrete(2))

    def reset(self, key):
        return jnp.int32(jax.random.bernoulli(key)), jnp.int32(0), jnp.float32(0)

    def step(self, state, action, key):
        cue, step, _ = state
        reward = jnp.where(step == self.delay, jnp.where(action == cue, 1, -1), 0)
        return (cue, step + 1, jax.random.uniform(key, minval=-1)), reward, step == self.delay

    def observe(self, state):
        cue, step, noise = state
        return jnp.float32([(step == 0) * (2 * cue - 1), step == self.delay, noise])


class Gamble(steadyq.JaxEnv):
    """Action 0 earns 1 `unit`. Action 1 leads to a step that earns −4 with probability 0.3, and else 6."""

    unit: float = 1.0
    max_episode_steps: int = eqx.field(static=True, default=2)
    observation_space = property(lambda self: gym.spaces.Discrete(2))
    action_space = property(lambda self: gym.spaces.Discrete(2))

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        reward = jnp.where(state == 1, jnp.where(jax.random.bernoulli(key, 0.3), -4, 6), 1 - action)
        return jnp.int32(1), self.unit * reward, (state == 1) | (action == 0)


class Customers(gym.Env):
    """One choice of two offers, for one of `count` customers. Only the first of 20 features matters.

    Few customers can be told apart by their other features, and each has a whim that always repeats.
    """

    observation_space, action_space = gym.spaces.Box(-10, 10, (20,)), gym.spaces.Discrete(2)

    def __init__(self, count=40, first=0, seconds=0):
        self.numbers, self.seconds = (first, first + count), seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        *self.features, self.whim = np.random.default_rng(self.np_random.integers(*self.numbers)).normal(
            size=21
        )
        return np.float32(self.features), {}

    def step(self, action):
        time.sleep(self.seconds)
        return np.float32(self.features), action * (self.features[0] + 2 * self.whim), True, False, {}
