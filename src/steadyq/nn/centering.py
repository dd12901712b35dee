"""Reward centering (Naik et al. 2024), as a number that is added to all Q-values."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

LONGEST_HORIZON = 200  # steps; without a discount or a termination, the number would be infinite


class Centering(NamedTuple):
    """`value` is the constant that fits the Bellman equation best. The network learns only the rest."""

    steps: Array
    mean_reward: Array
    termination_rate: Array
    value: Array

    @classmethod
    def init(cls) -> Centering:
        return cls(*jnp.zeros(4, jnp.float32))

    def update(self, rewards: Array, terminated: Array, gamma: ArrayLike) -> Centering:
        steps = self.steps + len(rewards)
        reward = self.mean_reward + ((rewards - self.mean_reward) / steps).sum()
        rate = self.termination_rate + ((terminated - self.termination_rate) / steps).sum()
        return Centering(
            steps, reward, rate, reward / jnp.maximum(1 - gamma * (1 - rate), 1 / LONGEST_HORIZON)
        )
