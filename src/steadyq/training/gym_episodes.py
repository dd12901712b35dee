"""Whole episodes in Gymnasium environments, for evaluation."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from steadyq.envs.gym_env import GymEnv, as_number, seeded_globals
from steadyq.envs.spaces import Observation
from steadyq.envs.vector import Program, VectorEnv
from steadyq.errors import USER_FAILURES
from steadyq.training.budget import MAX_EPISODES, Budget

PAST_LIMIT_EPISODES = 3  # steps may be slow here, so only so many episodes go on past the time limit
Query = tuple[Observation, bool]  # an observation, and whether it is the first of an episode
Choice = tuple[Any, float]  # an action and its Q-value
BatchPolicy = Callable[[Sequence[Query]], Sequence[Choice]]


@dataclass
class Episode:
    """The lists continue past any time limit, but only the first `length` steps are the episode."""

    rewards: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    states: list[Any] = field(default_factory=list)  # the observations, where they are Discrete
    info: dict[str, list[float]] = field(default_factory=dict)
    length: int = 0
    terminated: bool = False
    timed_out: bool = False  # a `TimeLimit` was reached, whatever else happened then
    cut: bool = False
    stopped_at_limit: bool = False  # although bias needs play past it

    @property
    def total(self) -> float:
        return math.fsum(self.rewards[: self.length])


def episode_steps(
    env: GymEnv, seed: int | None, step_limit: int, info_keys: Sequence[str] = (), past_limit: int = 0
) -> Generator[Query, Choice, Episode]:
    """One episode, until the environment ends it or `step_limit` cuts it. It yields to ask for each action.

    With `past_limit`, time limits are lifted, and play goes on for up to so many steps beyond them.
    """
    episode, limits, first_part = Episode(), env.time_limits, env.spec.parts[0]

    def take(observation: Observation, choice: Choice) -> Any:
        step = env.step(choice[0])
        episode.rewards.append(step.reward)
        episode.values.append(choice[1])
        episode.states.append(observation.parts[0] if first_part.counts and not first_part.shape else 0)
        episode.terminated = step.terminated
        return step

    with (
        nullcontext() if seed is None else seeded_globals(seed),
        limits.lifted() if past_limit else nullcontext(),
    ):
        observation, ended = env.reset(seed), False
        while not ended and episode.length < step_limit:
            step = take(observation, (yield observation, episode.length == 0))
            episode.length += 1
            for key in step.info.keys() & info_keys:
                episode.info.setdefault(key, []).append(as_number(f"info[{key!r}]", step.info[key]))
            observation, ended = step.observation, step.done or (past_limit > 0 and limits.reached)
        episode.cut, episode.timed_out = not ended, limits.reached
        # An environment whose data end at its `TimeLimit` raises here. Its return then gives no bias.
        with suppress(*USER_FAILURES):
            while not step.done and len(episode.rewards) < episode.length + past_limit:
                step = take(step.observation, (yield step.observation, False))
    return episode


def play(
    env: GymEnv,
    choose: Callable[[Observation], Any],
    seed: int,
    step_limit: int,
    info_keys: Sequence[str] = (),
) -> Episode:
    """One episode in one environment."""
    steps = episode_steps(env, seed, step_limit, info_keys)
    try:
        observation, _ = next(steps)
        while True:
            observation, _ = steps.send((choose(observation), math.nan))
    except StopIteration as end:
        return end.value
    finally:
        steps.close()


def play_evaluation(
    envs: VectorEnv, policy: BatchPolicy, seeds: Sequence[int], budget: Budget, info_keys: Sequence[str]
) -> tuple[list[Episode], list[Episode], int]:
    """The episodes to score, those to measure Q and bias on, and the steps that all of them took.

    `seeds` has one for each of the budget's episodes, and then one for each copy's extra episodes.
    """
    seeds, extra_seeds, limit = seeds[: budget.episodes], seeds[budget.episodes :], budget.step_limit.item()

    def play_all(plans: Sequence[tuple[int, int]], scored: bool) -> list[Episode]:
        shares = (plans[index :: envs.size] for index in range(envs.size))
        return _run(envs, policy, [partial(_planned, share, limit, info_keys, scored) for share in shares])

    plans = [(seed, budget.past_limit * (index < PAST_LIMIT_EPISODES)) for index, seed in enumerate(seeds)]
    scored, again = play_all(plans, scored=True), []
    measured = list(scored)
    if budget.past_limit and not all(episode.terminated for episode in scored):
        if any(episode.stopped_at_limit for episode in scored):
            again = play_all(plans[:PAST_LIMIT_EPISODES], scored=False)
        measured = again or scored[:PAST_LIMIT_EPISODES]

    if (missing := budget.min_steps - sum(episode.length for episode in scored)) > 0:
        share = missing / envs.size, (MAX_EPISODES - len(scored)) // envs.size
        scored += _run(
            envs, policy, [partial(_extra, seed, *share, limit, info_keys) for seed in extra_seeds]
        )
    return scored, measured, sum(len(episode.rewards) for episode in [*scored, *again])


def _planned(
    plans: Sequence[tuple[int, int]], limit: int, info_keys: Sequence[str], scored: bool, env: GymEnv
) -> Generator[Query, Choice, list[Episode]]:
    """An episode for each seed and number of steps past the limit."""
    # A wrapper may add a reward at the time limit, so a scored episode cannot hide that limit from it.
    keeps_limit, episodes = scored and not env.time_limits.decide_alone, []
    for seed, past_limit in plans:
        episode = yield from episode_steps(env, seed, limit, info_keys, 0 if keeps_limit else past_limit)
        episode.stopped_at_limit = keeps_limit and (episode.timed_out or episode.cut)
        episodes.append(episode)
    return episodes


def _extra(
    seed: int, steps: float, most: int, limit: int, info_keys: Sequence[str], env: GymEnv
) -> Generator[Query, Choice, list[Episode]]:
    """Episodes until they add up to `steps`. Seeding each would cost more than a short episode does."""
    episodes: list[Episode] = []
    with seeded_globals(seed):
        while steps > 0 and len(episodes) < most:
            episodes.append((yield from episode_steps(env, None, limit, info_keys)))
            steps -= episodes[-1].length
    return episodes


def _run(envs: VectorEnv, policy: BatchPolicy, programs: Sequence[Program]) -> list[Episode]:
    """Run a program in each copy, in lockstep. Returns the copies' episodes, interleaved."""
    answers, finished = envs.call("start", dict(enumerate(programs))), {}
    queries: list[Query] = [(envs.spec.blank(), False)] * envs.size
    while True:
        for index, answer in answers.items():
            if isinstance(answer, StopIteration):
                finished[index] = answer.value
            else:
                queries[index] = answer
        if len(finished) == envs.size:
            rounds = zip_longest(*(finished[index] for index in range(envs.size)))
            return [episode for each in rounds for episode in each if episode]
        answers = envs.call(
            "send", {index: x for index, x in enumerate(policy(queries)) if index not in finished}
        )


def info_metrics(episodes: Sequence[Episode], keys: Sequence[str]) -> dict[str, Any]:
    """Each key's sum over an episode (a cost), last value (a success) and mean per step (a level)."""
    metrics: dict[str, Any] = {}
    for key in keys:
        reported = [episode.info.get(key, []) for episode in episodes]
        last_values = [values[-1] for values in reported if values]
        metrics[f"info_{key}_sum"] = np.mean([sum(values) for values in reported])
        metrics[f"info_{key}_last"] = np.mean(last_values) if last_values else math.nan
        metrics[f"info_{key}_mean"] = np.concatenate(reported).mean() if last_values else math.nan
    return metrics
