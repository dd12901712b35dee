"""Cheap random numbers behind JAX's ordinary key interface.

On a CPU, JAX's default generator is a loop that fuses with nothing, and dropout needs thousands
of draws per update. This one hashes a counter under a 64-bit key with a few integer operations,
which fuse into whatever consumes the bits. It is for simulation, not for secrets.
"""

import math
from enum import IntEnum, auto

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl
from jax.typing import ArrayLike


class Stream(IntEnum):
    """Each use of randomness has its own stream, so that adding dropout leaves the others as they were."""

    WEIGHTS = auto()
    EXPLORATION = auto()
    REPLAY = auto()
    DROPOUT = auto()
    RESET = auto()
    DYNAMICS = auto()
    EVALUATION = auto()
    ACTING = auto()
    HOLDING = auto()
    SCALING = auto()
    DEMONSTRATIONS = auto()
    MEMBERS = auto()
    TARGETS = auto()

    def key(self, seed: ArrayLike, step: ArrayLike = 0) -> Array:
        """Keys are derived from the seed and the step, so no generator state has to be carried or saved."""
        root = jax.random.key(seed, impl=_GENERATOR)
        return jax.random.fold_in(jax.random.fold_in(root, self.value), step)


def _scramble(x: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which each input bit flips half of the output bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _hash(counter: Array, first: Array, second: Array) -> Array:
    return _scramble(_scramble(counter ^ first) + second)


def _counters(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _derive(key: Array, counter: Array, salt: tuple[int, int]) -> Array:
    """A new key for each counter. The salt keeps `split`, `fold_in` and the key's own bits apart."""
    first, second = key
    halves = (
        _hash(counter, first ^ np.uint32(salt[0]), second),
        _hash(counter, second ^ np.uint32(salt[1]), first),
    )
    return jnp.stack(halves, axis=-1)


def _seed(seed: Array) -> Array:
    return _derive(jnp.zeros(2, jnp.uint32), seed.astype(jnp.uint32), (0x243F6A88, 0x85A308D3))


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    return _derive(key, _counters(shape), (0x13198A2E, 0x83707344))


def _fold_in(key: Array, data: ArrayLike) -> Array:
    return _derive(key, jnp.uint32(data), (0xA4093822, 0x299F31D0))


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    if width == 64:
        return jax.lax.bitcast_convert_type(_bits(key, 32, (*shape, 2)), jnp.uint64)
    return _hash(_counters(shape), key[0], key[1]).astype(f"uint{width}")


_GENERATOR = define_prng_impl(
    key_shape=(2,), seed=_seed, split=_split, random_bits=_bits, fold_in=_fold_in, name="steadyq", tag="sq"
)
