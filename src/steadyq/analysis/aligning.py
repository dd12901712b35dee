"""Align runs that differ in length or were evaluated at different steps."""

import numpy as np
import pandas as pd

from steadyq.analysis.scores import split
from steadyq.errors import InputError

# Suffixes of the environment's name. They keep these returns from being compared with greedy ones.
TRAINING, STOCHASTIC = " (training returns)", " (stochastic evaluations)"
RUN = ["method", "seed"]
BINS = 50
MIN_SHARED = 0.25  # Runs that share less than this fraction of their steps are interpolated.


def aligned(metrics: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Give all runs of an environment the same steps. Return the table and notes on what was changed."""
    tables, notes = [], list[str]()
    for env, rows in split(with_stopped_runs_continued(metrics), "env").items():
        ends = rows.groupby(RUN, sort=False)["step"].max()
        method, seed = ends.index[int(ends.argmin())]
        shortest = f"step {ends.min():,}, where a run of {method} ends"
        if ends.min() < ends.max():
            notes.append(f"On {env}, the runs differ in length, and are compared up to {shortest}.")
        if env.endswith(TRAINING):
            table, how = _binned(rows, ends.min()), "episodes are averaged over equal bins of steps"
        else:
            table, how = _on_shared_steps(rows, ends.min())
        if table.empty:
            starts = rows.groupby(RUN, sort=False)["step"].min()
            late, late_seed = starts.index[int(starts.argmax())]
            raise InputError(
                f"on {env}, the runs share no steps: run {seed} of {method!r} ends at step {ends.min():,}, "
                f"and run {late_seed} of {late!r} begins at {starts.max():,}; "
                "leave one out, or correct its steps or its name"
            )
        notes += [f"On {env}, {how}."] if how else []
        tables.append(table.assign(env=env))
    return pd.concat(tables, ignore_index=True), notes


def with_stopped_runs_continued(metrics: pd.DataFrame) -> pd.DataFrame:
    """A run that stopped when it was solved keeps its last evaluation at the other runs' later steps."""
    if "solved" not in metrics:
        return metrics
    stops = metrics[metrics["solved"].astype(float) == 1].drop_duplicates(["env", *RUN], keep="last")
    later = stops.merge(metrics[["env", "step"]].drop_duplicates(), on="env", suffixes=("_of_stop", ""))
    later = later[later["step"] > later["step_of_stop"]].drop(columns=["step_of_stop", "train_return"])
    return pd.concat([metrics, later.drop(columns="eval_cut", errors="ignore")], ignore_index=True)


def _on_shared_steps(rows: pd.DataFrame, end: int) -> tuple[pd.DataFrame, str]:
    runs = rows.groupby(RUN, sort=False)
    inside = rows[rows["step"] <= end]
    in_all_runs = inside.groupby("step")["step"].transform("size") == runs.ngroups
    if in_all_runs.all():
        return inside, ""

    overlap = inside[inside["step"] >= runs["step"].min().max()]
    if overlap.empty:
        return overlap, ""
    run = overlap.groupby(RUN, sort=False).ngroup()
    sparsest = np.sort(overlap["step"][run == run.value_counts().idxmin()])
    shared, differ = np.unique(inside["step"][in_all_runs]), "the runs were evaluated at different steps"
    if len(shared) >= MIN_SHARED * len(sparsest) and shared[-1] >= (1 - MIN_SHARED) * end:
        kept = f"the {len(shared):,} that all share, up to {shared[-1]:,}"
        return inside[in_all_runs], f"{differ}, and are compared at {kept}"
    kept = f"the {len(sparsest):,} of the sparsest run, up to {sparsest[-1]:,}"
    return _interpolated(rows, sparsest), f"{differ}, and are interpolated to {kept}"


def _binned(rows: pd.DataFrame, end: int) -> pd.DataFrame:
    """Average episodes over the same bins of steps in every run. Empty bins are interpolated."""
    inside = rows[rows["step"] <= end]
    episodes = inside.groupby(RUN).size()
    if len(episodes) < rows.groupby(RUN).ngroups:
        return inside.iloc[:0]
    edges = np.unique(np.linspace(0, end, min(BINS, episodes.min()) + 1)[1:].round().astype(int))
    binned = inside.assign(step=edges[edges.searchsorted(inside["step"])])
    return _interpolated(
        binned.groupby([*RUN, "step"], sort=False)["eval_return"].mean().reset_index(), edges
    )


def _interpolated(rows: pd.DataFrame, steps: np.ndarray) -> pd.DataFrame:
    """Interpolate every run linearly at `steps`."""
    run = rows.groupby(RUN, sort=False).ngroup().to_numpy()
    first, last = rows["step"].groupby(run).agg(["min", "max"]).to_numpy().T
    # Shifting each run to its own range of steps lets one call of np.interp handle all runs.
    offsets = np.arange(len(first)) * (2 * last.max() + 1)
    known = rows["step"].to_numpy() + offsets[run]
    wanted, order = (steps[:, None].clip(first, last) + offsets).T.ravel(), known.argsort()
    table = rows[RUN].drop_duplicates().merge(pd.DataFrame({"step": steps}), how="cross")
    for name in rows.columns.drop(["env", *RUN, "step"], errors="ignore"):
        table[name] = np.interp(wanted, known[order], rows[name].to_numpy(float)[order])
    return table
