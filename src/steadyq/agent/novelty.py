"""How new the observations are, from counts of their hashes (Tang et al. 2017).

That has two uses. A bonus for rare observations explores until a reward is found. And adaptive dropout
follows the share of new observations, since a network can memorise the noise only of those seen once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from steadyq.agent.replay import Batch
from steadyq.nn.kernels import product
from steadyq.nn.memory import Seen
from steadyq.nn.network import QNetwork

PLANES, CELLS = 24, 2**16
CODES = np.random.default_rng(0).integers(CELLS, size=(1, PLANES), dtype=np.int32)
BONUS_FRACTION = 0.6  # of the steps, over which the bonus falls to 0
FADING_REWARDS = 4  # it also falls by a factor of e with so many positive rewards
LEAST_COST = 2e-4  # of the reward scale


class RewardRecord(NamedTuple):
    """What tells whether there is a reward still to be found."""

    mean: Array
    best: Array
    times_best: Array
    times_positive: Array

    @classmethod
    def init(cls) -> RewardRecord:
        return cls(*jnp.float32([0, -jnp.inf, 0, 0]))

    def add(self, rewards: Array, step: Array) -> RewardRecord:
        best = jnp.maximum(self.best, rewards.max())
        return RewardRecord(
            self.mean + ((rewards - self.mean) / (step + len(rewards))).sum(),
            best,
            jnp.where(best == self.best, self.times_best, 0) + (rewards == best).sum(),
            self.times_positive + (rewards > 0).sum(),
        )

    def cost_of_exploring(self, step: Array) -> Array:
        """What the bonus must outweigh: the mean cost of a step, times how often a step pays the best so far.

        Where the best reward is rare, the rewards themselves show the way, and this is near 0.
        """
        return jnp.abs(self.mean) * self.times_best / step


class Visits(NamedTuple):
    """An observation's cell is decided by its side of each of some random planes."""

    normals: Array
    offsets: Array
    counts: Array
    first_visits: Array
    rewards: RewardRecord

    @classmethod
    def init(cls, network: QNetwork, key: Array) -> Visits:
        planes = jax.random.normal(key, (1 + network.seen_spec.features, PLANES), jnp.float32)
        return cls(planes[1:], planes[:1], jnp.zeros(CELLS, jnp.int32), jnp.float32(0), RewardRecord.init())

    def add(self, network: QNetwork, seen: Seen, rewards: Array, step: Array) -> Visits:
        cells = self._cells(network, seen)
        counts = self.counts.at[cells].add(1, mode="promise_in_bounds")
        # Environments that enter an empty cell together share its first visit.
        first_visits = self.first_visits + ((self.counts[cells] == 0) / counts[cells]).sum()
        return self._replace(
            counts=counts, first_visits=first_visits, rewards=self.rewards.add(rewards, step)
        )

    def rarity(self, network: QNetwork, seen: Seen) -> Array:
        """1 / √visits, for each observation."""
        return jax.lax.rsqrt(jnp.float32(jnp.maximum(self.counts[self._cells(network, seen)], 1)))

    def new_share(self, step: Array) -> Array:
        return self.first_visits / jnp.maximum(step, 1)

    def _cells(self, network: QNetwork, seen: Seen) -> Array:
        sides = product(network.flat_inputs(seen), self.normals) > self.offsets
        return (sides * CODES).sum(1) & (CELLS - 1)


@dataclass(frozen=True)
class NoveltyBonus:
    """It is added as a batch is sampled, so the replay holds only real rewards."""

    scale: float
    horizon: int

    def weight(self, rewards: RewardRecord, reward_scale: ArrayLike, step: Array) -> Array:
        unit = jnp.maximum(rewards.cost_of_exploring(step), LEAST_COST * reward_scale)
        remaining = jnp.maximum(1 - step / (BONUS_FRACTION * self.horizon), 0)
        return self.scale * unit * remaining * jnp.exp(-rewards.times_positive / FADING_REWARDS)

    def __call__(self, visits: Visits, network: QNetwork, batch: Batch, step: Array) -> Batch:
        """The bonus has a mean of 0, so it favours neither ending an episode nor going on."""
        rarity, goes_on = visits.rarity(network, batch.next_observation), batch.discount > 0
        centered = rarity - (rarity * goes_on).sum() / jnp.maximum(goes_on.sum(), 1)
        bonus = self.weight(visits.rewards, network.reward_scale, step) * centered
        return batch._replace(reward=batch.reward + batch.discount * bonus)
