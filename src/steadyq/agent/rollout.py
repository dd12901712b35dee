"""Learning from the latest steps alone, with Q(λ) returns, as PQN does (Gallici et al. 2025)."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.agent.learner import Minibatch, TDTarget
from steadyq.agent.replay import Batch, Replay


@dataclass(frozen=True)
class Rollout:
    length: int  # steps of each environment
    td_lambda: float
    gamma: float
    batch_size: int
    batches: int

    def epochs(
        self, replay: Replay, targets: Callable[[Batch], Array], key: Array
    ) -> Callable[[Array], tuple[Minibatch, Array]]:
        """The batches and their slots, by number. Each pass through the rollout has a new order."""
        slots = replay.newest(self.length)
        returns = jax.lax.collapse(self.returns(replay, slots, targets), 0, 2)
        keys = jax.random.split(key, -(-self.batches * self.batch_size // slots.size))
        order = jax.vmap(lambda key: jax.random.permutation(key, slots.size))(keys).ravel()

        def minibatch(number: Array) -> tuple[Minibatch, Array]:
            rows = jax.lax.dynamic_slice_in_dim(order, number * self.batch_size, self.batch_size)
            chosen = slots.ravel()[rows]
            return Minibatch(replay.windows(chosen, 1, self.gamma), TDTarget(returns[rows])), chosen

        return minibatch

    def returns(self, replay: Replay, slots: Array, targets: Callable[[Batch], Array]) -> Array:
        """Gₜ = rₜ + γ((1 − λ) V(sₜ₊₁) + λ Gₜ₊₁), with λ = 0 where an n-step window would end."""

        def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            row, is_last = step
            batch, (_, end) = replay.windows(row, 1, self.gamma), replay.n_step(row, 2, self.gamma)
            weight = self.td_lambda * ((end == replay.later(row, 2)) & ~is_last)
            current = jax.vmap(_mixed)(weight, targets(batch), batch.reward, batch.discount, later)
            return current, current

        last = jnp.zeros_like(jax.eval_shape(targets, replay.windows(slots[0], 1, self.gamma)))
        steps = slots, jnp.arange(self.length) == self.length - 1
        return jax.lax.scan(earlier, last, steps, reverse=True)[1]


def _mixed(weight: Array, one_step: Array, reward: Array, discount: Array, later: Array) -> Array:
    """For one environment, whose target may have a number for each member of an ensemble."""
    return (1 - weight) * one_step + weight * (reward + discount * later)
