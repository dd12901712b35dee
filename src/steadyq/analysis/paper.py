"""Reproduce the figures and the table of Sabry and Khalifa (arXiv 1910.05983)."""

import math
from functools import partial

import numpy as np
import pandas as pd

from steadyq.analysis.context import Context
from steadyq.analysis.drawing import Axes, RenderedFigure, draw
from steadyq.analysis.figures import BANDS, LOG_BANDS, REFERENCE, plot_curves
from steadyq.analysis.report import Report, assemble
from steadyq.analysis.scores import seed_scores, split, tidy
from steadyq.analysis.statistics import sd
from steadyq.analysis.text import ABSENT, number
from steadyq.config.options import Criteria

CARTPOLE = "CartPole-v0"
GRIDS = ["Gridworld", "Gridworld with noisy rewards"]
BASELINE = "dqn"
# Table I as printed: mean, SD, Wilcoxon's statistic and its p-value.
PUBLISHED = {
    "dqn": (108.020, 54.932, math.nan, math.nan),
    "gaussian": (117.871, 46.846, 175584, 3.005e-16),
    "variational": (51.490, 28.075, 30695, 1.256e-127),
}
UNTESTED = math.nan, math.nan
CURVE_POINTS = 60


def render_paper(
    metrics: pd.DataFrame,
    criteria: Criteria,
    context: Context,
    *,
    episodes: pd.DataFrame,
    optimal_values: np.ndarray,
) -> Report:
    """Build the standard report, and add the paper's Figures 3 to 6 and Table I.

    `optimal_values` is the grid's V*, with row 0 at the top and NaN at the goal.
    """
    table = tidy(metrics)
    scores = seed_scores(table, criteria.score_window)
    envs = split(table, "env")
    training = _shared_episodes(episodes, envs[CARTPOLE])
    figures = _figures(envs, training, optimal_values)
    table1 = _table1(training, split(scores, "env")[CARTPOLE])
    return assemble("paper.html", table, scores, criteria, context, figures, table1=table1)


def _shared_episodes(episodes: pd.DataFrame, evaluations: pd.DataFrame) -> pd.DataFrame:
    """Number CartPole's training episodes, and keep those that every run reached."""
    rows = episodes[(episodes["env"] == CARTPOLE) & (episodes["kind"] == "train")]
    rows = rows.astype({"method": evaluations["method"].dtype, "return": float})
    rows = rows.assign(episode=rows.groupby(["method", "seed"], observed=True).cumcount() + 1)
    runs = len(evaluations[["method", "seed"]].drop_duplicates())
    shared = rows[rows.groupby("episode")["seed"].transform("size") == runs]
    return shared.sort_values(["method", "episode"])


def _table1(training: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    rows = [("published", method, *numbers) for method, numbers in PUBLISHED.items()]

    methods = split(training, "method")
    curves = {method: own.groupby("episode")["return"].mean().to_numpy() for method, own in methods.items()}
    for method, curve in curves.items():
        rows.append(("ours: episodes", method, curve.mean(), sd(curve), *_wilcoxon(curve, curves[BASELINE])))

    seeds = {method: own["score"].to_numpy() for method, own in split(scores, "method").items()}
    for method, score in seeds.items():
        test = UNTESTED if method == BASELINE else _brown_forsythe(score, seeds[BASELINE])
        rows.append(("ours: seeds", method, score.mean(), sd(score), *test))

    table = pd.DataFrame(rows, columns=["source", "method", "mean", "sd", "statistic", "p"])
    for column, digits in {"mean": ".3f", "sd": ".3f", "p": ".4g"}.items():
        table[column] = [ABSENT if math.isnan(value) else format(value, digits) for value in table[column]]
    return table.assign(statistic=table["statistic"].map(number))


def _wilcoxon(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Wilcoxon's signed-rank test, with the options that reproduce the published p-values."""
    from scipy.stats import wilcoxon  # Slow to import, and needed only here.

    if np.count_nonzero(x - y) < 2:
        return UNTESTED
    result = wilcoxon(x, y, correction=False, method="asymptotic")
    return result.statistic, result.pvalue


def _brown_forsythe(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    from scipy.stats import levene

    # Two values are always equally far from their median.
    with np.errstate(divide="ignore", invalid="ignore"):
        return UNTESTED if min(len(x), len(y)) < 3 else tuple(levene(x, y))


def _figures(
    envs: dict[str, pd.DataFrame], training: pd.DataFrame, values: np.ndarray
) -> list[RenderedFigure]:
    cartpole = partial(plot_curves, rows=envs[CARTPOLE])
    episodes = training["episode"].nunique()
    # Single episodes are too noisy to plot, so blocks of episodes are averaged.
    block = max(episodes // CURVE_POINTS, 1)
    blocks = training.groupby(["method", "seed", (training["episode"] - 1) // block], observed=True)
    smooth = blocks[["episode", "return"]].mean().reset_index(["method", "seed"]).reset_index(drop=True)
    return [
        draw(
            "figure3",
            f"Figure 3. {CARTPOLE}. Left, as in the paper: the training return over the {episodes} episodes "
            f"that every run finished, averaged in blocks of {block}. Right: the greedy return by "
            f"environment steps. {BANDS}",
            {
                "Training": partial(plot_curves, rows=smooth, x="episode", y="return"),
                "Evaluation": partial(cartpole, y="eval_return"),
            },
        ),
        draw(
            "figure4",
            "Figure 4. The Gridworld, with the optimal value V* of each cell. Entering the goal pays +1, "
            "and every other move −1.",
            {GRIDS[0]: partial(_plot_grid, values=values)},
        ),
        draw(
            "figure5",
            f"Figure 5. The predicted value of the start state; the dotted line is the true value. {BANDS}",
            {grid: partial(_plot_start_values, rows=envs[grid]) for grid in GRIDS},
        ),
        draw("figure6", f"Figure 6. The TD loss. {LOG_BANDS}", {CARTPOLE: partial(cartpole, y="loss")}),
    ]


def _plot_start_values(axes: Axes, rows: pd.DataFrame) -> None:
    plot_curves(axes, rows, "start_q")
    axes.axhline((rows["start_q"] - rows["start_bias"]).mean(), gid="optimal value", **REFERENCE)


def _plot_grid(axes: Axes, values: np.ndarray) -> None:
    shades = np.nan_to_num(values, nan=np.nanmax(values))
    axes.pcolormesh(shades, cmap="cividis", alpha=0.35, edgecolors="white", linewidth=1.5)
    for (row, column), value in np.ndenumerate(values):
        start, goal = (row, column) == (0, values.shape[1] - 1), np.isnan(value)
        label = "Goal\n+1" if goal else f"Start\n{value:.2f}" if start else f"{value:.2f}"
        weight = "bold" if start or goal else "normal"
        axes.text(column + 0.5, row + 0.5, label.replace("-", "−"), weight=weight, ha="center", va="center")
    axes.set(aspect="equal", ylim=(len(values), 0))
    axes.set_axis_off()
