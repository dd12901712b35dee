"""The Q-network."""

import math
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from steadyq.envs.spaces import Interface
from steadyq.nn.dropout import DROPOUTS, Dropout
from steadyq.nn.tracing import is_off
from steadyq.settings import Settings


class Dense(eqx.Module):
    # The longer side is stored last: products with a few actions' columns then vectorise on a CPU.
    stored: Array
    transposed: bool = eqx.field(static=True)
    bias: Array
    dropout: Dropout | None

    def __init__(self, shape: tuple[int, int], dropout: Dropout | None, key: Array):
        bound = 1 / math.sqrt(shape[0])
        weight_key, bias_key = jax.random.split(key)
        self.stored = jax.random.uniform(weight_key, sorted(shape), jnp.float32, -bound, bound)
        self.transposed = shape[0] > shape[1]
        self.bias = jax.random.uniform(bias_key, (1, shape[1]), jnp.float32, -bound, bound)
        self.dropout = dropout

    @property
    def weight(self) -> Array:
        """Of shape (inputs, outputs)."""
        return self.stored.T if self.transposed else self.stored

    def __call__(self, x: Array, key: Array | None) -> Array:
        if self.dropout is not None and key is not None:
            x = self.dropout(x, key)
        return x @ self.weight + self.bias


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# The slope is read off the output, which the next layer keeps anyway, and applied without a select.
relu.defjvps(lambda tangent, output, x: tangent * jnp.sign(output))


class QNetwork(eqx.Module):
    """Dense layers with ReLU. As in the paper, dropout sits on the input and between the hidden layers."""

    layers: tuple[Dense, ...]

    def __init__(self, settings: Settings, interface: Interface, key: Array):
        shapes = pairwise([math.prod(interface.shape), *settings.hidden, interface.actions])
        rates = [settings.input_dropout_rate, *[settings.dropout_rate] * (len(settings.hidden) - 1), 0.0]
        self.layers = tuple(
            Dense(shape, _dropout(settings, rate, shape), jax.random.fold_in(key, depth))
            for depth, (shape, rate) in enumerate(zip(shapes, rates, strict=True))
        )

    def __call__(self, observations: Array, key: Array | None = None) -> Array:
        """Q-values of shape (batch, actions). Without a key there is no noise: this is the mean network."""
        x = observations.reshape(len(observations), -1).astype(jnp.float32)
        for depth, layer in enumerate(self.layers):
            x = relu(x) if depth else x
            x = layer(x, None if key is None else jax.random.fold_in(key, depth))
        return x

    def penalty(self, settings: Settings) -> ArrayLike:
        return sum(layer.dropout.penalty(layer.weight, settings) for layer in self.layers if layer.dropout)

    def metrics(self) -> dict[str, Array]:
        return {
            f"{name}_{depth}": value
            for depth, layer in enumerate(self.layers)
            if layer.dropout
            for name, value in layer.dropout.metrics().items()
        }


def _dropout(settings: Settings, rate: float, shape: tuple[int, int]) -> Dropout | None:
    return None if settings.dropout == "none" or is_off(rate) else DROPOUTS[settings.dropout](rate, shape)
