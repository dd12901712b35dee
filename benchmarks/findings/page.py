"""Rebuild the figures and tables of docs/findings.md from results/. It trains nothing."""

import io
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from steadyq.analysis.drawing import COLOURS, STYLE
from steadyq.analysis.figures import LABELS, REFERENCE
from steadyq.analysis.scores import split
from steadyq.analysis.sensitivity import sensitivity_figures
from steadyq.analysis.text import estimate, number
from steadyq.analysis.verdicts import WORSE, YES
from steadyq.config.options import SweepPoint

HERE = Path(__file__).parent
DOCS = HERE.parent.parent / "docs"
DROPOUTS = ["standard", "gaussian", "variational", "concrete"]
BLACK, BLUE, RED, GREEN, *_ = COLOURS
MARKS = {YES: " ▲", WORSE: " ▼"}


def read(name):
    return pd.read_csv(HERE / f"results/{name}.csv")


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def judged(row, column, question):
    return number(row[column]) + MARKS.get(row[f"{question}_verdict"], "")


def comparison_table(env):
    tuned = tomllib.loads((HERE / "comparison.toml").read_text())["envs"][env]["methods"]
    rows = [
        [
            f"`{row['method']}`",
            f"{tuned[row['method']]['learning_rate']:g}"
            + ", light" * (tuned[row["method"]].get("input_dropout_rate") == 0),
            estimate(row, "mean") + MARKS.get(row["policy_verdict"], ""),
            judged(row, "sd", "variance"),
            number(row["worst_seed"]),
            judged(row, "bias", "overestimation"),
            number(row["abs_error"]),
        ]
        for row in split(read("comparison"), "env")[env].to_dict("records")
    ]
    return markdown(["Method", "Tuned to", "Score", "SD", "Worst seed", "Bias", "Absolute error"], rows)


def across_tasks(study):
    results = read(study)
    rows = [
        [name, *(estimate(row, "mean") for row in own.to_dict("records"))]
        for name, own in split(results, "method").items()
    ]
    return markdown(["", *results.env.unique()], rows)


def tables():
    return {env: comparison_table(env) for env in read("comparison").env.unique()} | {
        "rates": across_tasks("rates"),
    }


def plot_seeds(axes, seeds, column, colour_of):
    """A dot for each seed, and a bar at their mean."""
    methods = split(seeds, "method")
    for place, (method, own) in enumerate(methods.items()):
        heights, colour = place + np.linspace(-0.28, 0.28, len(own)), colour_of(method)
        axes.scatter(own[column], heights, 9, colour, alpha=0.55, linewidths=0)
        axes.vlines(own[column].mean(), place - 0.42, place + 0.42, colour, linewidth=1.8)
    axes.set_yticks(range(len(methods)), methods)
    axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=LABELS.get(column, "Score"))
    axes.locator_params(axis="x", nbins=4)
    if column == "bias":
        axes.axvline(0, **REFERENCE)


def comparison_figure():
    colours = {"dqn": BLACK, "combined": GREEN} | dict.fromkeys(DROPOUTS, RED)
    envs, png = split(read("comparison-seeds"), "env"), io.BytesIO()
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(10, 5.2), layout="constrained")
        for column, (env, seeds) in zip(
            figure.subplots(2, len(envs), sharey=True).T, envs.items(), strict=True
        ):
            column[0].set_title(env)
            for axes, measure in zip(column, ("score", "bias"), strict=True):
                plot_seeds(axes, seeds, measure, lambda method: colours.get(method, BLUE))
        figure.savefig(png, dpi=130)
    return png.getvalue()


def sensitivity_figure():
    """That of the study's own report."""
    swept = read("sensitivity").dropna(subset="swept_dropout_rate")
    sweeps = {
        (row.env, row.method): SweepPoint(
            env=row.env, method=row.method.split()[0], values={"dropout_rate": row.swept_dropout_rate}
        )
        for row in swept.itertuples()
    }
    return sensitivity_figures(read("sensitivity-seeds"), sweeps, alpha=0.05)[0].png


def with_tables(page):
    """Each table stands between a comment with its name and the next empty line."""
    built = tables()
    return re.sub(r"<!-- (.+) -->\n(\|.*\n)*", lambda old: f"<!-- {old[1]} -->\n{built[old[1]]}\n", page)


if __name__ == "__main__":
    (DOCS / "findings.png").write_bytes(comparison_figure())
    (DOCS / "sensitivity.png").write_bytes(sensitivity_figure())
    (DOCS / "findings.md").write_text(with_tables((DOCS / "findings.md").read_text("utf-8")), "utf-8")
