"""The summary as tables for an 80-column terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from steadyq.analysis.advice import Advice, advise
from steadyq.analysis.context import Context
from steadyq.analysis.questions import shown_questions
from steadyq.analysis.scores import split
from steadyq.analysis.text import NOT_MEASURED, estimate, margins_in_words, number, outcome_table, printable
from steadyq.analysis.verdicts import WORSE, YES

Rows = list[dict[Any, Any]]
STATISTICS = {"iqm": "IQM", "sd": "SD", "worst_seed": "Worst", "bias": "Bias", "loss": "Loss"}
STYLES = {YES: "bold blue", WORSE: "bold red"}


def closing_table(
    summary: pd.DataFrame, context: Context | None = None, folder: str = "DIR"
) -> RenderableType:
    """For each environment: the main statistics, whether it worked, the verdicts, and what to do next."""
    context, parts = context or Context(), list[RenderableType]()
    advice = advise(summary, context, folder)
    for env, table in split(summary, "env").items():
        rows = table.to_dict("records")
        parts.append(_text(", ".join(filter(None, [context.title(env), context.held_out(env)])), "bold"))
        parts += [*_statistics(rows), *_outcome(rows), *_verdicts(rows), *_advice(advice[env], len(rows))]
    return Group(*parts)


def _statistics(rows: Rows) -> Iterator[RenderableType]:
    statistics = plain_table("Method", "Seeds", "Mean return", *STATISTICS.values())
    for row in rows:
        seeds = f"{row['seeds']}\n{row['diverged']} diverged" if row["diverged"] else str(row["seeds"])
        numbers = (number(row[name]) for name in STATISTICS)
        statistics.add_row(_text(row["method"]), seeds, estimate(row, "mean"), *numbers)
    yield Padding(statistics, (0, 0, 1, 0), expand=False)
    for name in rows[0]:
        if name.startswith("info_"):
            yield _text(f"{name}: " + ", ".join(f"{row['method']} {number(row[name])}" for row in rows))


def _outcome(rows: Rows) -> Iterator[RenderableType]:
    if not (columns := outcome_table(rows)):
        return
    if len(rows) == 1:
        yield from (_text(f"{heading}: {words}") for heading, (words,) in columns.items())
        yield Text()
        return
    table = plain_table("Did it work?", *columns)
    for row, *cells in zip(rows, *columns.values(), strict=True):
        table.add_row(_text(row["method"]), *map(_text, cells))
    yield Padding(table, (0, 0, 1, 0), expand=False)


def _advice(advice: list[Advice], methods: int) -> Iterator[RenderableType]:
    for each in advice:
        who = f" ({each.methods})" if methods > 1 else ""
        yield _text(f"{each.title}{who}. ", "bold").append(each.explanation, "not bold")
        # A command is one line however long, so that it can be copied.
        yield Segments([Segment(f"  {printable(each.command)}\n\n" if each.command else "\n")])


def _verdicts(rows: Rows) -> Iterator[RenderableType]:
    baseline, *others = rows
    if not others:
        return
    questions = shown_questions(rows)
    verdicts = plain_table(f"Against {baseline['method']}", *questions.values())
    for column in verdicts.columns[1:]:
        column.width = len("overestimation?")
    notes: dict[str, int] = {}  # the footnote number of each note
    for row in others:
        cells = []
        for question in questions:
            verdict, note = row[f"{question}_verdict"] or NOT_MEASURED, row[f"{question}_note"]
            cells.append(_text(verdict, STYLES.get(verdict, "")))
            if note:
                cells[-1].append(f" ({notes.setdefault(note, len(notes) + 1)})")
        verdicts.add_row(_text(row["method"]), *cells)
    yield verdicts
    yield from (_text(f"({mark}) {note}") for note, mark in notes.items())
    yield Text(margins_in_words(baseline) + "\n", "dim")


def plain_table(*headers: str) -> Table:
    columns = (Column(_text(header), overflow="fold") for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _text(words: str, style: str = "") -> Text:
    """Wrap a string in Text, so that Rich does not parse it as markup."""
    return Text(printable(words), style)
