"""The figures of every report, each with one panel per environment."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from steadyq.analysis.aligning import STOCHASTIC, TRAINING
from steadyq.analysis.context import Context
from steadyq.analysis.drawing import COLOURS, Axes, Panel, RenderedFigure, draw, line_style, panel_groups
from steadyq.analysis.scores import extra_metrics, split
from steadyq.analysis.text import printable

LABELS = {
    "step": "Environment steps",
    "episode": "Episode",
    "return": "Training return",
    "train_return": "Training return",
    "eval_return": "Greedy return",
    "bias": "Bias (max Q − true Q)",
    "loss": "TD loss",
    "start_q": "Predicted value of the start state",
}
RETURNS = "eval_return", "train_return"
SEEDS = "Thick lines are means, and thin ones are seeds. Where those are too many, a band shows their range."
BANDS = "Lines are means over seeds; bands are one SD either side, within the seeds' range."
LOG_BANDS = "Lines are geometric means over seeds; bands are one SD of the logarithm either side."
DIVERGED = " A diverged seed counts as the worst seed at each step."
MAX_LINES = 100  # of single seeds, in a panel
MAX_POINTS = 1_000  # per curve; a panel is narrower than this in pixels
REFERENCE: dict[str, Any] = {"color": "0.35", "linestyle": ":", "linewidth": 1.2, "zorder": 3}


def report_figures(table: pd.DataFrame, scores: pd.DataFrame, context: Context) -> list[RenderedFigure]:
    returns = " or ".join(dict.fromkeys(_return_label(env).lower() for env in table["env"].unique()))
    diverged = DIVERGED if table["diverged"].any() else ""
    curves = partial(_curves, table, context)
    score_panels = {
        _title(context, env, "eval_return"): partial(_plot_scores, scores=rows, context=context)
        for env, rows in split(scores, "env").items()
    }
    figures = [
        curves("returns", ["eval_return"], f"The {returns}. {SEEDS}"),
        curves("training", ["train_return"], f"The return of the training episodes, which explore. {SEEDS}"),
        draw(
            "scores",
            "Every seed's score. Bars are means, and crosses are seeds that diverged.",
            score_panels,
            height=max(2.2, 1 + 0.3 * scores.groupby("env", observed=True)["method"].nunique().max()),
            names=scores["method"].unique(),
        ),
        curves("bias", ["bias"], f"Above zero, the agent overestimates Q. {BANDS}{diverged}"),
        curves("loss", ["loss"], f"The TD loss. {LOG_BANDS}{diverged}"),
        curves("further", extra_metrics(table), f"Values from info and from the methods. {BANDS}"),
    ]
    return [figure for figure in figures if figure]


def _title(context: Context, env: str, column: str) -> str:
    is_evaluated = column in ("eval_return", "bias") or column.startswith("info_")
    return ", ".join(filter(None, [context.title(env), context.held_out(env) if is_evaluated else ""]))


def _curves(
    table: pd.DataFrame, context: Context, name: str, columns: list[str], caption: str
) -> RenderedFigure | None:
    """Draw a panel for each column and environment, or return None if the columns are empty."""
    crowded = table["method"].nunique() > len(COLOURS)
    panels: dict[str, Panel] = {}
    for column in columns:
        plot = partial(_plot_returns, context=context) if column in RETURNS else plot_curves
        for env, rows in split(table.dropna(subset=column), "env").items():
            title = _title(context, env, column)
            title = title if column in LABELS else f"{column}: {title}"
            for heading, group in panel_groups(title, list(rows["method"].unique())).items():
                # With more methods than colours, each panel assigns the colours again.
                methods = rows["method"].cat.set_categories(group)
                shown = rows.assign(method=methods).dropna(subset="method") if crowded else rows
                panels[heading] = partial(plot, rows=shown, y=column)
    names = table["method"].unique() if crowded else ()
    return draw(name, caption, panels, names=names, own_legends=crowded) if panels else None


def _plot_returns(axes: Axes, rows: pd.DataFrame, y: str, context: Context) -> None:
    """Each seed's curve and their mean, from the start, beside random play and the solved line."""
    env, methods = rows["env"].iloc[0], split(rows, "method")
    for method, own in methods.items():
        curves, style = _by_seed(own, own[y], "step"), _style(own)
        if y == "eval_return" and (starts := own.groupby("seed")["start_return"].first()).notna().all():
            curves = pd.concat([starts.to_frame(0).T, curves])
        if (lines := curves.shape[1] * len(methods)) <= MAX_LINES:
            opacity = np.clip(1.2 / math.sqrt(lines), 0.12, 0.5)
            axes.plot(curves.index, curves.to_numpy(), color=style["color"], alpha=opacity, linewidth=0.6)
        else:
            low, high = curves.min(axis=1), curves.max(axis=1)
            axes.fill_between(curves.index, low, high, color=style["color"], alpha=0.1, linewidth=0)
        mean = curves.mean(axis=1)
        axes.plot(mean.index, mean, gid=method, marker="o" if len(mean) == 1 else "", zorder=2.5, **style)
    if y == "eval_return" or not context.held_out(env):  # both lines are those of the evaluation's task
        _mark_references(axes.axhline, rows, context)
    axes.set(ylabel=_return_label(env) if y == "eval_return" else LABELS[y])
    _label_steps(axes, "step")


