"""Adam (Kingma and Ba 2015), in the paper's cheaper form.

Optax divides every weight's two moments by their bias corrections. Folding the corrections into
two scalars gives the same step with a third of the divisions, which are dear on a CPU.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8


class Adam(NamedTuple):
    updates: Array
    mean: Any
    square: Any

    @classmethod
    def start(cls, weights: Any) -> "Adam":
        return cls(jnp.int32(0), optax.tree.zeros_like(weights), optax.tree.zeros_like(weights))

    def step(self, weights: Any, gradient: Any, learning_rate: ArrayLike) -> tuple[Any, "Adam"]:
        updates = self.updates + 1
        mean = optax.tree.update_moment(gradient, self.mean, MEAN_DECAY, order=1)
        square = optax.tree.update_moment(gradient, self.square, SQUARE_DECAY, order=2)
        root = jnp.sqrt(1 - SQUARE_DECAY**updates)
        size, epsilon = learning_rate * root / (1 - MEAN_DECAY**updates), EPSILON * root
        weights = jax.tree.map(lambda w, m, v: w - size * m / (jnp.sqrt(v) + epsilon), weights, mean, square)
        return weights, Adam(updates, mean, square)
