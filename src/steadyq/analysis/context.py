"""What a report needs to know of a study, besides its metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from steadyq.analysis import cuts
from steadyq.config.options import SweepPoint, labelled

Key = tuple[str, str]  # an environment and a method


class Launch(NamedTuple):
    """How steadyq trained a method, from which the commands to run next are made."""

    env: str | None  # None for a Python object
    method: str
    given: Mapping[str, Any]  # the user's settings
    has_folder: bool = False  # whether the report is that of its run folder
    slow_step: float | None = None  # the seconds of an environment's step, if they dominate training
    evaluation_steps: float = 0  # of a run


@dataclass(frozen=True)
class Context:
    settings: Mapping[Key, Mapping[str, Any]] = field(default_factory=dict)
    ceilings: Mapping[str, float] = field(default_factory=dict)  # the highest possible return, by env
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    partial: bool = False  # whether some runs are unfinished
    score_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # normalised to 0 and 1
    sweeps: Mapping[Key, SweepPoint] = field(default_factory=dict)
    cuts: pd.DataFrame | None = None  # the evaluations in which episodes were cut off
    launches: Mapping[Key, Launch] = field(default_factory=dict)
    solved_at: float | None = None  # in place of the study's own

    def with_cuts(self, metrics: pd.DataFrame) -> Context:
        rows = cuts.cut_rows(metrics)
        return replace(self, cuts=rows, notes=[*cuts.notes(rows), *self.notes]) if len(rows) else self

    def annotate(self, summary: pd.DataFrame) -> pd.DataFrame:
        points = (self.sweeps.get(key) for key in zip(summary["env"], summary["method"], strict=True))
        swept = pd.DataFrame([point.values if point else {} for point in points], index=summary.index)
        summary = summary if self.cuts is None else cuts.annotated(summary, self.cuts)
        return summary.assign(partial=self.partial).join(swept.add_prefix("swept_"))

    def threshold(self, env: str, method: str = "") -> float | None:
        """The return that counts as solved. Another library's method shares that of its environment."""
        own = self.settings.get((env, method), {}).get("solved_at")
        shared = (x.get("solved_at") for (name, _), x in self.settings.items() if name == env)
        return next((x for x in (self.solved_at, own, *shared) if x is not None), None)

    def title(self, env: str) -> str:
        """The environment's label, with the arguments and wrappers that make it one task of several."""
        given = self._given(env)
        in_label = next((x.values for (name, _), x in self.sweeps.items() if name == env), {})
        changes = {
            key: x for key, x in given.get("env_kwargs", {}).items() if f"env_kwargs.{key}" not in in_label
        }
        wrappers = [wrapper.partition("(")[0].rpartition(":")[2] for wrapper in given.get("wrappers", [])]
        return " + ".join([labelled(env, changes), *wrappers])

    def held_out(self, env: str) -> str:
        """How evaluation differs from training, if it does."""
        changes = self._given(env).get("eval_env_kwargs")
        return labelled("held out", changes) if changes else ""

    def _given(self, env: str) -> Mapping[str, Any]:
        return next((x.given for (name, _), x in self.launches.items() if name == env), {})
