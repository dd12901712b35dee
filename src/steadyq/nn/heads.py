"""Heads give a network's outputs their meaning: Q-values, the greedy action, TD targets and the loss."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from steadyq.imports import component
from steadyq.nn.target_rules import RULES

LOSSES = {"squared": jnp.square, "huber": optax.huber_loss}


class HeadInput(NamedTuple):
    outputs: Sequence[Array]  # of each member of the network
    weights: Any = None  # the head's own
    reward_scale: ArrayLike = 1.0  # the reward that an output of 1 stands for
    mask: Array | None = None
    return_range: Array | None = None  # the lowest and the highest return in training
    key: Array | None = None


class Step(NamedTuple):
    """What a TD target needs of a batch."""

    reward: Array
    discount: Array
    mask: Array | None = None  # of the next state
    action: Any = None
    predict: Callable[[], Any] = lambda: None  # runs the target network on the state where it was taken


class Fit(NamedTuple):
    """Each has a number for each row, in units of the reward scale."""

    losses: Array
    errors: Array  # Q minus its target
    priorities: Array  # for prioritized replay


class Distribution(NamedTuple):
    """Of returns. Both have shape (batch, actions, atoms)."""

    values: Array
    probabilities: Array


class Head(eqx.Module):
    """A head's `prediction` is whatever it makes of the network's outputs, such as a distribution.

    Other arrays have the batch on their first axis, and values are in the environment's reward units.
    """

    loss_name: str = eqx.field(static=True, default="squared", kw_only=True)

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the network must output."""

    def init(self, key: Array) -> Any:
        """Any weights of its own. They are kept and trained with the network's."""

    @abstractmethod
    def predict(self, given: HeadInput) -> Any: ...

    @abstractmethod
    def q_values(self, prediction: Any) -> Array: ...

    def acting_q(self, prediction: Any, members: Array | None) -> Array:
        """The values to act on in training, given each row's member (from 1) if the head is an ensemble."""
        return self.q_values(prediction)

    def distribution(self, prediction: Any) -> Distribution:
        raise NotImplementedError

    @abstractmethod
    def target(self, step: Step, online: Any, target: Any) -> Any:
        """The TD target, from both networks' predictions for the next state."""

    def value(self, prediction: Any, actions: Array) -> Array:
        return action_values(self.q_values(prediction), actions)

    def alternatives(self, prediction: Any, actions: Array) -> Array:
        """The values, up to a constant, of the choices that could have been made in place of `actions`."""
        return self.q_values(prediction)

    def loss(self, prediction: Any, actions: Array, target: Any, scale: ArrayLike) -> Fit:
        errors = (self.value(prediction, actions) - target) / scale
        return Fit(LOSSES[self.loss_name](errors), errors, jnp.abs(errors))

    def metrics(self, online: Any, target: Any, mask: Array | None) -> dict[str, Array]:
        return {}

    def legal(self, mask: Array | None) -> Any:
        """Which of the Q-values stand for a legal action."""
        return mask

    def greedy(self, q: Array, mask: Array | None) -> Array:
        return masked(q, self.legal(mask)).argmax(-1)

    def is_greedy(self, prediction: Any, actions: Array, mask: Array | None) -> Array:
        return (actions == self.greedy(self.q_values(prediction), mask)).reshape(len(actions), -1).all(-1)

    def best_value(self, q: Array, mask: Array | None) -> Array:
        return zero_without_actions(masked(q, mask).max(-1), mask)


class Prediction(NamedTuple):
    mean: Array  # for each action
    detail: Any = None  # the distribution, in its head's own form


class ScalarHead(Head):
    """One expected return for each action. With several members, Q is their minimum (Maxmin Q-learning)."""

    actions: int = eqx.field(static=True)
    dueling: bool = eqx.field(static=True, default=False)
    rule: Any = eqx.field(static=True, default="max")  # imported on use, since a policy doesn't need it

    @property
    def outputs(self) -> int:
        return self.actions + self.dueling

    def predict(self, given: HeadInput) -> Prediction:
        each = map(dueling_q, given.outputs) if self.dueling else given.outputs
        return Prediction(reduce(jnp.minimum, each) * given.reward_scale)

    def q_values(self, prediction: Prediction) -> Array:
        return prediction.mean

    def target(self, step: Step, online: Prediction, target: Prediction) -> Any:
        value = component(self.rule, RULES)()(masked(online.mean, step.mask), masked(target.mean, step.mask))
        return self.backup(step, zero_without_actions(value, step.mask), target)

    def backup(self, step: Step, value: Array, target: Prediction) -> Any:
        """The TD target, given the next state's value."""
        return step.reward + step.discount * value

    def metrics(self, online: Prediction, target: Prediction, mask: Array | None) -> dict[str, Array]:
        return component(self.rule, RULES)().metrics(masked(online.mean, mask), masked(target.mean, mask))


def dueling_q(outputs: Array) -> Array:
    """Wang et al. 2016: the first output is the state's value, and the others are advantages."""
    value, advantages = outputs[:, :1], outputs[:, 1:]
    return value + advantages - advantages.mean(1, keepdims=True)


def masked(q: Array, mask: Array | np.ndarray | None) -> Array:
    return q if mask is None else jnp.where(mask, q, -jnp.inf)


def action_values(q: Array, actions: Array) -> Array:
    """Each row's value of its action. Unlike indexing, this needs no scatter for its gradient."""
    return jnp.where(jax.nn.one_hot(actions, q.shape[-1], dtype=bool), q, 0).sum(-1)


def zero_without_actions(value: Array, mask: Array | None) -> Array:
    """A state in which no action is legal is worth 0."""
    return value if mask is None else jnp.where(mask.any(-1), value, 0)
