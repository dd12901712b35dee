"""The driver for Gymnasium environments: a Python loop around one compiled call per step."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.actions import best_value, greedy
from steadyq.agent.agent import Agent
from steadyq.agent.replay import Transition
from steadyq.envs.sources import Task, open_host
from steadyq.envs.spaces import Observation
from steadyq.nn.network import QNetwork
from steadyq.nn.random import Stream
from steadyq.nn.weights import Weights
from steadyq.settings import Settings
from steadyq.training.episodes import Episode, info_metrics, play
from steadyq.training.evaluation import Evaluation, Rollouts, horizon, measure

OVERTIME_EPISODES = 3  # steps are dear here, so only so many episodes go on past the time limit


class HostDriver:
    """Trains one seed, with the methods of `CompiledDriver`."""

    evaluations = 10

    def __init__(self, task: Task, settings: Settings, seeds: Sequence[int], weights: Weights):
        (self.seed,), self.settings, self.step = seeds, settings, 0
        self.env, self.evaluation_env = open_host(task.training), open_host(task.evaluation)
        self.optimal_values = task.optimal_values(settings)
        self.agent = _start(settings, task.interface, np.uint32(self.seed), weights)
        self.observation = self.env.reset(self._reset_seeds(Stream.RESET, 0, 1)[0])
        self.action = int(jax.jit(Agent.act)(self.agent, settings, self.observation, 0))

    @property
    def networks(self) -> QNetwork:
        return jax.tree.map(lambda x: np.asarray(x)[None], self.agent.learner.online)

    def advance(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        # JAX's cost per call grows with the number of arguments that it must look at or copy.
        numbers, structure = jax.tree.flatten(self.settings)
        packed_settings, (state, layout) = jnp.array(numbers), jax.tree.flatten(self.agent)
        log = np.zeros((2, 1, stop - start), np.float32)
        for self.step in range(start + 1, stop + 1):
            successor, reward, terminated, last, _ = self.env.step(self.action)
            following = self.env.reset() if last else successor
            observations = jax.tree.map(lambda *each: np.array(each), self.observation, successor, following)
            scalars = np.array(
                [np.float32(reward).view(np.int32), self.action, terminated, last, self.step], np.int32
            )
            state, action = _step((structure, layout), packed_settings, state, observations, scalars)
            self.observation, self.action = following, int(np.asarray(action))
            log[:, 0, self.step - start - 1] = reward, last
        self.agent = jax.tree.unflatten(layout, state)
        return log[0], log[1] > 0

    def evaluate(self, step: int, bias: bool = True) -> Evaluation:
        settings, exact = self.settings, self.optimal_values is not None
        leaves, layout = jax.tree.flatten(self.agent.learner.online)

        def choose(observation: Observation) -> tuple[int, float]:
            action, value = np.asarray(_choose(layout, leaves, observation)).tolist()
            return int(action), value

        overtime = horizon(settings.gamma) if bias and settings.bias and not exact else 0
        episodes = [
            play(self.evaluation_env, choose, seed, settings, overtime * (index < OVERTIME_EPISODES))
            for index, seed in enumerate(self._reset_seeds(Stream.EVALUATION, step, settings.eval_episodes))
        ]
        complete = not overtime or all(episode.terminated for episode in episodes)
        rollouts, states = _side_by_side(episodes if complete else episodes[:OVERTIME_EPISODES])
        truth = None if self.optimal_values is None else self.optimal_values[states]
        evaluation = Evaluation(
            returns=np.array([episode.total for episode in episodes]),
            lengths=np.array([episode.length for episode in episodes]),
            steps=np.array(sum(len(episode.rewards) for episode in episodes)),
            metrics=_measure(settings, self.agent, rollouts, truth, step)
            | info_metrics(episodes, settings.info_keys),
        )
        return jax.tree.map(lambda x: np.asarray(x)[None], evaluation)

    def close(self) -> None:
        self.env.close()
        self.evaluation_env.close()

    def _reset_seeds(self, stream: Stream, step: int, count: int) -> list[int]:
        return np.random.SeedSequence([self.seed, stream, step]).generate_state(count).tolist()


_start = jax.jit(Agent.start, static_argnames="interface")


@partial(jax.jit, static_argnames="layouts", donate_argnames="state")
def _step(
    layouts: tuple[Any, Any], numbers: Array, state: list[Array], observations: Observation, scalars: Array
) -> tuple[list[Array], Array]:
    """Observe a transition, then act on the observation that follows it."""
    settings, agent = layouts[0].unflatten(numbers), layouts[1].unflatten(state)
    before, successor, following = (jax.tree.map(itemgetter(index), observations) for index in range(3))
    reward_bits, action, terminated, last, step = scalars
    transition = Transition(
        before, action, reward_bits.view(jnp.float32), successor, terminated > 0, last > 0
    )
    agent = agent.observe(settings, transition, step)
    return jax.tree.leaves(agent), agent.act(settings, following, step)


@partial(jax.jit, static_argnames="layout")
def _choose(layout: Any, leaves: list[Array], observation: Observation) -> Array:
    q = layout.unflatten(leaves).single(observation)
    return jnp.array([greedy(q, observation.mask), best_value(q, observation.mask)])


@jax.jit
def _measure(
    settings: Settings, agent: Agent, rollouts: Rollouts, truth: Array | None, step: Array
) -> dict[str, Array]:
    return measure(settings, rollouts, truth) | agent.metrics(
        settings, Stream.EVALUATION.key(agent.seed, step)
    )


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
