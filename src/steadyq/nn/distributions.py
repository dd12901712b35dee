"""Heads that learn each action's distribution of returns. Its mean is the Q-value."""

import math
from abc import abstractmethod
from functools import reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steadyq.nn.heads import (
    Distribution,
    Fit,
    HeadInput,
    Prediction,
    ScalarHead,
    Step,
    action_values,
    dueling_q,
    masked,
    zero_without_actions,
)
from steadyq.nn.kernels import materialize
from steadyq.nn.layers import initial_weights

MARGIN = 0.1  # of the range of returns, added at each end of C51's support
HUBER_WIDTH = 0.01  # κ, as a share of the span of a row's quantiles; a fixed one would blur narrow ones
COSINES = FEATURES = 64


class DistributionalTarget(NamedTuple):
    mean: Array
    atoms: Array  # of shape (batch, atoms): probabilities for C51, and equally likely returns for the others


class DistributionalHead(ScalarHead):
    atoms: int = eqx.field(static=True, kw_only=True)

    @property
    def outputs(self) -> int:
        return super().outputs * self.atoms

    def backup(self, step: Step, value: Array, target: Prediction) -> DistributionalTarget:
        """The next state's distribution is that of the action whose mean is nearest to its value.

        For `max` and `double` that is their own action. For other rules it is shifted to their value.
        """
        actions = jnp.abs(masked(target.mean, step.mask) - value[:, None]).argmin(-1)
        shift, discount = (
            value - action_values(target.mean, actions),
            zero_without_actions(step.discount, step.mask),
        )
        atoms = self.moved_atoms(target.detail, actions, step.reward + discount * shift, discount)
        return DistributionalTarget(step.reward + discount * value, atoms)

    @abstractmethod
    def moved_atoms(self, detail: Any, actions: Array, reward: Array, discount: Array) -> Array:
        """Those of `reward + discount × return`."""

    def loss(self, prediction: Prediction, actions: Array, target: Any, scale: ArrayLike) -> Fit:
        losses = self.divergence(prediction.detail, actions, target.atoms, scale)
        return Fit(losses, (self.value(prediction, actions) - target.mean) / scale, priorities=losses)

    @abstractmethod
    def divergence(self, detail: Any, actions: Array, atoms: Array, scale: ArrayLike) -> Array: ...

    def by_action(self, outputs: Array) -> Array:
        """Of shape (batch, actions, atoms)."""
        x = materialize(outputs).reshape(outputs.shape[0], self.actions + self.dueling, -1)
        return dueling_q(x) if self.dueling else x


class Categories(NamedTuple):
    logits: Array
    probabilities: Array
    support: Array


class CategoricalHead(DistributionalHead):
    """C51 (Bellemare et al. 2017), on a support that spans the returns seen in training."""

    def predict(self, given: HeadInput) -> Prediction:
        assert given.return_range is not None
        low, high = given.return_range[0], given.return_range[1]
        width = jnp.where(high > low, high - low, 1)  # until a reward has been seen, any will do
        support = low + width * np.linspace(-MARGIN, 1 + MARGIN, self.atoms, dtype=np.float32)
        probabilities = jax.nn.softmax(logits := self.by_action(given.outputs[0]))
        return Prediction(probabilities @ support, Categories(logits, probabilities, support))

    def moved_atoms(self, detail: Categories, actions: Array, reward: Array, discount: Array) -> Array:
        moved = reward[:, None] + discount[:, None] * detail.support[None]
        return projected(moved, _of_actions(detail.probabilities, actions), detail.support)

    def divergence(self, detail: Categories, actions: Array, atoms: Array, scale: ArrayLike) -> Array:
        return -(atoms * jax.nn.log_softmax(_of_actions(detail.logits, actions))).sum(-1)

    def distribution(self, prediction: Prediction) -> Distribution:
        _, probabilities, support = prediction.detail
        return Distribution(jnp.broadcast_to(support, probabilities.shape), probabilities)


class Quantiles(NamedTuple):
    fitted: Array  # of shape (batch, actions, atoms)
    levels: ArrayLike  # τ of each


