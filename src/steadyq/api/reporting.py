"""Write a report on a study or on results from other libraries, and print its summary table."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from steadyq.config.options import Criteria
from steadyq.config.settings import Settings
from steadyq.errors import InputError
from steadyq.importers.environments import task_kwargs
from steadyq.importers.files import Source, files_below, read_sources
from steadyq.importers.merging import merge
from steadyq.importers.runs import Kind, Runs, grouped
from steadyq.importers.tables import Dialect
from steadyq.store.folder import Folder
from steadyq.store.publishing import publish
from steadyq.store.records import MANIFEST
from steadyq.store.results import Results, load

Single = str | os.PathLike[str] | pd.DataFrame | Results
Sources = Single | Sequence[Single] | Mapping[str, Single | Sequence[Single]]
Opened = Path | pd.DataFrame | Results


def report(
    *sources: Sources,
    out: str | os.PathLike[str] | None = None,
    env: str | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    solved_at: float | None = None,
    quiet: bool = False,
    **criteria: Any,
) -> pd.DataFrame:
    """Compare every method in the sources with the first, and return the summary.

    A source is a run folder or its results, a CSV file or a DataFrame, a log of another library, or a
    folder of those; `{"name": source}` names its method. The report goes to the new folder `out`, or
    into the run folder if that is the only source. `env` is the environment of results that name none,
    `columns` maps steadyq's column names to yours, and `decimal` is the decimal mark if it is ambiguous.
    `solved_at` is the return that counts as solved, in place of the study's own.
    """
    Criteria.parse(criteria)
    solved_at = Settings.as_stored({"solved_at": solved_at})["solved_at"]
    dialect = Dialect.parse({"columns": columns or {}, "decimal": decimal})
    named = [(name, _opened(source)) for name, source in _named(sources)]
    own_folder = None
    match named:
        case []:
            raise InputError("there is nothing to report on")
        case [(None, Results() as results)]:
            comparison, own_folder = results.comparison(**criteria), results.records.folder
        case _:
            found, notes = _read(named, dialect)
            comparison = merge(found, env, criteria, notes)
    context = replace(comparison.context, solved_at=solved_at)
    if out is None and own_folder is not None:
        with own_folder.locked():
            return publish(comparison._replace(context=context), own_folder, quiet)
    launches = {key: x._replace(has_folder=False) for key, x in context.launches.items()}
    comparison = comparison._replace(context=replace(context, launches=launches))
    return publish(comparison, None if out is None else Folder.create(out), quiet)


def _named(sources: Sequence[Any], name: str | None = None) -> Iterator[tuple[str | None, Single]]:
    for source in sources:
        if isinstance(source, Mapping):
            for label, labelled in source.items():
                yield from _named([labelled], label)
        elif isinstance(source, list | tuple):
            yield from _named(source, name)
        elif isinstance(source, str) and not Path(source).expanduser().exists():
            # A shell does not expand the pattern in NAME=PATTERN.
            matches = sorted(glob.glob(str(Path(source).expanduser())))  # noqa: PTH207 (it may be absolute)
            yield from ((name, path) for path in matches or [source])
        else:
            yield name, source


def _opened(source: Single) -> Opened:
    if isinstance(source, pd.DataFrame | Results):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"cannot report on a {type(source).__name__}; give a path, a DataFrame or Results")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return load(path) if (path / MANIFEST).exists() else path


def _read(named: Sequence[tuple[str | None, Opened]], dialect: Dialect) -> tuple[list[Runs], list[str]]:
    """Return the runs in the order of their sources, and notes on what was not read."""
    notes: list[str] = []
    sources = [_source(name, opened, number, notes) for number, (name, opened) in enumerate(named, 1)]
    # All unnamed sources are read together, so that their methods get distinct names.
    for group in grouped(sources, lambda source: None if source.name is None else source).values():
        notes += read_sources(group, dialect)
    for source in sources:
        if source.name is not None:
            single = len({runs.method for runs in source.runs}) == 1
            for runs in source.runs:
                runs.method = source.name if single else f"{runs.method} ({source.name})"
    if not (found := [runs for source in sources for runs in source.runs]):
        raise InputError(" ".join(["there is nothing to report on.", *notes]))
    return found, notes


def _source(name: str | None, opened: Opened, number: int, notes: list[str]) -> Source:
    """Load steadyq's own runs in a source, and list its other files."""
    if isinstance(opened, Results):
        return Source(name, Path(), runs=list(_own_runs(opened)))
    if isinstance(opened, pd.DataFrame):
        label = Path(f"DataFrame#{number}")
        return Source(name, label, [label], opened)
    files = files_below(opened) if opened.is_dir() else [opened]
    if not files:
        raise InputError(f"{opened} is an empty folder")
    found = list[Runs]()
    for folder in [file.parent for file in files if file.name == MANIFEST and file != opened]:
        try:
            found += list(_own_runs(load(folder)))
        except InputError as error:  # such as a study in which no run has finished
            notes.append(f"Not read: {error}.")
        else:
            files = [file for file in files if not file.is_relative_to(folder)]
    return Source(name, opened, files, runs=found)


def _own_runs(results: Results) -> Iterator[Runs]:
    manifest, notes, launches = results.records.manifest, results.caveats(), results.launches()
    experiments = {(experiment.env, experiment.method): experiment for experiment in manifest.experiments}
    episodes = results.episodes.query("kind == 'train'").rename(columns={"return": "eval_return"})
    episodes = episodes[["env", "method", "seed", "step", "eval_return"]]
    for kind, table in (Kind.GREEDY, results.metrics), (Kind.EPISODES, episodes):
        for (env, method), rows in table.groupby(["env", "method"], sort=False):
            experiment = experiments[str(env), str(method)]
            settings, init_from = experiment.resolved_settings(), experiment.init_from
            yield Runs(
                results.origin,
                "steadyq",
                kind,
                rows.drop(columns=["env", "method"]),
                env=experiment.env,
                method=experiment.method,
                settings=settings | ({"init_from": init_from} if init_from else {}),
                env_id=experiment.source,
                given_kwargs=task_kwargs(settings if init_from else experiment.explicit | experiment.own),
                code=" ".join(filter(None, [experiment.fingerprint, experiment.demonstrations_file])) or None,
                task=experiment.identity,
                versions=manifest.versions,
                ceiling=experiment.ceiling,
                criteria=manifest.criteria,
                notes=notes,
                partial=manifest.partial,
                launch=launches[experiment.key],
            )
