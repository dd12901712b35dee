"""What an agent needs to know about an environment's observations and actions."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Interface:
    shape: tuple[int, ...]
    dtype: str
    actions: int

    @classmethod
    def of(cls, observation_space: Any, action_space: Any) -> "Interface":
        return cls(observation_space.shape, observation_space.dtype.name, int(action_space.n))
