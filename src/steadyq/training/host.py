"""The driver for Gymnasium environments: a Python loop that acts, and a compiled one that learns.

Handing the whole agent to JAX at every step would cost more than an update does. So a copy of the
network acts for a burst of `sync_every` steps, and the agent then observes them one by one, with
the very updates that it would have made along the way.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.actions import best_value, greedy
from steadyq.agent.agent import Agent, learned_reward, start_agent
from steadyq.agent.replay import Transition
from steadyq.envs.host import seeded_globals
from steadyq.envs.sources import Task, open_host
from steadyq.envs.spaces import Observation
from steadyq.errors import environment_failure
from steadyq.nn.network import QFunction
from steadyq.nn.random import Stream
from steadyq.nn.weights import Weights
from steadyq.settings import Settings
from steadyq.training.episodes import Episode, info_metrics, play
from steadyq.training.evaluation import Rollouts, horizon, measure
from steadyq.training.history import Evaluation, History

OVERTIME_EPISODES = 3  # steps are dear here, so only so many episodes go on past the time limit


class HostDriver:
    """Trains one seed, with the methods of `CompiledDriver`."""

    evaluations = 10

    def __init__(self, task: Task, settings: Settings, seeds: Sequence[int], weights: Weights):
        (self.seed,), self.settings = seeds, settings
        self._open = ExitStack()
        with self._blame("as it started"):
            (reset_seed,) = self._reset_seeds(Stream.RESET, 0, 1)
            self._open.enter_context(seeded_globals(reset_seed))
            self.env = self._open.enter_context(closing(open_host(task.training)))
            self.evaluation_env = self._open.enter_context(closing(open_host(task.evaluation)))
            self.observation = self.env.reset(reset_seed)
        self.optimal_values = task.optimal_values(settings)
        self._traced_settings = jax.device_put(settings)
        self._burst = 1 if settings.is_tabular else settings.sync_every
        self.state = _start(settings, task.interface, np.uint32(self.seed), weights)
        self._refresh_actor()

    def carry_on(self, state: Agent, histories: Sequence[History]) -> None:
        """The environment's own state was not saved, so the episode in progress ends as at a time limit."""
        (history,) = histories
        history.abandon_episode()
        self.state = state.between_episodes()
        self._refresh_actor()
        with self._blame("as it resumed"):
            (reset_seed,) = self._reset_seeds(Stream.RESET, history.step, 1)
            self._open.enter_context(seeded_globals(reset_seed))
            self.observation = self.env.reset(reset_seed)

    @property
    def networks(self) -> QFunction:
        return jax.tree.map(lambda x: np.asarray(x)[None], self.state.network)

    def advance(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        log = []
        for first, end in pairwise(
            [start, *(s for s in range(start + 1, stop) if s % self._burst == 0), stop]
        ):
            steps = self._collect(first, end)
            self.state, actor = _catch_up(self._traced_settings, self.state, steps, first, end)
            if end % self._burst == 0:
                self._act = _bind(_act, actor, self._traced_settings)
            log.append(np.stack([steps.reward, steps.last])[:, None, : end - first])
        rewards, last = np.concatenate(log, axis=-1)
        return rewards, last > 0

    def _collect(self, start: int, stop: int) -> Transition:
        """The transitions of these steps, stacked and padded to the length of a burst."""
        seen, scalars = list[Observation](), []
        for step in range(start, stop):
            action = np.asarray(self._act(self.observation, np.array(step, np.int32))).item()
            try:
                successor, reward, terminated, last, _ = self.env.step(action)
                seen += self.observation, successor
                self.observation = self.env.reset() if last else successor
            except Exception as error:
                raise environment_failure(self.seed, f"at step {step + 1}", error) from error
            scalars.append((action, reward, terminated, last))

        def stack(column: Sequence[Any]) -> Any:
            return (
                None if column[0] is None else np.array([*column, *[column[0]] * (self._burst - len(column))])
            )

        def stack_observations(observations: list[Observation]) -> Observation:
            parts, masks = zip(*observations, strict=True)
            return Observation(tuple(map(stack, zip(*parts, strict=True))), stack(masks))

        actions, rewards, *ends = map(stack, zip(*scalars, strict=True))
        return Transition(
            stack_observations(seen[::2]), actions, rewards, stack_observations(seen[1::2]), *ends
        )

    def evaluate(self, step: int, bias: bool = True) -> Evaluation:
        settings, exact = self.settings, self.optimal_values is not None
        best = _bind(_best, self.state.network)

        def choose(observation: Observation) -> tuple[int, float]:
            action, value = np.asarray(best(observation)).tolist()
            return int(action), value

        overtime = horizon(settings.gamma) if bias and settings.bias and not exact else 0
        seeds = self._reset_seeds(Stream.EVALUATION, step, settings.eval_episodes)
        with self._blame(f"in the evaluation at step {min(step, settings.steps)}"):
            episodes = [
                play(self.evaluation_env, choose, seed, settings, overtime * (index < OVERTIME_EPISODES))
                for index, seed in enumerate(seeds)
            ]
        complete = not overtime or all(episode.terminated for episode in episodes)
        rollouts, states = _side_by_side(episodes if complete else episodes[:OVERTIME_EPISODES])
        truth = None if self.optimal_values is None else self.optimal_values[states]
        evaluation = Evaluation(
            returns=np.array([episode.total for episode in episodes]),
            lengths=np.array([episode.length for episode in episodes]),
            steps=np.array(sum(len(episode.rewards) for episode in episodes)),
            metrics=_measure(settings, self.state, rollouts, truth, step)
            | info_metrics(episodes, settings.info_keys),
        )
        return jax.tree.map(lambda x: np.asarray(x)[None], evaluation)

    def close(self) -> None:
        self._open.close()

    def _refresh_actor(self) -> None:
        self._act = _bind(_act, jax.tree.map(jnp.copy, self.state.actor), self._traced_settings)

    @contextmanager
    def _blame(self, when: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise environment_failure(self.seed, when, error) from error

    def _reset_seeds(self, stream: Stream, step: int, count: int) -> list[int]:
        return np.random.SeedSequence([self.seed, stream, step]).generate_state(count).tolist()


_start = jax.jit(start_agent, static_argnames="interface")


@partial(jax.jit, donate_argnames="agent")
def _catch_up(
    settings: Settings, agent: Agent, steps: Transition, start: Array, stop: Array
) -> tuple[Agent, Agent]:
    def observe(step: Array, agent: Agent) -> Agent:
        return agent.observe(settings, jax.tree.map(itemgetter(step - start), steps), step + 1)

    agent = jax.lax.fori_loop(start, stop, observe, agent)
    return agent, agent.actor


def _act(actor: Agent, settings: Settings, observation: Observation, step: Array) -> Array:
    return actor.act(settings, observation, step)


def _best(network: QFunction, observation: Observation) -> Array:
    q = network.single(observation)
    return jnp.array([greedy(q, observation.mask), best_value(q, observation.mask)])


def _bind(function: Callable[..., Array], *first_arguments: Any) -> Callable[..., Array]:
    """`partial(jit(function), ...)`, with the arguments taken apart once rather than at every call."""
    arrays, layout = jax.tree.flatten(first_arguments)
    return partial(_on_arrays(function, layout), arrays)


@cache
def _on_arrays(function: Callable[..., Array], layout: Any) -> Callable[..., Array]:
    return jax.jit(lambda arrays, *rest: function(*layout.unflatten(arrays), *rest))


@jax.jit
def _measure(
    settings: Settings, agent: Agent, rollouts: Rollouts, truth: Array | None, step: Array
) -> dict[str, Array]:
    learned = rollouts._replace(reward=learned_reward(settings, rollouts.reward))
    key = Stream.EVALUATION.key(agent.seed, step)
    return measure(settings, learned, truth) | agent.metrics(settings, key)


def _side_by_side(episodes: Sequence[Episode]) -> tuple[Rollouts, np.ndarray]:
    longest = max(len(episode.rewards) for episode in episodes)
    length = max(2_048, 1 << longest.bit_length())  # few different shapes, so few compilations
    table = np.zeros((3, length, len(episodes)), np.float32)
    for column, episode in enumerate(episodes):
        table[:, : len(episode.rewards), column] = episode.values, episode.rewards, episode.states
    time = np.arange(length)[:, None]
    played, scored = time < [len(e.rewards) for e in episodes], time < [e.length for e in episodes]
    terminated = np.array([episode.terminated for episode in episodes])
    return Rollouts(table[0], table[1], played, scored, terminated), table[2].astype(int)
