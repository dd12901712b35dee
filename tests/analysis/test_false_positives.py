"""The error rates and the power of the verdicts, on fewer studies than benchmarks/verdicts.py simulates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import verdicts as simulated
from steadyq.analysis.looks import interim_levels, share_of_alpha
from steadyq.analysis.scores import Margins
from steadyq.config.options import Criteria

ALPHA = Criteria().alpha
scores = st.lists(st.sampled_from([0, 9, 10, 150, 190, 199, 200]), min_size=2, max_size=22).map(np.float64)


def within_alpha(rate, studies):
    return rate <= ALPHA + 2 * np.sqrt(ALPHA * (1 - ALPHA) / studies)


@pytest.mark.parametrize("shape", simulated.SHAPES)
@pytest.mark.parametrize(("question", "change"), [("policy", {}), ("variance", {"shift": 100})])
def test_equal_methods_are_rarely_called_different(shape, question, change):
    rates = [simulated.rate(question, simulated.pairs(shape, x, 60, **change)) for x in simulated.SIZES]
    assert within_alpha(np.mean(rates), 300)


def test_unequal_spreads_are_not_taken_for_unequal_means():
    rates = [simulated.rate("policy", simulated.pairs("normal", x, 60, stretch=3)) for x in simulated.SIZES]
    assert within_alpha(np.mean(rates), 300)
    assert within_alpha(simulated.rate("policy", simulated.pairs("ceiling", (30, 30), 100, stretch=3)), 100)


def test_adding_seeds_keeps_the_level():
    assert sum(map(share_of_alpha, range(1, 100_000))) == pytest.approx(1, rel=1e-5)
    samples = list(simulated.pairs("normal", (30, 30), 100))
    assert within_alpha(np.mean([simulated.following_the_advice("policy", *x) for x in samples]), 100)
    assert within_alpha(np.mean([simulated.with_auto_seeds(*x)[1] for x in samples]), 100)


def test_interim_levels_are_the_published_ones():
    """Linear spending of a two-sided 0.05 over five equal looks (Lan and DeMets 1983) has these bounds."""
    from scipy import stats

    bounds = stats.norm.isf(np.array(interim_levels((1, 2, 3, 4, 5), 0.05)) / 2)
    assert bounds == pytest.approx([2.58, 2.49, 2.41, 2.34, 2.28], abs=0.02)


@pytest.mark.parametrize(
    ("question", "env", "method", "seeds", "least"),
    [
        ("policy", "Acrobot-v1", "layernorm", 10, 0.7),
        ("policy", "MountainCar-v0", "combined", 4, 0.95),
        ("variance", "Acrobot-v1", "combined", 30, 0.6),
    ],
)
def test_true_differences_are_found(question, env, method, seeds, least):
    assert simulated.rate(question, simulated.resampled(env, method, seeds, 80)) >= least


@settings(max_examples=150)
@given(scores, scores, st.sampled_from([0, 5, 60]), st.sampled_from([1, 3]))
def test_a_verdict_and_its_interval_agree(x, y, margin, look):
    row = simulated.verdicts(x, y, Criteria(look=look), Margins(margin, 0, 1.25))
    with np.errstate(divide="ignore"):
        spreads = -np.log([row["sd_ratio_high"], row["sd_ratio_low"]])
    for said, (low, high), reach in (
        (row["policy_verdict"], (row["mean_difference_low"], row["mean_difference_high"]), margin),
        (row["variance_verdict"], spreads, np.log(1.25)),
    ):
        inside = -reach < low and high < reach
        implied = "no difference" if inside else "yes" if low > 0 else "worse" if high < 0 else "cannot tell"
        assert np.isnan(low) or said.startswith(implied)
