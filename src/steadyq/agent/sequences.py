"""Sequence replay for a GRU, with stored hidden states and burn-in (Kapturowski et al. 2019)."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import Array

from steadyq.agent.replay import Batch, Bonus, Replay
from steadyq.nn.memory import Unroll, Window
from steadyq.nn.network import QNetwork


@dataclass(frozen=True)
class Sequences:
    """A sequence is consecutive slots of one environment. It goes on into the next episode.

    The `burn_in` slots before it only bring the stored hidden state up to date.
    """

    length: int

    def store_hidden(self, replay: Replay, slots: Array, network: QNetwork) -> Replay:
        """Advance the GRU over the steps that were just added in `slots`."""
        assert replay.hidden is not None
        window = replay.past(slots)._replace(unroll=Unroll(replay.hidden[slots % replay.capacity]))
        following = replay.hidden.at[replay.later(slots, 1) % replay.capacity]
        return replace(replay, hidden=following.set(network.forward(window)[1]))

    def batch(self, replay: Replay, sampled: Array, n_step: int, gamma: float, bonus: Bonus | None) -> Batch:
        """Sequences from the first few `sampled` slots, enough to make as many rows as there are slots.

        A row whose slot has no step has no weight.
        """
        count = -(-len(sampled) // self.length)
        first = replay.later(sampled[:count], -replay.burn_in)
        fitted_end = replay.burn_in + self.length
        slots = replay.later(first[None], jnp.arange(fitted_end + n_step)[:, None]).ravel()
        rows = jnp.arange(replay.burn_in * count, fitted_end * count)
        batch, ends = replay.n_step(slots[rows], n_step, gamma, bonus=bonus)

        def unrolled(slots: Array, rows: Array) -> Window:
            assert replay.hidden is not None
            window, hidden = replay.past(slots), replay.hidden[first % replay.capacity]
            mask = None if window.mask is None else window.mask[rows]
            return window._replace(mask=mask, unroll=Unroll(hidden, rows))

        is_written = slots[rows] < replay.next_slots[slots[rows] % replay.num_envs]
        return batch._replace(
            observation=unrolled(slots[: fitted_end * count], rows),
            next_observation=unrolled(slots, rows + (ends - slots[rows]) // replay.num_envs * count),
            weight=jnp.float32(is_written & replay.has_step(slots[rows])),
        )
