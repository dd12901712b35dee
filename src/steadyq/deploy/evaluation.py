"""Score a policy in its Gymnasium environment, and compare it with an optional baseline rule."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from steadyq.agent.policy import Policy
from steadyq.config.settings import Settings
from steadyq.deploy.trace import Trace
from steadyq.envs.gym_env import GymEnv, Maker, open_gym_env
from steadyq.envs.rules import Player, find_rule, random_player, rule_player
from steadyq.envs.sources import Source, changed_kwargs, is_named, maker_of, name_of
from steadyq.envs.spaces import Observation
from steadyq.errors import InputError, RunError, blame, needs_extra
from steadyq.printing import plain_console
from steadyq.store.folder import new_file
from steadyq.store.results import Trained, policy_of
from steadyq.training.budget import SCOUTING_LIMIT, SHORTEST_CUT, step_limit
from steadyq.training.gym_episodes import Episode, info_metrics, play

MAX_EPISODES = 1_000_000
MAX_FRAMES = 1_000
RANDOM = "random"


def evaluate(
    trained: Trained,
    method: str | None = None,
    *,
    seed: int | None = None,
    trained_on: str | None = None,
    env: Source | None = None,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int = 100,
    eval_max_steps: int | None = None,
    baseline: str | Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    trace: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Play episodes with reset seeds 0, 1, 2 and so on, and return a row for each episode and player.

    `trained` is a run folder, its results or a policy, and `trained_on` picks one of a study's
    several environments. `env_kwargs` update those that the study evaluated with; a different `env`
    inherits none. `baseline` is "random", or takes an observation and returns an action. It also gets the
    action mask if its second parameter is required or has "mask" in its name. Episodes are cut at
    `eval_max_steps`, by default far beyond the longest that has ended, and the column `cut` marks them.
    `trace` is a new CSV file, which gets a row for each step of the policy.
    """
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes={episodes}: must be from 1 to {MAX_EPISODES:,}")
    chosen_limit = Settings.as_stored({"eval_max_steps": eval_max_steps})["eval_max_steps"]
    video_path, trace_path = (None if path is None else new_file(path) for path in (video, trace))
    if trace_path and trace_path.suffix.lower() != ".csv":
        raise InputError(f"{trace}: a trace's name must end in .csv")
    with chdir(Path.cwd()):  # the user's code may change it
        policy = policy_of(trained, method, seed, trained_on)
        source, settings = env or policy.origin.source, policy.settings
        if source is None:
            raise InputError("this policy's environment was a Python object; give it again as env")
        same = env is None or is_named(env, policy.origin.env, policy.origin.source)
        kwargs = changed_kwargs(source, settings.env_kwargs, settings.eval_env_kwargs) if same else {}
        kwargs = changed_kwargs(source, kwargs, env_kwargs or {})
        rule = None if baseline is None or baseline == RANDOM else find_rule("baseline", baseline)
        # Another environment gets the wrappers too, since the policy reads what they make.
        maker = partial(maker_of, source, kwargs, wrappers=settings.wrappers)
        if video_path is not None:
            _record(policy, name_of(source), maker, video_path)
        with _opened(policy, name_of(source), maker) as gym_env:

            def other() -> Player:
                return rule_player(gym_env, rule) if rule else random_player(gym_env.spec)

            players: dict[str, Callable[[], Player]] = {"policy": lambda: policy.episode().choose}
            players |= {"baseline": cache(other)} if baseline else {}
            tracer = Trace(trace_path, policy, gym_env, other() if baseline else None) if trace_path else None
            table = _play_all(gym_env, players, episodes, policy, chosen_limit, tracer)
    plain_console(quiet).print(_summary(policy, table))
    return table


