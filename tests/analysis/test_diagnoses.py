"""Each trouble on curves that were made to have it. benchmarks/diagnoses.py does the same with real runs."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from steadyq.analysis import Context, closing_table, render_report, summarise
from steadyq.analysis.advice import advise
from steadyq.analysis.context import Launch
from steadyq.cli import _parser
from steadyq.config.options import Criteria

from probes import resolve

KEY = "Task", "steady"
LEARNED = [20, 60, 95, 100, 100, 100, 100, 100, 100, 100]
HEALTHY = {
    **{"eval_return_sd": 5.0, "eval_episodes": 10, "random_return": 10.0, "random_return_se": 1.0},
    **{"start_return": 5.0, "reward_min": 0.0, "reward_max": 1.0, "loss": 1.0, "recent_loss": 1.1},
    **{"q_mean": 51.0, "bias": 1.0, "abs_error": 2.0, "history_gain": 0.05},
}
NOTHING = {"eval_return_sd": 0, "random_return": 0, "random_return_se": 0, "reward_max": 0}
CASES = {  # the curves of the seeds, other columns, and the user's settings
    "": ([LEARNED] * 3, {}, {}),
    "no-reward": ([[0] * 10] * 3, NOTHING, {}),
    "random": ([[9] * 10] * 3, {}, {}),
    "rising": ([range(10, 110, 10)] * 3, {}, {}),
    "unsolved": ([LEARNED] * 3, {}, {"solved_at": 200}),
    "uneven": ([LEARNED, LEARNED, [30] * 10], {}, {}),
    "collapsed": ([LEARNED, LEARNED, [*LEARNED[:7], 30, 15, 12]], {}, {}),
    "overfits-replay": ([LEARNED] * 3, {"loss": 20, "recent_loss": 40}, {}),
    "overfits-conditions": ([LEARNED] * 3, {"train_return": 300}, {"eval_env_kwargs": {"name": "it's $new"}}),
    "memory": ([LEARNED] * 3, {"history_gain": 0.8, "abs_error": 30}, {}),
    "few-episodes": ([[12] * 10], {"eval_return_sd": 50, "eval_episodes": 2, "random_return_se": 20}, {}),
}


def runs(curves, **columns):
    rows = [(seed, 100 * (n + 1), x) for seed, curve in enumerate(curves) for n, x in enumerate(curve)]
    table = pd.DataFrame(rows, columns=["seed", "step", "eval_return"]).assign(env=KEY[0], method=KEY[1])
    return table.assign(train_return=table.eval_return).assign(**HEALTHY | columns)


def context(given, method="steady", **launch):
    launched = Launch("my_env:Task-v0", method, given, **{"has_folder": True} | launch)
    return Context({KEY: resolve(method, given).model_dump()}, launches={KEY: launched})


@pytest.mark.parametrize("trouble", CASES)
@pytest.mark.parametrize(("method", "has_folder"), [("steady", True), ("dqn", False)])
def test_a_trouble_is_named_alone_with_a_command_that_parses(trouble, method, has_folder):
    curves, columns, given = CASES[trouble]
    known = context(given, method, has_folder=has_folder)
    summary = summarise(runs(curves, **columns), Criteria(), known)
    assert summary.diagnoses[0] == trouble
    advice = advise(summary, known, "my runs")["Task"]
    assert len(advice) == bool(trouble)
    for each in advice:
        command, options = _parser().parse_command(shlex.split(each.command)[1:])
        assert command != "resume" or (has_folder and options["path"] == "my runs")
        assert command != "train" or options["env"] == "my_env:Task-v0"


def test_a_new_command_keeps_the_task_as_the_user_gave_it():
    given = {
        "env_kwargs": {"name": "a 'b' $c", "size": -1},
        "solved_at": -5.0,
        "bias": False,
        "hidden": [8, 8],
    }
    known = context(given)
    (advice,) = advise(summarise(runs(*CASES["memory"][:1], **CASES["memory"][1]), Criteria()), known)["Task"]
    _, options = _parser().parse_command(shlex.split(advice.command)[1:])
    assert options["methods"] == ["steady+recurrent"] and "hidden" not in options
    assert (options["env_kwargs"], options["solved_at"], options["bias"]) == (
        given["env_kwargs"],
        "-5.0",
        False,
    )


def test_a_solved_task_has_no_trouble_but_a_slow_environment():
    metrics = runs([LEARNED] * 3, recent_loss=5, history_gain=0.9, abs_error=40)
    known = context({"solved_at": 100}, slow_step=0.01, evaluation_steps=1e6)
    summary = summarise(metrics, Criteria(), known)
    assert summary.diagnoses[0] == "slow-steps"
    assert "--no-bias" in advise(summary, known)["Task"][0].command


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("steady", "--train-every 1 --adaptive-strength 0.02 --adaptive-decay 0.013"),
        ("dqn", "--gradient-steps 4"),
    ],
)
def test_slow_steps_call_for_more_updates_with_any_adaptive_dropout_made_stronger(method, flags):
    known = context({}, method, slow_step=0.01)
    (advice,) = advise(summarise(runs([LEARNED] * 3), Criteria(), known), known)["Task"]
    assert advice.command == f"steadyq train my_env:Task-v0 {method} {flags}"


def test_the_answers_lead_the_page_and_close_the_terminal(drawn):
    metrics, known = runs([LEARNED, LEARNED, [*LEARNED[:9], 80]], bias=20), context({"solved_at": 90})
    report = render_report(metrics, Criteria(), known)
    console = Console(width=80, file=io.StringIO())
    console.print(closing_table(report.summary, known))
    top = report.files["report.html"].decode().partition("<figure>")[0]
    for words in "87.8 above its 10", "2 of 3 [9%, 99%] at 90", "levelled off", "too high by 20":
        assert words in top and words in console.file.getvalue()


def test_the_returns_figure_shows_each_seed_from_the_start_between_its_references(drawn):
    given = {"solved_at": 90, "env_kwargs": {"size": 7}, "eval_env_kwargs": {"size": 9}}
    render_report(runs([LEARNED, [0] * 9 + [100]], bias=lambda x: x.seed**4), Criteria(), context(given))
    returns, training, _, bias, *_ = (figure.axes[0] for figure in drawn)
    *seeds, mean, random, solved = (line.get_ydata() for line in returns.lines)
    np.testing.assert_array_equal(seeds, [[5, *LEARNED], [5, *[0] * 9, 100]])
    assert (mean[-1], random[0], solved[0]) == (100, 10, 90)
    assert (returns.get_title(), training.get_title()) == (
        "Task (size=7), held out (size=9)",
        "Task (size=7)",
    )
    band = bias.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (0, 1)


def test_runs_that_are_not_solved_are_not_called_equally_fast():
    slow, fast = runs([[9] * 10] * 20, solved=False), runs([LEARNED] * 20, solved=False).assign(method="fast")
    row = summarise(pd.concat([slow, fast]), Criteria()).iloc[1]
    assert (row.speed_verdict, row.policy_verdict, row.policy_note) == ("", "yes", "")
    fast["solved"] = (fast.seed == 0) & (fast.step == 1_000)
    assert summarise(pd.concat([slow, fast]), Criteria()).speed_verdict[1].startswith("cannot tell")


def test_steps_to_solve_are_not_cut_at_another_methods_end():
    short = runs([[9] * 3], solved=False)
    longer = runs([LEARNED], solved=lambda x: x.step == 1_000).assign(method="longer")
    row = summarise(pd.concat([short, longer]), Criteria()).iloc[1]
    assert (row.steps_to_solve, row.steps_used) == (1_000, 300)
