"""Write a study's report, and show its closing table."""

import os
from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from steadyq import analysis
from steadyq.settings import Criteria
from steadyq.store.folder import Folder
from steadyq.study.results import Results, load


def report(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **criteria: Any,
) -> pd.DataFrame:
    """Rebuild the report of a run folder, there or in the new folder `out`, and return its summary."""
    results = load(path)
    chosen = Criteria.parse(results.records.manifest.criteria.model_dump() | criteria)
    return publish(results, chosen, Folder(path) if out is None else Folder.create(out), quiet)


def publish(results: Results, criteria: Criteria, folder: Folder | None, quiet: bool) -> pd.DataFrame:
    console = Console(quiet=quiet)
    rendered = analysis.Report(results.summary, {}) if folder is None else results.render(criteria)
    if folder is not None:  # before printing, which fails if the reader of a pipe has gone
        folder.update(rendered.files)
    console.print(analysis.closing_table(rendered.summary), *map(Text, results.notes()), sep="\n")
    for table in rendered.tables.values():
        console.print(Text(f"The paper's Table I\n{table.to_string(index=False)}\n"))
    if folder is not None:
        console.print(Text(f"Report: {folder.path / 'report.html'}"), soft_wrap=True)
    return rendered.summary
