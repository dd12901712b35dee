"""Whole episodes in a Gymnasium environment, for evaluation."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from steadyq.envs.host import HostEnv, Step, info_number, seeded_globals
from steadyq.envs.spaces import Observation
from steadyq.settings import Settings

Chooser = Callable[[Observation], tuple[int, float]]  # the action, and the value that it is believed to have


@dataclass
class Episode:
    """The lists run on through any overtime, but only the first `length` steps are the episode."""

    rewards: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    states: list[Any] = field(default_factory=list)  # the observations, where they are row numbers
    reported: dict[str, list[float]] = field(default_factory=dict)  # by key of `info`
    length: int = 0
    terminated: bool = False

    @property
    def total(self) -> float:
        return math.fsum(self.rewards[: self.length])


def play(env: HostEnv, choose: Chooser, seed: int, settings: Settings, overtime: int = 0) -> Episode:
    """One episode, and then up to `overtime` steps more if it was only a time limit that ended it."""
    with seeded_globals(seed):
        return _play(env, choose, env.reset(seed), settings, overtime)


def _play(
    env: HostEnv, choose: Chooser, observation: Observation, settings: Settings, overtime: int
) -> Episode:
    episode = Episode()
    numbered = env.interface.parts[0].counts and not env.interface.parts[0].shape

    def advance() -> Step:
        nonlocal observation
        action, value = choose(observation)
        step = env.step(action)
        episode.rewards.append(step.reward)
        episode.values.append(value)
        episode.states.append(observation.parts[0] if numbered else 0)
        observation, episode.terminated = step.observation, step.terminated
        return step

    limit = env.max_episode_steps or settings.eval_max_steps
    while episode.length < limit:
        step = advance()
        episode.length += 1
        for key in step.info.keys() & settings.info_keys:
            episode.reported.setdefault(key, []).append(info_number(key, step.info[key]))
        if step.last:
            break

    # An environment that truncates by itself may have nothing beyond. One whose data run out at
    # the time limit raises here; its return then stays incomplete, and counts for no bias.
    if episode.length == limit and (env.max_episode_steps or not step.last):
        with suppress(Exception):
            while len(episode.rewards) < limit + overtime and not episode.terminated:
                advance()
    return episode


def info_metrics(episodes: Sequence[Episode], keys: Sequence[str]) -> dict[str, Any]:
    """Each key's sum over an episode (for a cost) and its last value (for a success), averaged."""
    metrics: dict[str, Any] = {}
    for key in keys:
        reported = [episode.reported.get(key, []) for episode in episodes]
        last_values = [values[-1] for values in reported if values]
        metrics[f"info_{key}_sum"] = np.mean([sum(values) for values in reported])
        metrics[f"info_{key}_last"] = np.mean(last_values) if last_values else math.nan
    return metrics
