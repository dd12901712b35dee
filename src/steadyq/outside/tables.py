"""Results as a plain table: a CSV file or a DataFrame with a row for each method, seed and step."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from steadyq.analysis.scores import MEASURES
from steadyq.errors import InputError, unknown
from steadyq.outside.cells import Cells, plain_heading, read_cells
from steadyq.outside.merging import Runs
from steadyq.settings import Options

RETURNS = ["eval_return", "train_return"]
COLUMNS = ("env", "method", "seed", "step", "train_return", *MEASURES, "diverged")
FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False, "": False}


class Dialect(Options):
    columns: dict[str, str | int] = Field({})  # from steadyq's names to the user's
    decimal: Literal[".", ","] | None = None

    @field_validator("columns")
    @classmethod
    def _are_ours(cls, columns: dict[str, str]) -> dict[str, str]:
        for name in sorted(columns.keys() - COLUMNS):
            raise unknown("column of steadyq's", name, COLUMNS)
        return {name: plain_heading(theirs) for name, theirs in columns.items()}


def read_results(source: Path | pd.DataFrame, dialect: Dialect) -> list[Runs]:
    if isinstance(source, pd.DataFrame):
        flat = source.reset_index(drop=not any(source.index.names))
        cells = Cells(flat.rename(columns=plain_heading), "the DataFrame")
    else:
        cells = read_cells(source, [*COLUMNS, *map(str, dialect.columns.values())])
    cells = _with_our_columns(cells, dialect)
    table = _values(cells, dialect)

    found = []
    for (env, method), rows in table.groupby(["env", "method"], sort=False):
        for name in (name for name in RETURNS if name in rows and rows[name].notna().any()):
            training, kept = name == "train_return", rows.dropna(subset=name)
            notes = []
            if lost := set(rows["seed"]) - set(kept["seed"]):  # perhaps a failure, which must not vanish
                if training and "eval_return" in rows and rows["eval_return"].notna().any():
                    continue
                row = (rows["seed"] == min(lost)).idxmax()
                raise cells.error(row, f"seed {min(lost)} of {method} has no {name} in any row")
            if len(kept) < len(rows) and not training:
                notes.append(f"{cells.origin}: {len(rows) - len(kept):,} rows of {method} have no {name}.")
            _refuse_conflicts(cells, kept, name)
            own = (
                kept[["seed", "step"]].assign(eval_return=kept[name])
                if training
                else kept.drop(columns=["env", "method", "train_return"], errors="ignore")
            )
            found.append(
                Runs(cells.origin, "table", str(env) or None, str(method), training, own, notes=notes)
            )
        if rows.filter(RETURNS).isna().all(axis=None):
            raise cells.error(rows.index[0], f"{method} has no return in any row")
    return found


def _with_our_columns(cells: Cells, dialect: Dialect) -> Cells:
    """A file that has a column under our name and none under the user's keeps its own."""
    headings = list(cells.table.columns)
    theirs = {
        name: dialect.columns[name] if dialect.columns.get(name) in headings else name for name in COLUMNS
    }
    taken = {heading for name, heading in theirs.items() if heading != name}
    chosen = {name: x for name, x in theirs.items() if x in headings and not (x == name and x in taken)}
    required = ["method", "seed", "step", *([] if "train_return" in chosen else ["eval_return"])]
    for name in (name for name in required if name not in chosen):
        raise InputError(
            f"{cells.origin} has no column {dialect.columns.get(name, name)!r} among "
            f"{', '.join(map(repr, headings))[:300]}; name yours with --columns {name}=NAME"
        )
    for heading in (heading for heading in chosen.values() if headings.count(heading) > 1):
        raise InputError(f"{cells.origin} has two columns named {heading!r}")
    if cells.table.empty:
        raise InputError(f"{cells.origin} has no rows")
    return cells._replace(table=cells.table[list(chosen.values())].set_axis(list(chosen), axis="columns"))


def _values(cells: Cells, dialect: Dialect) -> pd.DataFrame:
    given = cells.table.columns
    table = cells.numbers(given.intersection(["step", "train_return", *MEASURES]), dialect.decimal)
    table["env"] = ""
    for name in given.intersection(["env", "method", "seed"]):
        table[name] = _labels(cells, name)

    faults = {"step": ("a whole number from 0", ~((table["step"] % 1 == 0) & table["step"].between(0, 1e15)))}
    for name in given.intersection(RETURNS):
        missing = cells.table[name][~np.isfinite(table[name])]
        faults[name] = "a finite number", missing.notna() & (missing.astype(str).str.strip() != "")
    if "diverged" in given:
        table["diverged"] = cells.text("diverged").str.lower().map(FLAGS)
        faults["diverged"] = "true or false", table["diverged"].isna()
    for name, (expected, wrong) in faults.items():
        if wrong.any():
            raise cells.error(
                wrong.idxmax(), f"{name} is '{cells.table[name][wrong[wrong].index[0]]}', not {expected}"
            )
    return table.astype({"step": int})


def _labels(cells: Cells, name: str) -> pd.Series:
    labels = cells.text(name)
    spellings: dict[str, str] = {}
    for label in labels.unique():
        if not label:
            raise cells.error((labels == "").idxmax(), f"{name} is empty")
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise cells.error((labels == label).idxmax(), f"{name} is spelt both {first!r} and {label!r}")
    if name != "seed":
        return labels
    return labels.map(
        {x: re.sub(r"^0*(\d+?)(?:[.,]0{1,2})?$", r"\1", x) for x in spellings.values()}
    )  # 07 is 7.0


def _refuse_conflicts(cells: Cells, rows: pd.DataFrame, name: str) -> None:
    distinct = rows.drop_duplicates(["seed", "step", name])
    if (again := distinct.duplicated(["seed", "step"])).any():
        method, seed, step = distinct[again][["method", "seed", "step"]].iloc[0]
        raise cells.error(
            again.idxmax(),
            f"seed {seed} of {method} has a second, different {name} at step {step}; "
            "each run needs a method or a seed of its own, and each step one row",
        )
