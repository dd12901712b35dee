"""Turn a question's tests into one of the four verdicts, and estimate how many seeds are needed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np
import scipy

from steadyq.analysis.looks import share_of_alpha
from steadyq.analysis.statistics import Difference, exceeds, smallest_p
from steadyq.config.options import Criteria

YES, WORSE, SAME, UNSURE = "yes", "worse", "no difference that matters", "cannot tell"
POWER = 0.8
PILOT_SEEDS = 10  # Suggested when there are too few seeds for a power calculation.


@dataclass(frozen=True)
class Evidence:
    """The tests for one question. A positive gain means that the method beats the baseline.

    "Yes" needs every gain to be positive, and "worse" needs any to be negative.
    """

    gains: tuple[Difference, ...]
    margin: float
    seeds: int
    shown: Mapping[str, Difference]  # the gains that the summary reports, by column
    spare_seeds: int = 0  # how many more than a test of means it needs for its smallest p-value

    @property
    def estimate(self) -> float:
        return min(gain.estimate for gain in self.gains)

    @property
    def deciding(self) -> Difference:
        if losses := [gain for gain in self.gains if gain.estimate < 0]:
            return min(losses, key=lambda gain: gain.p)
        return max(self.gains, key=lambda gain: gain.p)

    @property
    def p(self) -> float:
        """Each gain is a chance to find a loss, so that p-value has Bonferroni's correction."""
        return min(self.deciding.p * (len(self.gains) if self.estimate < 0 else 1), 1.0)

    def interval(self, level: float, gain: Difference | None = None) -> tuple[float, float]:
        """That of one gain, or else of the smallest."""
        each = [gain] if gain else self.gains
        low = np.min([x.interval(level)[0] for x in each])
        return float(low), float(np.min([x.interval(level / len(self.gains))[1] for x in each]))

    def within_margin(self, level: float) -> bool:
        low, high = self.interval(level)
        return exceeds(self.margin, -low) and exceeds(self.margin, high)


def verdict(evidence: Evidence, level: float, tests: int, criteria: Criteria) -> str:
    """`level` is what Holm's correction leaves for each of a family of `tests`."""
    if evidence.within_margin(level):
        fewest = _min_seeds_for_equivalence(criteria)
        return SAME if evidence.seeds >= fewest else f"{UNSURE}, about {fewest} seeds needed"
    if evidence.p <= level:
        return YES if evidence.estimate > 0 else WORSE
    return f"{UNSURE}, about {_seeds_needed(evidence, level, tests, criteria)} seeds needed"


def shown_intervals(evidence: Evidence, level: float, criteria: Criteria) -> dict[str, tuple[float, float]]:
    """With too few seeds to call a difference small, the intervals allow for one more seed that fails."""
    intervals = {name: evidence.interval(level, gain) for name, gain in evidence.shown.items()}
    shortage = _min_seeds_for_equivalence(criteria) / evidence.seeds
    if shortage <= 1 or not evidence.within_margin(level):
        return intervals
    reach = evidence.margin * shortage
    return {name: (min(low, -reach), max(high, reach)) for name, (low, high) in intervals.items()}


def _min_seeds_for_equivalence(criteria: Criteria) -> int:
    """With fewer seeds than this, one more seed that fails would move the mean by more than the margin."""
    return max(math.ceil(1 / criteria.margin), 3)


def _seeds_needed(evidence: Evidence, level: float, tests: int, criteria: Criteria) -> int:
    """The seeds per method that would probably give a verdict, if the current estimates are right."""
    next_level = criteria.alpha * share_of_alpha(criteria.next_look) / tests
    for_equivalence = _seeds_for_equivalence(evidence, level, next_level)
    needed = min(
        _seeds_for_difference(evidence, next_level),
        max(for_equivalence, _min_seeds_for_equivalence(criteria)),
    )
    if evidence.seeds < 3 or math.isinf(needed):
        needed = max(PILOT_SEEDS, 2 * evidence.seeds)
    needed = math.ceil(max(needed, 1.2 * evidence.seeds))
    unit = 10 ** max(len(str(needed)) - 2, 0)  # The estimate is rough, so round it up to two digits.
    return math.ceil(needed / unit) * unit


def _seeds_for_difference(evidence: Evidence, level: float) -> float:
    if evidence.deciding.z < 1e-3:
        return math.inf
    minimum = next(seeds for seeds in count(2) if smallest_p(seeds, seeds) <= level) + evidence.spare_seeds
    return max(evidence.seeds * (_z_for_power(level) / evidence.deciding.z) ** 2, minimum)


def _seeds_for_equivalence(evidence: Evidence, level: float, next_level: float) -> float:
    low, high = evidence.interval(level)
    if not exceeds(evidence.margin, abs(evidence.estimate)) or math.isnan(low):
        return math.inf
    error = (high - low) / 2 / scipy.special.ndtri(1 - level / 2)
    return (
        evidence.seeds * (error * _z_for_power(next_level) / (evidence.margin - abs(evidence.estimate))) ** 2
    )


def _z_for_power(level: float) -> float:
    return float(scipy.special.ndtri([1 - level / 2, POWER]).sum())
