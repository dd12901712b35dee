"""Score a policy in its Gymnasium environment, beside the user's own rule if there is one."""

import inspect
import math
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from scipy.special import stdtrit

from steadyq.agent.policy import Policy
from steadyq.envs.host import HostEnv
from steadyq.envs.reading import action_number
from steadyq.envs.sources import Source, blame, maker_of, name_of, open_host
from steadyq.envs.spaces import Observation
from steadyq.errors import InputError, RunError, describe, needs_extra
from steadyq.imports import find
from steadyq.store.folder import new_file
from steadyq.study.results import Trained, policy_of
from steadyq.training.episodes import Chooser, info_metrics, play

MAX_EPISODES = 1_000_000
MAX_FRAMES = 1_000


def evaluate(
    trained: Trained,
    method: str | None = None,
    *,
    seed: int | None = None,
    trained_on: str | None = None,
    env: Source | None = None,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int = 100,
    baseline: str | Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Play episodes with reset seeds 0, 1, 2 and so on, and return a row for each episode and player.

    `trained` is a run folder, its results or a policy, and `trained_on` picks one of a study's
    several environments. `env_kwargs` change those that the study
    evaluated with; another `env` starts from none. `baseline` takes an observation, and the mask too
    if its second parameter is required or named so, and returns an action.
    """
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes={episodes}: must be from 1 to {MAX_EPISODES:,}")
    policy = policy_of(trained, method, seed, trained_on)
    source, settings = env or policy.origin.source, policy.settings
    if source is None:
        raise InputError("this policy's environment was a Python object; give it again as env")
    same = env is None or name_of(env) in (policy.origin.env, policy.origin.source)
    kwargs = (settings.env_kwargs | settings.eval_env_kwargs if same else {}) | (env_kwargs or {})
    rule = find(baseline) if isinstance(baseline, str) else baseline
    if rule is not None and not callable(rule):
        raise InputError(f"the baseline {baseline!r} is not a function")
    if video is not None:
        _record(policy, source, kwargs, new_file(video))

    with closing(_open(policy, source, kwargs)) as host:
        players: dict[str, Chooser] = {"policy": lambda seen: (policy.choose(seen), math.nan)}
        if rule:
            players["baseline"] = _acting(host, rule)
        rows = []
        for player, choose in players.items():
            for number in range(episodes):
                try:
                    episode = play(host, choose, number, settings)
                except Exception as error:
                    raise RunError(f"episode {number} of the {player} failed: {describe(error)}") from error
                row = {"player": player, "episode": number, "return": episode.total, "length": episode.length}
                rows.append(row | info_metrics([episode], settings.info_keys))
    table = pd.DataFrame(rows)
    Console(quiet=quiet).print(
        _in_words(policy, table), markup=False, highlight=False, emoji=False, soft_wrap=True
    )
    return table


def _open(policy: Policy, source: Source, kwargs: dict[str, Any], filming: bool = False) -> HostEnv:
    with blame(name_of(source)):
        host = open_host(maker_of(source, kwargs, filming))
        policy.interface.refuse_misfit(host.interface, policy.settings.is_tabular)
    return host


def _acting(host: HostEnv, rule: Callable[..., Any]) -> Chooser:
    """A rule sees what the environment itself gave, and answers with one of the environment's own actions."""
    further = list(inspect.signature(rule).parameters.values())[1:2]
    arguments = 1 + any("mask" in second.name or second.default is second.empty for second in further)

    def choose(observation: Observation) -> tuple[int, float]:
        own = rule(*host.latest[:arguments])
        action = action_number(host.interface, own)
        if observation.mask is not None and not observation.mask[action]:
            raise InputError(f"the mask forbids its action {own}")
        return action, math.nan

    return choose


def _record(policy: Policy, source: Source, kwargs: dict[str, Any], path: Path) -> None:
    """The first episode, or as much of it as a short film holds."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"{path}: a video's name must end in .gif or .mp4")
    with needs_extra("video"):
        import imageio.v3 as imageio
    frames: list[Any] = []
    with (
        closing(_open(policy, source, kwargs, filming=True)) as host,
        blame(name_of(source)),
    ):
        if host.env.render_mode != "rgb_array":
            raise InputError("a video needs an environment whose render_mode is 'rgb_array'")

        def film(observation: Observation) -> tuple[int, float]:
            if len(frames) < MAX_FRAMES:
                frames.append(np.array(host.env.render(), np.uint8))
            return policy.choose(observation), math.nan

        play(host, film, 0, policy.settings)
        rate = host.env.metadata.get("render_fps", 30)
    pace = {"fps": rate} if path.suffix.lower() == ".mp4" else {"duration": 1_000 / rate, "loop": 0}
    imageio.imwrite(path, frames, **pace)


def _in_words(policy: Policy, table: pd.DataFrame) -> str:
    _, _, method, seed, _ = policy.origin
    lines = [f"{method}, seed {seed}: means of {table.episode.nunique()} episodes, with 95% intervals"]
    for measure in table.columns.drop(["player", "episode", "length"]):
        players = table.pivot(index="episode", columns="player", values=measure)[table.player.unique()]
        if "baseline" in players:  # both played the same episodes, so the differences are paired
            players["policy − baseline"] = players["policy"] - players["baseline"]
        lines += [measure, *(f"  {name:<18} {_estimate(players[name].dropna())}" for name in players)]
    return "\n".join(lines)


def _estimate(values: pd.Series) -> str:
    mean, reach = values.mean(), stdtrit(len(values) - 1, 0.975) * values.sem()
    return f"{mean:.5g}" + (f"  [{mean - reach:.5g}, {mean + reach:.5g}]" if len(values) > 1 else "")
