"""ε-greedy exploration, and what acting carries through an episode."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.nn.ensemble import EnsembleHead
from steadyq.nn.memory import Memory
from steadyq.nn.q_function import QFunction
from steadyq.streams import Stream

BLOCK = 256  # steps


class ActingState(NamedTuple):
    """It has a row for each environment. All zeros start an episode."""

    memory: Memory | None = None
    members: Array | None = None  # the one of an ensemble that acts in this episode, plus 1

    @classmethod
    def init(cls, network: QFunction, num_envs: int) -> ActingState:
        members = jnp.zeros(num_envs, jnp.int32) if isinstance(network.head, EnsembleHead) else None
        return cls(network.initial_memory(num_envs), members)

    def with_members(self, network: QFunction, key: Array) -> ActingState:
        """Draw one for each episode that has just begun."""
        if not isinstance(network.head, EnsembleHead) or self.members is None:
            return self
        drawn = jax.random.randint(key, self.members.shape, 1, network.head.size + 1, jnp.int32)
        return self._replace(members=jnp.where(self.members > 0, self.members, drawn))


@dataclass(frozen=True)
class EpsilonGreedy:
    start: float
    end: float
    decay_steps: float
    learning_starts: int
    hold: int  # the most steps that a random action is repeated; a power of two
    num_envs: int

    def epsilon(self, step: Array) -> Array:
        """A linear decay from step 0, except that ε keeps its first value until learning starts."""
        progress = jnp.minimum(step / jnp.maximum(self.decay_steps, 1), 1)
        return self.start + jnp.where(step < self.learning_starts, 0, progress) * (self.end - self.start)

    def perturb(self, q: Array, seed: Array, step: Array) -> Array:
        """One environment's Q-values or, with probability ε, random ones.

        With a `hold`, a share ε² of the steps repeat a random action, and single steps make up the rest.
        """
        epsilon, key = self.epsilon(step), Stream.EXPLORATION.key(seed, step)
        if self.hold == 1:
            return maybe_random(q, epsilon, key)
        q = maybe_random(q, epsilon / (1 + epsilon), key)
        return maybe_random(q, epsilon**2, self._held_key(seed, step))

    def _held_key(self, seed: Array, step: Array) -> Array:
        """Runs of 1, 2, 4, ... steps share it, and so repeat a random action (Dabney et al. 2021).

        Their length stays the same through a block, since momentum takes a series of long runs.
        """
        time, env = jnp.divmod(step, self.num_envs)
        block_key = Stream.HOLDING.key(seed, time // max(self.hold, BLOCK) * self.num_envs + env)
        shift = jax.random.randint(block_key, (), 0, self.hold.bit_length(), jnp.int32)
        return jax.random.fold_in(block_key, time >> shift)


def maybe_random(q: Array, probability: Array, key: Array) -> Array:
    """The greedy action of random values is uniform over the legal actions. Each branch has its own coin."""
    coin_key, action_key = jax.random.split(key)
    explores = jax.random.uniform(coin_key, (*q.shape[:-1], 1)) < probability
    return jnp.where(explores, jax.random.uniform(action_key, q.shape), q)
