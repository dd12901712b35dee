"""Dropout layers. `rate` is always the probability p of dropping, and α = p / (1 − p)."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from steadyq.settings import Settings


class Dropout(eqx.Module):
    """Noise on the input of a dense layer. The mean network skips it, so its mean should be the input.

    Array fields are trained with the weights; read a fixed one through `stop_gradient`.
    """

    @abstractmethod
    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        """`shape` is that of the weights which the noisy input meets: (inputs, outputs)."""

    @abstractmethod
    def __call__(self, x: Array, key: Array) -> Array: ...

    def penalty(self, weight: Array, settings: Settings) -> ArrayLike:
        """A term added to the loss."""
        return 0.0

    def metrics(self) -> dict[str, Array]:
        """Numbers to record at each evaluation."""
        return {}


class FixedRate(Dropout):
    _rate: Array

    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        self._rate = jnp.float32(rate)

    @property
    def rate(self) -> Array:
        return stop_gradient(self._rate)

    @property
    def alpha(self) -> Array:
        return self.rate / (1 - self.rate)


class Standard(FixedRate):
    """Srivastava et al. 2014, in the inverted form: the units that stay are scaled up in training."""

    def __call__(self, x: Array, key: Array) -> Array:
        kept = jax.random.uniform(key, x.shape, x.dtype) >= self.rate
        return x * kept / (1 - self.rate)


class Gaussian(FixedRate):
    """Srivastava et al. 2014: Gaussian noise with the mean and variance of standard dropout."""

    def __call__(self, x: Array, key: Array) -> Array:
        return gaussian_noise(x, self.alpha, key)


class Variational(Dropout):
    """Kingma et al. 2015, type A: Gaussian dropout with a learned α for each input unit."""

    logit_alpha: Array  # α stays below 1, beyond which the KL approximation diverges

    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        self.logit_alpha = jnp.full(shape[0], jax.scipy.special.logit(rate / (1 - rate)), jnp.float32)

    @property
    def alpha(self) -> Array:
        return jax.nn.sigmoid(self.logit_alpha)

    def __call__(self, x: Array, key: Array) -> Array:
        return gaussian_noise(x, self.alpha, key)

    def penalty(self, weight: Array, settings: Settings) -> Array:
        return settings.kl_weight * kl_divergence(self.alpha).sum()

    def metrics(self) -> dict[str, Array]:
        return {"rate": (self.alpha / (1 + self.alpha)).mean()}


def gaussian_noise(x: Array, alpha: Array, key: Array) -> Array:
    scale = jnp.broadcast_to(jnp.sqrt(alpha), x.shape)
    return x * (1 + scale * jax.random.normal(key, x.shape, x.dtype))


def kl_divergence(alpha: Array) -> Array:
    """Kingma's cubic fit to the KL divergence from the log-uniform prior, shifted to be 0 at α = 1."""
    cubic = alpha * (1.16145124 + alpha * (-1.50204118 + alpha * 0.58629921))
    return 0.24570927 - 0.5 * jnp.log(alpha) - cubic


DROPOUTS: dict[str, type[Dropout]] = {"standard": Standard, "gaussian": Gaussian, "variational": Variational}
