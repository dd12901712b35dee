"""Evaluation on either driver: its budget, the greedy episodes, and Q and bias along them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.build import AgentState, build_agent
from steadyq.config.settings import Settings
from steadyq.envs.tasks import Task
from steadyq.nn.q_function import QFunction
from steadyq.nn.weights import Weights
from steadyq.streams import Stream
from steadyq.training.budget import (
    EPISODES,
    MAX_EXTRA_STEPS,
    NEGLIGIBLE,
    RANDOM_SHARE,
    SCOUTING_LIMIT,
    Budget,
    effective_horizon,
    min_steps,
    step_limit,
)
from steadyq.training.driver import Driver, Rollouts, batch_map
from steadyq.training.history import Evaluation, History

CONFIRMING_EPISODES, CONFIDENCE = 30, 1.7  # and Student's t at 95%, one-sided


class Snapshot(NamedTuple):
    """What an evaluation needs of the agents. Training can go on while it waits for a shared simulator."""

    networks: QFunction
    metrics: dict[str, Array]


class Evaluator:
    """Adds evaluations to the histories of a driver's seeds."""

    def __init__(self, task: Task, settings: Settings, driver: Driver, histories: Sequence[History]):
        self._settings, self._driver, self._histories = settings, driver, histories
        self._time_limit = task.time_limit or 0
        self._optimal_values = jax.device_put(task.optimal_values(settings))
        self._previous_step = histories[0].evaluated_step
        self._initial = None if self._previous_step else _copy(driver.state.agent.network)

    def snapshot(self, step: int) -> Snapshot:
        return _snapshot(self._settings, self._driver.state.agent, step)

    def evaluate(self, snapshot: Snapshot, step: int) -> None:
        settings, needs_rollouts = self._settings, self._settings.bias and self._optimal_values is None
        budget = self._budget(snapshot.networks, step, effective_horizon(settings.gamma) * needs_rollouts)
        evaluation, rollouts = self._driver.play(snapshot.networks, step, budget)
        metrics = _measure(settings, rollouts, self._optimal_values) | snapshot.metrics | evaluation.metrics
        for history, own in self._running(evaluation._replace(metrics=metrics)):
            history.add_evaluation(step, own)
            history.metrics[-1] |= {"solved": False} if settings.stop_when_solved else {}
        if self._initial:  # now that the limit of an episode is known, and a shared simulator is free
            self._add_references(self._initial, budget)
        self._previous_step, self._initial = step, None

    def confirm_solved(self) -> list[int]:
        """Test the seeds whose last evaluation reached `solved_at`, and return the indices that pass.

        An evaluation can be lucky, so the mean of fresh episodes must be above it with 95% confidence.
        """
        target, histories = self._settings.solved_at or 0, self._histories
        running = [index for index, history in enumerate(histories) if not history.solved]
        fresh = {
            index: np.zeros(0) for index in running if histories[index].metrics[-1]["eval_return"] >= target
        }
        step = self._previous_step + 1  # which may be that of the test
        while any(len(returns) < CONFIRMING_EPISODES for returns in fresh.values()):
            played = unstack(self._play_now(step := step + 1))
            fresh = {i: np.append(x, histories[i].count_steps(played[i])) for i, x in fresh.items()}
        passed = [i for i, x in fresh.items() if x.mean() - CONFIDENCE * x.std() / len(x) ** 0.5 >= target]
        for index in passed:
            histories[index].metrics[-1]["solved"] = True
        return passed

    def test(self, indices: Sequence[int]) -> None:
        """The last evaluation picks the best seed, so the score to quote needs episodes of its own."""
        played = unstack(self._play_now(self._settings.steps + 1))
        for index in indices:
            self._histories[index].add_test(played[index])

    def _play_now(self, step: int) -> Evaluation:
        networks = self._driver.state.agent.network
        return self._driver.play(networks, step, self._budget(networks, step, past_limit=0))[0]

    def _add_references(self, initial: QFunction, like: Budget) -> None:
        start = like._replace(episodes=min(like.episodes, EPISODES), past_limit=0)
        steps = int(min(RANDOM_SHARE * self._settings.steps, MAX_EXTRA_STEPS))
        both = [
            self._driver.play(initial, 0, x)[0] for x in (start, start._replace(min_steps=steps, random=True))
        ]
        for history, own in self._running(both):
            history.add_references(*own)

    def _running(self, batch: Any) -> Iterator[tuple[History, Any]]:
        """Each seed's history and its part of the batch. A solved seed's batch goes on without it."""
        return (pair for pair in zip(self._histories, unstack(batch), strict=True) if not pair[0].solved)

    def _budget(self, networks: QFunction, step: int, past_limit: int) -> Budget:
        settings, histories = self._settings, self._histories
        longest = np.array([max(history.longest_episode, self._time_limit) for history in histories])
        if settings.eval_max_steps and not self._time_limit:
            limits = [settings.eval_max_steps] * len(histories)
        else:
            if not self._previous_step and not longest.all():
                longest = np.where(longest, longest, self._scout(networks, step))
            limits = list(map(step_limit, longest.tolist()))
        return Budget(
            settings.eval_episodes or EPISODES,
            np.clip(limits, None, 2**30).astype(np.int32),
            min_steps(settings, self._previous_step, step),
            past_limit,
        )

    def _scout(self, networks: QFunction, step: int) -> list[int]:
        """The length of each seed's longest greedy episode, or 0 if none ends within a generous limit."""
        limits = np.full(len(self._histories), SCOUTING_LIMIT, np.int32)
        evaluation, _ = self._driver.play(networks, step, Budget(1, limits, 0, 0))
        return [np.where(each.cut, 0, each.lengths).max() for each in unstack(evaluation)]


