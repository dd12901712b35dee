"""One seed's agent, as pure functions of its state. Every driver calls `act`, then `observe`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.agent.actions import epsilon, epsilon_greedy
from steadyq.agent.learner import Learner, targets, td_errors, update
from steadyq.agent.replay import Batch, Replay, Transition
from steadyq.envs.spaces import Interface, Observation
from steadyq.nn.network import QNetwork
from steadyq.nn.random import Stream
from steadyq.nn.weights import Weights, with_weights
from steadyq.settings import Settings

LOSS_BATCHES = 16


class Agent(NamedTuple):
    """`step`, the count of environment steps, is passed in rather than kept here.

    It is the same for every seed, so under `vmap` a branch on it stays a real branch.
    """

    seed: Array
    learner: Learner
    replay: Replay

    @classmethod
    def start(cls, settings: Settings, interface: Interface, seed: Array, weights: Weights) -> "Agent":
        network = with_weights(QNetwork(settings, interface, Stream.WEIGHTS.key(seed)), weights)
        capacity = min(settings.buffer_size, 2 * settings.steps + settings.n_step)  # no run fills more
        return cls(seed, Learner.start(network), Replay.empty(capacity, interface))

    def act(self, settings: Settings, observation: Observation, step: Array) -> Array:
        q = self.learner.online.single(observation)
        return epsilon_greedy(
            q, observation.mask, epsilon(settings, step), Stream.EXPLORATION.key(self.seed, step)
        )

    def observe(self, settings: Settings, transition: Transition, step: Array) -> "Agent":
        """Remember the transition that completes `step` steps, and learn if it is time."""
        learner = self.learner.rescaled(transition.observation, transition.reward)
        agent = Agent(self.seed, learner, self.replay.add(transition))

        def learn(_: Array, learner: Learner) -> Learner:
            batch = agent._sample(settings, Stream.REPLAY.key(self.seed, step))
            return update(settings, learner, batch, step, Stream.DROPOUT.key(self.seed, step))

        # A loop of one pass or none works in place, where `cond` would copy the learner.
        due = (step > settings.learning_starts) & (step % settings.train_every == 0)
        return agent._replace(learner=jax.lax.fori_loop(0, jnp.int32(due), learn, agent.learner))

    def metrics(self, settings: Settings, key: Array) -> dict[str, Array]:
        """`loss` is the mean network's squared TD error, free of noise and penalties, whatever is trained."""

        def squared_error(key: Array) -> Array:
            batch = self._sample(settings, key)
            return jnp.square(td_errors(self.learner.online, batch, targets(self.learner, batch))).mean()

        losses = jax.lax.map(squared_error, jax.random.split(key, LOSS_BATCHES))
        return {"loss": losses.mean(), **self.learner.online.metrics()}

    def _sample(self, settings: Settings, key: Array) -> Batch:
        steps = self.replay.draw(settings.batch_size, key)
        return self.replay.windows(steps, settings.n_step, settings.gamma)
