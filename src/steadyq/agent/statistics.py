"""Keeping up the statistics that a network is scaled by: its normalizer, and the range of the returns."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.replay import Replay, Transition
from steadyq.nn.memory import Seen
from steadyq.nn.network import QNetwork
from steadyq.nn.normalizer import RECHECK_EVERY, Normalizer
from steadyq.streams import Stream

# A short window begins at every step, and a long one at every 64th.
WINDOWS = np.repeat(np.int32([256, 16_384]), 256)[None]
STARTS = np.arange(WINDOWS.size, dtype=np.int32)[None] % 256 * (WINDOWS // 256)


class PartialReturns(NamedTuple):
    """For each environment and window, the discounted sum of the rewards since the window began.

    A window begins anew when it is full, and when an episode terminates. A time limit does not end a return.
    """

    sums: Array
    discounts: Array
    time: Array

    @classmethod
    def init(cls, num_envs: int) -> PartialReturns:
        zeros = jnp.zeros((num_envs, WINDOWS.size), jnp.float32)
        return cls(zeros, zeros + 1, jnp.int32(0))

    def add(self, step: Transition, gamma: float, network: QNetwork) -> tuple[PartialReturns, QNetwork]:
        """Also widens the network's range of returns."""
        assert network.return_range is not None
        sums, time = self.sums + self.discounts * step.reward[:, None], self.time + 1
        ends, (low, high) = (time & (WINDOWS - 1) == STARTS) | step.terminated[:, None], network.return_range
        widened = jnp.stack([jnp.minimum(low, sums.min()), jnp.maximum(high, sums.max())])
        rest = PartialReturns(jnp.where(ends, 0, sums), jnp.where(ends, 1, gamma * self.discounts), time)
        return rest, replace(network, return_range=widened)


def with_normalized(
    network: QNetwork, seen: Seen, rewards: Array, replay: Replay, seed: Array, step: Array
) -> QNetwork:
    """Add a step of each environment to the normalizer."""
    if network.normalizer is None:
        return network

    def recheck(period: Array, normalizer: Normalizer) -> Normalizer:
        slots = replay.sample(RECHECK_EVERY, Stream.SCALING.key(seed, period * RECHECK_EVERY))
        return normalizer.rechecked(network.continuous_features(replay.observations(slots)))

    normalizer = network.normalizer.update(network.continuous_features(seen), rewards)
    if normalizer.mean.size:
        first, last = step // RECHECK_EVERY + 1, (step + replay.num_envs) // RECHECK_EVERY
        normalizer = jax.lax.fori_loop(first, last + 1, recheck, normalizer)
    return replace(network, normalizer=normalizer)


def start_statistics(
    network: QNetwork, steps: Transition, replay: Replay, gamma: float, key: Array
) -> QNetwork:
    """From demonstrations and their replay. They reach states and rewards that the agent has yet to see."""

    def add(carry: tuple[PartialReturns, QNetwork], step: Transition) -> tuple[Any, None]:
        return carry[0].add(jax.tree.map(lambda x: x[None], step), gamma, carry[1]), None

    if network.return_range is not None:
        (_, network), _ = jax.lax.scan(add, (PartialReturns.init(1), network), steps)
    if network.normalizer is None:
        return network
    slots = replay.sample(RECHECK_EVERY, key)
    features = network.continuous_features(replay.observations(slots))
    normalizer = network.normalizer.update(features, replay.slots.reward[slots])
    normalizer = normalizer.with_rewards(replay.slots.reward)
    return replace(network, normalizer=normalizer.rechecked(features) if features.size else normalizer)
