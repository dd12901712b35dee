"""The grid of the Dropout-DQN paper."""

import math

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.envs.base import JaxEnv
from steadyq.envs.exact import Model

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # up, right, down, left


class Gridworld(JaxEnv):
    """Walk from the top right to the bottom left. Entering the goal pays +1 and any other move −1.

    The observation is (x, y) with the goal at (0, 0), and the state is y × size + x. Walls block.
    `reward_noise` is the SD of Gaussian noise on every reward.
    """

    size: int = eqx.field(static=True)
    reward_noise: float = eqx.field(static=True)
    max_episode_steps: int = eqx.field(static=True)

    def __init__(self, size: int = 5, reward_noise: float = 0.0):
        if not (isinstance(size, int) and 2 <= size <= 100):
            raise ValueError(f"size must be a whole number from 2 to 100, not {size!r}")
        if not (isinstance(reward_noise, int | float) and 0 <= reward_noise < math.inf):
            raise ValueError(f"reward_noise must be a number of at least 0, not {reward_noise!r}")
        self.size = size
        self.reward_noise = reward_noise
        self.max_episode_steps = 4 * size**2

    @property
    def observation_space(self) -> gym.Space:
        return gym.spaces.Box(0, self.size - 1, (2,), np.int32)

    @property
    def action_space(self) -> gym.Space:
        return gym.spaces.Discrete(len(MOVES))

    def model(self) -> Model:
        y, x = np.divmod(np.arange(self.size**2), self.size)
        cell = np.clip(np.stack([x, y], -1)[:, None] + MOVES, 0, self.size - 1)
        successor = (cell @ (1, self.size))[..., None]
        arrived = successor == 0
        return Model(np.ones(successor.shape), successor, np.where(arrived, 1.0, -1.0), arrived)

    def reset(self, key: Array) -> Array:
        return jnp.int32(self.size**2 - 1)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        _, successor, reward, arrived = (jnp.asarray(table)[state, action, 0] for table in self.model())
        return jnp.int32(successor), reward + self.reward_noise * jax.random.normal(key), arrived

    def observe(self, state: Array) -> Array:
        return jnp.stack([state % self.size, state // self.size])

    def ceiling(self) -> float | None:
        moves = 2 * (self.size - 1)
        return None if self.reward_noise else 2 - moves
