"""The grid of the Dropout-DQN paper."""

import math

import equinox as eqx
import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.envs.exact import Model
from steadyq.envs.table import Table
from steadyq.errors import InputError

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # up, right, down, left


class Gridworld(Table):
    """Walk from the top right to the bottom left. Entering the goal pays +1 and any other move −1.

    The observation is (x, y) with the goal at (0, 0), and the state is y × size + x. Walls block.
    `reward_noise` is the SD of Gaussian noise on every reward.
    """

    size: int = eqx.field(static=True, default=5)

    def __init__(self, size: int = 5, reward_noise: float = 0.0):
        if not (isinstance(reward_noise, int | float) and 0 <= reward_noise < math.inf):
            raise InputError(f"reward_noise must be a number of at least 0, not {reward_noise!r}")
        successor = moves_on_grid(whole_number("size", size, 2, 100))[..., None]
        arrived = successor == 0
        self.table = Model(np.ones(successor.shape), successor, np.where(arrived, 1.0, -1.0), arrived)
        self.start_probability = np.eye(1, size**2, size**2 - 1)[0]
        self.size, self.reward_noise, self.max_episode_steps = size, float(reward_noise), 4 * size**2

    @property
    def observation_space(self) -> gym.Space:
        return gym.spaces.Box(0, self.size - 1, (2,), np.int32)

    def observe(self, state: Array) -> Array:
        return jnp.stack([state % self.size, state // self.size])

    def ceiling(self) -> float | None:
        moves = 2 * (self.size - 1)
        return None if self.reward_noise else 2 - moves


def moves_on_grid(size: int) -> np.ndarray:
    """Where each move leads from each cell."""
    y, x = np.divmod(np.arange(size**2), size)
    return np.clip(np.stack([x, y], -1)[:, None] + MOVES, 0, size - 1) @ (1, size)


def whole_number(name: str, value: int, lowest: int, highest: int) -> int:
    if not (isinstance(value, int) and lowest <= value <= highest):
        raise InputError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}")
    return value
