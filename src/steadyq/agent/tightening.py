"""Optimality tightening (He et al. 2016): the steps around a transition bound its value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.agent.replay import Batch, Replay, Transition

RETURN_WINDOW = 500  # only so many steps before an episode's end get its return as a bound


class Bounds(NamedTuple):
    lower: Array
    upper: Array
    weight: float

    def tighten(self, target: Array, q: Array) -> Array:
        """Regressing on this has the gradient of the penalised loss, divided by 1 + λ per violated bound."""
        low, high = q < self.lower, q > self.upper
        pull = jnp.where(low, self.lower, 0) + jnp.where(high, self.upper, 0)
        return (target + self.weight * pull) / (1 + self.weight * low + self.weight * high)


class Neighbours(NamedTuple):
    """The windows around each transition of a batch, with their length on the first axis."""

    ahead: Batch  # from the transition, of 2, 3, ... steps
    behind: Batch  # of 1, 2, ... steps, up to the transition
    same_episode: Array  # whether a window behind is within the transition's episode
    returns: Array  # the return that followed, or −inf
    weight: float

    def bounds(self, targets: Callable[[Batch], Array], target_q: Callable[[Batch], Array]) -> Bounds:
        def upper_bound(window: Batch) -> Array:
            return (target_q(window) - window.reward) / window.discount

        lower = jnp.maximum(jax.lax.map(targets, self.ahead).max(0), self.returns)
        upper = jnp.where(self.same_episode, jax.lax.map(upper_bound, self.behind), jnp.inf).min(0)
        return Bounds(lower, upper, self.weight)


class Returns(NamedTuple):
    by_slot: Array  # the discounted return after each slot, filled in when its episode terminates
    so_far: Array  # of shape (envs, age), for the episodes in progress; −inf before their starts

    def end_episodes(self) -> Returns:
        return self._replace(so_far=jnp.full_like(self.so_far, -jnp.inf))


@dataclass(frozen=True)
class Tightening:
    weight: float
    steps: int
    gamma: float

    def init(self, replay: Replay) -> Returns:
        shapes = (
            replay.capacity,
            (replay.num_envs, min(RETURN_WINDOW, replay.capacity // replay.num_envs - 1)),
        )
        return Returns(*(jnp.full(shape, -jnp.inf, jnp.float32) for shape in shapes))

    def add(self, returns: Returns, replay: Replay, step: Transition) -> Returns:
        """Before `replay.add`."""
        age = jnp.arange(returns.so_far.shape[1])[None]
        so_far = jnp.roll(returns.so_far, 1, 1).at[:, 0].set(0) + self.gamma**age * step.reward[:, None]
        known = step.terminated[:, None] & (so_far > -jnp.inf)
        slots = replay.later(replay.next_slots[:, None], -age) % replay.capacity
        written = returns.by_slot.at[jnp.where(known | (age == 0), slots, replay.capacity)]
        by_slot = written.set(jnp.where(known, so_far, -jnp.inf), mode="drop")
        return Returns(by_slot, jnp.where(step.done[:, None], -jnp.inf, so_far))

    def neighbours(self, returns: Returns, replay: Replay, slots: Array) -> Neighbours:
        @jax.vmap
        def windows(starts: Array, length: Array) -> Batch:
            return replay.windows(starts, self.steps + 1, self.gamma, length=length)

        lengths = jnp.arange(1, self.steps + 1)
        earlier = replay.later(slots[None], -lengths[:, None])
        return Neighbours(
            windows(jnp.broadcast_to(slots, earlier.shape), lengths + 1),
            windows(earlier, lengths),
            jnp.cumsum(~replay.has_step(earlier), axis=0) == 0,
            returns.by_slot[slots % replay.capacity],
            self.weight,
        )
