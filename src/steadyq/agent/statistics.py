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

WINDOWS = 2 ** np.arange(16, dtype=np.int32)[None]  # in steps


class PartialReturns(NamedTuple):
    """For each environment and window, the discounted sum of the rewards since the window began.

    A window begins anew when it is full, and when an episode terminates. A time limit does not end a return.
    """

    sums: Array
    lengths: Array

    @classmethod
    def init(cls, num_envs: int) -> PartialReturns:
        shape = num_envs, WINDOWS.size
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32))

    def add(self, step: Transition, gamma: float, network: QNetwork) -> tuple[PartialReturns, QNetwork]:
        """Also widens the network's range of returns."""
        assert network.return_range is not None
        sums, lengths = self.sums + gamma**self.lengths * step.reward[:, None], self.lengths + 1
        ends, (low, high) = (lengths == WINDOWS) | step.terminated[:, None], network.return_range
        widened = jnp.stack([jnp.minimum(low, sums.min()), jnp.maximum(high, sums.max())])
        rest = PartialReturns(jnp.where(ends, 0, sums), jnp.where(ends, 0, lengths))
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
