"""A branched network that answers as a joint one does, so a policy's outputs don't depend on its head."""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.envs.actions import choices_of
from steadyq.envs.spaces import MAX_ACTIONS, Observation
from steadyq.nn.branching import combination_values
from steadyq.nn.heads import ScalarHead
from steadyq.nn.network import QNetwork
from steadyq.nn.q_function import QFunction


class JointView(QFunction):
    network: QNetwork

    def __call__(self, observations: Observation, key: Array | None = None) -> Array:
        return self.step(None, observations, key)[0]

    def step(self, memory: Any, observations: Observation, key: Array | None = None) -> tuple[Array, Any]:
        if observations.mask is not None:
            observations = observations._replace(mask=self._legal_choices(observations.mask))
        prediction, memory = self.network.predict_step(memory, observations, key)
        return combination_values(prediction, self.spec.action.counts), memory

    def initial_memory(self, batch: int) -> Any:
        return self.network.initial_memory(batch)

    def remember(self, memory: Any, actions: Any) -> Any:
        return self.network.remember(memory, choices_of(self.spec, actions))

    def _legal_choices(self, mask: Array) -> Array:
        counts, batch, rows = self.spec.action.counts, mask.shape[0], list[Array]()
        for branch, count in enumerate(counts):
            grouped = mask.reshape(batch, math.prod(counts[:branch]), count, math.prod(counts[branch + 1 :]))
            rows += grouped.astype(np.float32).max((1, 3)) > 0, jnp.zeros((batch, max(counts) - count), bool)
        return jnp.concatenate(rows, axis=1).reshape(batch, len(counts), max(counts))


def as_deployed(network: QFunction) -> QFunction:
    """With a Q-value for each combination, unless there are too many."""
    if not (isinstance(network, QNetwork) and network.spec.branched and network.spec.actions <= MAX_ACTIONS):
        return network
    return JointView(replace(network.spec, branched=False), ScalarHead(network.spec.actions), network)
