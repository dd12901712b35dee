"""The head for action spaces with too many combinations to give each an output.

Q(s, a) = V(s) + Σᵢ Aᵢ(s, a₁, ..., aᵢ), where the best choice of each branch has an advantage of 0. So the
maximum is V, and the greedy action is found branch after branch, as in Metz et al. 2017. A branch sees the
choices before it, so the head can represent rewards for which the branches must agree.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import relu
from jax.typing import ArrayLike

from steadyq.envs.spaces import choice_flags
from steadyq.nn.heads import Head, HeadInput, Step, action_values, masked, zero_without_actions
from steadyq.nn.kernels import materialize

CONTEXT = 32  # the width of the layer in which the state meets the earlier choices


class ChoiceWeights(NamedTuple):
    """Each of shape (branches, choices, CONTEXT)."""

    embedding: Array  # what a choice adds to the context of the later branches
    readout: Array  # from the context to a choice's advantage


class Branches(NamedTuple):
    value: Array
    preferences: Array  # the part of the advantages that depends on the state alone
    context: Array
    legal: Array  # of shape (batch, branches, choices), as `preferences` is
    weights: ChoiceWeights
    scale: ArrayLike  # the reward that an advantage of 1 stands for


class BranchedHead(Head):
    """Q-values have shape (batch, branches, choices), with −inf where a branch has fewer choices."""

    counts: tuple[int, ...] = eqx.field(static=True)
    double: bool = eqx.field(static=True)

    @property
    def outputs(self) -> int:
        return 1 + CONTEXT + len(self.counts) * max(self.counts)

    def init(self, key: Array) -> ChoiceWeights:
        shape = len(self.counts), max(self.counts), CONTEXT
        embedding = jax.random.normal(key, shape, jnp.float32) / math.sqrt(len(self.counts))
        return ChoiceWeights(embedding, jnp.zeros(shape, jnp.float32))

    def predict(self, given: HeadInput) -> Branches:
        (x,), weights, reward_scale, mask, *_ = given
        preferences = x[:, 1 + CONTEXT :].reshape(x.shape[0], len(self.counts), max(self.counts))
        legal = jnp.broadcast_to(self.legal(mask), preferences.shape)
        scale = reward_scale / math.sqrt(len(self.counts))  # the noise of their sum then stays the same
        return Branches(x[:, 0] * reward_scale, preferences, x[:, 1 : 1 + CONTEXT], legal, weights, scale)

    def q_values(self, prediction: Branches) -> Array:
        """Each choice's value, after the greedy choices of the earlier branches and before the best later."""

        def choose(context: Array, branch: tuple[Array, Array, ChoiceWeights]) -> tuple[Array, Array]:
            preferences, legal, weights = branch
            scores = masked(preferences + relu(context) @ weights.readout.T, legal)
            choices = np.arange(max(self.counts), dtype=np.int32)[None]
            return context + jnp.float32(scores.argmax(-1)[:, None] == choices) @ weights.embedding, scores

        by_branch = prediction.preferences.swapaxes(0, 1), prediction.legal.swapaxes(0, 1), prediction.weights
        _, scores = jax.lax.scan(choose, prediction.context, by_branch)
        advantages = _below_best(scores.swapaxes(0, 1), prediction.legal) * prediction.scale
        return masked(_with_value(prediction.value[:, None, None], advantages), prediction.legal)

    def alternatives(self, prediction: Branches, actions: Array) -> Array:
        embedding, readout = prediction.weights
        added = embedding[jnp.arange(len(embedding))[:, None], actions.T]  # the branches come first here
        context = materialize(relu(prediction.context[None] + _sum_of_earlier(added)))
        scores = prediction.preferences + (context @ readout.swapaxes(1, 2)).swapaxes(0, 1)
        return _below_best(scores, prediction.legal) * prediction.scale

    def value(self, prediction: Branches, actions: Array) -> Array:
        return prediction.value + action_values(self.alternatives(prediction, actions), actions).sum(-1)

    def target(self, step: Step, online: Branches, target: Branches) -> Array:
        reward, discount, mask, *_ = step
        value = self.value(target, self.greedy(self.q_values(online), mask)) if self.double else target.value
        return reward + discount * zero_without_actions(value, None if mask is None else mask[:, 0])

    def best_value(self, q: Array, mask: Array | None) -> Array:
        return super().best_value(q[:, 0], None if mask is None else mask[:, 0])

    def legal(self, mask: Array | None) -> Any:
        return choice_flags(self.counts)[None] if mask is None else mask


def combination_values(prediction: Branches, counts: tuple[int, ...]) -> Array:
    """Of shape (batch, combinations), in row-major order."""
    batch, (embedding, readout) = prediction.value.shape[0], prediction.weights
    totals, context = jnp.zeros((batch, 1), jnp.float32), prediction.context[:, None]
    for branch, count in enumerate(counts):
        so_far = math.prod(counts[: branch + 1])
        scores = prediction.preferences[:, branch, None] + relu(context) @ readout[branch].T
        advantages = _below_best(scores, prediction.legal[:, branch, None])[..., :count]
        totals = (totals[..., None] + advantages).reshape(batch, so_far)
        if branch + 1 < len(counts):
            context = (context[:, :, None] + embedding[None, None, branch, :count]).reshape(
                batch, so_far, CONTEXT
            )
    return _with_value(prediction.value[:, None], totals * prediction.scale)


def _with_value(value: Array, advantages: Array) -> Array:
    """A small advantage must not be lost to rounding, or the argmax would not be the greedy action."""
    return value + jnp.minimum(advantages, jnp.where(advantages < 0, -1e-6 * jnp.abs(value), 0))


def _sum_of_earlier(x: Array) -> Array:
    """Along the first axis. While that is short, a product with a triangle is faster than `cumsum`."""
    if len(x) > 128:
        return jnp.cumsum(x, axis=0) - x
    return (jnp.tri(len(x), k=-1, dtype=x.dtype) @ x.reshape(len(x), -1)).reshape(x.shape)


def _below_best(scores: Array, legal: Array) -> Array:
    return jnp.where(legal, scores - masked(scores, legal).max(-1, keepdims=True), 0)
