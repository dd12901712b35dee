"""Reduce the metrics from one row per evaluation to one row per seed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from steadyq.analysis.statistics import ROUNDING
from steadyq.errors import InputError

RUN = ["env", "method", "seed"]
LOWER_IS_BETTER = ["bias", "abs_error", "loss"]
MEASURES = [
    *LOWER_IS_BETTER,
    *["eval_return", "eval_return_sd", "eval_episodes", "q_mean", "start_q", "start_bias"],
    *["eval_cut", "eval_cut_at"],
]
OWN_MEASURES = [  # read only from steadyq's own runs
    *["train_return", "start_return", "random_return", "random_return_se", "reward_min", "reward_max"],
    *["recent_loss", "history_gain", "solved"],
]
SMALLEST_LOSS = 1e-12  # Relative to the lowest peak loss of any run. It keeps log(loss) finite.
DRAWDOWN_TAIL = 0.05


@dataclass(frozen=True)
class Margins:
    """The smallest differences that matter in one environment."""

    returns: float
    values: float
    ratio: float
    steps: float = 0


def extra_metrics(table: pd.DataFrame) -> list[str]:
    """The columns logged by the environment or by a method's components. They get no verdict."""
    return [name for name in table.columns if name.startswith(("info_", "method_"))]


def tidy(metrics: pd.DataFrame) -> pd.DataFrame:
    """Fill in the optional columns, and order the rows by environment, method, seed and step."""
    if missing := [name for name in [*RUN, "step", "eval_return"] if name not in metrics]:
        raise InputError(f"The metrics lack the columns {', '.join(missing)}.")
    if metrics.empty:
        raise InputError("The metrics hold no evaluations.")
    metrics = metrics.reset_index(drop=True)
    measures = metrics.reindex(columns=[*MEASURES, *OWN_MEASURES, *extra_metrics(metrics)]).astype(float)
    if not np.isfinite(measures["eval_return"]).all():
        raise InputError("Every evaluation needs a finite eval_return.")

    table = metrics[["seed", "step"]].join(measures.where(np.isfinite(measures.to_numpy())))
    for name in "env", "method":
        labels = metrics[name].astype(str)
        table[name] = pd.Categorical(labels, categories=labels.unique())
    flagged = metrics.reindex(columns=["diverged"])["diverged"].astype(float) > 0
    table["diverged"] = flagged | measures[LOWER_IS_BETTER].abs().eq(np.inf).any(axis=1)
    peaks = table.groupby(RUN, observed=True)["loss"].transform("max")
    scale = peaks.where(peaks > 0).groupby(table["env"], observed=True).transform("min")
    table["loss"] = table["loss"].clip(lower=SMALLEST_LOSS * scale.fillna(0))

    # Leaving a diverged seed out would favour its method, so it gets the worst value at that step.
    worst = table.groupby(["env", "step"], observed=True)[LOWER_IS_BETTER].transform("max")
    table.loc[table["diverged"], LOWER_IS_BETTER] = worst[table["diverged"]]
    return table.sort_values([*RUN, "step"], ignore_index=True)


