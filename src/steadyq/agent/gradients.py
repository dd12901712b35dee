"""How the gradient for the optimizer is estimated from a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

# From parameters, rows and a key for the noise, to the gradient of the rows' loss and a number for each row.
Gradient = Callable[[Any, Any, Array], tuple[Any, Array]]


class Estimator(Protocol):
    def __call__(self, gradient: Gradient, params: Any, rows: Any, key: Array, /) -> tuple[Any, Array]: ...


def whole_batch(gradient: Gradient, params: Any, rows: Any, key: Array) -> tuple[Any, Array]:
    return gradient(params, rows, key)


@dataclass(frozen=True)
class Svrg:
    """Zhao et al. 2019: small SVRG steps on the parts of a batch. The estimate is their mean direction."""

    steps: int
    rate: float

    def __call__(self, gradient: Gradient, anchor: Any, rows: Any, key: Array) -> tuple[Any, Array]:
        # A part has the same noise at the anchor and away from it, or their difference would not be small.
        parts = jax.tree.map(self._split, rows), jax.random.split(key, self.steps)
        at_anchor, per_row = jax.lax.map(lambda part: gradient(anchor, *part), parts)
        mean = jax.tree.map(lambda x: x.mean(0), at_anchor)

        def step(total: Any, given: tuple[Any, Any]) -> tuple[Any, None]:
            part, own_at_anchor = given
            here, _ = gradient(optax.tree.add_scale(anchor, -self.rate, total), *part)
            return optax.tree.add(total, direction(here, own_at_anchor, mean)), None

        # The first step starts at the anchor, where its direction is the mean.
        total, _ = jax.lax.scan(step, mean, jax.tree.map(lambda x: x[1:], (parts, at_anchor)))
        return optax.tree.scale(1 / self.steps, total), per_row.ravel()

    def _split(self, x: Any) -> Array:
        if jnp.ndim(x) == 0:
            return jnp.full(self.steps, x)
        return x.reshape(self.steps, -1, *x.shape[1:])


def direction(here: Any, at_anchor: Any, mean: Any) -> Any:
    """g(w) − g(w̃) + μ. The difference is cut to μ's length, so that a steep loss cannot turn it uphill."""
    difference = optax.tree.sub(here, at_anchor)
    length, limit = optax.tree.norm(difference), optax.tree.norm(mean)
    return optax.tree.add_scale(mean, jnp.where(length > limit, limit / length, 1), difference)
