"""Estimates and tests on arrays that hold one number per seed.

This module avoids scipy.stats, whose import alone slows a small report by a fifth, and whose permutation
test is slower. benchmarks/statistics_cost.py measures both.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np
import scipy  # Submodules load on first use, so importing this module stays fast.

RESAMPLES, MAX_PERMUTATIONS = 2_000, 1_000_000
ROUNDING = 1e-12  # Relative differences below this are rounding errors.
# Cornish and Fisher's correction of a critical value z is (2z² + 1) / 6 times the skewness, and z is near 2.
SKEWNESS_SHIFT = 1.5
SEEDS_FOR_MEDIAN = 3  # Centring uses up seeds. With 2, six seeds at a ceiling gave 7% false positives.
BATCH_ELEMENTS = 1_000_000  # Limits the memory that resampling uses.

Statistic = Callable[[np.ndarray], np.ndarray]
TestStatistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Difference:
    """The estimated difference of two samples, and a two-sided test against 0."""

    estimate: float
    centre: float = math.nan  # of its interval
    standard_error: float = math.nan
    dof: float = 1.0
    z: float = 0.0  # the strength of the evidence, which grows with the root of the number of seeds
    p: float = 1.0

    def __neg__(self) -> Difference:
        return replace(self, estimate=-self.estimate, centre=-self.centre)

    def interval(self, level: float) -> tuple[float, float]:
        """The differences that the test does not reject at `level`. It excludes 0 only if p ≤ level."""
        if math.isnan(self.standard_error):
            return math.nan, math.nan
        half_width = float(scipy.special.stdtrit(self.dof, 1 - level / 2)) * self.standard_error
        ends = [self.centre - half_width, self.centre + half_width, self.estimate]
        if self.p > level:
            ends.append(0.0)
        return min(ends), max(ends)


def mean(x: np.ndarray) -> np.ndarray:
    return x.mean(axis=-1)


def iqm(x: np.ndarray) -> np.ndarray:
    """The interquartile mean: the mean of the middle 50% of the values."""
    size = x.shape[-1]
    return mean(np.sort(x)[..., size // 4 : size - size // 4])


def sd(x: np.ndarray) -> float:
    # Shifting first makes the SD of equal values exactly zero.
    return float(np.std(x - x[0], ddof=1)) if len(x) > 1 else math.nan


def probability_of_improvement(x: np.ndarray, y: np.ndarray) -> float:
    """The share of pairs in which x beats y, ties counting half."""
    y = np.sort(y)
    return float(np.mean(y.searchsorted(x, "left") + y.searchsorted(x, "right")) / (2 * len(y)))


def pooled_iqm(strata: Sequence[np.ndarray]) -> np.ndarray:
    """The IQM of all samples together. Each sample has the same total weight, whatever its size."""
    pooled = np.concatenate(strata, axis=-1)
    size, order = pooled.shape[-1], pooled.argsort()
    weights = np.concatenate([np.full(x.shape[-1], 1 / x.shape[-1] / len(strata)) for x in strata])[order]
    cut = size // 4 / size
    kept = np.diff(weights.cumsum(-1).clip(cut, 1 - cut), prepend=cut)
    return (kept * np.take_along_axis(pooled, order, -1)).sum(-1) / (1 - 2 * cut)


def bootstrap_interval(x: np.ndarray, statistic: Statistic, alpha: float) -> tuple[float, float]:
    return stratified_interval([x], lambda strata: statistic(strata[0]), alpha)


def stratified_interval(
    strata: Sequence[np.ndarray], statistic: Callable[[Sequence[np.ndarray]], np.ndarray], alpha: float
) -> tuple[float, float]:
    """A stratified percentile bootstrap: each sample is resampled separately."""
    if min(map(len, strata)) < 2:
        return math.nan, math.nan
    rng = np.random.default_rng(0)
    replicates = [
        statistic([rng.choice(np.sort(x), (rows, len(x))) for x in strata])
        for rows in _batch_sizes(sum(map(len, strata)))
    ]
    low, high = np.quantile(np.concatenate(replicates), [alpha / 2, 1 - alpha / 2])
    return float(low), float(high)


def exceeds(x: float, y: float) -> bool:
    """Whether x > y by more than rounding, so that ties do not depend on the units."""
    return x > y and not math.isclose(x, y, rel_tol=1e-9)


def compare_means(x: np.ndarray, y: np.ndarray, alpha: float, level: float = 1.0) -> Difference:
    """Welch's test of mean(x) − mean(y), corrected for skewness and checked by permutation.

    The check is made where p ≤ `alpha`, with enough splits to reach a p-value of `level`.
    """
    estimate = float(mean(x - y[0]) - mean(y - y[0]))
    if abs(estimate) <= ROUNDING * mean(np.abs(x)):
        estimate = 0.0
    if min(len(x), len(y)) < 2:
        return Difference(estimate)
    sizes = np.array([len(x), len(y)])
    variances = np.array([sd(x), sd(y)]) ** 2 / sizes
    shares = variances / variances.sum() if variances.any() else np.full(2, 0.5)
    error, dof = math.sqrt(variances.sum()), 1 / float(np.sum(shares**2 / (sizes - 1)))
    # A few failed seeds lower a mean and raise its standard error together, which skews Welch's t.
    third_moments = [mean(((s - mean(s)) / error) ** 3) / len(s) ** 2 if sd(s) else 0.0 for s in (x, y)]
    shift = SKEWNESS_SHIFT * float(third_moments[0] - third_moments[1])
    t = float(_welch_t(x, y))
    found = Difference(estimate, estimate + shift * error, error, dof, abs(t), _t_test(t + shift, dof))
    if found.p > alpha:
        return found
    splits = np.abs(_permuted(_welch_t, x, y, max(level, found.p)))
    return _checked(found, _share_at_least(abs(t), splits), smallest_p(len(x), len(y)))


def compare_spreads(x: np.ndarray, y: np.ndarray, alpha: float, level: float = 1.0) -> Difference:
    """The log of SD(x) / SD(y), tested as in `compare_means`. Outliers widen its standard error."""
    if min(len(x), len(y)) < 2:
        return Difference(math.nan)
    if sd(x) == sd(y) == 0:
        return Difference(0.0, 0.0, 0.0)
    if sd(x) and sd(y):
        estimate = 0.0 if math.isclose(sd(x), sd(y)) else math.log(sd(x) / sd(y))
        error, dof = math.sqrt(_log_sd_variance(x) + _log_sd_variance(y)), len(x) + len(y) - 2
        found = Difference(
            estimate, estimate, error, dof, abs(estimate) / error, _t_test(estimate / error, dof)
        )
    else:
        found = Difference(math.copysign(math.inf, sd(x) - sd(y)), z=math.inf, p=0.0)
    if found.p > alpha:
        return found
    x, y = x - np.median(x), y - np.median(y)  # so that a difference of means is not taken for spread
    sign = math.copysign(1, found.estimate)
    splits = sign * _permuted(_variance_share, x, y, max(level, found.p) / 2)
    p = 2 * _share_at_least(sign * float(_variance_share(x, y)), splits)
    return _checked(found, p, smallest_p(*(max(len(s) - SEEDS_FOR_MEDIAN, 0) for s in (x, y))))


def binomial_interval(successes: int, trials: int, alpha: float) -> tuple[float, float]:
    """Clopper and Pearson's exact interval."""
    failures, inverse = trials - successes, scipy.special.betaincinv
    low = float(inverse(successes, failures + 1, alpha / 2)) if successes else 0.0
    return low, float(inverse(successes + 1, failures, 1 - alpha / 2)) if failures else 1.0


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p-values with Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def smallest_p(n: int, m: int) -> float:
    """The smallest p-value that a two-sided permutation test can give with these sample sizes."""
    return min((2 if n == m else 1) / math.comb(n + m, n), 1.0)


