"""The significance level of each look at results that grow by further seeds."""

from functools import cache

import numpy as np
import scipy

from steadyq.config.options import Criteria
from steadyq.config.seeds import auto_totals

PATHS = 400_000


def share_of_alpha(look: int) -> float:
    """Most studies end at their first look. The shares add up to 1 however many looks follow."""
    return {1: 0.8, 2: 0.15}.get(look) or 0.05 / ((look - 1) * (look - 2))


def significance_level(criteria: Criteria, seeds: int) -> float:
    """`--seeds auto` counts as two looks, whose shares of alpha it spends over its interim tests."""
    level = criteria.alpha * sum(map(share_of_alpha, range(criteria.look, criteria.next_look)))
    if criteria.max_seeds is None:
        return level
    totals = auto_totals(criteria.max_seeds)
    return interim_levels(totals, level)[np.searchsorted(totals[:-1], seeds)]


@cache
def interim_levels(totals: tuple[int, ...], level: float) -> list[float]:
    """Spend `level` in proportion to the seeds (Lan and DeMets 1983), by simulating z under the null.

    Tests of growing samples are correlated, so the levels can add up to more than `level`.
    """
    rng, sums, levels = np.random.default_rng(0), np.zeros(PATHS), []
    for total, added in zip(totals, np.diff(totals, prepend=0), strict=True):
        spent = level * added / totals[-1]
        sums += np.sqrt(added) * rng.standard_normal(len(sums))
        z = np.abs(sums) / np.sqrt(total)
        crossing = int(spent * PATHS)
        boundary = np.partition(z, -1 - crossing)[-1 - crossing]
        # With too few crossings to simulate, the level that is spent is itself a safe one.
        levels.append(max(float(2 * scipy.special.ndtr(-boundary)) * (crossing >= 20), spent))
        sums = sums[z <= boundary]
    return levels
