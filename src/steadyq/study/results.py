"""A finished study: its tables, its policies and its report."""

import os
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from steadyq import analysis
from steadyq.agent.policy import Policy
from steadyq.envs.exact import optimal_q
from steadyq.envs.gridworld import Gridworld
from steadyq.errors import InputError, unknown
from steadyq.methods import parts
from steadyq.settings import Criteria
from steadyq.store.folder import Folder
from steadyq.store.manifest import Arm
from steadyq.store.records import Records


class Results:
    def __init__(self, records: Records):
        self.records = records

    @property
    def path(self) -> Path | None:
        """The run folder, if the study has one."""
        return self.records.files.path if isinstance(self.records.files, Folder) else None

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per evaluation, as in metrics.csv."""
        return self.records.table("metrics")

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """One row per training or evaluation episode, as in episodes.csv."""
        return self.records.table("episodes")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per environment and method, as in summary.csv."""
        return analysis.summarise(self.metrics, self.records.manifest.criteria)

    def policy(self, method: str | None = None, *, seed: int, env: str | None = None) -> Policy:
        """The final policy of a run. `method` and `env` may be left out where the study has only one."""
        arm = self._arm(method, env)
        if seed not in arm.seeds:
            raise unknown("seed", str(seed), map(str, arm.seeds))
        return Policy(arm.settings, arm.interface, self.records.weights(arm, seed))

    def render(self, criteria: Criteria) -> analysis.Report:
        manifest = self.records.manifest
        context = analysis.Context(
            settings={(arm.env, arm.method): arm.settings.model_dump() for arm in manifest.arms},
            ceilings={arm.env: arm.ceiling for arm in manifest.arms if arm.ceiling is not None},
            versions=manifest.versions | {"device": manifest.device},
        )
        if manifest.layout == "paper":
            values = _grid_values(manifest.arms[-1].settings.gamma)
            return analysis.render_paper(
                self.metrics, self.episodes, criteria, context, optimal_values=values
            )
        return analysis.render_report(self.metrics, criteria, context)

    def _arm(self, method: str | None, env: str | None) -> Arm:
        arms = self.records.manifest.arms
        on_env = [arm for arm in arms if env in (None, arm.env)]
        if not on_env:
            raise unknown("environment", str(env), (arm.env for arm in arms))
        chosen = [arm for arm in on_env if method is None or parts(method) == parts(arm.method)]
        if not chosen:
            raise unknown("method", str(method), (arm.method for arm in on_env))
        for name in "method", "env":
            if len(choices := dict.fromkeys(getattr(arm, name) for arm in chosen)) > 1:
                raise InputError(f"say which {name}: {', '.join(choices)}")
        return chosen[0]


def load(path: str | os.PathLike[str]) -> Results:
    """Read a run folder. No code in it or named by it is run."""
    return Results(Records.open(Folder(path)))


def _grid_values(gamma: float) -> np.ndarray:
    """V* of the paper's grid as it is drawn: the top row first, and nothing in the goal."""
    grid = Gridworld()
    q = optimal_q(grid.model(), gamma)
    assert q is not None
    return np.append(np.nan, q.max(-1)[1:]).reshape(grid.size, grid.size)[::-1]
