"""Keeping up the statistics that a network is scaled by: its normalizer, and the range of the returns."""

from dataclasses import replace
from typing import NamedTuple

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

    @classmethod
    def init(cls, num_envs: int) -> PartialReturns:
        zeros = jnp.zeros((num_envs, WINDOWS.size), jnp.float32)
        return cls(zeros, zeros + 1)

    def add(
        self, step: Transition, time: Array, gamma: float, network: QNetwork
    ) -> tuple[PartialReturns, QNetwork]:
        """After `time` steps of each environment. Also widens the network's range of returns."""
        assert network.return_range is not None
        sums, (low, high) = self.sums + self.discounts * step.reward[:, None], network.return_range
        ends = ((time + 1) & (WINDOWS - 1) == STARTS) | step.terminated[:, None]
        widened = jnp.stack([jnp.minimum(low, sums.min()), jnp.maximum(high, sums.max())])
        rest = PartialReturns(jnp.where(ends, 0, sums), jnp.where(ends, 1, gamma * self.discounts))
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

    def add(time: Array, carry: tuple[PartialReturns, QNetwork]) -> tuple[PartialReturns, QNetwork]:
        return carry[0].add(jax.tree.map(lambda x: jnp.asarray(x)[time, None], steps), time, gamma, carry[1])

    if network.return_range is not None:
        _, network = jax.lax.fori_loop(0, len(steps.reward), add, (PartialReturns.init(1), network))
    if network.normalizer is None:
        return network
    slots = replay.sample(RECHECK_EVERY, key)
    features = network.continuous_features(replay.observations(slots))
    normalizer = network.normalizer.update(features, replay.slots.reward[slots])
    normalizer = normalizer.with_rewards(replay.slots.reward)
    return replace(network, normalizer=normalizer.rechecked(features) if features.size else normalizer)
