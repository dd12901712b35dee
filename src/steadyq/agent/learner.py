"""The one learning rule: fit the noisy online network to targets from the mean target network."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from steadyq.agent.actions import best_value
from steadyq.agent.adam import Adam
from steadyq.agent.replay import Batch
from steadyq.envs.spaces import Observation
from steadyq.nn.network import QNetwork
from steadyq.settings import Settings

LOSSES = {"squared": jnp.square, "huber": optax.huber_loss}


class Learner(NamedTuple):
    online: QNetwork
    target: QNetwork
    optimizer: Adam

    @classmethod
    def start(cls, network: QNetwork) -> "Learner":
        return cls(network, network, Adam.start(network))

    def rescaled(self, observation: Observation, reward: Array) -> "Learner":
        """With one more step in the running scales, which both networks share."""
        if self.online.scales is None:
            return self
        scales = self.online.scales.after(self.online.interface, observation, reward)
        return eqx.tree_at(lambda both: (both.online.scales, both.target.scales), self, (scales, scales))


def targets(learner: Learner, batch: Batch) -> Array:
    return batch.reward + batch.discount * best_value(learner.target(batch.successor), batch.successor.mask)


def td_errors(network: QNetwork, batch: Batch, wanted: Array, key: Array | None = None) -> Array:
    q = network(batch.observation, key)
    taken = jax.nn.one_hot(batch.action, q.shape[-1], dtype=bool)  # its gradient needs no scatter
    return jnp.where(taken, q, 0).sum(-1) - wanted


def loss(network: QNetwork, settings: Settings, batch: Batch, wanted: Array, key: Array) -> Array:
    errors = td_errors(network, batch, wanted, key) / network.unit
    return LOSSES[settings.loss](errors).mean() + network.penalty(settings)


def update(settings: Settings, learner: Learner, batch: Batch, step: Array, key: Array) -> Learner:
    """One step of Adam, after `step` environment steps, then the target's move if one is due."""
    gradient = jax.grad(loss)(learner.online, settings, batch, targets(learner, batch), key)
    remaining = 1 - (step - 1) / settings.steps if settings.anneal else 1
    online, optimizer = learner.optimizer.step(learner.online, gradient, settings.learning_rate * remaining)

    due = step % settings.target_every < settings.train_every
    target = optax.incremental_update(online, learner.target, jnp.where(due, settings.target_rate, 0))
    return Learner(online, target, optimizer)
