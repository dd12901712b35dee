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

    def key(self, seed: Array, step: Array) -> Array:
        """Runs of 1, 2, 4, ... steps of one environment share a key, and so repeat a random action.

        That explores better where momentum matters (Dabney et al. 2021). Each step's probability is still ε.
        """
        if doublings := self.hold.bit_length() - 1:
            time, env = jnp.divmod(step, self.num_envs)
            block_key = Stream.HOLDING.key(seed, (time >> doublings) * self.num_envs + env)
            shift = jax.random.randint(block_key, (), 0, doublings + 1, jnp.int32)
            step = (time >> shift << shift) * self.num_envs + env
        return Stream.EXPLORATION.key(seed, step)

    def perturb(self, q: Array, seed: Array, step: Array) -> Array:
        """One environment's Q-values or, with probability ε, random ones."""
        return maybe_random(q, self.epsilon(step), self.key(seed, step))


def maybe_random(q: Array, probability: Array, key: Array) -> Array:
    """The greedy action of random values is uniform over the legal actions. Each branch has its own coin."""
    coin_key, action_key = jax.random.split(key)
    explores = jax.random.uniform(coin_key, (*q.shape[:-1], 1)) < probability
    return jnp.where(explores, jax.random.uniform(action_key, q.shape), q)
