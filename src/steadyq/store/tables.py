"""`metrics.csv` and `episodes.csv`."""

import io
from collections.abc import Iterable, Sequence

import pandas as pd

from steadyq.spreadsheets import as_given, as_text
from steadyq.store.manifest import Arm
from steadyq.training.history import History

RunHistory = tuple[Arm, int, History]
METRICS, EPISODES = "metrics.csv", "episodes.csv"
RUN = {"env": str, "method": str, "seed": int}
COLUMNS: dict[str, dict[str, type]] = {  # that every such table has
    METRICS: RUN | {"step": int, "eval_return": float, "eval_steps": int, "diverged": bool},
    EPISODES: RUN | {"kind": str, "step": int, "return": float, "length": int},
}


def tabulate(histories: Iterable[RunHistory]) -> dict[str, bytes]:
    metrics, episodes = [], []
    for arm, seed, history in histories:
        run = {"env": as_text(arm.env), "method": as_text(arm.method), "seed": seed}
        metrics += [run | row for row in history.metrics]
        episodes += [(*run.values(), *episode) for episode in history.episodes]
    tables = {METRICS: pd.DataFrame(metrics), EPISODES: pd.DataFrame(episodes, columns=[*COLUMNS[EPISODES]])}
    # Training is in float32, so further digits would be noise. `float` keeps the point in 500.0.
    return {
        name: table.to_csv(index=False, float_format=lambda number: str(float(f"{number:.8g}"))).encode()
        for name, table in tables.items()
    }


def read_table(name: str, content: bytes, whole: Sequence[Arm]) -> pd.DataFrame:
    """Raises `ValueError` if the table is damaged, or lacks the end of a run of the `whole` arms."""
    table = pd.read_csv(
        io.BytesIO(content), dtype={"env": str, "method": str}, keep_default_na=False, na_values=""
    )
    if missing := COLUMNS[name].keys() - set(table.columns):
        raise ValueError(f"it has no column {min(missing)!r}")
    if not content.endswith(b"\n"):
        raise ValueError("it is cut off")
    table = table.dropna(how="all", ignore_index=True).astype(COLUMNS[name])
    for column in "env", "method":
        table[column] = table[column].map({name: as_given(name) for name in table[column].unique()})
    ends = table.groupby([*RUN]).step.max().to_dict()
    for arm in whole:
        for seed in arm.seeds:
            if ends.get((arm.env, arm.method, seed)) != arm.settings.steps:
                raise ValueError(f"it is cut off before the end of {arm.method}, seed {seed}")
    return table
