"""Dropout layers. `rate` is always the probability p of dropping, and α = p / (1 − p)."""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.special import logit
from jax.typing import ArrayLike

from steadyq.config.settings import DropoutSettings
from steadyq.nn.kernels import product
from steadyq.nn.random import normal

CONCRETE_SHARPNESS = 10  # 1 / temperature
FULLY_NOISY_INPUTS = 64


class Dropout(eqx.Module):
    """A noisy version of a dense layer's product. The mean network uses the plain `x @ weight`.

    Array fields are trained with the weights; read a fixed one through `stop_gradient`.
    """

    setting: ClassVar[str] = "dropout"

    @abstractmethod
    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        """`shape` is that of the weights: (inputs, outputs)."""

    @abstractmethod
    def __call__(self, x: Array, weight: Array, key: Array) -> Array: ...

    def penalty(self, weight: Array, settings: DropoutSettings) -> ArrayLike:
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


class LearnedAlpha(Dropout):
    """Kingma et al. 2015. α stays below 1, beyond which their KL approximation diverges."""

    logit_alpha: Array

    @property
    def alpha(self) -> Array:
        return jax.nn.sigmoid(self.logit_alpha)

    def penalty(self, weight: Array, settings: DropoutSettings) -> Array:
        return settings.kl_weight * kl_divergence(self.alpha).sum()

    def metrics(self) -> dict[str, Array]:
        return {"rate": (self.alpha / (1 + self.alpha)).mean()}


class Standard(FixedRate):
    """Srivastava et al. 2014, in the inverted form: the units that stay are scaled up in training."""

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        return product(drop(x, self.rate, key), weight)


class DropConnect(FixedRate):
    """Wan et al. 2013, with one mask on the weights for the whole batch."""

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        return product(x, drop(weight, self.rate, key))


class Gaussian(FixedRate):
    """Srivastava et al. 2014: Gaussian noise with the mean and variance of standard dropout."""

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        return product(_jitter(x, self.alpha, key), weight)


class Fast(FixedRate):
    """Wang and Manning 2013: draw the outputs from the Gaussian that dropout would give them."""

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        return _draw_outputs(x @ weight, self.alpha * (x**2 @ weight**2), key)


class Variational(LearnedAlpha):
    """Type A: Gaussian dropout with an α for each input unit."""

    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        self.logit_alpha = jnp.full((1, shape[0]), logit(rate / (1 - rate)), jnp.float32)

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        return product(_jitter(x, self.alpha, key), weight)


class Adaptive(Variational):
    """With weight decay. The learner multiplies the penalty by the noise that there is to memorise."""

    def penalty(self, weight: Array, settings: DropoutSettings) -> Array:
        # Each input's noise takes a share of the loss, so many inputs must each take less.
        kl = min(FULLY_NOISY_INPUTS / len(weight), 1) * kl_divergence(self.alpha).sum()
        return settings.adaptive_strength * kl + settings.adaptive_decay * jnp.square(weight).sum()


class VariationalB(LearnedAlpha):
    """Type B: an α for each weight, with the local reparameterisation."""

    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        self.logit_alpha = jnp.full(shape, logit(rate / (1 - rate)), jnp.float32)

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        return _draw_outputs(x @ weight, x**2 @ (self.alpha * weight**2), key)


class Concrete(Dropout):
    """Gal et al. 2017: a soft mask, so that the layer's rate has a gradient."""

    logit_rate: Array

    def __init__(self, rate: ArrayLike, shape: tuple[int, int]):
        self.logit_rate = jnp.float32(logit(rate))

    @property
    def rate(self) -> Array:
        return jax.nn.sigmoid(self.logit_rate)

    def dropped(self, uniform: Array) -> Array:
        """sigmoid((logit(p) + logit(u)) / temperature), without a logarithm for each unit."""
        odds_of_staying = jnp.exp(-self.logit_rate) * (1 / uniform - 1)
        return 1 / (1 + jnp.minimum(odds_of_staying, 50) ** CONCRETE_SHARPNESS)  # capped against overflow

    def __call__(self, x: Array, weight: Array, key: Array) -> Array:
        uniform = jax.random.uniform(key, x.shape, x.dtype, 1e-7, 1 - 1e-7)
        return product(x * (1 - self.dropped(uniform)) / (1 - self.rate), weight)

    def penalty(self, weight: Array, settings: DropoutSettings) -> Array:
        rate, log_sigmoid = self.rate, jax.nn.log_sigmoid
        entropy = -rate * log_sigmoid(self.logit_rate) - (1 - rate) * log_sigmoid(-self.logit_rate)
        decay = settings.concrete_decay * jnp.square(weight).sum() / (1 - rate)
        return decay - settings.concrete_entropy * len(weight) * entropy

    def metrics(self) -> dict[str, Array]:
        return {"rate": self.rate}


def kl_divergence(alpha: Array) -> Array:
    """Kingma's cubic fit to the KL divergence from the log-uniform prior, shifted to be 0 at α = 1."""
    cubic = alpha * (1.16145124 + alpha * (-1.50204118 + alpha * 0.58629921))
    return 0.24570927 - 0.5 * jnp.log(alpha) - cubic


def drop(x: Array, rate: Array, key: Array) -> Array:
    return x * (jax.random.uniform(key, x.shape, x.dtype) >= rate) / (1 - rate)


def _jitter(x: Array, alpha: Array, key: Array) -> Array:
    return x * (1 + jnp.sqrt(alpha) * normal(key, x.shape))


def _draw_outputs(mean: Array, variance: Array, key: Array) -> Array:
    return mean + jnp.sqrt(variance + 1e-8) * normal(key, mean.shape)


DROPOUTS: dict[str, type[Dropout]] = {
    "standard": Standard,
    "dropconnect": DropConnect,
    "gaussian": Gaussian,
    "fast": Fast,
    "variational": Variational,
    "variational-b": VariationalB,
    "concrete": Concrete,
    "adaptive": Adaptive,
}
