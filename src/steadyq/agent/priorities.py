"""Prioritized replay (Schaul et al. 2015), on a wide and shallow sum tree."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from steadyq.agent.replay import Replay

FAN_OUT = 32  # four levels then hold a million slots
FLOOR = 1e-3  # added to each error, so that every step can be sampled
RUNNING_SUM = np.triu(np.ones((FAN_OUT, FAN_OUT), np.float32))


class SumTree(NamedTuple):
    """The leaves are the slots' priorities. Nodes are recomputed from their children, so sums don't drift."""

    levels: tuple[Array, ...]  # from the leaves up, each with a row per parent
    largest: Array  # the highest priority so far

    @classmethod
    def of(cls, leaves: Array, largest: Array) -> SumTree:
        levels = [leaves]
        while (rows := len(levels[-1])) > 1:
            levels.append(jnp.pad(levels[-1].sum(-1), (0, -rows % FAN_OUT)).reshape(-1, FAN_OUT))
        return cls(tuple(levels), largest)

    def set(self, nodes: Array, values: Array) -> SumTree:
        levels = []
        for level in self.levels:
            nodes, child = jnp.divmod(nodes, FAN_OUT)
            levels.append(level.at[nodes, child].set(values))
            values = levels[-1][nodes].sum(-1)
        return self._replace(levels=tuple(levels))

    def sample(self, size: int, key: Array) -> tuple[Array, Array]:
        """Leaves in proportion to their priorities, and those priorities."""
        nodes = jnp.zeros(size, jnp.int32)
        for depth, level in enumerate(reversed(self.levels)):
            children = level[nodes]
            sums = jnp.matmul(children, RUNNING_SUM, precision="highest")
            point = sums[:, -1:] * jax.random.uniform(jax.random.fold_in(key, depth), (size, 1))
            # The last non-empty child that starts at or before the point: rounding can't pick an empty one.
            candidates = (children > 0) & (sums - children <= point)
            nodes = nodes * FAN_OUT + jnp.where(candidates, jnp.arange(FAN_OUT)[None], 0).max(-1)
        return nodes, self.levels[0][nodes // FAN_OUT, nodes % FAN_OUT]


@dataclass(frozen=True)
class PrioritizedSampler:
    exponent: float
    correction: optax.Schedule  # β, by environment step

    def init(self, capacity: int) -> SumTree:
        return SumTree.of(jnp.zeros((-(-capacity // FAN_OUT), FAN_OUT), jnp.float32), jnp.float32(1))

    def add(self, tree: SumTree, replay: Replay) -> SumTree:
        """Before `replay.add`. New steps get the highest priority, and the slots that it clears get 0."""
        slots = replay.later(replay.next_slots[None], jnp.arange(1 + replay.depth)[:, None])
        priorities = jnp.zeros(slots.shape, jnp.float32).at[0].set(tree.largest)
        return tree.set(slots.ravel() % replay.capacity, priorities.ravel())

    def sample(self, tree: SumTree, size: int, step: Array, key: Array) -> tuple[Array, Any]:
        """Slots, and their importance-sampling weights."""
        slots, priorities = tree.sample(size, key)
        return slots, (priorities.min() / priorities) ** self.correction(step)

    def update(self, tree: SumTree, slots: Array, errors: Array) -> SumTree:
        # A diverged network's errors must not make the total NaN.
        priorities = (jnp.nan_to_num(jnp.abs(errors), posinf=0) + FLOOR) ** self.exponent
        return tree.set(slots, priorities)._replace(largest=jnp.maximum(tree.largest, priorities.max()))
