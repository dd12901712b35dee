"""Three tasks to which any amount of reward noise and of irrelevant features can be added."""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import steadyq
from steadyq.envs.cartpole import CartPole


class Bandit(steadyq.JaxEnv):
    """One choice of four offers, whose rewards are linear in a customer's three features."""

    max_episode_steps: int = eqx.field(static=True, default=1)
    observation_space = property(lambda self: gym.spaces.Box(-np.inf, np.inf, (3,)))
    action_space = property(lambda self: gym.spaces.Discrete(4))

    def reset(self, key):
        return jax.random.normal(key, (3,))

    def step(self, state, action, key):
        return state, jnp.append(state, -0.6 * state.sum())[action], True


class Catch(steadyq.JaxEnv):
    """bsuite's Catch (Osband et al. 2020) on 6 rows, seen as the ball's row and column and the paddle's."""

    max_episode_steps: int = eqx.field(static=True, default=5)
    observation_space = property(lambda self: gym.spaces.Box(0, 5, (3,)))
    action_space = property(lambda self: gym.spaces.Discrete(3))

    def reset(self, key):
        return jnp.float32([0, jax.random.randint(key, (), 0, 5), 2])

    def step(self, state, action, key):
        row, column, paddle = state[0] + 1, state[1], jnp.clip(state[2] + action - 1, 0, 4)
        return jnp.stack([row, column, paddle]), (row == 5) * jnp.where(paddle == column, 1, -1), row == 5


class Noisy(steadyq.JaxEnv):
    """Adds Gaussian noise to each reward, and Gaussian features that are drawn anew at each step."""

    task: steadyq.JaxEnv
    noise: jax.Array  # the SD, as an array so that all levels share a compilation
    features: int = eqx.field(static=True)
    max_episode_steps: int = eqx.field(static=True)

    def __init__(self, task, noise, features):
        self.task, self.max_episode_steps = TASKS[task], TASKS[task].max_episode_steps
        self.noise, self.features = jnp.float32(noise), features

    @property
    def observation_space(self):
        return gym.spaces.Box(-np.inf, np.inf, (self.task.observation_space.shape[0] + self.features,))

    @property
    def action_space(self):
        return self.task.action_space

    def reset(self, key):
        task_key, feature_key = jax.random.split(key)
        return self.task.reset(task_key), jax.random.normal(feature_key, (self.features,))

    def step(self, state, action, key):
        # The tasks' own steps are deterministic, so one draw serves the reward and the features.
        own, reward, terminated = self.task.step(state[0], action, key)
        draws = jax.random.normal(key, (1 + self.features,))
        return (own, draws[1:]), reward + self.noise * draws[0], terminated

    def observe(self, state):
        return jnp.concatenate(state)


TASKS = {"Bandit": Bandit(), "Catch": Catch(), "CartPole": CartPole(500)}
