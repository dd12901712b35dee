"""The layers between a network's features and its outputs."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from steadyq.config.settings import NetworkSettings, Settings
from steadyq.imports import component
from steadyq.nn.dropout import DROPOUTS, Dropout
from steadyq.nn.kernels import materialize, product, standardize
from steadyq.nn.random import normal
from steadyq.nn.tracing import is_off


class Network(eqx.Module):
    """From features of shape (batch, inputs) to (batch, outputs). Without a key there must be no noise."""

    setting: ClassVar[str] = "network"

    @abstractmethod
    def __init__(self, settings: Settings, inputs: int, outputs: int, key: Array): ...

    @abstractmethod
    def __call__(self, x: Array, key: Array | None) -> Array: ...

    def metrics(self) -> dict[str, Array]:
        """Numbers to record at each evaluation."""
        return {}


class WeightNoise(NamedTuple):
    """The learned SDs of a noisy layer (Fortunato et al. 2018)."""

    stored: Array
    bias: Array


class Dense(eqx.Module):
    """A linear layer, with the method's kind of dropout on its input if it is given a rate."""

    # The longer side is stored last: products with a few actions' columns then vectorise on a CPU.
    stored: Array
    transposed: bool = eqx.field(static=True)
    bias: Array
    dropout: Dropout | None
    noise: WeightNoise | None

    def __init__(self, settings: NetworkSettings, inputs: int, outputs: int, key: Array, rate: float = 0.0):
        self.transposed = inputs > outputs
        shape = (outputs, inputs) if self.transposed else (inputs, outputs)
        weight, self.bias = initial_weights(key, inputs, outputs)
        self.stored = weight.reshape(shape)
        noiseless = settings.dropout == "none" or is_off(rate)
        self.dropout = None if noiseless else component(settings.dropout, DROPOUTS)(rate, (inputs, outputs))
        sds = (jnp.full_like(x, settings.weight_noise / math.sqrt(inputs)) for x in (self.stored, self.bias))
        self.noise = None if is_off(settings.weight_noise) else WeightNoise(*sds)

    def perturbed(self, key: Array) -> Dense:
        """With one draw of its weight noise, a product of a factor for each input and one for each output."""
        if self.noise is None:
            return self
        *members, rows, columns = self.stored.shape
        draws = normal(key, (*members, 1, rows + columns))
        of_rows, of_columns = jnp.split(materialize(jnp.sign(draws) * jnp.sqrt(jnp.abs(draws))), [rows], -1)
        stored = self.stored + self.noise.stored * (of_rows.mT * of_columns)
        bias = self.bias + self.noise.bias * (of_rows if self.transposed else of_columns)
        return eqx.tree_at(lambda layer: (layer.stored, layer.bias), self, (stored, bias))

    @property
    def weight(self) -> Array:
        """Of shape (inputs, outputs)."""
        return self.stored.T if self.transposed else self.stored

    def __call__(self, x: Array, key: Array | None = None) -> Array:
        """The inputs are on the last axis, and any others are the batch."""
        if x.ndim != 2:
            rows = self(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), key)
            return rows.reshape(*x.shape[:-1], rows.shape[1])
        if self.dropout is None or key is None:
            return product(x, self.weight) + self.bias
        return self.dropout(x, self.weight, key) + self.bias

    def one_output(self, x: Array, columns: Array) -> Array:
        """Only this output of each row, of shape (batch, 1), without dropout."""
        weight, bias = (y.at[columns].get(mode="promise_in_bounds") for y in (self.weight.T, self.bias.T))
        return (x * weight).sum(-1, keepdims=True) + bias


class MLP(Network):
    """Dense layers with ReLU. As in the paper, dropout is on the input and between the hidden layers."""

    layers: tuple[Dense, ...]
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, settings: NetworkSettings, inputs: int, outputs: int, key: Array):
        shapes = pairwise([inputs, *settings.hidden, outputs])
        rates = [settings.input_dropout_rate, *[settings.dropout_rate] * (len(settings.hidden) - 1), 0.0]
        self.layers = tuple(
            Dense(settings, *shape, jax.random.fold_in(key, depth), rate)
            for depth, (shape, rate) in enumerate(zip(shapes, rates, strict=True))
        )
        self.layer_norm = settings.layer_norm

    def __call__(self, x: Array, key: Array | None) -> Array:
        x = self.layers[0](x, None if key is None else jax.random.fold_in(key, 0))
        return remaining_layers(self.layers[1:], x, key, self.layer_norm)


def initial_weights(key: Array, inputs: int, outputs: int) -> tuple[Array, Array]:
    """A layer's weight and bias, uniform within ±1 / √inputs."""
    bound, (weight_key, bias_key) = 1 / math.sqrt(inputs), jax.random.split(key)
    draw = partial(jax.random.uniform, dtype=jnp.float32, minval=-bound, maxval=bound)
    return draw(weight_key, (inputs, outputs)), draw(bias_key, (1, outputs))


def remaining_layers(layers: Sequence[Dense], x: Array, key: Array | None, layer_norm: bool) -> Array:
    """Apply the layers after the first, each with the activation before it."""
    for depth, layer in enumerate(layers, 1):
        x = jax.nn.relu(standardize(x) if layer_norm else x)
        x = layer(x, None if key is None else jax.random.fold_in(key, depth))
    return x


NETWORKS: dict[str, type[Network]] = {"mlp": MLP}
