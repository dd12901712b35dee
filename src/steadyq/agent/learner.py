"""The one learning rule: fit the online network, with dropout on, to TD targets from the target network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from steadyq.agent.gradients import Estimator
from steadyq.agent.optimizers import MakeOptimizer
from steadyq.agent.replay import Batch
from steadyq.agent.target_network import TargetNetwork, TargetState
from steadyq.agent.tightening import Bounds
from steadyq.nn.heads import Step
from steadyq.nn.memory import Seen
from steadyq.nn.network import QNetwork
from steadyq.nn.normalizer import Normalizer


class TDTarget(NamedTuple):
    value: Any
    bounds: Bounds | None = None  # of optimality tightening


class Minibatch(NamedTuple):
    batch: Batch
    target: TDTarget

    def loss(self, network: QNetwork, key: Array) -> tuple[Array, Array]:
        """The weighted mean, and each row's priority."""
        (batch, (value, bounds)), head, scale = self, network.head, network.reward_scale
        if batch.imitation:  # which compares the action with all others
            prediction, actions = network.predict(batch.observation, key), batch.action
        else:
            prediction, actions = network.predict_taken(batch.observation, batch.action, key)
        if bounds:
            value = bounds.tighten(value, head.value(prediction, actions))
        losses, _, priorities = head.loss(prediction, actions, value, scale)
        if batch.imitation:
            losses += batch.imitation.loss(head, prediction, actions, batch.observation.mask, scale)
        return (batch.weight * losses).mean(), priorities


class LearnerState(NamedTuple):
    online: QNetwork
    target: TargetState
    optimizer: optax.OptState

    def with_normalizer(self, normalizer: Normalizer | None) -> LearnerState:
        return self._replace(online=replace(self.online, normalizer=normalizer))


@dataclass(frozen=True)
class Learner:
    optimizer: MakeOptimizer
    learning_rate: optax.Schedule  # of the environment step
    target_network: TargetNetwork
    penalty: Callable[[QNetwork], ArrayLike]  # added to the loss
    penalty_adapts: bool  # whether it is multiplied by the loss and by the share of new observations
    estimator: Estimator
    noisy_targets: bool  # whether dropout is on in them; weight noise always is
    learning_starts: int

    def init(self, network: QNetwork) -> LearnerState:
        init = self.optimizer(self.learning_rate(0)).init
        optimizer = (jax.vmap(init) if network.members > 1 else init)(network.params)
        return LearnerState(
            network, self.target_network.init(network.params, self.learning_starts), optimizer
        )

    def predictions(self, state: LearnerState, observations: Seen, key: Array | None) -> tuple[Any, Any]:
        """Those of the online and the target network. XLA drops the one that is not used."""
        online_key, target_key = (None, None) if key is None else jax.random.split(key)
        online = state.online.predict(observations, online_key, self.noisy_targets)
        return online, state.target.predict(state.online, observations, target_key, self.noisy_targets)

    def targets(self, state: LearnerState, batch: Batch, key: Array | None) -> Any:
        """Without a key, no noise enters them."""
        following = batch.next_observation
        if batch.unchanged is not None:
            # The consistent Bellman operator (Bellemare et al. 2016): the same action must follow.
            same = jax.nn.one_hot(batch.action, state.online.spec.actions, dtype=bool)
            legal = True if following.mask is None else following.mask
            following = following._replace(mask=jnp.where(batch.unchanged[:, None], same, legal))
        step = Step(
            batch.reward,
            batch.discount,
            following.mask,
            batch.action,
            lambda: self.predictions(state, batch.observation, key)[1],
        )
        return state.online.head.target(step, *self.predictions(state, following, key))

    def minibatch(self, state: LearnerState, batch: Batch, key: Array) -> Minibatch:
        def target_q(steps: Batch) -> Array:
            return state.online.head.value(self.predictions(state, steps.observation, key)[1], steps.action)

        targets = partial(self.targets, state, key=key)
        bounds = batch.neighbours and batch.neighbours.bounds(targets, target_q)
        return Minibatch(batch._replace(neighbours=None), TDTarget(targets(batch), bounds))

    def loss(
        self, params: Any, minibatches: Sequence[Minibatch], key: Array, network: QNetwork
    ) -> tuple[Array, Array]:
        """The loss of the one member with these `params`, and the priorities of the first minibatch."""
        member = network.with_params(params, members=1)
        losses, priorities = zip(*(each.loss(member, key) for each in minibatches), strict=True)
        penalty = self.penalty(member)
        if self.penalty_adapts:
            penalty *= jax.lax.stop_gradient(losses[0]) * minibatches[0].batch.new_share
        return sum(losses[1:], losses[0]) + penalty, priorities[0]

    def gradient(
        self, network: QNetwork, params: Any, minibatches: Sequence[Minibatch], key: Array
    ) -> tuple[Any, Array]:
        exact = jax.grad(partial(self.loss, network=network), has_aux=True)
        return self.estimator(exact, params, minibatches, key)

    def update(
        self, state: LearnerState, minibatches: Sequence[Minibatch], step: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """One gradient step, after `step` environment steps. Also returns the priorities."""
        member_key, noise_key = jax.random.split(key)
        optimizer = self.optimizer(self.learning_rate(step - 1))

        def fit(params: Any, optimizer_state: optax.OptState) -> tuple[tuple[Any, optax.OptState], Array]:
            gradient, priorities = self.gradient(state.online, params, minibatches, noise_key)
            updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
            return (optax.apply_updates(params, updates), optimizer_state), priorities

        trained = state.online.params, state.optimizer
        if state.online.members == 1:
            trained, priorities = fit(*trained)
        else:  # Lan et al. 2020: each update fits one member at random
            chosen = jax.random.randint(member_key, (), 0, state.online.members)
            member, priorities = fit(*jax.tree.map(itemgetter(chosen), trained))
            trained = jax.tree.map(lambda stack, x: stack.at[chosen].set(x), trained, member)
        return LearnerState(state.online.with_params(trained[0]), state.target, trained[1]), priorities

    def update_target(self, state: LearnerState, step: Array) -> LearnerState:
        return state._replace(target=self.target_network.update(state.target, state.online.params, step))
