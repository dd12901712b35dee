"""Q-functions: from observations to values in the environment's reward units."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn.heads import Head, ScalarHead
from steadyq.nn.inputs import state_indices
from steadyq.nn.memory import Memory, with_action


class QFunction(eqx.Module):
    spec: EnvSpec = eqx.field(static=True)
    head: Head = eqx.field(static=True)

    @abstractmethod
    def __call__(self, observations: Any, key: Array | None = None) -> Array:
        """A batch of Q-values. Without a key there is no noise: this is the mean network."""

    def initial_memory(self, batch: int) -> Memory | None:
        return None

    def step(self, memory: Any, observations: Observation, key: Array | None = None) -> tuple[Array, Any]:
        """The Q-values for one step of some episodes, and the next memory, which needs `remember`."""
        return self(observations, key), memory

    def greedy_step(self, memory: Any, observations: Observation) -> tuple[Array, Array, Any]:
        """The greedy actions, the Q-values, and the memory after those actions."""
        q, memory = self.step(memory, observations)
        actions = self.head.greedy(q, observations.mask)
        return actions, q, self.remember(memory, actions)

    def remember(self, memory: Any, actions: Any) -> Any:
        return with_action(memory, actions)

    @property
    def is_noisy(self) -> bool:
        return False


class QTable(QFunction):
    """The mean of one or more tables with a row for each state."""

    tables: Array  # of shape (states, tables, actions)

    @classmethod
    def init(cls, learner: str, spec: EnvSpec) -> QTable:
        shape = spec.states, 2 if learner == "double-q-learning" else 1, spec.actions
        return cls(spec, ScalarHead(spec.actions), jnp.zeros(shape, jnp.float32))

    def __call__(self, observations: Observation, key: Array | None = None) -> Array:
        return self.tables.at[state_indices(self.spec, observations)].get(mode="promise_in_bounds").mean(1)
