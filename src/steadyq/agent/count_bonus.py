"""Exploration by pseudo-counts (Bellemare et al. 2016).

The bonus is learned by a network of its own, which only acting consults. The agent's Q-values
therefore stay estimates of real rewards, and their bias keeps its meaning.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.agent.learner import Learner, LearnerState
from steadyq.agent.replay import Batch, Transition
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn.inputs import continuous_features, inputs, state_indices
from steadyq.nn.network import QNetwork
from steadyq.nn.normalizer import Normalizer

BINS, SDS_COVERED = 16, 3


class Density(NamedTuple):
    """Counts of each action: by state if the states can be listed, or else by each feature's bin."""

    counts: Array  # of shape (features, bins, actions)
    normalizer: Normalizer

    @classmethod
    def init(cls, spec: EnvSpec) -> Density:
        cells = (1, spec.states) if spec.states else (spec.features, BINS)
        return cls(jnp.zeros((*cells, spec.actions), jnp.float32), Normalizer.init(spec))

    def add(self, spec: EnvSpec, step: Transition) -> Density:
        normalizer = self.normalizer.update(continuous_features(spec, step.observation), step.reward)
        cells = self._replace(normalizer=normalizer)._cells(spec, step.observation)
        return Density(self.counts.at[*cells, step.action[:, None]].add(1), normalizer)

    def visits(self, spec: EnvSpec, observations: Observation) -> Array:
        """Of shape (batch, actions)."""
        return pseudo_count(self.counts[self._cells(spec, observations)], self.normalizer.steps + 1)

    def _cells(self, spec: EnvSpec, observations: Observation) -> tuple[Array, Array]:
        if spec.states:
            bins = state_indices(spec, observations)[:, None]
        else:
            position = inputs(spec, observations, self.normalizer) / (2 * SDS_COVERED) + 0.5
            bins = jnp.clip(jnp.int32(position * BINS), 0, BINS - 1)
        return jnp.arange(bins.shape[1])[None], bins


def pseudo_count(counts: Array, total: Array) -> Array:
    """From an observation's probability before and after it is counted once more. Features are on axis 1."""
    log_after = jnp.log((counts + 1) / (total + 1)).sum(1)
    log_gain = jnp.log1p((total - counts) / (counts * (total + 1))).sum(1)  # this form avoids cancellation
    return -jnp.expm1(log_after) / jnp.maximum(jnp.expm1(log_gain), 1e-10)


def novelty(visits: Array) -> Array:
    """The bonus before `count_bonus` scales it."""
    return jax.lax.rsqrt(visits + 0.01)


class BonusState(NamedTuple):
    density: Density
    learner: LearnerState  # predicts the future bonuses; it borrows the main network's normalizer


@dataclass(frozen=True)
class CountBonus:
    scale: float
    learner: Learner
    make_network: Callable[[Array], QNetwork]

    def init(self, key: Array) -> BonusState:
        network = self.make_network(key)
        return BonusState(Density.init(network.spec), self.learner.init(network).with_normalizer(None))

    def values(self, state: BonusState, main: QNetwork, observations: Observation) -> Array:
        """Each action's present and future bonus, in reward units. An untried action's is high at once."""
        future = state.learner.with_normalizer(main.normalizer).online(observations)
        return self.scale * (_bonuses(state, main, observations) + future)

    def add(self, state: BonusState, step: Transition) -> BonusState:
        return state._replace(density=state.density.add(state.learner.online.spec, step))

    def update(self, state: BonusState, main: QNetwork, batch: Batch, step: Array, key: Array) -> BonusState:
        bonus = main.head.best_value(
            _bonuses(state, main, batch.next_observation), batch.next_observation.mask
        )
        batch = batch._replace(reward=batch.discount * bonus)
        learner = state.learner.with_normalizer(main.normalizer)
        target_key, key = jax.random.split(key)
        learner, _ = self.learner.update(
            learner, [self.learner.minibatch(learner, batch, target_key)], step, key
        )
        return state._replace(learner=learner.with_normalizer(None))

    def update_target(self, state: BonusState, step: Array) -> BonusState:
        return state._replace(learner=self.learner.update_target(state.learner, step))


def _bonuses(state: BonusState, main: QNetwork, observations: Any) -> Array:
    return novelty(state.density.visits(main.spec, observations)) * main.reward_scale
