import html
import io
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from rich.console import Console

from steadyq.analysis import Context, closing_table, render_paper, render_report, summarise
from steadyq.config.options import Criteria

AWKWARD = ["<b>$x_1</b>", "../x", "_a", "=1+1", "[red]$\\z$", "方法"]
PAPER_METHODS = ["dqn", "gaussian", "variational"]
PAPER_ENVS = ["CartPole-v0", "Gridworld", "Gridworld with noisy rewards"]


def words(report):
    """What a reader of the page sees."""
    page = re.sub(r"<style>.*</style>|<[^>]*>", " ", report.files["report.html"].decode(), flags=re.DOTALL)
    return " ".join(html.unescape(page).split())


def terminal(summary):
    console = Console(width=80, file=io.StringIO())
    console.print(closing_table(summary))
    return console.file.getvalue()


def test_a_whole_report(study):
    metrics, font_type = study(), matplotlib.rcParams["pdf.fonttype"]
    settings = {("Task", "dqn"): {"gamma": 0.9, "rate": 0}, ("Task", "gaussian"): {"gamma": 0.9, "rate": 0.1}}
    report = render_report(
        metrics, Criteria(), Context(settings, {"Task": 200}, {"jax": "1.2"}, ["Partial."])
    )

    for name in "returns", "scores", "bias", "loss":
        assert report.files[f"figures/{name}.png"].startswith(b"\x89PNG")
        assert report.files[f"figures/{name}.pdf"].startswith(b"%PDF")
    assert report.files["summary.csv"].decode() == summarise(
        metrics, Criteria(), Context(ceilings={"Task": 200})
    ).assign(partial=False).to_csv(index=False)
    assert not report.tables
    assert matplotlib.rcParams["pdf.fonttype"] == font_type

    answers, rest = words(report).split("Figures")
    assert all(text in answers for text in ["Partial.", "rate 0 0.1", "ceiling of 200", "matters beyond"])
    assert "gamma" not in answers and "gamma" in rest and "jax 1.2" in rest
    assert set(re.findall(rb'(?:src|href)="(\w+)', report.files["report.html"])) == {b"data"}