class QuantileHead(DistributionalHead):
    """Quantile regression (Dabney et al. 2018a), at the midpoints of equal shares."""

    def predict(self, given: HeadInput) -> Prediction:
        quantiles = self.by_action(given.outputs[0]) * given.reward_scale
        return Prediction(quantiles.mean(-1), Quantiles(quantiles, self.midpoints))

    @property
    def midpoints(self) -> np.ndarray:
        return (np.arange(self.atoms, dtype=np.float32) + 0.5) / self.atoms

    def moved_atoms(self, detail: Quantiles, actions: Array, reward: Array, discount: Array) -> Array:
        return reward[:, None] + discount[:, None] * _of_actions(detail.fitted, actions)

    def divergence(self, detail: Quantiles, actions: Array, atoms: Array, scale: ArrayLike) -> Array:
        predicted = _of_actions(detail.fitted, actions) / scale
        width = jax.lax.stop_gradient(HUBER_WIDTH * jnp.ptp(predicted, -1, keepdims=True) + 1e-9)
        return quantile_loss(predicted / width, atoms / scale / width, detail.levels) * width[:, 0]

    def distribution(self, prediction: Prediction) -> Distribution:
        return Distribution(prediction.detail.fitted, jnp.full_like(prediction.detail.fitted, 1 / self.atoms))


class LevelWeights(NamedTuple):
    embedding: Array  # from the cosines of τ to a factor for each feature
    bias: Array
    readout: Array  # from the features to each action's quantile


class ImplicitQuantileHead(QuantileHead):
    """IQN (Dabney et al. 2018b). A batch shares its levels, which are one draw from each equal share.

    Q is always the mean at the midpoints, so it has no sampling noise.
    """

    @property
    def outputs(self) -> int:
        return FEATURES

    def init(self, key: Array) -> LevelWeights:
        embedding_key, readout_key = jax.random.split(key)
        readout, _ = initial_weights(readout_key, FEATURES, self.actions + self.dueling)
        embedding, bias = initial_weights(embedding_key, COSINES, FEATURES)
        return LevelWeights(embedding, bias + 1, readout)  # so that no factor starts at 0

    def predict(self, given: HeadInput) -> Prediction:
        def factors(levels: Any) -> Array:
            cosines = jnp.cos(levels[:, None] * (math.pi * np.arange(COSINES, dtype=np.float32))[None])
            return jax.nn.relu(cosines @ given.weights.embedding + given.weights.bias).T

        def quantiles(factors: Array) -> Array:
            weight = (given.weights.readout[:, :, None] * factors[:, None]).reshape(FEATURES, -1)
            return self.by_action(given.outputs[0] @ weight) * given.reward_scale

        levels: Any = self.midpoints
        mean = quantiles(factors(levels).mean(-1, keepdims=True))[..., 0]
        if given.key is not None:
            levels += (jax.random.uniform(given.key, levels.shape) - 0.5) / self.atoms
        return Prediction(mean, Quantiles(quantiles(factors(levels)), levels))


def projected(values: Array, probabilities: Array, support: Array) -> Array:
    """Share each value's probability between the two nearest atoms of an evenly spaced `support`."""
    last = len(support) - 1
    places = jnp.clip((values - support[0]) / (support[-1] - support[0]) * last, 0, last)
    lower, rows = jnp.minimum(jnp.int32(places), last - 1), jnp.arange(len(values))[:, None]
    upper_share = probabilities * (places - lower)
    total = jnp.zeros((len(values), len(support)), values.dtype)
    return total.at[rows, lower].add(probabilities - upper_share).at[rows, lower + 1].add(upper_share)


def quantile_loss(predicted: Array, samples: Array, levels: Any) -> Array:
    """Each row's mean, over all pairs, of |τ − 1[u < 0]| × Huber(u), where u is a sample minus a quantile."""

    def against(sample: Array) -> Array:
        u = sample[:, None] - predicted
        slope = jax.lax.stop_gradient(jnp.clip(u, -1, 1))
        return jnp.where(u < 0, 1 - levels[None], levels[None]) * slope * (u - slope / 2)

    # A term for each sample fuses into one loop, where an array of all pairs would be written out.
    return reduce(jnp.add, map(against, jnp.unstack(samples, axis=1))).mean(-1) / samples.shape[1]


def _of_actions(x: Array, actions: Array) -> Array:
    return materialize(jnp.take_along_axis(x, actions[:, None, None], 1, mode="promise_in_bounds")[:, 0])


DISTRIBUTIONS: dict[str, type[DistributionalHead]] = {
    "categorical": CategoricalHead,
    "quantile": QuantileHead,
    "implicit": ImplicitQuantileHead,
}
