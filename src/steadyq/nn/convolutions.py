"""The networks for images, and the kinds of dropout that work on images and feature maps."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from steadyq.config.settings import NetworkSettings
from steadyq.envs.spaces import EnvSpec
from steadyq.errors import InputError
from steadyq.nn.dropout import drop
from steadyq.nn.kernels import convolve, materialize
from steadyq.nn.layers import Dense, initial_weights, remaining_layers
from steadyq.nn.tracing import is_off


class Shape(NamedTuple):
    filters: int
    kernel: int
    stride: int


SHAPES = {  # by name, and by whether 2 × 2 max-pooling follows each layer
    ("minatar", False): [Shape(16, 3, 1)],
    ("minatar", True): [Shape(32, 3, 1)],
    ("compact", False): [Shape(16, 4, 4), Shape(32, 3, 3)],
    ("compact", True): [Shape(16, 4, 4), Shape(32, 3, 1)],
    ("nature", False): [Shape(32, 8, 4), Shape(64, 4, 2), Shape(64, 3, 1)],
    ("nature", True): [Shape(32, 8, 4), Shape(64, 3, 1)],
}


class MapDropout(eqx.Module):
    kind: str = eqx.field(static=True)
    _rate: Array

    @property
    def rate(self) -> Array:
        return lax.stop_gradient(self._rate)


class Convolution(eqx.Module):
    """A convolution with its ReLU, and any dropout and pooling that follow."""

    weight: Array
    bias: Array
    dropout: MapDropout | None
    shape: Shape = eqx.field(static=True)
    pools: bool = eqx.field(static=True)
    pixel_max: float = eqx.field(static=True)  # the input that counts as 1

    def __init__(
        self, settings: NetworkSettings, channels: int, shape: Shape, key: Array, pixel_max: float = 1
    ):
        self.weight, self.bias = initial_weights(key, channels * shape.kernel**2, shape.filters)
        noisy = settings.image_dropout in ("spatial", "maxpool") and not is_off(settings.dropout_rate)
        self.dropout = (
            MapDropout(settings.image_dropout, jnp.float32(settings.dropout_rate)) if noisy else None
        )
        self.shape, self.pools, self.pixel_max = shape, settings.pooling, pixel_max

    def __call__(self, x: Array, key: Array | None) -> Array:
        x = convolve(x, self.weight / self.pixel_max, self.bias, self.shape.kernel, self.shape.stride)
        # Whole maps vectorise better than a few channels do.
        x = jax.nn.relu(materialize(x.reshape(x.shape[0], math.prod(x.shape[1:])))).reshape(x.shape)
        if self.dropout and self.dropout.kind == "maxpool":
            return pool_with_dropout(x, self.dropout.rate, key)
        if self.dropout and key is not None:
            x = drop_maps(x, self.dropout.rate, key)
        return reduce(jnp.maximum, _corners(x)) if self.pools else x


class ConvNet(eqx.Module):
    """Convolutions on each image, and then dense layers on the feature maps and any other features."""

    trunks: tuple[tuple[Convolution, ...], ...]
    of_features: Dense | None
    layers: tuple[Dense, ...]
    cutout: tuple[int, ...] = eqx.field(static=True)  # its side on each image, or 0
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, settings: NetworkSettings, spec: EnvSpec, outputs: int, key: Array):
        keys = (jax.random.fold_in(key, number) for number in range(2**31))
        first_shape, *shapes = SHAPES[settings.convolutions, settings.pooling]
        sizes = [part.size for part in spec.images]
        self.trunks = tuple(
            (
                Convolution(settings, part.size[2], first_shape, next(keys), part.pixel_max),
                *(
                    Convolution(settings, a.filters, b, next(keys))
                    for a, b in pairwise([first_shape, *shapes])
                ),
            )
            for part in spec.images
        )
        flat_maps = sum(math.prod(map_sizes(settings, size)[-1]) for size in sizes)
        rates = [*[settings.dropout_rate] * len(settings.hidden), 0.0]
        self.layers = tuple(
            Dense(settings, *shape, next(keys), rate)
            for shape, rate in zip(pairwise([flat_maps, *settings.hidden, outputs]), rates, strict=True)
        )
        features = spec.without_images.features
        self.of_features = (
            Dense(settings, features, settings.hidden[0], next(keys), settings.input_dropout_rate)
            if features
            else None
        )
        self.cutout = tuple(
            (settings.cutout_size or 2 * max(min(size[:2]) // 10, 1)) * (settings.image_dropout == "cutout")
            for size in sizes
        )
        self.layer_norm = settings.layer_norm

    def __call__(self, observations: tuple[Sequence[Array], Array | None], key: Array | None) -> Array:
        keys = (None if key is None else jax.random.fold_in(key, ~jnp.uint32(n)) for n in range(2**31))
        (images, features), flat_maps = observations, []
        for x, trunk, side in zip(images, self.trunks, self.cutout, strict=True):
            if side and (cutout_key := next(keys)) is not None:
                x = cut_out(x, side, cutout_key)
            for convolution in trunk:
                x = convolution(x, next(keys))
            flat_maps.append(x.reshape(x.shape[0], math.prod(x.shape[1:])))
        x = self.layers[0](jnp.concatenate(flat_maps, axis=1), next(keys))
        if self.of_features and features is not None:
            x += self.of_features(features, next(keys))
        return remaining_layers(self.layers[1:], x, key, self.layer_norm)

    @property
    def is_noisy(self) -> bool:
        return any(self.cutout) or self.trunks[0][0].dropout is not None

    def metrics(self) -> dict[str, Array]:
        return {}


def map_sizes(settings: NetworkSettings, size: tuple[int, int, int]) -> list[tuple[int, int, int]]:
    """The height, width and channels after each layer."""
    sizes = [size]
    for filters, kernel, stride in SHAPES[settings.convolutions, settings.pooling]:
        rows, columns = (((side - kernel) // stride + 1) // (1 + settings.pooling) for side in sizes[-1][:2])
        if min(rows, columns) < 1:
            raise InputError(
                f"images of {size[0]} × {size[1]} are too small for the {settings.convolutions} network"
            )
        sizes.append((rows, columns, filters))
    return sizes[1:]


def drop_maps(x: Array, rate: Array, key: Array) -> Array:
    """Spatial dropout (Tompson et al. 2015): each example loses whole channels."""
    return x * drop(jnp.ones((len(x), 1, 1, x.shape[-1]), x.dtype), rate, key)


def cut_out(images: Array, side: int, key: Array) -> Array:
    """DeVries and Taylor 2017: blank a square about a random pixel, clipped at the borders."""
    rows, columns = (
        jnp.arange(size)[None] - jax.random.randint(own_key, (len(images), 1), 0, size)
        for size, own_key in zip(images.shape[1:3], jax.random.split(key), strict=True)
    )
    rows, columns = ((-(side // 2) <= offset) & (offset < side // 2) for offset in (rows, columns))
    return jnp.where((rows[:, :, None] & columns[:, None, :])[..., None], 0, images)


def pool_with_dropout(x: Array, rate: Array, key: Array | None) -> Array:
    """Wu and Gu 2015: drop without scaling, then take the maximum. Without a key, that maximum's mean."""
    if key is not None:
        return reduce(jnp.maximum, _corners(x * (jax.random.uniform(key, x.shape, x.dtype) >= rate)))
    ranked = _corners(x)
    for i, j in (0, 1), (2, 3), (0, 2), (1, 3), (1, 2):  # a sorting network, smallest first
        ranked[i], ranked[j] = jnp.minimum(ranked[i], ranked[j]), jnp.maximum(ranked[i], ranked[j])
    return reduce(lambda if_dropped, value: (1 - rate) * value + rate * if_dropped, ranked, jnp.float32(0))


def _corners(x: Array) -> list[Array]:
    """The four entries of every 2 × 2 window. An odd last row or column is left out."""
    batch, height, width, channels = x.shape
    even = lax.slice_in_dim(lax.slice_in_dim(x, 0, height // 2 * 2, axis=1), 0, width // 2 * 2, axis=2)
    windows = even.reshape(batch, height // 2, 2, width // 2, 2, channels).transpose(2, 4, 0, 1, 3, 5)
    flat = materialize(windows.reshape(4, batch, height // 2 * (width // 2) * channels))
    return list(jnp.unstack(flat.reshape(4, *windows.shape[2:])))