def _mark_references(line: Callable[..., Any], rows: pd.DataFrame, context: Context) -> None:
    if not math.isnan(random := rows["random_return"].mean()):
        line(random, gid="random play", **REFERENCE)
    if (solved_at := context.threshold(rows["env"].iloc[0])) is not None:
        line(solved_at, gid="solved", **REFERENCE | {"linestyle": (0, (8, 3)), "linewidth": 0.9})


def _by_seed(rows: pd.DataFrame, values: pd.Series, x: str) -> pd.DataFrame:
    """A column for each seed. Seeds may have been evaluated at different steps, if some were continued."""
    curves = (
        values.groupby([rows[x], rows["seed"]]).mean().unstack().interpolate("index", limit_area="inside")
    )
    return curves.iloc[:: -math.ceil(len(curves) / MAX_POINTS)].sort_index()  # from the end, to keep the last


def _label_steps(axes: Axes, x: str) -> None:
    axes.set(xlabel=LABELS[x])
    axes.set_xlim(left=0)
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.xaxis.set_major_formatter(_abbreviate)


def plot_curves(axes: Axes, rows: pd.DataFrame, y: str, x: str = "step") -> None:
    """Plot each method's mean over seeds, with a band of ±1 SD that stays within the seeds' range."""
    logarithmic = y == "loss"
    shown = rows[rows[y] > 0] if logarithmic else rows.dropna(subset=y)
    for method, method_rows in split(shown, "method").items():
        values = method_rows[y].transform(np.log) if logarithmic else method_rows[y]
        curves = _by_seed(method_rows, values, x)
        band = curves.mean(axis=1).to_numpy() + np.outer([-1, 0, 1], curves.std(axis=1).fillna(0))
        band = band.clip(curves.min(axis=1).to_numpy(), curves.max(axis=1).to_numpy())
        low, middle, high = np.exp(band) if logarithmic else band
        style = _style(method_rows)
        axes.fill_between(curves.index, low, high, color=style["color"], alpha=0.13, linewidth=0)
        axes.plot(curves.index, middle, gid=method, marker="o" if len(curves) == 1 else "", **style)
    axes.set(ylabel=_return_label(rows["env"].iloc[0]) if y == "eval_return" else LABELS.get(y, ""))
    _label_steps(axes, x)
    if y == "bias":
        axes.axhline(0, **REFERENCE)
    if logarithmic and axes.lines:
        axes.set_yscale("log")
        bottom, top = axes.get_ylim()
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(partial(_minor_tick_label, span=top / bottom))


def _return_label(env: str) -> str:
    if env.endswith(STOCHASTIC):
        return "Return with sampled actions"
    return LABELS["return" if env.endswith(TRAINING) else "eval_return"]


def _plot_scores(axes: Axes, scores: pd.DataFrame, context: Context) -> None:
    methods = split(scores, "method")
    for position, seeds in enumerate(methods.values()):
        colour, score, diverged = _style(seeds)["color"], seeds["score"], seeds["diverged"].to_numpy()
        heights = position + np.linspace(-0.3, 0.3, len(seeds) + 2)[1:-1]  # Keeps equal scores visible.
        size = np.clip(600 / len(seeds), 2, 18)
        axes.scatter(score[~diverged], heights[~diverged], size, colour, alpha=0.6, linewidths=0)
        axes.scatter(score[diverged], heights[diverged], 24, colour, marker="x", linewidths=1.2)
        axes.vlines(score.mean(), position - 0.4, position + 0.4, colour, linewidth=1.8)
    _mark_references(axes.axvline, scores, context)
    if (ceiling := context.ceilings.get(scores["env"].iloc[0])) is not None:
        axes.axvline(ceiling, gid="highest possible return", color="0.35", linewidth=0.6)
    axes.set_yticks(range(len(methods)), [printable(method) for method in methods])
    axes.set(xlabel="Score", ylim=(len(methods) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)


def _style(method_rows: pd.DataFrame) -> dict[str, Any]:
    """The line style of the method in these rows, which is the same in every figure."""
    return line_style(method_rows["method"].cat.codes.iloc[0])


def _minor_tick_label(value: float, _: int, span: float) -> str:
    return f"{value:g}" if span < 4 or (span < 100 and f"{value:e}"[0] in "25") else ""


def _abbreviate(count: float, _: float) -> str:
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"
