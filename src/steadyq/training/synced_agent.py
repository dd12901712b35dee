"""The compiled calls through which a Python loop uses one seed's agent.

Passing the whole agent to JAX at every step would cost more than an update does. So a copy of the network
acts for `sync_every` steps, and the agent then adds those steps and makes the updates that fell due.
With several environments, that copy is one refresh further behind, so that a spare core can make the
updates while the next steps are collected.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.build import AgentState, build_agent
from steadyq.agent.exploration import ActingState
from steadyq.agent.replay import Transition
from steadyq.config.settings import Settings
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.envs.tasks import Task
from steadyq.nn.calls import jit_on_leaves, jit_with
from steadyq.nn.memory import Memory
from steadyq.nn.q_function import QFunction
from steadyq.nn.weights import Weights
from steadyq.training.driver import batch_map, round_up

Leaves = list[Array]


class SyncedAgent:
    """Its results are the same with and without a `thread` to learn in."""

    _leaves: Leaves
    _lagging_actor: Future[Leaves]

    def __init__(
        self,
        settings: Settings,
        task: Task,
        seed: int,
        weights: Weights,
        thread: ThreadPoolExecutor | None,
    ):
        self.sync_every = round_up(1 if settings.is_tabular else settings.sync_every, settings.num_envs)
        self._lags = 1 < settings.num_envs < self.sync_every
        self._thread = thread if self._lags else None

        state = _init(settings, task.spec, np.array([seed], np.uint32), weights, task.demonstrations)
        floats, settings_layout = jax.tree.flatten(settings)
        self._floats, self._layout = jnp.array(floats, jnp.float32), jax.tree.structure(state)
        self._act = jit_on_leaves(_act, settings_layout, jax.tree.structure(state.actor))
        self._learn = jit_on_leaves(_learn, settings_layout, self._layout, donate=1)
        self.initial_network: QFunction = _only_seed(state.network)
        self._set_state(state)

    @property
    def state(self) -> AgentState:
        """After all the updates that have been started."""
        self._latest_actor.result()
        return jax.tree.unflatten(self._layout, self._leaves)

    def restore(self, state: AgentState) -> None:
        """The environments' own state was not saved, so the episodes in progress count as truncated."""
        self._set_state(_end_episodes(state))

    def act(
        self, state: ActingState, observations: Observation, step: int
    ) -> tuple[list[Any], list[int], ActingState]:
        choices, state = self._act(self._floats, self._actor, state, observations, np.array(step, np.int32))
        *branches, non_greedy = np.asarray(choices).tolist()
        return branches[0] if len(branches) == 1 else list(zip(*branches, strict=True)), non_greedy, state

    def learn(self, transitions: Transition, start: int, stop: int) -> None:
        """Add the steps from `start` to `stop`, and update. `transitions` is padded to `sync_every` steps."""

        def learn() -> Leaves:
            self._leaves, actor = self._learn(self._floats, self._leaves, transitions, start, stop)
            return actor

        self._latest_actor = self._thread.submit(learn) if self._thread else _finished(learn())
        if stop % self.sync_every == 0:
            self._actor = (self._lagging_actor if self._lags else self._latest_actor).result()
            self._lagging_actor = self._latest_actor

    def _set_state(self, state: AgentState) -> None:
        self._leaves, self._actor = jax.tree.leaves(state), jax.tree.leaves(_only_seed(state.actor))
        self._latest_actor = self._lagging_actor = _finished(self._actor)


def greedy_step(networks: QFunction) -> Callable[[Memory | None, Observation], tuple[Array, Memory | None]]:
    """A function that gives a row for each observation: the greedy action and its Q-value."""
    return jit_with(_greedy, _only_seed(networks))


def _finished(actor: Leaves) -> Future[Leaves]:
    future = Future[Leaves]()
    future.set_result(actor)
    return future


@partial(jax.jit, static_argnames="spec")
def _init(
    settings: Settings, spec: EnvSpec, seeds: Array, weights: Weights, demonstrations: Transition | None
) -> AgentState:
    return batch_map(lambda seed: build_agent(settings, spec).init(seed, weights, demonstrations), seeds)


@partial(jax.jit, donate_argnames="states")
def _end_episodes(states: AgentState) -> AgentState:
    return batch_map(lambda state: state.end_episodes(), states)


@jax.jit
def _only_seed(batch: Any) -> Any:
    """The only seed's arrays, as copies that stay valid when the state is donated."""
    return jax.tree.map(lambda x: jnp.copy(x[0]), batch)


def _learn(
    settings: Settings, states: AgentState, transitions: Transition, start: Array, stop: Array
) -> tuple[Leaves, Leaves]:
    """The new state, and a copy of its actor."""
    agent, num_envs = build_agent(settings, states.network.spec), settings.num_envs

    def one_step(index: Array, state: AgentState) -> AgentState:
        step = start + index * num_envs
        state = agent.add(state, jax.tree.map(itemgetter(index), transitions), step)
        return agent.update(state, step, jnp.minimum(step + num_envs, stop))

    count = (stop - start + num_envs - 1) // num_envs
    learned = batch_map(partial(jax.lax.fori_loop, 0, count, one_step), states)
    return jax.tree.leaves(learned), jax.tree.leaves(_only_seed(learned.actor))


def _act(
    settings: Settings, actor: Any, state: ActingState, observations: Observation, step: Array
) -> tuple[Array, ActingState]:
    """The actions and their flags share one array, since each output adds to the cost of a call."""
    agent = build_agent(settings, actor.network.spec)
    actions, non_greedy, state = agent.act(actor, state, observations, step)
    return jnp.vstack([actions.T, non_greedy]), state


def _greedy(
    network: QFunction, memory: Memory | None, observations: Observation
) -> tuple[Array, Memory | None]:
    actions, q, memory = network.greedy_step(memory, observations)
    return jnp.column_stack([actions, network.head.best_value(q, observations.mask)]), memory
