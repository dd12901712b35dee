"""Format numbers, names and tables as text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from steadyq.spreadsheets import as_text

ABSENT = "–"
NOT_MEASURED = "not measured"


def number(value: float) -> str:
    """Format with three significant digits, or as an integer from 100 to a million."""
    if math.isnan(value):
        return ABSENT
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def estimate(row: Mapping[Any, Any], name: str) -> str:
    """Format a value of the summary, with its confidence interval if it has one."""
    if math.isnan(row[f"{name}_low"]):
        return number(row[name])
    return f"{number(row[name])} [{number(row[f'{name}_low'])}, {number(row[f'{name}_high'])}]"


def outcome_in_words(row: Mapping[Any, Any]) -> dict[str, str]:
    """The answers to "Did it work?", by heading. What is not known is empty."""
    gain, median = row["above_random"], row.get("steps_to_solve", math.nan)
    words = dict.fromkeys(["Against random play", "Seeds solved", "Steps to solve", "Trend", "Q-values"], "")
    if not math.isnan(gain):
        side = f"{number(abs(gain))} {'above' if gain > 0 else 'below'}" if gain else "equal to"
        words["Against random play"] = f"{side} its {number(row['random_return'])}"
    if not math.isnan(row["solved_at"]):
        interval = f"[{row['solved_low']:.0%}, {row['solved_high']:.0%}]"
        words["Seeds solved"] = (
            f"{row['solved_seeds']:.0f} of {row['seeds']} {interval} at {row['solved_at']:g}"
        )
    if not math.isnan(median):
        words["Steps to solve"] = f"median {median:,.0f}" if math.isfinite(median) else "most are not solved"
    words["Trend"] = {"rising": "still rising", "level": "levelled off"}.get(row["trend"], row["trend"])
    if row["q_values"]:
        off = f"{row['q_values']} by {number(abs(row['bias']))}"
        words["Q-values"] = "can be trusted" if row["q_values"] == "trusted" else off
    return words


def outcome_table(rows: Sequence[Mapping[Any, Any]]) -> dict[str, list[str]]:
    """Those answers for several methods, without the headings that none has an answer to."""
    each = [outcome_in_words(row) for row in rows]
    return {name: [x[name] or ABSENT for x in each] for name in each[0] if any(x[name] for x in each)}


def margins_in_words(row: Mapping[Any, Any]) -> str:
    values = "" if math.isnan(row["bias"]) else f"{number(row['value_margin'])} in bias or absolute error, "
    return (
        f"Scores cover the last {row['score_window'] * 100:g}% of steps. A difference matters beyond "
        f"{number(row['return_margin'])} in return, {values}or a factor of {row['ratio_margin']:g} "
        f"in SD or loss. This is look {row['look']} at the results. Its significance level is "
        f"{row['level']:.2g}, which keeps each question's false positives, as seeds are added, "
        f"within {row['alpha']:g}."
    )


def version_changes(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """List the packages whose versions differ. Python's own version does not affect results."""
    return ", ".join(
        f"{name} {before.get(name, 'unrecorded')} against {now.get(name, 'unrecorded')}"
        for name in {**before, **now}
        if name != "python" and before.get(name) != now.get(name)
    )


def printable(name: str) -> str:
    """Escape control characters, so that a terminal does not interpret them."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def to_csv(table: pd.DataFrame) -> bytes:
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    return safe.to_csv(index=False, lineterminator="\n").encode()
