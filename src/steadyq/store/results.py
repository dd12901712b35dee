"""A study's results: its tables, its policies and its report. JAX is imported only for a policy."""

import math
import os
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from steadyq import analysis
from steadyq.analysis.aligning import aligned, with_stopped_runs_continued
from steadyq.analysis.context import Launch
from steadyq.config.methods import parts
from steadyq.config.options import Criteria
from steadyq.errors import InputError, unknown
from steadyq.store.folder import Folder
from steadyq.store.manifest import Experiment
from steadyq.store.notes import head_starts, inputs_left_out, lost_replays, mixed_builds, partial_study
from steadyq.store.records import Records
from steadyq.store.tables import EPISODES, METRICS
from steadyq.training.budget import step_limit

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

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the study to a new run folder, with its report. An unfinished one can be resumed there."""
        with (folder := Folder.create(path)).locked():
            saved = Results(self.records.copy_to(folder))
            if saved.records.finished_runs():
                folder.update(saved.comparison().render().files)
        return folder.path

    def policy(self, method: str | None = None, seed: int | None = None, *, env: str | None = None) -> Policy:
        """The final policy of a run. If several runs fit, it is the one whose last evaluation is best."""
        experiments = self._experiments(method, env)
        if not any(map(self.records.finished_seeds, experiments)):
            raise InputError("there is no policy yet; `steadyq resume` trains the runs that are missing")
        on_env = self.metrics[self.metrics.env == experiments[0].env]
        ranking = _ranked_runs(on_env[on_env.method.isin([experiment.method for experiment in experiments])])
        if seed is not None and seed not in on_env.seed.to_numpy():
            raise unknown("seed", str(seed), map(str, on_env.seed.unique()))
        candidates = [(name, number) for name, number in ranking if seed in (None, number)]
        if not candidates:
            raise InputError("there is no policy to use: training diverged")

        method, seed = candidates[0]
        experiment = next(experiment for experiment in experiments if experiment.method == method)
        healthy_seeds = [number for name, number in ranking if name == method]
        return self.policy_of_run(experiment, int(seed), healthy_seeds)

    def policy_of_run(self, experiment: Experiment, seed: int, other_seeds: Sequence[int] = ()) -> Policy:
        from steadyq.agent.policy import Cuts, Origin, Policy, Score

        history = self.records.history(experiment, seed)
        test = (episodes := history.episodes)[episodes.kind == "test"]
        returns, stored_limit = pd.Series(test.total), experiment.settings.eval_max_steps or 0
        is_users_limit = stored_limit and "eval_max_steps" in experiment.explicit | experiment.own
        limit = stored_limit if is_users_limit else max(stored_limit, step_limit(history.longest_episode))
        return Policy(
            experiment.settings,
            experiment.spec,
            self.records.weights(experiment, seed),
            Origin(experiment.env, experiment.source, experiment.method, seed, experiment.names),
            Score(float(returns.mean()), float(returns.std() / np.sqrt(len(returns))), len(returns)),
            lambda: [self.records.weights(experiment, number) for number in other_seeds],
            Cuts(limit, int(test.cut.sum())),
            math.sqrt(history.metrics[-1]["loss"]),
            history.metrics[-1].get("random_return", math.nan),
        )

    def comparison(self, **criteria: Any) -> analysis.Comparison:
        """The input of the report, with any changes to the study's own criteria."""
        manifest, experiments = self.records.manifest, self.records.experiments
        metrics, notes = (
            aligned(self.metrics) if manifest.partial else (with_stopped_runs_continued(self.metrics), [])
        )
        context = analysis.Context(
            settings={x.key: x.resolved_settings() for x in experiments},
            ceilings={x.env: x.ceiling for x in experiments if x.ceiling is not None},
            score_ranges={x.env: x.score_range for x in experiments if x.score_range},
            sweeps={x.key: x.sweep for x in experiments if x.sweep},
            versions=manifest.versions | {"device": manifest.device},
            notes=[*self.caveats(), *notes],
            partial=manifest.partial,
            launches=self.launches(),
        ).with_cuts(metrics)
        chosen = Criteria.parse(manifest.criteria.model_dump() | criteria)
        if manifest.layout == "paper" and not manifest.partial:
            values = _grid_values(experiments[-1].settings.gamma)
            render = partial(analysis.render_paper, episodes=self.episodes, optimal_values=values)
            return analysis.Comparison(metrics, chosen, context, render)
        return analysis.Comparison(metrics, chosen, context)

    def launches(self) -> dict[tuple[str, str], Launch]:
        spent = (
            self.metrics.groupby(["env", "method", "seed"]).eval_steps.sum().groupby(["env", "method"]).mean()
        )
        return {
            x.key: Launch(
                x.source,
                x.names,
                x.given_settings(),
                self.records.folder is not None,
                x.slow_step,
                spent.get(x.key, 0),
            )
            for x in self.records.experiments
        }

    def caveats(self) -> list[str]:
        """The notes that any report on these runs must show."""
        experiments = self.records.experiments
        return [
            *partial_study(self.records, self.origin),
            *mixed_builds(self.records.manifest),
            *inputs_left_out(experiments),
            *head_starts(experiments),
            *lost_replays(self.records),
        ]

    def _experiments(self, method: str | None, env: str | None) -> list[Experiment]:
        envs = list(dict.fromkeys(experiment.env for experiment in self.records.experiments))
        if env is None and len(envs) > 1:
            raise InputError(
                f"the study has several environments; pick one with --trained-on or policy(env=...): {envs}"
            )
        if env not in (None, *envs):
            raise unknown("environment", str(env), envs)
        experiments = [x for x in self.records.experiments if env in (None, x.env)]
        if method is None:
            return experiments
        labelled = [x for x in experiments if method in (x.method, x.sweep and x.sweep.method)]
        if chosen := labelled or [x for x in experiments if parts(method) == parts(x.names)]:
            return chosen
        raise unknown("method", str(method), (experiment.method for experiment in experiments))


type Trained = str | os.PathLike[str] | Results | Policy


def policy_of(
    trained: Trained, method: str | None = None, seed: int | None = None, env: str | None = None
) -> Policy:
    opened = load(trained) if isinstance(trained, str | os.PathLike) else trained
    return opened.policy(method, seed, env=env) if isinstance(opened, Results) else opened


def load(path: str | os.PathLike[str]) -> Results:
    """Read a run folder. No code in it or named by it is run."""
    return Results(Records.open(Folder(path)))


def _ranked_runs(metrics: pd.DataFrame) -> list[tuple[str, int]]:
    """Rank the runs that did not diverge by their last evaluation, and ties by their mean evaluation."""
    by_run = metrics.groupby(["method", "seed"])
    final, whole_curve = by_run[["eval_return", "diverged"]].last(), by_run.eval_return.mean()
    order = np.lexsort([-whole_curve.to_numpy(), -final.eval_return.to_numpy()])
    return final.index[order[~final.diverged.to_numpy()[order]]].tolist()


def _grid_values(gamma: float) -> np.ndarray:
    """V* of the paper's grid for the figure: the top row first, and NaN in the goal."""
    from steadyq.envs.exact import optimal_values
    from steadyq.envs.gridworld import Gridworld

    grid = Gridworld()
    values = optimal_values(grid.model(), gamma)
    assert values is not None
    return np.append(np.nan, values[1:]).reshape(grid.size, grid.size)[::-1]