def unstack(batch: Any) -> list[Any]:
    """A pytree for each seed, in NumPy."""
    arrays, layout = jax.tree.flatten(jax.device_get(batch))
    return [jax.tree.unflatten(layout, [x[index, ...] for x in arrays]) for index in range(len(arrays[0]))]


def policy_arrays(settings: Settings, states: AgentState) -> list[Weights]:
    return unstack(_policy_arrays(settings, states))


@jax.jit
def _policy_arrays(settings: Settings, states: AgentState) -> Weights:
    return batch_map(build_agent(settings, states.network.spec).policy_arrays, states)


@jax.jit
def _copy(networks: QFunction) -> QFunction:
    """Training overwrites the arrays of its state."""
    return jax.tree.map(jnp.copy, networks)


@jax.jit
def _snapshot(settings: Settings, states: AgentState, step: Array) -> Snapshot:
    def metrics(state: AgentState) -> dict[str, Array]:
        _, key = jax.random.split(Stream.EVALUATION.key(state.seed, step))
        return build_agent(settings, state.network.spec).metrics(state, key)

    return Snapshot(_copy(states.network), batch_map(metrics, states))


@jax.jit
def _measure(settings: Settings, rollouts: Rollouts, optimal_values: Array | None) -> dict[str, Array]:
    def of_seed(rollouts: Rollouts) -> dict[str, Array]:
        if optimal_values is None:
            truth = discounted_returns(rollouts, settings.gamma)
        else:
            truth = optimal_values[rollouts.state]
        return value_metrics(rollouts, jnp.where(settings.bias, truth, jnp.nan))

    return batch_map(of_seed, rollouts)


def value_metrics(rollouts: Rollouts, truth: Array) -> dict[str, Array]:
    """Q along the scored part of the episodes, and its error where the truth is not NaN."""
    error, known = rollouts.value - truth, rollouts.scored & ~jnp.isnan(truth)
    return {
        "q_mean": rollouts.value.mean(where=rollouts.scored),
        "bias": error.mean(where=known),
        "abs_error": jnp.abs(error).mean(where=known),
        "start_q": rollouts.value[0].mean(),
        "start_bias": error[0].mean(),
    }


def discounted_returns(rollouts: Rollouts, gamma: float) -> Array:
    """The return that followed each state, or NaN where it is not complete."""

    def accumulate(later: Array, reward: Array) -> tuple[Array, Array]:
        total = reward + gamma * later
        return total, total

    rewards = jnp.where(rollouts.played, rollouts.reward, 0)
    _, returns = jax.lax.scan(accumulate, jnp.zeros_like(rewards[0]), rewards, reverse=True)

    # A time step counts in all episodes or in none: keeping only the episodes that happened to
    # terminate would select states by their outcome.
    first_cut = jnp.where(rollouts.terminated, jnp.inf, rollouts.played.sum(0)).min()
    remaining = first_cut - jnp.arange(len(rewards))
    complete = rollouts.terminated.all() | ((remaining > 0) & (gamma**remaining <= NEGLIGIBLE))
    return jnp.where(complete[:, None], returns, jnp.nan)
