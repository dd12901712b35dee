"""Munchausen DQN (Vieillard et al. 2020): the log of the softmax policy is added to the reward.

The values that it fits then hold two things that are no rewards: that bonus, and the entropy of the steps
to come. A further output for each action learns the latter, so that Q-values can be given without either.
"""

import math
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
    Head,
    HeadInput,
    Prediction,
    ScalarHead,
    Step,
    action_values,
    zero_without_actions,
)

LOWEST_LOG_POLICY = -1  # of τ ln π, in units of the reward scale
ILLEGAL = -1e30  # finite, so that a state without legal actions gives no NaN
HORIZON = 100  # about how many steps' entropy adds up


class SoftPrediction(NamedTuple):
    fitted: Prediction
    bonus: Array  # α clip(τ ln π), for each action
    value: Array  # τ logsumexp(fitted / τ)
    entropy_after: Array  # the part of each action's fitted value that is entropy
    entropy: Array  # the part of `value` that is
    q: Array


class MunchausenHead(Head):
    inner: ScalarHead = eqx.field(static=True)
    weight: float = eqx.field(static=True)  # α
    temperature: float = eqx.field(static=True)  # τ, in units of the reward scale

    @property
    def outputs(self) -> int:
        return self.inner.outputs + self.inner.actions

    def init(self, key: Array) -> Any:
        return self.inner.init(key)

    def predict(self, given: HeadInput) -> SoftPrediction:
        scale, split = given.reward_scale, self.inner.outputs
        entropy_unit = HORIZON * (1 - self.weight) * self.temperature
        room = scale * np.array([-self.weight, entropy_unit * math.log(self.inner.actions)], np.float32)
        return_range = None if given.return_range is None else given.return_range + room
        outputs = [x[:, :split] for x in given.outputs]
        fitted = self.inner.predict(given._replace(outputs=outputs, return_range=return_range))
        entropy_after = entropy_unit * scale * given.outputs[0][:, split:]

        q = fitted.mean / scale if given.mask is None else jnp.where(given.mask, fitted.mean / scale, ILLEGAL)
        log_policy = jax.nn.log_softmax(q / self.temperature)
        value = (q.max(-1) - self.temperature * log_policy.max(-1)) * scale
        bonus = self.weight * jnp.maximum(self.temperature * log_policy, LOWEST_LOG_POLICY) * scale
        policy = jnp.exp(log_policy)
        entropy = value - (policy * (fitted.mean - bonus - entropy_after)).sum(-1)
        # One number comes off all actions, which keeps their order.
        real = fitted.mean - bonus - (policy * entropy_after).sum(-1, keepdims=True)
        return SoftPrediction(fitted, bonus, value, entropy_after, entropy, real)

    def q_values(self, prediction: SoftPrediction) -> Array:
        return prediction.q

    def alternatives(self, prediction: SoftPrediction, actions: Array) -> Array:
        return prediction.fitted.mean

    def distribution(self, prediction: SoftPrediction) -> Distribution:
        values, probabilities = self.inner.distribution(prediction.fitted)
        return Distribution(values + (prediction.q - prediction.fitted.mean)[..., None], probabilities)

    def target(self, step: Step, online: SoftPrediction, target: SoftPrediction) -> tuple[Any, Array]:
        step = step._replace(reward=step.reward + action_values(step.predict().bonus, step.action))
        value, entropy = (zero_without_actions(x, step.mask) for x in (target.value, target.entropy))
        return self.inner.backup(step, value, target.fitted), step.discount * entropy

    def loss(self, prediction: SoftPrediction, actions: Array, target: Any, scale: ArrayLike) -> Fit:
        fit = self.inner.loss(prediction.fitted, actions, target[0], scale)
        entropy_error = (action_values(prediction.entropy_after, actions) - target[1]) / scale
        return fit._replace(losses=fit.losses + jnp.square(entropy_error))
