"""Adam and centred RMSProp, which both keep running means of the gradient and of its square.

Optax's Adam divides every weight's two moments by their bias corrections. Folding the corrections
into two scalars, as Kingma and Ba (2015) suggest, gives the same step with a third of the
divisions, which are dear on a CPU.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8
RMSPROP_DECAY = 0.95
# What is added inside and outside the root. Mnih et al. add 0.01 inside, for a loss summed over 32.
RMSPROP_EPSILONS = {"rmsprop": (0, 0.01), "rmsprop-atari": (0.01 / 32**2, 0)}


class Optimizer(NamedTuple):
    updates: Array
    mean: Any
    square: Any

    @classmethod
    def start(cls, weights: Any) -> "Optimizer":
        return cls(jnp.int32(0), optax.tree.zeros_like(weights), optax.tree.zeros_like(weights))

    def step(
        self, kind: str, weights: Any, gradient: Any, learning_rate: ArrayLike
    ) -> tuple[Any, "Optimizer"]:
        if kind == "adam":
            after = self._averaging(gradient, MEAN_DECAY, SQUARE_DECAY)
            root = jnp.sqrt(1 - SQUARE_DECAY**after.updates)
            size, epsilon = learning_rate * root / (1 - MEAN_DECAY**after.updates), EPSILON * root

            def moved(w: Array, g: Array, m: Array, v: Array) -> Array:
                return w - size * m / (jnp.sqrt(v) + epsilon)
        else:
            after, (inside, outside) = (
                self._averaging(gradient, RMSPROP_DECAY, RMSPROP_DECAY),
                RMSPROP_EPSILONS[kind],
            )

            def moved(w: Array, g: Array, m: Array, v: Array) -> Array:
                return w - learning_rate * g / (jnp.sqrt(jnp.maximum(v - m * m, 0) + inside) + outside)

        return jax.tree.map(moved, weights, gradient, after.mean, after.square), after

    def _averaging(self, gradient: Any, mean_decay: float, square_decay: float) -> "Optimizer":
        return Optimizer(
            self.updates + 1,
            optax.tree.update_moment(gradient, self.mean, mean_decay, order=1),
            optax.tree.update_moment(gradient, self.square, square_decay, order=2),
        )
