"""Writing and reading `metrics.csv` and `episodes.csv`."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from steadyq.spreadsheets import as_given, as_text
from steadyq.store.manifest import Experiment
from steadyq.training.history import History

RunHistory = tuple[Experiment, int, History]
METRICS, EPISODES = "metrics.csv", "episodes.csv"
ROWS_AT_ONCE = 50_000
RUN = {"env": str, "method": str, "seed": int}
COLUMNS: dict[str, dict[str, type]] = {  # the required ones
    METRICS: RUN | {"step": int, "eval_return": float, "eval_steps": int, "diverged": bool},
    EPISODES: RUN | {"kind": str, "step": int, "return": float, "length": int},
}


def metrics_csv(histories: Iterable[RunHistory]) -> bytes:
    table = pd.DataFrame(_run(x, seed) | row for x, seed, history in histories for row in history.metrics)
    if "eval_cut" in table:
        table = table.fillna({"eval_cut": 0}).astype({"eval_cut": int})
    return _csv(table, header=True)


def episodes_csv(histories: Iterable[RunHistory], marks_cuts: bool) -> Iterator[bytes]:
    """Yield the file in chunks, so that a study's episodes are never all in memory."""
    names = [*COLUMNS[EPISODES], "cut"] if marks_cuts else [*COLUMNS[EPISODES]]
    yield _csv(pd.DataFrame(columns=names), header=True)
    rows: list[tuple[Any, ...]] = []
    for experiment, seed, history in histories:
        run, episodes = tuple(_run(experiment, seed).values()), history.episodes
        for first in range(0, len(episodes), ROWS_AT_ONCE):
            chunk = episodes[first : first + ROWS_AT_ONCE].tolist()
            rows += ((*run, *episode)[: len(names)] for episode in chunk)
            if len(rows) >= ROWS_AT_ONCE:
                yield _csv(pd.DataFrame(rows), header=False)
                rows = []
    yield _csv(pd.DataFrame(rows), header=False)


def _run(experiment: Experiment, seed: int) -> dict[str, Any]:
    return {"env": as_text(experiment.env), "method": as_text(experiment.method), "seed": seed}


def _csv(table: pd.DataFrame, header: bool) -> bytes:
    # Training is in float32, so further digits would be noise. `float` keeps the point in 500.0.
    return table.to_csv(index=False, header=header, float_format=lambda x: str(float(f"{x:.8g}"))).encode()


def read_table(name: str, content: bytes, complete: Sequence[Experiment]) -> pd.DataFrame:
    """Raises `ValueError` if the table is damaged, or lacks the end of a run of a `complete` experiment."""
    text_columns = {"env": str, "method": str}
    table = pd.read_csv(io.BytesIO(content), dtype=text_columns, keep_default_na=False, na_values="")
    if missing := COLUMNS[name].keys() - set(table.columns):
        raise ValueError(f"it has no column {min(missing)!r}")
    if not content.endswith(b"\n"):
        raise ValueError("it is cut off")
    table = table.dropna(how="all", ignore_index=True).astype(COLUMNS[name])
    for column in text_columns:
        table[column] = table[column].map({name: as_given(name) for name in table[column].unique()})
    ends = table.groupby([*RUN]).step.max().to_dict()
    for experiment in complete:
        for seed in experiment.seeds:
            end = ends.get((*experiment.key, seed))
            if end != experiment.settings.steps and not (end and experiment.settings.stop_when_solved):
                raise ValueError(f"it is cut off before the end of {experiment.method}, seed {seed}")
    return table