def split(table: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Split the table by the values of a column, in order of appearance."""
    return {str(name): rows for name, rows in table.groupby(column, observed=True, sort=False)}


def seed_scores(table: pd.DataFrame, window: float) -> pd.DataFrame:
    """Each seed's means over the last `window` of its steps, and its run's fluctuation and drawdown."""
    runs = table.groupby(RUN, observed=True)
    last = runs["step"].transform("max")
    # The variance of the return cannot be estimated from one episode.
    noise = (table["eval_return_sd"] ** 2 / table["eval_episodes"]).where(table["eval_episodes"] > 1)
    table = table.assign(
        noise=noise,
        overfitting=(table["recent_loss"] / table["loss"]).where(table["step"] > last / 2),
        change=runs["eval_return"].diff(),
        drawdown=runs["eval_return"].cummax() - table["eval_return"],
    )
    runs = table.groupby(RUN, observed=True)
    in_window = (table["step"] > (1 - window) * last) | (table["step"] == last)
    stop = table["step"].where(table["solved"] == 1).groupby([table[name] for name in RUN]).transform("min")
    late = table[in_window.where(stop.isna(), table["step"] == stop)]
    scored = late.groupby(RUN, observed=True)
    threshold = runs["drawdown"].transform("quantile", 1 - DRAWDOWN_TAIL)
    deepest = table[table["drawdown"] >= threshold * (1 - 1e-9)]
    return (
        scored[extra_metrics(table)]
        .mean()
        .assign(
            **{name: _run_means(late, name) for name in LOWER_IS_BETTER},
            score=_run_means(late, "eval_return"),
            noise_variance=scored["noise"].mean() / scored.size(),
            episode_sd=scored["eval_return_sd"].mean(),
            true_value=(late["q_mean"] - late["bias"]).abs().groupby([late[name] for name in RUN]).mean(),
            **scored[["train_return", "recent_loss"]].mean(),
            **runs[["random_return", "random_return_se", "reward_min", "reward_max", "history_gain"]].last(),
            final=runs["eval_return"].last(),
            evaluations=scored.size(),
            episodes=scored["eval_episodes"].sum(),
            # One rare reward among the newest steps raises the ratio too, but only for a while.
            overfitting=runs["overfitting"].quantile(0.25),
            start_return=runs["start_return"].first(),
            train_range=runs["train_return"].max() - runs["train_return"].min(),
            stopped=runs["solved"].max(),
            **_steps_to_solve(table.assign(stop=stop)),
            **_course(table, table["step"] / last),
            diverged=runs["diverged"].any(),
            fluctuation=runs["change"].quantile(0.75) - runs["change"].quantile(0.25),
            drawdown=deepest.groupby(RUN, observed=True)["drawdown"].mean(),
        )
        .reset_index()
    )


def _steps_to_solve(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Under `stop_when_solved`. The steps used go no further than those that every unsolved run was given."""
    runs = table.dropna(subset="solved").groupby(RUN, observed=True)
    stops, ends = runs["stop"].first(), runs["step"].max().astype(float)
    given = ends.where(stops.isna()).groupby("env", observed=True).transform("min")
    return {"steps_to_solve": stops.fillna(np.inf), "steps_used": stops.fillna(ends).clip(upper=given)}


def _course(table: pd.DataFrame, progress: pd.Series) -> dict[str, pd.Series]:
    """From a run's mean return in each tenth of its steps: its best, worst and last, and its late rise."""
    tenths = table.groupby([*RUN, np.ceil(10 * progress - 1e-9).clip(1, 10)], observed=True)
    means = tenths["eval_return"].mean().unstack().reindex(columns=range(1, 11))
    variances = (tenths["noise"].mean() / tenths.size()).unstack().reindex(columns=range(1, 11))
    return {
        "peak": means.max(axis=1),
        "trough": means.min(axis=1),
        "last_tenth": means[10],
        "rise": means[[9, 10]].mean(axis=1) - means[[7, 8]].mean(axis=1),
        "tenth_variance": variances.mean(axis=1).fillna(0),
    }


def _run_means(rows: pd.DataFrame, name: str) -> pd.Series:
    """The mean of each run. Means that differ only by rounding are made equal, so they add no variance."""
    runs = rows.assign(size=rows[name].abs()).groupby(RUN, observed=True)
    means, error = runs[name].mean(), ROUNDING * runs["size"].mean()
    ordered = means.mask(means.abs() <= error, 0).dropna().sort_values()
    tied = ordered.groupby("env", observed=True).diff() <= error[ordered.index]
    return ordered.mask(tied).groupby("env", observed=True).ffill().reindex(means.index)


def margins(evaluations: pd.DataFrame, method: str, share: float, ratio: float, steps: float) -> Margins:
    """Compute the margins from the baseline `method` alone, so that adding a method does not change them.

    The scale is averaged over the whole run, because the final return can be near zero.
    """
    baseline = evaluations[evaluations["method"] == method]
    # If all of the baseline's returns are zero, use the first other column that is not.
    sizes = baseline["eval_return"], evaluations["eval_return"], evaluations["bias"], evaluations["abs_error"]
    returns = next((size for column in sizes if (size := float(column.abs().mean())) > 0), 1.0)
    # Q-values are discounted, so their scale differs from that of returns.
    true_values = (baseline["q_mean"] - baseline["bias"]).abs().dropna()
    values = float(true_values.median()) if len(true_values) else 0.0
    return Margins(share * returns, share * (values or returns), ratio, share * steps)
