import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from steadyq.analysis import statistics
from steadyq.analysis.statistics import compare_means, compare_spreads

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
samples = st.lists(st.integers(-50, 50), min_size=3, max_size=7).map(lambda x: np.array(x, float))
NO_PERMUTATION = 1e-12


def test_hand_worked_values():
    assert statistics.iqm(np.array([100, 1, 2, 3, 4, 5, 6, 7])) == 4.5
    assert statistics.probability_of_improvement(np.array([2, 3]), np.array([2, 1])) == 0.875
    assert statistics.holm(np.array([0.04, 0.01, 0.03, 0.6])) == approx([0.09, 0.04, 0.09, 0.6])
    assert statistics.sd(np.full(7, 0.1)) == 0


def test_the_sd_ratio_of_a_sample_and_its_triple():
    x = np.arange(1.0, 11)
    spread, error = compare_spreads(3 * x, x, NO_PERMUTATION), math.sqrt(2 * (3 - 0.7) / 36)
    assert (spread.estimate, spread.standard_error) == approx((math.log(3), error))
    assert spread.p == approx(2 * stats.t.sf(math.log(3) / error, 18))


@pytest.mark.parametrize(("solved", "seeds"), [(0, 10), (9, 10), (10, 10), (1, 1), (37, 100)])
def test_the_binomial_interval_is_scipys_exact_one(solved, seeds):
    exact = stats.binomtest(solved, seeds).proportion_ci(0.95, "exact")
    assert statistics.binomial_interval(solved, seeds, 0.05) == approx(tuple(exact), abs=1e-9)


def test_failed_seeds_shift_the_interval_by_the_skewness_of_the_difference():
    x, y = np.full(10, 500.0), np.array([500.0] * 7 + [400, 300, 100])
    means, skewness = compare_means(x, y, NO_PERMUTATION), -stats.moment(y, 3) / 100 / stats.sem(y) ** 3
    assert means.centre == approx(70 + 1.5 * skewness * stats.sem(y)) and skewness > 0


@pytest.mark.parametrize("sizes", [(3, 3), (5, 12), (40, 31)])
def test_agreement_with_scipy(sizes):
    rng = np.random.default_rng(1)
    x, y = rng.normal(0.3, 1.5, sizes[0]), rng.normal(0, 1, sizes[1])
    x, y = np.append(x, 2 * x.mean() - x), np.append(y, -y)  # without skewness, the test is Welch's
    welch = stats.ttest_ind(x, y, equal_var=False)
    assert compare_means(x, y, NO_PERMUTATION).p == approx(welch.pvalue)
    means = compare_means(x, y, 0.1)
    assert means.interval(0.1) == approx(tuple(welch.confidence_interval(0.9)))


def test_a_significant_t_test_is_held_to_the_exact_permutation_test():
    x, y = np.array([200, 199.5, 200, 199]), np.array([200, 20, 31, 199.7, 25, 22, 198, 28])
    exact = stats.permutation_test(
        (x, y), lambda x, y: abs(stats.ttest_ind(x, y, equal_var=False).statistic), alternative="greater"
    )
    assert stats.ttest_ind(x, y, equal_var=False).pvalue < exact.pvalue
    assert compare_means(x, y, 0.05).p == approx(exact.pvalue)


def test_the_observed_split_counts_once():
    x = np.arange(30.0)
    assert compare_means(x + 100, x, 0.05).p == 1 / 2001
    assert compare_means(x[:5] + 100, x[:5], 0.05).p == approx(2 / math.comb(10, 5))


def test_bootstrap_interval_agrees_with_scipy_when_drawn_in_batches():
    x = np.random.default_rng(2).exponential(size=700)
    theirs = stats.bootstrap((x,), np.mean, n_resamples=2000, method="percentile", rng=0).confidence_interval
    assert statistics.bootstrap_interval(x, statistics.mean, 0.05) == approx(tuple(theirs), abs=0.01)


@pytest.mark.parametrize("shape", ["normal", "exponential"])
def test_the_sd_ratio_interval_covers_the_true_ratio(shape):
    draws = getattr(np.random.default_rng(3), shape)(size=(400, 2, 30))
    intervals = [compare_spreads(2 * x, y, NO_PERMUTATION).interval(0.05) for x, y in draws]
    assert np.mean([low < math.log(2) < high for low, high in intervals]) > 0.9


@quick
@given(samples, samples)
def test_ranks_agree_with_scipy(x, y):
    wins = stats.mannwhitneyu(x, y, method="exact").statistic
    assert statistics.probability_of_improvement(x, y) == approx(wins / (len(x) * len(y)))
    assert statistics.iqm(x) == approx(stats.trim_mean(x, 0.25))


@quick
@given(samples, samples, st.sampled_from([compare_means, compare_spreads]))
def test_tests_ignore_units_and_the_order_of_seeds(x, y, compare):
    assert compare(8 * x[::-1] - 64, 8 * y - 64, 0.05).p == approx(compare(x, y, 0.05).p, abs=1e-6)


@quick
@given(st.lists(st.floats(0, 1), min_size=1, max_size=9).map(np.array))
def test_holm_lies_between_no_correction_and_bonferroni(p):
    adjusted = statistics.holm(p)
    assert np.all(p <= adjusted) and np.all(adjusted <= len(p) * p)
    assert np.all(np.diff(adjusted[np.argsort(p)]) >= 0)