def _log_sd_variance(sample: np.ndarray) -> float:
    size = len(sample)
    # Small samples underestimate kurtosis, so it is taken about the median and is at least 3 (normal).
    kurtosis = max(float(mean(((sample - np.median(sample)) / sample.std()) ** 4)), 3)
    return (kurtosis - (size - 3) / size) / (4 * (size - 1))


def _t_test(t: float, dof: float) -> float:
    return float(2 * scipy.special.stdtr(dof, -abs(t)))


def _checked(found: Difference, permutation_p: float, smallest: float) -> Difference:
    """The t distribution gives p-values that are too small for a few seeds with bimodal scores."""
    p = min(max(found.p, permutation_p, smallest), 1.0)
    z = -float(scipy.special.ndtri(p / 2)) if exceeds(p, max(found.p, smallest)) else found.z
    return replace(found, z=z, p=p)


def _permuted(statistic: TestStatistic, x: np.ndarray, y: np.ndarray, level: float) -> np.ndarray:
    """The statistic of every split of the seeds or, if they are many, of the true one and random ones."""
    pooled = np.sort(np.concatenate([x, y]))  # Sorting makes the result independent of the seeds' order.
    # n random splits give no p-value below 1 / (n + 1), so a strict level needs more of them.
    count = int(np.clip(4 / level, RESAMPLES, MAX_PERMUTATIONS))

    def of_splits(splits: np.ndarray) -> np.ndarray:
        return statistic(splits[:, : len(x)], splits[:, len(x) :])

    if math.comb(len(pooled), len(x)) <= count:
        return of_splits(pooled[_all_splits(len(pooled), len(x))])
    rng = np.random.default_rng(1)
    batches = (rng.permuted(np.tile(pooled, (rows, 1)), axis=1) for rows in _batch_sizes(len(pooled), count))
    return np.concatenate([[statistic(x, y)], *map(of_splits, batches)])


@lru_cache(maxsize=4)
def _all_splits(size: int, first_size: int) -> np.ndarray:
    indices = set(range(size))
    return np.array([[*first, *indices.difference(first)] for first in combinations(indices, first_size)])


def _share_at_least(observed: float, splits: np.ndarray) -> float:
    return float(np.mean(splits >= observed - 1e-6 * abs(observed)))


def _batch_sizes(width: int, count: int = RESAMPLES) -> list[int]:
    rows = max(BATCH_ELEMENTS // width, 1)
    return [min(rows, count - done) for done in range(0, count, rows)]


def _welch_t(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    error = np.sqrt(x.var(axis=-1) / (x.shape[-1] - 1) + y.var(axis=-1) / (y.shape[-1] - 1))
    # The floor keeps t finite for constant samples, and keeps rounding errors from being significant.
    floor = 1e-9 * (np.abs(mean(x)) + np.abs(mean(y))) + 1e-100
    return (mean(x) - mean(y)) / np.maximum(error, floor)


def _variance_share(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """It rises with the ratio of the SDs, and stays finite."""
    first, second = x.var(axis=-1, ddof=1), y.var(axis=-1, ddof=1)
    return (first - second) / np.maximum(first + second, np.finfo(float).tiny)
