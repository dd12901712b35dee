"""Q-learning, Double Q-learning and SARSA, with the methods of the deep agent."""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.agent.exploration import EpsilonGreedy, maybe_random
from steadyq.agent.precision import in_32_bits
from steadyq.agent.replay import Transition
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn.heads import masked, zero_without_actions
from steadyq.nn.inputs import state_indices
from steadyq.nn.q_function import QTable
from steadyq.nn.weights import Weights, starting_from, weights_of
from steadyq.streams import Stream

LOSS_WINDOW = 1_000  # steps in the running mean
UNDECIDED = -1


class TabularState(NamedTuple):
    seed: Array
    network: QTable
    updates: Array  # of each entry of each table
    next_actions: Array  # by environment: SARSA must take the action that its last target used
    loss: Array

    @property
    def actor(self) -> TabularState:
        return self

    def end_episodes(self) -> TabularState:
        return self._replace(next_actions=jnp.full_like(self.next_actions, UNDECIDED))


@dataclass(frozen=True)
class TabularAgent:
    learner: str
    spec: EnvSpec
    exploration: EpsilonGreedy
    gamma: float
    learning_rate: float
    rate_decay: float
    epsilon_decay: float

    @in_32_bits
    def init(self, seed: Array, weights: Weights, demonstrations: Transition | None = None) -> TabularState:
        table = starting_from(QTable.init(self.learner, self.spec), weights)
        next_actions = jnp.full(self.exploration.num_envs, UNDECIDED, jnp.int32)
        return TabularState(seed, table, jnp.zeros_like(table.tables), next_actions, jnp.float32(0))

    @in_32_bits
    def act(
        self, state: TabularState, memory: Any, observations: Observation, step: Array
    ) -> tuple[Array, Array, Any]:
        steps = step + jnp.arange(len(state.next_actions))
        chosen = jax.vmap(self._choose, (None, 0, 0))(state, observations, steps)
        actions = jnp.where(state.next_actions == UNDECIDED, chosen, state.next_actions)
        return actions, jnp.zeros_like(actions, bool), memory

    @in_32_bits
    def add(self, state: TabularState, transitions: Transition, step: Array) -> TabularState:
        """A table has no replay, so it learns from each transition at once."""

        def learn(env: Array, state: TabularState) -> TabularState:
            return self._learn(state, jax.tree.map(itemgetter(env), transitions), env, step + env)

        return jax.lax.fori_loop(0, len(state.next_actions), learn, state)

    def update(self, state: TabularState, start: Array, stop: Array) -> TabularState:
        return state

    def metrics(self, state: TabularState, key: Array) -> dict[str, Array]:
        return {"loss": state.loss}

    def policy_arrays(self, state: TabularState) -> Weights:
        return weights_of(state.network)

    def _learn(self, state: TabularState, transition: Transition, env: Array, step: Array) -> TabularState:
        table_key, tie_key = jax.random.split(Stream.REPLAY.key(state.seed, step + 1))
        tables, mask = state.network.tables, transition.next_observation.mask
        table = jax.random.randint(table_key, (), 0, tables.shape[1])
        entry = self._row(transition.observation), table, transition.action
        next_q = tables[self._row(transition.next_observation)]

        if on_policy := self.learner == "sarsa":
            next_action = self._choose(state, transition.next_observation, step + len(state.next_actions))
        else:
            next_action = _best_action(next_q[table], mask, tie_key)
        # With two tables, the other one values the action. With one, index −1 is the same table.
        value = jnp.where(
            transition.terminated, 0, zero_without_actions(next_q[table - 1, next_action], mask)
        )
        error = transition.reward + self.gamma * value - tables[entry]

        updates = state.updates.at[entry].add(1)
        tables = tables.at[entry].add(self.learning_rate / updates[entry] ** self.rate_decay * error)
        return TabularState(
            state.seed,
            replace(state.network, tables=tables),
            updates,
            state.next_actions.at[env].set(jnp.where(on_policy & ~transition.done, next_action, UNDECIDED)),
            state.loss + (error**2 - state.loss) / jnp.minimum(step + 1, LOSS_WINDOW),
        )

    def _choose(self, state: TabularState, observation: Observation, step: Array) -> Array:
        key, tie_key = jax.random.split(Stream.EXPLORATION.key(state.seed, step))
        best = _best_action(state.network(observation.as_batch())[0], observation.mask, tie_key)
        visits = state.updates[self._row(observation)].sum() + 1
        epsilon = self.exploration.epsilon(step) / visits**self.epsilon_decay
        values = maybe_random(jax.nn.one_hot(best, self.spec.actions), epsilon, key)
        return state.network.head.greedy(values, observation.mask)

    def _row(self, observation: Observation) -> Array:
        return state_indices(self.spec, observation.as_batch())[0]


def _best_action(q: Array, mask: Array | None, key: Array) -> Array:
    """Tables start out equal, so ties are broken at random."""
    q = masked(q, mask)
    return jnp.where(q == q.max(), jax.random.uniform(key, q.shape), -1).argmax()
