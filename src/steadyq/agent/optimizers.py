"""Optax optimizers, each made from its learning rate."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from steadyq.nn.tracing import is_off
from steadyq.nn.weights import is_dropout, name_of

MakeOptimizer = Callable[[ArrayLike], optax.GradientTransformation]
RMSPROP_DECAY = 0.95


def centered_rmsprop(learning_rate: ArrayLike, inside: float, outside: float) -> optax.GradientTransformation:
    """With an ε inside and outside the root. Optax's gives NaN when rounding makes the variance negative."""
    moments = optax.scale_by_stddev(RMSPROP_DECAY)

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        def scaled(g: Array, mean: Array, square: Array) -> Array:
            return g / (jnp.sqrt(jnp.maximum(square - mean * mean, 0) + inside) + outside)

        _, state = moments.update(gradient, state)
        return jax.tree.map(scaled, gradient, state.mu, state.nu), state

    return optax.chain(
        optax.GradientTransformation(moments.init, update), optax.scale_by_learning_rate(learning_rate)
    )


OPTIMIZERS: dict[str, MakeOptimizer] = {
    "adam": optax.adam,
    "radam": optax.radam,
    "rmsprop": partial(centered_rmsprop, inside=0, outside=0.01),
    # Mnih et al. add 0.01 inside the root, for a loss that is summed over 32 samples.
    "rmsprop-atari": partial(centered_rmsprop, inside=0.01 / 32**2, outside=0),
}


def make_optimizer(
    choice: str | MakeOptimizer, max_grad_norm: float, weight_decay: float, learning_rate: ArrayLike
) -> optax.GradientTransformation:
    if isinstance(choice, str):
        optimizer = OPTIMIZERS[choice](learning_rate)
    else:  # its weight decay or noise must not change the dropout rates
        optimizer = optax.partition({False: choice(learning_rate), True: optax.adam(learning_rate)}, _labels)
    if not is_off(weight_decay):  # apart from the gradient, as in AdamW (Loshchilov and Hutter 2019)
        decay = optax.add_decayed_weights(-weight_decay * learning_rate, mask=_decayed)
        optimizer = optax.chain(optimizer, decay)
    if is_off(max_grad_norm):
        return optimizer
    return optax.chain(optax.clip_by_global_norm(max_grad_norm), optimizer)


def _decayed(params: Any) -> Any:
    return jax.tree.map(operator.not_, _labels(params))


def _labels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: is_dropout(f".{name_of(path)}"), params)
