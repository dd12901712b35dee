"""Rebuild the figures and tables of docs/findings.md from results/. It trains nothing."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from steadyq.analysis.drawing import COLOURS, STYLE
from steadyq.analysis.figures import LABELS, REFERENCE
from steadyq.analysis.text import estimate, number
from steadyq.analysis.verdicts import WORSE, YES

HERE = Path(__file__).parent
DOCS = HERE.parent.parent / "docs"
DROPOUTS = ["standard", "gaussian", "variational", "concrete"]
BLACK, BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS
MARKS = {YES: " ▲", WORSE: " ▼"}


def read(name):
    return pd.read_csv(HERE / f"results/{name}.csv")


def by(table, column):
    return dict(list(table.groupby(column, sort=False)))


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
        for row in by(read("comparison"), "env")[env].to_dict("records")
    ]
    return markdown(["Method", "Tuned to", "Score", "SD", "Worst seed", "Bias", "Absolute error"], rows)


def across_tasks(study, cell):
    results = read(study)
    rows = [[name, *map(cell, own.to_dict("records"))] for name, own in by(results, "method").items()]
    return markdown(["", *results.env.unique()], rows)


def tables():
    return {env: comparison_table(env) for env in read("comparison").env.unique()} | {
        "ablation": across_tasks(
            "ablation", lambda row: f"{judged(row, 'mean', 'policy')} ({number(row['worst_seed'])})"
        )
    }


def plot_seeds(axes, seeds, column, colour_of):
    """A dot for each seed, and a bar at their mean."""
    methods = by(seeds, "method")
    for place, (method, own) in enumerate(methods.items()):
        heights, colour = place + np.linspace(-0.28, 0.28, len(own)), colour_of(method)
        axes.scatter(own[column], heights, 9, colour, alpha=0.55, linewidths=0)
        axes.vlines(own[column].mean(), place - 0.42, place + 0.42, colour, linewidth=1.8)
    axes.set_yticks(range(len(methods)), methods)
    axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=LABELS.get(column, "Score"))
    axes.locator_params(axis="x", nbins=4)
    if column == "bias":
        axes.axvline(0, **REFERENCE)


def comparison_figure(figure):
    colours = {"dqn": BLACK, "steady": GREEN} | dict.fromkeys(DROPOUTS, RED)
    envs = by(read("comparison-seeds"), "env")
    for (above, below), (env, seeds) in zip(
        figure.subplots(2, len(envs), sharey=True).T, envs.items(), strict=True
    ):
        plot_seeds(above, seeds, "score", lambda method: colours.get(method, BLUE))
        plot_seeds(below, seeds, "bias", lambda method: colours.get(method, BLUE))
        above.set_title(env)


def sensitivity_figure(figure):
    """The hidden layer's rate with none on the input, and then the input's with 0.1 on the hidden layer."""
    envs = by(read("sensitivity"), "env")
    measures = {"mean": "Mean score", "sd": "SD of the scores", "bias": LABELS["bias"]}
    for row, (env, results) in zip(figure.subplots(len(envs), len(measures)), envs.items(), strict=True):
        families = by(results.assign(family=results.method.str.partition(" (")[0]), "family")
        for axes, (measure, label) in zip(row, measures.items(), strict=True):
            axes.axhline(families["dqn"][measure].item(), label="dqn", **REFERENCE)
            for kind, colour in zip(DROPOUTS, (BLUE, RED, GREEN, PINK), strict=True):
                own = families[kind]
                axes.plot(own.swept_dropout_rate, own[measure], "o-", color=colour, label=kind)
            axes.set(title=env, xlabel="dropout_rate", ylabel=label, xscale="log")
            axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)


def with_tables(page):
    """Each table stands between a comment with its name and the next empty line."""
    built = tables()
    return re.sub(r"<!-- (.+) -->\n(\|.*\n)*", lambda old: f"<!-- {old[1]} -->\n{built[old[1]]}\n", page)


if __name__ == "__main__":
    with style.context(["default", STYLE]):
        for name, draw in {"findings": comparison_figure, "sensitivity": sensitivity_figure}.items():
            draw(figure := Figure(figsize=(10, 5.2), layout="constrained"))
            figure.savefig(DOCS / f"{name}.png", dpi=130)
    (DOCS / "findings.md").write_text(with_tables((DOCS / "findings.md").read_text("utf-8")), "utf-8")
