"""A study's results: its tables, its policies and its report. Only a policy waits for JAX to load."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from steadyq import analysis
from steadyq.analysis.aligning import aligned
from steadyq.errors import InputError, unknown
from steadyq.methods import parts
from steadyq.settings import Criteria
from steadyq.store.folder import Folder
from steadyq.store.manifest import Arm
from steadyq.store.records import Records
from steadyq.store.tables import EPISODES, METRICS

if TYPE_CHECKING:
    from steadyq.agent.policy import Policy


class Results:
    def __init__(self, records: Records):
        self.records = records

    @property
    def path(self) -> Path | None:
        """The run folder, if the study has one."""
        return None if self.records.folder is None else self.records.folder.path

    @property
    def origin(self) -> str:
        return "memory" if self.records.folder is None else str(self.records.folder)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per evaluation, as in metrics.csv."""
        return self.records.table(METRICS)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """One row per training or evaluation episode, as in episodes.csv."""
        return self.records.table(EPISODES)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per environment and method, as in summary.csv."""
        return self.comparison().summary()

    def policy(self, method: str | None = None, seed: int | None = None, *, env: str | None = None) -> Policy:
        """The final policy of a run. If several runs fit, it is the one whose last evaluation is best."""
        from steadyq.agent.policy import Origin, Policy, Score

        arms = self._arms(method, env)
        on_env = self.metrics[self.metrics.env == arms[0].env]
        if not any(self.records.has_finished(arm, number) for arm in arms for number in arm.seeds):
            raise InputError("there is no policy yet; `steadyq resume` trains the runs that are missing")
        ranking = _sound_runs_best_first(on_env[on_env.method.isin([arm.method for arm in arms])])
        if seed is not None and seed not in on_env.seed.to_numpy():
            raise unknown("seed", str(seed), map(str, on_env.seed.unique()))
        candidates = [(name, number) for name, number in ranking if seed in (None, number)]
        if not candidates:
            raise InputError("there is no policy to use: training diverged")

        method, seed = candidates[0]
        arm = next(arm for arm in arms if arm.method == method)
        origin = Origin(arm.env, arm.source, arm.method, int(seed), arm.names)

        def all_seeds() -> list[dict[str, Any]]:
            return [self.records.weights(arm, number) for name, number in ranking if name == method]

        own = "kind == 'test' and env == @arm.env and method == @method and seed == @seed"
        returns = self.episodes.query(own)["return"]
        score = Score(float(returns.mean()), float(returns.std() / np.sqrt(len(returns))), len(returns))
        return Policy(arm.settings, arm.interface, self.records.weights(arm, seed), origin, score, all_seeds)

    def comparison(self, **criteria: Any) -> analysis.Comparison:
        """What the report is made from, with any changes to the study's own criteria."""
        manifest = self.records.manifest
        metrics, notes = aligned(self.metrics) if manifest.partial else (self.metrics, [])
        context = analysis.Context(
            settings={(arm.env, arm.method): arm.settings.model_dump() for arm in manifest.arms},
            ceilings={arm.env: arm.ceiling for arm in manifest.arms if arm.ceiling is not None},
            score_ranges={arm.env: arm.score_range for arm in manifest.arms if arm.score_range},
            sweeps={(arm.env, arm.method): arm.sweep for arm in manifest.arms if arm.sweep},
            versions=manifest.versions | {"device": manifest.device},
            notes=[*self.progress_notes(), *notes, *self._evaluation_notes()],
            partial=manifest.partial,
        )
        chosen = Criteria.parse(manifest.criteria.model_dump() | criteria)
        if manifest.layout == "paper" and not manifest.partial:
            values = _grid_values(manifest.arms[-1].settings.gamma)
            render = partial(analysis.render_paper, episodes=self.episodes, optimal_values=values)
            return analysis.Comparison(metrics, chosen, context, render)
        return analysis.Comparison(metrics, chosen, context)

    def progress_notes(self) -> list[str]:
        if not self.records.manifest.partial:
            return []
        runs = [
            self.records.has_finished(arm, seed) for arm in self.records.manifest.arms for seed in arm.seeds
        ]
        return [
            f"The study in {self.origin} is partial: {sum(runs):,} of {len(runs):,} runs have finished. "
            "The verdicts are provisional, and stopping because of one makes it less sure than stated."
        ]

    def _evaluation_notes(self) -> Iterator[str]:
        """What evaluation cost where steps are dear, and where it had to cut episodes."""
        arms = {arm.env: arm for arm in self.records.manifest.arms}
        for env, rows in self.metrics.groupby("env", sort=False):
            arm, spent = arms[str(env)], rows.groupby(["method", "seed"]).eval_steps.sum().mean()
            if not arm.compiled:
                yield (
                    f"On {env}, evaluation took {spent:,.0f} steps a run, beside {arm.settings.steps:,} of "
                    "training. To spend fewer, raise eval_every, lower eval_episodes or turn bias off."
                )
            limit = arm.settings.eval_max_steps
            if cut := len(self.episodes.query("env == @env and kind == 'eval' and length == @limit")):
                yield f"On {env}, {cut:,} evaluation episodes were cut at eval_max_steps={limit:,}."

    def _arms(self, method: str | None, env: str | None) -> list[Arm]:
        envs = list(dict.fromkeys(arm.env for arm in self.records.manifest.arms))
        if env is None and len(envs) > 1:
            raise InputError(
                f"the study has several environments; pick one with --trained-on or policy(env=...): {envs}"
            )
        if env not in (None, *envs):
            raise unknown("environment", str(env), envs)
        arms = [arm for arm in self.records.manifest.arms if env in (None, arm.env)]
        if method is None:
            return arms
        labelled = [arm for arm in arms if method in (arm.method, arm.sweep and arm.sweep.method)]
        if chosen := labelled or [arm for arm in arms if parts(method) == parts(arm.names)]:
            return chosen
        raise unknown("method", str(method), (arm.method for arm in arms))


Trained: TypeAlias = "str | os.PathLike[str] | Results | Policy"


def policy_of(
    trained: Trained, method: str | None = None, seed: int | None = None, env: str | None = None
) -> Policy:
    opened = load(trained) if isinstance(trained, str | os.PathLike) else trained
    return opened.policy(method, seed, env=env) if isinstance(opened, Results) else opened


def load(path: str | os.PathLike[str]) -> Results:
    """Read a run folder. No code in it or named by it is run."""
    return Results(Records.open(Folder(path)))


def _sound_runs_best_first(metrics: pd.DataFrame) -> list[tuple[str, int]]:
    """By the last evaluation. Many runs tie at a task's ceiling, and then the whole curve decides."""
    by_run = metrics.groupby(["method", "seed"])
    final = by_run.last().assign(whole_curve=by_run.eval_return.mean()).query("not diverged")
    return list(final.sort_values(["eval_return", "whole_curve"], ascending=False, kind="stable").index)


def _grid_values(gamma: float) -> np.ndarray:
    """V* of the paper's grid as it is drawn: the top row first, and nothing in the goal."""
    from steadyq.envs.exact import optimal_values
    from steadyq.envs.gridworld import Gridworld

    grid = Gridworld()
    values = optimal_values(grid.model(), gamma)
    assert values is not None
    return np.append(np.nan, values[1:]).reshape(grid.size, grid.size)[::-1]
