"""The grid of the Dropout-DQN paper."""

from typing import Annotated

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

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

    def __init__(
        self,
        size: Annotated[int, Field(ge=2, le=100)] = 5,
        reward_noise: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0,
    ):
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
        outcome = Model(*(jnp.asarray(table)[state, action, 0] for table in self.model()))
        reward = outcome.reward + self.reward_noise * jax.random.normal(key)
        return jnp.int32(outcome.successor), reward, jnp.bool_(outcome.terminated)

    def observe(self, state: Array) -> Array:
        return jnp.stack([state % self.size, state // self.size])

    def ceiling(self) -> float | None:
        moves = 2 * (self.size - 1)
        return None if self.reward_noise else 2 - moves
