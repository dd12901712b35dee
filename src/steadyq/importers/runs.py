"""The types that the readers return."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, IntEnum, auto
from pathlib import Path
from typing import Any

import pandas as pd

from steadyq.analysis.aligning import STOCHASTIC, TRAINING
from steadyq.analysis.context import Launch
from steadyq.config.options import Criteria
from steadyq.envs.identity import Identity


class Kind(Enum):
    """How the returns were collected. The value is appended to the environment's name in the report."""

    GREEDY = ""
    SAMPLED = STOCHASTIC
    EPISODES = TRAINING


class Format(IntEnum):
    """If several files hold the same returns of a run, the first format in this list is read."""

    MONITOR = auto()
    EVALUATIONS = auto()
    PROGRESS = auto()
    EVENTS = auto()
    EXPORT = auto()
    TABLE = auto()


SB3_FILES = Format.MONITOR, Format.EVALUATIONS


@dataclass(eq=False)
class Runs:
    """One kind of return of one method on one environment, from one file or folder."""

    origin: str  # the file or folder, as messages show it
    library: str
    kind: Kind
    rows: pd.DataFrame  # seed, step, eval_return and any other metrics
    _: KW_ONLY
    env: str | None = None
    method: str = ""
    run_id: str | None = None  # set if the rows are a single run; copies of its log have the same id
    settings: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    # Only steadyq's own runs have the rest.
    env_id: str | None = None  # `env` may be a label
    given_kwargs: Mapping[str, Any] = field(default_factory=dict)  # without the ones that steadyq added
    code: str | None = None  # digests of the user's own components and demonstrations
    task: Identity | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    ceiling: float | None = None
    criteria: Criteria | None = None
    partial: bool = False
    launch: Launch | None = None


@dataclass(eq=False)
class Log(Runs):
    """Returns from a log file. Any method, seed or environment that it lacks is inferred from its path."""

    format: Format
    files: Sequence[Path]
    run_path: Path  # the path, without the parts of the file name that only give the format
    source: Path | None = None  # the path that the user gave
    seed: str | None = None
    start: str | None = None  # the run's start time, which identifies copies


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def origin_of(file: Path, run_path: Path) -> str:
    """The name of a log in messages: its folder, unless the file name identifies the run."""
    return str(run_path if run_path == file.parent else file)


def listed(items: Iterable[object], most: int = 3) -> str:
    names = list(dict.fromkeys(map(str, items)))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