def test_names_stay_text(study, monkeypatch):
    texts, save = set(), Figure.savefig

    def save_and_read(figure, *args, **kwargs):
        save(figure, *args, **kwargs)
        texts.update(text.get_text() for legend in figure.legends for text in legend.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", save_and_read)
    metrics = study(AWKWARD, "<i>$\\e$\x1b[2J", seeds=2).drop(columns=["bias", "loss"])
    report = render_report(metrics, Criteria(), Context(notes=["<script>"]))

    assert all(name in words(report) and name in texts for name in AWKWARD)
    assert not re.search(rb"<b>\$|<i>|<script>", report.files["report.html"])
    assert all(re.fullmatch(r"(figures/)?[a-z]+\.[a-z]+", path) for path in report.files)
    shown = terminal(report.summary)
    assert all(name in shown for name in AWKWARD) and "\x1b" not in shown
    saved = pd.read_csv(io.BytesIO(report.files["summary.csv"]))
    assert list(saved["method"]) == [name.replace("=1", "'=1") for name in AWKWARD]


LOST = dict.fromkeys(["loss", "q_mean", "bias", "abs_error"], np.nan)
THIN = {
    "one seed": (lambda study: study(seeds=1, evaluations=1), "cannot tell"),
    "two seeds": (lambda study: study(seeds=2), "cannot tell"),
    "one method": (lambda study: study(["dqn"]), "Score of dqn, 6 seeds"),
    "no spread": (lambda study: study().assign(eval_return=0, bias=0, abs_error=0, loss=0), "differ at all"),
    "no bias": (lambda study: study(seeds=3).drop(columns=list(LOST)), "not measured"),
    "all diverged": (lambda study: study().assign(diverged=True, **LOST), "6 of 6 seeds diverged"),
}


@pytest.mark.parametrize("case", THIN)
def test_thin_data_make_no_claims(study, drawn, case):
    make, expected = THIN[case]
    report = render_report(make(study), Criteria(), Context())
    assert expected in words(report)
    assert not re.search(r"\b(nan|inf|none)\b", words(report) + terminal(report.summary), re.IGNORECASE)
    assert not report.summary.isin(["yes", "worse", "no difference that matters"]).any(axis=None)


def test_the_closing_table_breaks_no_word_at_80_columns(study):
    shown = terminal(summarise(study(["dqn", "double+variational"], seeds=4), Criteria()))
    assert max(map(len, shown.splitlines())) <= 80
    assert "overestimation?" in shown and "cannot tell," in shown and "double+variational" in shown


def paper(study, returns, seeds):
    """`returns(method, seed)` gives a run's training returns."""
    metrics = pd.concat([study(PAPER_METHODS, env, seeds, evaluations=3) for env in PAPER_ENVS])
    episodes = pd.concat(
        pd.DataFrame({"return": values}).assign(env="CartPole-v0", method=method, seed=seed, kind=kind)
        for method in PAPER_METHODS
        for seed in range(seeds)
        for kind, values in [("eval", [999.0]), ("train", np.array(returns(method, seed), float))]
    )
    values = np.arange(25.0).reshape(5, 5)
    values[4, 0] = np.nan
    return render_paper(metrics, Criteria(), Context(), episodes=episodes, optimal_values=values)


def test_the_paper_s_test_is_recovered_from_curves_with_its_statistic(study, drawn):
    # These ranks sum to the published 175584, so the published p-value must follow.
    ranks = np.arange(1, 1001)
    losing = np.isin(ranks, [*range(1, 592), 648])
    assert ranks[losing].sum() == 175584
    curves = {"dqn": 0 * ranks, "gaussian": np.where(losing, -ranks, ranks), "variational": ranks}
    report = paper(study, lambda method, seed: [*curves[method], *[77] * seed], seeds=3)

    table = report.tables["table1"].set_index(["source", "method"])
    ours, published = table.loc["ours: episodes", "gaussian"], table.loc["published", "gaussian"]
    assert (ours["statistic"], ours["p"]) == (published["statistic"], published["p"])
    assert table.loc[("ours: episodes", "variational"), "mean"] == "500.500"
    assert float(table.loc[("ours: seeds", "gaussian"), "mean"]) == pytest.approx(report.summary["mean"][1])
    assert max(map(len, report.tables["table1"].to_string(index=False).splitlines())) <= 70
    assert {"table1.csv", *(f"figures/figure{n}.pdf" for n in range(3, 7))} <= report.files.keys()

    figure3, figure4, figure5, *_ = drawn
    episodes, returns = figure3.axes[0].lines[2].get_data()
    assert returns == pytest.approx(episodes) and 990 < episodes[-1] <= 1000
    cells = {text.get_position(): text.get_text() for text in figure4.axes[0].texts}
    assert (cells[4.5, 0.5], cells[0.5, 4.5]) == ("Start\n4.00", "Goal\n+1")
    assert [axes.lines[-1].get_ydata()[0] for axes in figure5.axes] == pytest.approx([-4.74] * 2)


@pytest.mark.parametrize("returns", [[], [12], [12, 30, 9]])
def test_the_paper_at_its_smallest(study, drawn, returns):
    report = paper(study, lambda method, seed: returns, seeds=1)
    assert not re.search(r"\bnan\b", words(report), re.IGNORECASE)
    assert set(report.tables["table1"]["p"][3:]) == {"–"}


def test_importing_loads_nothing_heavy():
    code = "import sys, steadyq.analysis; print(*{'jax', 'matplotlib', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_stochastic_evaluations_are_not_called_greedy(study, drawn):
    report = render_report(study(env="Task (stochastic evaluations)", seeds=2), Criteria(), Context())
    assert "greedy" not in words(report).lower()
    assert next(iter(drawn)).axes[0].get_ylabel() == "Return with sampled actions"
