"""The target network, and Averaged-DQN's snapshots of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from steadyq.nn.kernels import materialize
from steadyq.nn.memory import Seen
from steadyq.nn.network import QNetwork


class Snapshots(NamedTuple):
    """Anschel et al. 2017: a ring of the target network's parameters in the most recent periods."""

    params: Any
    exists: Array


class TargetState(NamedTuple):
    params: Any
    snapshots: Snapshots | None

    def predict(self, online: QNetwork, observations: Seen, key: Array | None, dropout: bool) -> Any:
        def predict(params: Any) -> Any:
            return online.with_params(params).predict(observations, key, dropout)

        if self.snapshots is None:
            return predict(self.params)
        ring, exists = self.snapshots
        each = jax.lax.map(lambda params: predict(jax.tree.map(materialize, params)), ring)
        return jax.tree.map(lambda x: x.mean(0, where=exists.reshape(-1, *[1] * (x.ndim - 1))), each)


@dataclass(frozen=True)
class TargetNetwork:
    rate: float
    every: int
    train_every: int
    snapshots: int

    def init(self, params: Any, step: int) -> TargetState:
        """`step` is where learning starts."""
        if self.snapshots == 1:
            return TargetState(params, None)
        ring = jax.tree.map(lambda x: jnp.zeros((self.snapshots, *x.shape), x.dtype), params)
        return TargetState(
            params, self._store(Snapshots(ring, jnp.zeros(self.snapshots, bool)), params, step)
        )

    def update(self, state: TargetState, online_params: Any, step: Array) -> TargetState:
        """Called every `train_every` steps. It acts the first time at or after each multiple of `every`."""

        def average(zero: Any, params: Any) -> Any:
            # Adding the loop's counter stops XLA from hoisting the work out of the loop.
            return optax.incremental_update(online_params, params, self.rate + zero)

        if self.every <= self.train_every:
            params = average(0, state.params)
        else:  # a loop of one pass or none works in place, where `cond` would copy
            params = jax.lax.fori_loop(
                0, jnp.int32(step % self.every < self.train_every), average, state.params
            )
        return TargetState(params, state.snapshots and self._store(state.snapshots, params, step))

    def _store(self, snapshots: Snapshots, params: Any, step: Any) -> Snapshots:
        # A period is the time in which the target network is replaced: with hard copies, one copy.
        period = jnp.int32(jnp.round(max(self.every, self.train_every) / self.rate))
        index = step // period % self.snapshots
        return jax.tree.map(
            lambda ring, x: ring.at[index].set(x), snapshots, Snapshots(params, jnp.bool_(True))
        )
