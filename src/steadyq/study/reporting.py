"""Write a report on one study or on results from anywhere, and show its closing table."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from steadyq import analysis
from steadyq.analysis.text import printable
from steadyq.errors import InputError
from steadyq.outside.logs import read_logs
from steadyq.outside.merging import Runs, merge
from steadyq.outside.tables import Dialect, read_results
from steadyq.settings import Criteria
from steadyq.store.folder import Folder
from steadyq.store.records import MANIFEST
from steadyq.study.results import Results, load

Single = str | os.PathLike[str] | pd.DataFrame | Results
Sources = Single | Sequence[Single] | Mapping[str, Single]


def report(
    *sources: Sources,
    out: str | os.PathLike[str] | None = None,
    env: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    quiet: bool = False,
    **criteria: Any,
) -> pd.DataFrame:
    """Compare every method in the sources with the first, and return the summary.

    A source is a run folder or its results, a CSV file or a DataFrame, or logs of Stable-Baselines3
    or CleanRL; `{"name": source}` names its method. The report goes to the new folder `out`, or
    else into a lone run folder. `env` is the environment of results that name none, `columns` maps
    steadyq's column names to yours, and `decimal` is the decimal mark where a file leaves it open.
    """
    Criteria.parse(criteria)
    dialect = Dialect.parse({"columns": columns or {}, "decimal": decimal})
    named = [(name, _opened(source)) for name, source in _named(sources)]
    match named:
        case []:
            raise InputError("there is nothing to report on")
        case [(None, Results() as results)]:
            comparison, folder = results.comparison(**criteria), results.records.folder
            if out is None and folder is not None:
                with folder.locked():
                    return publish(comparison, folder, quiet)
        case _:
            found = [runs for name, source in named for runs in _renamed(_read(source, dialect), name)]
            comparison = merge(found, env, criteria)
    return publish(comparison, None if out is None else Folder.create(out), quiet)


def publish(comparison: analysis.Comparison, folder: Folder | None, quiet: bool) -> pd.DataFrame:
    console = Console(quiet=quiet)
    rendered = analysis.Report(comparison.summary(), {}) if folder is None else comparison.render()
    if folder is not None:  # before printing, which fails if the reader of a pipe has gone
        folder.update(rendered.files)
    notes = (Text(printable(note)) for note in comparison.context.notes)
    console.print(analysis.closing_table(rendered.summary), *notes, sep="\n")
    for table in rendered.tables.values():
        console.print(Text(f"The paper's Table I\n{table.to_string(index=False)}\n"))
    if folder is not None:
        console.print(Text(f"Report: {Path(str(folder), 'report.html')}"), soft_wrap=True)
    return rendered.summary


def _named(sources: Sequence[Any]) -> Iterator[tuple[str | None, Single]]:
    for source in sources:
        if isinstance(source, Mapping):
            yield from source.items()
        elif isinstance(source, list | tuple):
            yield from _named(source)
        else:
            yield None, source


def _opened(source: Single) -> Path | pd.DataFrame | Results:
    if isinstance(source, pd.DataFrame | Results):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"cannot report on a {type(source).__name__}; give a path, a DataFrame or Results")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return load(path) if (path / MANIFEST).exists() else path


def _read(source: Path | pd.DataFrame | Results, dialect: Dialect) -> list[Runs]:
    if isinstance(source, Results):
        return list(_own_runs(source))
    return (isinstance(source, Path) and read_logs(source, dialect)) or read_results(source, dialect)


def _renamed(found: list[Runs], name: str | None) -> list[Runs]:
    """The name replaces that of a lone method, and is added to those of several."""
    if name is None:
        return found
    lone = len({runs.method for runs in found}) == 1
    return [runs._replace(method=name if lone else f"{runs.method} ({name})") for runs in found]


def _own_runs(results: Results) -> Iterator[Runs]:
    manifest, notes = results.records.manifest, results.progress_notes()
    arms = {(arm.env, arm.method): arm for arm in manifest.arms}
    episodes = results.episodes.query("kind == 'train'").rename(columns={"return": "eval_return"})
    for training, table in (False, results.metrics), (True, episodes):
        for (env, method), rows in table.groupby(["env", "method"], sort=False):
            arm = arms[str(env), str(method)]
            yield Runs(
                results.origin,
                "steadyq",
                arm.env,
                arm.method,
                training,
                rows[["seed", "step", "eval_return"]] if training else rows.drop(columns=["env", "method"]),
                settings=arm.settings.model_dump() | ({"init_from": arm.init_from} if arm.init_from else {}),
                code=arm.fingerprint,
                ceiling=arm.ceiling,
                criteria=manifest.criteria,
                notes=notes,
                partial=manifest.partial,
            )
