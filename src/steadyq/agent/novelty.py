"""How new the observations are, from counts of their hashes (Tang et al. 2017).

That has two uses. A bonus for rare observations explores until a reward is found. And adaptive dropout
follows the share of new observations, since a network can memorise the noise only of those seen once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from steadyq.agent.replay import Replay
from steadyq.nn.kernels import product
from steadyq.nn.memory import Seen
from steadyq.nn.network import QNetwork

PLANES, CELLS = 24, 2**16
CODES = np.random.default_rng(0).integers(CELLS, size=(1, PLANES), dtype=np.int32)
BONUS_FRACTION = 0.6  # of the steps, over which the bonus falls to 0
FADING_REWARDS = 4  # it also falls by a factor of e with so many positive rewards
LEAST_COST = 4e-4  # of the reward scale


class RewardRecord(NamedTuple):
    """What tells whether there is a reward still to be found."""

    cost: Array  # the mean magnitude of the negative rewards
    best: Array
    times_best: Array
    times_negative: Array
    times_positive: Array

    @classmethod
    def init(cls) -> RewardRecord:
        return cls(*jnp.float32([0, -jnp.inf, 0, 0, 0]))

    def add(self, rewards: Array) -> RewardRecord:
        best, negative = jnp.maximum(self.best, rewards.max()), rewards < 0
        times_negative = self.times_negative + negative.sum()
        return RewardRecord(
            self.cost + jnp.where(negative, (-rewards - self.cost) / times_negative, 0).sum(),
            best,
            jnp.where(best == self.best, self.times_best, 0) + (rewards == best).sum(),
            times_negative,
            self.times_positive + (rewards > 0).sum(),
        )

    def cost_of_exploring(self, step: Array) -> Array:
        """What the bonus must outweigh: the cost of a step, times how often a step pays the best so far.

        Where the best reward is rare, the rewards themselves show the way, and this is near 0.
        """
        return self.cost * self.times_best / step


class Visits(NamedTuple):
    """An observation's cell is decided by its side of each of some random planes."""

    normals: Array
    offsets: Array
    counts: Array
    cells: Array  # of the observation in each of the replay's slots
    first_visits: Array
    rewards: RewardRecord

    @classmethod
    def init(cls, network: QNetwork, replay: Replay, key: Array) -> Visits:
        planes = jax.random.normal(key, (1 + network.seen_spec.features, PLANES), jnp.float32)
        counts, cells = jnp.zeros(CELLS, jnp.int32), jnp.zeros(replay.capacity, jnp.int32)
        return cls(planes[1:], planes[:1], counts, cells, jnp.float32(0), RewardRecord.init())

    def add(self, network: QNetwork, seen: Seen, slots: Array, rewards: Array) -> Visits:
        sides = product(network.flat_inputs(seen), self.normals) > self.offsets
        cells = (sides * CODES).sum(1) & (CELLS - 1)
        counts = self.counts.at[cells].add(1, mode="promise_in_bounds")
        # Environments that enter an empty cell together share its first visit.
        together = (cells[:, None] == cells[None]).sum(1)
        return self._replace(
            counts=counts,
            cells=self.cells.at[slots % len(self.cells)].set(cells, mode="promise_in_bounds"),
            first_visits=self.first_visits + ((counts[cells] == together) / together).sum(),
            rewards=self.rewards.add(rewards),
        )

    def rarity(self, slots: Array) -> Array:
        """1 / √visits, for the observation in each slot that has a step."""
        return jax.lax.rsqrt(jnp.float32(jnp.maximum(self.counts[self.cells[slots % len(self.cells)]], 1)))

    def new_share(self, step: Array) -> Array:
        return self.first_visits / jnp.maximum(step, 1)


@dataclass(frozen=True)
class NoveltyBonus:
    """It is added as a batch is sampled, so the replay holds only real rewards."""

    scale: float
    horizon: int

    def weight(self, rewards: RewardRecord, reward_scale: ArrayLike, step: Array) -> Array:
        unit = jnp.maximum(rewards.cost_of_exploring(step), LEAST_COST * reward_scale)
        remaining = optax.linear_schedule(1, 0, BONUS_FRACTION * self.horizon)(step)
        return self.scale * unit * remaining * jnp.exp(-rewards.times_positive / FADING_REWARDS)

    def __call__(
        self, visits: Visits, replay: Replay, reward_scale: ArrayLike, step: Array, slots: Array
    ) -> Array:
        """For the observations that these steps reach.

        The bonus has a mean of 0, so it favours neither ending an episode nor going on.
        """
        reached = replay.later(slots, 1)
        rarity, goes_on = visits.rarity(reached), replay.has_step(reached)
        centered = goes_on * (rarity - (rarity * goes_on).sum() / jnp.maximum(goes_on.sum(), 1))
        return self.weight(visits.rewards, reward_scale, step) * centered
