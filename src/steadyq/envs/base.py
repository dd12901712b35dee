"""The form of an environment that compiles into the training loop."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
from jax import Array

from steadyq.envs.exact import Model
from steadyq.envs.reading import flag_per_action
from steadyq.envs.spaces import Interface, Observation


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


def look(env: JaxEnv, interface: Interface, state: Any) -> Observation:
    """What the agent sees of a state."""
    whole, mask = env.observe(state), env.action_mask(state)
    parts = tuple(jnp.asarray(part.within(whole), part.dtype).reshape(part.shape) for part in interface.parts)
    return Observation(parts, None if mask is None else flag_per_action(interface, jnp.asarray(mask, bool)))


def move(
    env: JaxEnv, interface: Interface, state: Any, action: Array, key: Array
) -> tuple[Any, Array, Array]:
    """A step by the agent's number for an action."""
    state, reward, terminated = env.step(state, jnp.int32(interface.action_table())[action], key)
    return state, jnp.float32(reward).reshape(()), jnp.bool_(terminated).reshape(())
