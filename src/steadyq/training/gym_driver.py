"""The driver for Gymnasium environments: a Python loop that steps them, and passes the steps to the agent."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np

from steadyq.agent.dqn import clipped
from steadyq.agent.exploration import ActingState
from steadyq.agent.replay import Transition
from steadyq.config.settings import Settings
from steadyq.envs.gym_env import seed_globals, seeded_globals
from steadyq.envs.rules import random_player
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.envs.tasks import Task
from steadyq.envs.vector import EnvFailure
from steadyq.nn.memory import reset_memory
from steadyq.nn.q_function import QFunction
from steadyq.nn.weights import Weights
from steadyq.streams import Stream
from steadyq.training.budget import EPISODES, Budget
from steadyq.training.driver import Rollouts, TrainState, round_up
from steadyq.training.gym_episodes import BatchPolicy, Choice, Episode, Query, info_metrics, play_evaluation
from steadyq.training.history import Evaluation, History
from steadyq.training.simulators import Simulators
from steadyq.training.synced_agent import SyncedAgent, greedy_step


@contextmanager
def open_gym_driver(
    task: Task, settings: Settings, seed: int, weights: Weights, cores: int
) -> Iterator[GymDriver]:
    global_seed, creation_seed = _seeds(seed, Stream.RESET, 0, 2)
    simulators = Simulators(task, settings.num_envs, settings.eval_episodes or EPISODES, cores, creation_seed)
    with seeded_globals(global_seed), ExitStack() as stack:
        with _failures_named(seed, lambda: "as it started"):
            stack.enter_context(simulators)
        # A GPU needs no thread to learn in the background, and another would not have JAX's settings.
        uses_thread = cores > 1 and jax.default_backend() == "cpu"
        thread = stack.enter_context(ThreadPoolExecutor(1)) if uses_thread else None
        yield GymDriver(simulators, SyncedAgent(settings, task, seed, weights, thread), settings, seed)


class GymDriver:
    """Trains one seed."""

    default_evaluations = 10

    def __init__(self, simulators: Simulators, agent: SyncedAgent, settings: Settings, seed: int):
        self._simulators, self._agent, self._settings, self._seed = simulators, agent, settings, seed
        self._observations: Observation | None = None  # until the next step resets the environments

    @property
    def state(self) -> TrainState:
        return TrainState(self._agent.state)

    @property
    def can_evaluate(self) -> bool:
        return not self._simulators.is_shared or self._observations is None

    def restore(self, state: TrainState, histories: Sequence[History]) -> None:
        (history,) = histories
        history.drop_unfinished_episodes()
        self._agent.restore(state.agent)
        seed_globals(_seeds(self._seed, Stream.RESET, history.step, 1)[0])

    def train(self, start: int, stop: int, evaluation_waits: bool = False) -> tuple[np.ndarray, np.ndarray]:
        log, step = list[Any](), start
        while step < stop and not (evaluation_waits and log and self.can_evaluate):
            next_sync = round_up(step + 1, self._agent.sync_every)
            transitions, end = self._collect(step, min(next_sync, stop), evaluation_waits)
            self._agent.learn(transitions, step, end)
            log.append([x.ravel()[: end - step] for x in (transitions.reward, transitions.done)])
            step = end
        rewards, dones = (np.concatenate(column)[None] for column in zip(*log, strict=True))
        return rewards, dones

    def _collect(self, start: int, stop: int, until_episode_end: bool) -> tuple[Transition, int]:
        """Transitions of shape (time, envs), padded to a fixed length, and the step where they end."""
        envs, network, rows, step = self._simulators.training, self._agent.initial_network, [], start
        if self._observations is None:
            with _failures_named(self._seed, lambda: f"at step {start + 1}" if start else "as it started"):
                seeds = dict(enumerate(_seeds(self._seed, Stream.RESET, start, envs.size)))
                self._observations = _stack(list(envs.call("reset", seeds).values()))
            self._acting = ActingState.init(network, envs.size)

        with _failures_named(self._seed, lambda: f"at step {step + 1}"):
            for step in range(start, stop, envs.size):
                actions, non_greedy, self._acting = self._agent.act(self._acting, self._observations, step)
                results = envs.call("step", dict(enumerate(actions)))
                reached, rewards, terminated, dones = zip(*results.values(), strict=True)
                before, self._observations = self._observations, _stack(reached)
                rows.append((before, actions, rewards, self._observations, terminated, dones, non_greedy))
                if any(dones):
                    if until_episode_end:
                        self._observations = None
                        break
                    first = envs.call("reset", {index: None for index, done in enumerate(dones) if done})
                    self._observations = _stack([first.get(index, x) for index, x in enumerate(reached)])
                    if jax.tree.leaves(self._acting):
                        self._acting = reset_memory(self._acting, np.array(dones))

        rows += rows[:1] * (self._agent.sync_every // envs.size - len(rows))
        stacked: Any = (
            _stack(x) if isinstance(x[0], Observation) else np.array(x) for x in zip(*rows, strict=True)
        )
        return Transition(*stacked), min(step + envs.size, stop)

    def play(self, networks: QFunction, step: int, budget: Budget) -> tuple[Evaluation, Rollouts]:
        settings, when = self._settings, f"in the evaluation at step {min(step, self._settings.steps)}"
        with _failures_named(self._seed, lambda: when), self._simulators.evaluation() as envs:
            seeds = _seeds(self._seed, Stream.EVALUATION, step, budget.episodes + envs.size)
            policy = (
                _random_policy(envs.spec, seeds) if budget.random else _greedy_policy(networks, envs.size)
            )
            scored, measured, steps = play_evaluation(envs, policy, seeds, budget, settings.info_keys)
        evaluation = Evaluation(
            returns=np.array([episode.total for episode in scored]),
            lengths=np.array([episode.length for episode in scored]),
            cut=np.array([episode.cut for episode in scored]),
            steps=steps,
            metrics=info_metrics(scored, settings.info_keys),
        )
        rollouts = _rollouts(measured, settings.clip_rewards)
        return jax.tree.map(lambda x: np.asarray(x)[None], (evaluation, rollouts))


@contextmanager
def _failures_named(seed: int, when: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except EnvFailure as failure:
        failure.args = (f"the environment failed on seed {seed} {when()}: {failure}",)
        raise


def _seeds(seed: int, stream: Stream, step: int, count: int) -> list[int]:
    return np.random.SeedSequence([seed, stream, step]).generate_state(count).tolist()


def _stack(observations: Sequence[Observation]) -> Observation:
    parts, mask = observations[0]
    return Observation(
        tuple([np.array([each.parts[index] for each in observations]) for index in range(len(parts))]),
        None if mask is None else np.array([each.mask for each in observations]),
    )


def _greedy_policy(networks: QFunction, size: int) -> BatchPolicy:
    greedy, memory = greedy_step(networks), networks.initial_memory(size)

    def policy(queries: Sequence[Query]) -> list[Choice]:
        nonlocal memory
        observations, starts = zip(*queries, strict=True)
        if memory is not None and any(starts):
            memory = reset_memory(memory, np.array(starts))
        choices, memory = greedy(memory, _stack(observations))
        rows = np.asarray(choices).tolist()
        return [(tuple(map(int, row[:-1])) if len(row) > 2 else int(row[0]), row[-1]) for row in rows]

    return policy


def _random_policy(spec: EnvSpec, seeds: Sequence[int]) -> BatchPolicy:
    player = random_player(spec, seeds)
    return lambda queries: [(player(seen), math.nan) for seen, _ in queries]


def _rollouts(episodes: Sequence[Episode], clip_rewards: bool) -> Rollouts:
    longest = max(len(episode.rewards) for episode in episodes)
    length = max(2_048, 1 << longest.bit_length())  # few different shapes, so few compilations
    table = np.zeros((3, length, len(episodes)), np.float32)
    for column, episode in enumerate(episodes):
        table[:, : len(episode.rewards), column] = episode.values, episode.rewards, episode.states
    time = np.arange(length)[:, None]
    played, scored = time < [len(e.rewards) for e in episodes], time < [e.length for e in episodes]
    terminated = np.array([episode.terminated for episode in episodes])
    return Rollouts(
        table[0], clipped(table[1], clip_rewards), table[2].astype(int), played, scored, terminated
    )
