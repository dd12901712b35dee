"""Write a comparison's report into a folder, and print its closing table."""

from pathlib import Path

import pandas as pd
from rich.text import Text

from steadyq import analysis, printing
from steadyq.analysis.text import printable
from steadyq.store.folder import Folder


def publish(comparison: analysis.Comparison, folder: Folder | None, quiet: bool) -> pd.DataFrame:
    console = printing.console(quiet)
    rendered = analysis.Report(comparison.summary(), {}) if folder is None else comparison.render()
    if folder is not None:  # before printing, which fails if the reader of a pipe has gone
        folder.update(rendered.files)
    notes = (Text(printable(note)) for note in comparison.context.notes)
    closing = analysis.closing_table(
        rendered.summary, comparison.context, "DIR" if folder is None else str(folder)
    )
    console.print(closing, *notes, sep="\n", crop=False)
    for table in rendered.tables.values():
        console.print(Text(f"The paper's Table I\n{table.to_string(index=False)}\n"))
    if folder is not None:
        console.print(Text(f"Report: {Path(str(folder), 'report.html')}"), soft_wrap=True)
    return rendered.summary
