import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from steadyq.analysis import summarise
from steadyq.config.options import Criteria

SAME = "no difference that matters"
VERDICTS = ["variance_verdict", "overestimation_verdict", "policy_verdict", "loss_verdict"]


def normal(mean, sd, seeds=30):
    """A sample with exactly this mean and SD."""
    return mean + sd * stats.zscore(stats.norm.ppf((np.arange(seeds) + 0.5) / seeds), ddof=1)


def agent(score=(100, 10), bias=(10, 1), loss=1.0, seeds=30):
    return {
        "eval_return": normal(*score, seeds),
        "q_mean": 50 + normal(*bias, seeds),
        "bias": normal(*bias, seeds),
        "abs_error": np.abs(normal(*bias, seeds)),
        "loss": loss * np.exp(normal(0, 0.1, seeds)),
    }


def diverge(columns, count):
    lost = np.arange(len(columns["loss"]))[::-1] < count
    blanked = {
        name: np.where(lost, np.nan, columns[name]) for name in ("q_mean", "bias", "abs_error", "loss")
    }
    return columns | blanked | {"diverged": lost}


def seeds_needed(verdict):
    return int(re.fullmatch(r"cannot tell, about (\d+) seeds needed", verdict)[1])


@pytest.fixture
def versus(metrics_of):
    return lambda method, baseline: summarise(metrics_of({"z": baseline, "a": method}), Criteria()).iloc[1]


def test_clear_differences_in_both_directions(versus):
    good, poor = agent((150, 3), (2, 0.5), 0.5), agent()
    assert list(versus(good, poor)[VERDICTS]) == ["yes"] * 4
    assert list(versus(poor, good)[VERDICTS]) == ["worse"] * 4


def test_a_significant_difference_within_the_margin_does_not_matter(versus):
    row = versus(agent((102, 10), (9, 1), 0.9, seeds=600), agent(seeds=600))
    assert list(row[VERDICTS]) == [SAME] * 4
    assert row["policy_p_holm"] < 0.05
    assert (row["return_margin"], row["value_margin"]) == approx((5, 2.5))


def test_holm_covers_the_methods_of_each_question(metrics_of):
    methods = {"a": agent(), "b": agent((105.9, 10)), "c": agent()}
    row = summarise(metrics_of(methods), Criteria()).iloc[1]
    assert row["mean_difference_p"] < 0.05 < row["policy_p_holm"] == approx(2 * row["mean_difference_p"])
    assert seeds_needed(row["policy_verdict"]) > 30


def test_a_clear_difference_shows_at_a_level_that_2000_permutations_cannot_reach(metrics_of):
    metrics = metrics_of({"a": agent(), "b": agent((200, 10))})
    assert summarise(metrics, Criteria(look=8)).policy_verdict[1] == "yes"


def test_seeds_needed_follow_the_textbook_power_calculation(versus):
    row = versus({"eval_return": normal(110, 50)}, {"eval_return": normal(100, 50)})
    level = 0.05 * 0.15  # of the second look
    textbook = 2 * (stats.norm.ppf(1 - level / 2) + stats.norm.ppf(0.8)) ** 2 / 0.2**2
    assert seeds_needed(row["policy_verdict"]) == approx(textbook, rel=0.03)


@pytest.mark.parametrize(
    ("baseline", "method", "verdict"),
    [(10, -10, SAME), (10, -30, "worse"), (10, -2, "yes"), (-10, -1, SAME), (-10, -20, "worse")],
)
def test_less_overestimation_needs_less_bias_and_less_error(versus, baseline, method, verdict):
    assert versus(agent(bias=(method, 1)), agent(bias=(baseline, 1)))["overestimation_verdict"] == verdict


def test_an_agent_that_always_fails_is_exposed(versus):
    row = versus(agent((9, 0.1)), agent())
    assert (row["variance_verdict"], row["policy_verdict"]) == ("yes", "worse")
    assert "mean return is worse" in row["variance_note"]


def test_a_diverged_seed_counts_as_the_worst_and_forbids_a_yes(versus):
    better = agent(bias=(2, 0.5), loss=0.2)
    whole, row = versus(better, agent()), versus(diverge(better, 1), agent())
    assert (row["seeds"], row["diverged"], row["mean"]) == (30, 1, whole["mean"])
    assert all(row[name] > whole[name] for name in ("bias", "abs_error", "loss"))
    assert seeds_needed(row["loss_verdict"]) > 30 and seeds_needed(row["overestimation_verdict"]) > 30
    assert "1 of 30 seeds diverged" in row["loss_note"]


@pytest.mark.parametrize(("loss", "count"), [(0.2, 15), (0.2, 30), (5, 1)])
def test_divergence_can_be_called_worse(versus, loss, count):
    assert versus(diverge(agent(loss=loss), count), agent())["loss_verdict"] == "worse"


@pytest.mark.parametrize("seeds", [1, 2, 3])
@pytest.mark.parametrize("other", [200, 9])
def test_a_few_seeds_prove_nothing(versus, seeds, other):
    row = versus({"eval_return": [other] * seeds}, {"eval_return": [200] * seeds})
    assert seeds_needed(row["policy_verdict"]) > seeds and seeds_needed(row["variance_verdict"]) > seeds
    assert row["overestimation_verdict"] == row["loss_verdict"] == ""


@pytest.mark.parametrize("score", [200, -6.1, 0])
@pytest.mark.parametrize(("seeds", "verdict"), [(10, "cannot tell, about 20 seeds needed"), (20, SAME)])
def test_seeds_without_spread(versus, score, seeds, verdict):
    row = versus({"eval_return": [score] * seeds}, {"eval_return": [score] * (seeds + 3)})
    assert row["policy_verdict"] == row["variance_verdict"] == verdict


def test_one_run_worked_by_hand():
    run = {"step": [1, 2, 3, 4, 5], "eval_return": [0, 10, 4, 12, 6], "eval_return_sd": 6, "eval_episodes": 2}
    metrics = pd.DataFrame(run).assign(env="e", method="m", seed=0)[::-1]
    row = summarise(metrics, Criteria(score_window=0.4)).iloc[0]
    assert list(row[["mean", "fluctuation", "drawdown", "evaluation_sd"]]) == approx([9, 14.5, 6, 3])
    assert row["return_margin"] == approx(0.05 * 6.4)


def test_evaluation_noise_is_told_apart_from_spread_between_seeds(versus):
    noisy = agent((100, 5)) | {"eval_return_sd": 8.0, "eval_episodes": 4}
    row = versus(noisy, agent())
    assert (row["sd"], row["evaluation_sd"], row["seed_sd"]) == approx((5, 4, 3))
    assert "Evaluation noise" in row["variance_note"]


def test_environments_are_compared_apart_and_in_order(study):
    first, second = study(["b", "a"], "Z", seeds=4), study(["b", "a", "c"], "A", seeds=7)
    together = summarise(pd.concat([first, second]), Criteria())
    apart = pd.concat([summarise(metrics, Criteria()) for metrics in (first, second)], ignore_index=True)
    pd.testing.assert_frame_equal(together, apart)
    assert list(together["method"]) == ["b", "a", "b", "a", "c"]
    assert set(together["baseline"]) == {"b"}


def test_unusable_metrics_are_refused_with_the_cause(study):
    for metrics, cause in [
        (study().drop(columns="seed"), "lack the columns seed"),
        (study()[:0], "no evaluations"),
        (study().assign(eval_return=np.nan), "finite eval_return"),
    ]:
        with pytest.raises(ValueError, match=cause):
            summarise(metrics, Criteria())
