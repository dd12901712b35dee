"""The ways in which a policy can say how sure it is of its Q-values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, get_args

import jax
import numpy as np
from jax import Array

from steadyq.agent.blocks import in_blocks
from steadyq.agent.last_layer import Leverage, features
from steadyq.envs.spaces import Observation
from steadyq.errors import InputError, unknown
from steadyq.nn.calls import jit_with
from steadyq.nn.ensemble import EnsembleHead
from steadyq.nn.q_function import QFunction
from steadyq.streams import Stream

Source = Literal["last-layer", "ensemble", "dropout", "seeds"]  # the default is the first that a policy has
NEEDS = {
    "last-layer": "a built-in network, trained by a release after 0.1",
    "ensemble": "the modifier bootstrapped",
    "dropout": "a method with dropout",
    "seeds": "several seeds",
}
DROPOUT_SAMPLES = 100


@dataclass(frozen=True)
class Sources:
    network: QFunction
    deployed: QFunction  # the same, with the Q-values that users are given
    all_seeds: Callable[[], Sequence[QFunction]]
    moments: np.ndarray | None
    td_error: float

    def __call__(self, batch: Observation, source: Source | None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the SD of each Q-value."""
        if source not in (None, *get_args(Source)):
            raise unknown("source", str(source), get_args(Source))
        wanted = [source] if source else get_args(Source)
        match next(filter(self._has, wanted), None):
            case "last-layer":
                q = _mean_q(self.deployed, batch)
                sd = self.td_error * np.sqrt(
                    self._leverage(in_blocks(partial(_features, self.network), batch))
                )
                return q, (np.ones_like(q).T * sd.astype(q.dtype)).T
            case "ensemble":
                samples = in_blocks(partial(_members_q, self.network), batch).swapaxes(0, 1)
            case "dropout":
                samples = in_blocks(partial(_noisy_q, self.deployed), batch).swapaxes(0, 1)
            case "seeds":
                samples = np.array([_mean_q(each, batch) for each in self.all_seeds()])
            case _:
                raise InputError("uncertainty needs " + "; or ".join(f"{NEEDS[x]} for {x!r}" for x in wanted))
        return samples.mean(0), np.nan_to_num(samples, nan=np.nan, posinf=np.inf, neginf=0).std(0, ddof=1)

    @property
    def exist(self) -> bool:
        return any(map(self._has, get_args(Source)))

    def _has(self, source: Source) -> bool:
        match source:
            case "last-layer":
                return self.moments is not None
            case "ensemble":
                return isinstance(self.network.head, EnsembleHead)
            case "dropout":
                return self.network.is_noisy
        return len(self.all_seeds()) > 1

    @cached_property
    def _leverage(self) -> Leverage:
        return Leverage(np.asarray(self.moments, float))


def _mean_q(network: QFunction, batch: Observation) -> np.ndarray:
    return in_blocks(jit_with(type(network).__call__, network), batch)


_features = jax.jit(features)


@jax.jit
def _members_q(network: Any, batch: Observation) -> Array:
    return network.head.members_q(network.predict(batch)).swapaxes(0, 1)


@jax.jit
def _noisy_q(network: QFunction, batch: Observation) -> Array:
    keys = jax.random.split(Stream.DROPOUT.key(0), DROPOUT_SAMPLES)
    return jax.lax.map(partial(network, batch), keys).swapaxes(0, 1)
