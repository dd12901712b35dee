"""The Q-network."""

import math
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from steadyq.envs.spaces import Interface, Observation
from steadyq.nn.dropout import DROPOUTS, Dropout
from steadyq.nn.inputs import Scales, inputs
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


def layer_norm(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-6)


class QNetwork(eqx.Module):
    """Dense layers with ReLU. As in the paper, dropout sits on the input and between the hidden layers."""

    layers: tuple[Dense, ...]
    scales: Scales | None
    interface: Interface = eqx.field(static=True)
    normalises_layers: bool = eqx.field(static=True)

    def __init__(self, settings: Settings, interface: Interface, key: Array):
        shapes = pairwise([interface.features, *settings.hidden, interface.actions])
        rates = [settings.input_dropout_rate, *[settings.dropout_rate] * (len(settings.hidden) - 1), 0.0]
        self.layers = tuple(
            Dense(shape, _dropout(settings, rate, shape), jax.random.fold_in(key, depth))
            for depth, (shape, rate) in enumerate(zip(shapes, rates, strict=True))
        )
        self.scales = Scales.start(interface) if settings.normalize else None
        self.interface, self.normalises_layers = interface, settings.layer_norm

    def __call__(self, observations: Observation, key: Array | None = None) -> Array:
        """Q-values of shape (batch, actions). Without a key there is no noise: this is the mean network."""
        x = inputs(self.interface, observations, stop_gradient(self.scales))
        for depth, layer in enumerate(self.layers):
            if depth:
                x = relu(layer_norm(x) if self.normalises_layers else x)
            x = layer(x, None if key is None else jax.random.fold_in(key, depth))
        return x * self.unit

    def single(self, observation: Observation, key: Array | None = None) -> Array:
        return self(jax.tree.map(lambda x: x[None], observation), key)[0]

    @property
    def unit(self) -> ArrayLike:
        """The reward that the layers count as 1."""
        return 1.0 if self.scales is None else stop_gradient(self.scales.reward_size)

    @property
    def is_noisy(self) -> bool:
        return any(layer.dropout for layer in self.layers)

    def penalty(self, settings: Settings) -> ArrayLike:
        return sum(layer.dropout.penalty(layer.weight, settings) for layer in self.layers if layer.dropout)

    def metrics(self) -> dict[str, Array]:
        return {
            f"method_{name}_{depth}": value
            for depth, layer in enumerate(self.layers)
            if layer.dropout
            for name, value in layer.dropout.metrics().items()
        }


def skeleton(settings: Settings, interface: Interface) -> QNetwork:
    """A network of shapes without numbers."""
    return jax.eval_shape(lambda: QNetwork(settings, interface, jax.random.key(0)))


def _dropout(settings: Settings, rate: float, shape: tuple[int, int]) -> Dropout | None:
    return None if settings.dropout == "none" or is_off(rate) else DROPOUTS[settings.dropout](rate, shape)
