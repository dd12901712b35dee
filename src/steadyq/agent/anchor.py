"""A loss that holds on to the preferences of the network that training started from.

A trained policy seldom takes its worse actions, so a new replay says little about their values. They would
drift with the noise of the updates, and the small gaps that decide the policy would be lost.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from steadyq.nn.heads import Head

DECAY_POWER = 5


def anchor_share(progress: Any) -> Any:
    """What is left of its weight after this share of the run."""
    return (1 - progress) ** DECAY_POWER


class Anchor(NamedTuple):
    values: Array  # the initial network's `Head.alternatives`
    weight: ArrayLike

    def loss(
        self, head: Head, prediction: Any, actions: Array, mask: Array | None, scale: ArrayLike
    ) -> Array:
        """The squared changes of the advantages. The level of Q is free to change."""
        legal = jnp.broadcast_to(True if head.legal(mask) is None else head.legal(mask), self.values.shape)
        changes = jnp.where(legal, head.alternatives(prediction, actions) - self.values, 0) / scale
        count = jnp.maximum(legal.sum(-1, keepdims=True), 1)
        variance = (legal * jnp.square(changes - changes.sum(-1, keepdims=True) / count) / count).sum(-1)
        return jnp.sum(self.weight * variance.reshape(len(actions), -1), axis=-1)
