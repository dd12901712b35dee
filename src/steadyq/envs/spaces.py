"""What an agent needs to know about an environment's observations and actions."""

from dataclasses import dataclass

import gymnasium as gym


@dataclass(frozen=True)
class Interface:
    shape: tuple[int, ...]
    dtype: str
    actions: int

    @classmethod
    def of(cls, observation_space: gym.spaces.Box, action_space: gym.spaces.Discrete) -> "Interface":
        return cls(observation_space.shape, observation_space.dtype.name, int(action_space.n))
