"""Munchausen DQN (Vieillard et al. 2020): the log of the softmax policy is added to the reward."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

LOWEST_LOG_POLICY = -1  # of τ ln π, in units of the reward scale
ILLEGAL = -1e30  # finite, so that a state without legal actions gives no NaN


class SoftTerms(NamedTuple):
    bonus: Array  # α clip(τ ln π), for each action
    value: Array  # τ logsumexp(Q / τ)


class Munchausen(NamedTuple):
    weight: float  # α
    temperature: float  # τ, in units of the reward scale

    def terms(self, q: Array, mask: Array | None, scale: ArrayLike) -> SoftTerms:
        q = q / scale if mask is None else jnp.where(mask, q / scale, ILLEGAL)
        best = q.max(-1, keepdims=True)
        value = best + self.temperature * jnp.log(
            jnp.exp((q - best) / self.temperature).sum(-1, keepdims=True)
        )
        return SoftTerms(self.weight * jnp.maximum(q - value, LOWEST_LOG_POLICY) * scale, value[:, 0] * scale)
