"""The form of an environment that compiles into the training loop."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import gymnasium as gym
import jax
from jax import Array

from steadyq.envs.exact import Model
from steadyq.envs.spaces import Interface


class JaxEnv(eqx.Module):
    """Pure functions over a state, which may be any pytree of arrays.

    The driver counts steps and resets, so `step` knows nothing of the time limit.
    """

    max_episode_steps: eqx.AbstractVar[int | None]

    @property
    @abstractmethod
    def observation_space(self) -> gym.Space: ...

    @property
    @abstractmethod
    def action_space(self) -> gym.Space: ...

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """The first state of an episode."""

    @abstractmethod
    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode terminated."""

    def observe(self, state: Any) -> Any:
        return state

    def action_mask(self, state: Any) -> Array | None:
        """A flag for each action that is legal, if some are not."""
        return None

    def model(self) -> Model | None:
        """The transition table, if there is one. States must then be its row numbers."""
        return None

    def ceiling(self) -> float | None:
        """The highest return that an episode can earn, if known."""
        return None

    def interface(self) -> Interface:
        mask = jax.eval_shape(lambda: self.action_mask(self.reset(jax.random.key(0))))
        return Interface.of(self.observation_space, self.action_space, masked=mask is not None)