def _play_all(
    gym_env: GymEnv,
    players: Mapping[str, Callable[[], Player]],
    episodes: int,
    policy: Policy,
    chosen_limit: int | None,
    trace: Trace | None,
) -> pd.DataFrame:
    def episode_of(player: str, number: int, limit: int, trace: Trace | None = None) -> Episode:
        with blame(f"episode {number} of the {player}", RunError):
            choose = trace.player() if trace else players[player]()
            episode = play(gym_env, choose, number, limit, policy.settings.info_keys)
        if trace:
            trace.write_episode(number, episode.rewards)
        return episode

    limit = chosen_limit or policy.cuts.step_limit
    if not chosen_limit and gym_env.time_limits.steps:
        limit = max(limit, step_limit(gym_env.time_limits.steps))
    elif not chosen_limit and SHORTEST_CUT <= limit < SCOUTING_LIMIT:  # episodes may be longer here
        scout = episode_of("policy", 0, SCOUTING_LIMIT)
        limit = limit if scout.cut else max(limit, step_limit(scout.length))
    rows = []
    for player, number in product(players, range(episodes)):
        episode = episode_of(player, number, limit, trace if player == "policy" else None)
        row = {"player": player, "episode": number, "return": episode.total, "length": episode.length}
        rows.append(row | {"cut": episode.cut} | info_metrics([episode], policy.settings.info_keys))
    table = pd.DataFrame(rows)
    return table if table.cut.any() else table.drop(columns="cut")


@contextmanager
def _opened(policy: Policy, name: str, maker: Callable[[], Maker]) -> Iterator[GymEnv]:
    with ExitStack() as stack:
        with blame(name):
            gym_env = stack.enter_context(open_gym_env(maker(), policy.spec))
            policy.spec.check_compatible(gym_env.declared, policy.settings.is_tabular)
        yield gym_env


def _record(policy: Policy, name: str, maker: Callable[..., Maker], path: Path) -> None:
    """Record the first episode, up to `MAX_FRAMES`."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"{path}: a video's name must end in .gif or .mp4")
    with needs_extra("video"):
        import imageio.v3 as imageio
    needs, episode = "a video needs the render mode 'rgb_array'", policy.episode()
    with _opened(policy, name, maker) as gym_env:  # asking for a mode that it lacks may fail obscurely
        if (modes := gym_env.env.metadata.get("render_modes")) and "rgb_array" not in modes:
            raise InputError(f"{needs}, but {name} has only {modes}")
    frames: list[Any] = []
    with _opened(policy, name, partial(maker, render=True)) as gym_env, blame(name):
        if gym_env.env.render_mode != "rgb_array":
            raise InputError(f"{needs}; a function must take render_mode and pass it on")

        def render_and_choose(observation: Observation) -> Any:
            frames.append(np.array(gym_env.env.render(), np.uint8))
            return episode.choose(observation)

        play(gym_env, render_and_choose, 0, MAX_FRAMES - 1)
        frames.append(np.array(gym_env.env.render(), np.uint8))
        rate = gym_env.env.metadata.get("render_fps", 30)
    pace = {"fps": rate} if path.suffix.lower() == ".mp4" else {"duration": 1_000 / rate, "loop": 0}
    path.parent.mkdir(parents=True, exist_ok=True)
    imageio.imwrite(path, frames, **pace)


def _summary(policy: Policy, table: pd.DataFrame) -> str:
    _, _, method, seed, _ = policy.origin
    lines = [f"{method}, seed {seed}: means of {table.episode.nunique()} episodes, with 95% intervals"]
    for measure in table.columns.drop(["player", "episode", "length", "cut"], errors="ignore"):
        players = table.pivot(index="episode", columns="player", values=measure)[table.player.unique()]
        if "baseline" in players:  # both played the same episodes, so the differences are paired
            players["policy − baseline"] = players["policy"] - players["baseline"]
        lines += [measure, *(f"  {name:<18} {_estimate(players[name].dropna())}" for name in players)]
    if "cut" in table:
        lines.append(
            f"{table.cut.sum():,} episodes were cut at {table.length.max():,} steps before they ended, "
            "so these are not whole returns. eval_max_steps sets that limit."
        )
    return "\n".join(lines)


def _estimate(values: pd.Series) -> str:
    mean, margin = values.mean(), stdtrit(len(values) - 1, 0.975) * values.sem()
    return f"{mean:.5g}" + (f"  [{mean - margin:.5g}, {mean + margin:.5g}]" if len(values) > 1 else "")
