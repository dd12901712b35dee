"""Did it work? One method's seeds beside random play and the return that counts as solved."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from steadyq.analysis.statistics import ROUNDING, binomial_interval

RISING, LEVEL, FALLING = "rising", "level", "falling"
TRUSTED, TOO_HIGH, TOO_LOW = "trusted", "too high", "too low"
SURE = 2  # standard errors
TREND = 0.15  # of the gain so far, from one fifth of the run to the last
NEARLY_SOLVED = 0.9  # of the way from random play
TRUSTED_BIAS = 0.1  # of the true values
BIAS_EPISODES = 10  # of each evaluation


@dataclass(frozen=True)
class Outcome:
    """What is unknown is NaN, so that every comparison with it is false."""

    seeds: pd.DataFrame  # the rows of `seed_scores`
    solved_at: float

    def mean(self, name: str) -> float:
        return float(self.seeds[name].mean())

    def noise(self, variances: pd.Series) -> float:
        """The standard error of a mean over the seeds, from the episodes' noise alone."""
        return math.sqrt(variances.mean() / len(variances))

    @cached_property
    def floor(self) -> pd.Series:
        """Random play's return or, where that was not measured, each run's lowest."""
        return (
            self.seeds["random_return"]
            .where(pd.isna, self.mean("random_return"))
            .fillna(self.seeds["trough"])
        )

    @cached_property
    def gain(self) -> float:
        return self.mean("score") - self.mean("random_return")

    @cached_property
    def gain_error(self) -> float:
        error = self.noise(self.seeds["noise_variance"] + self.seeds["random_return_se"] ** 2)
        # A single episode shows no noise, but the differences between seeds include it.
        between_seeds = self.seeds["score"].sub(self.seeds["random_return"]).std() / len(self.seeds) ** 0.5
        return float(between_seeds) if math.isnan(error) else error

    @cached_property
    def way_to_solved(self) -> float:
        return self.solved_at - float(self.floor.mean())

    @cached_property
    def solved(self) -> pd.Series:
        """Whether each final policy is, by its last evaluation or by the episodes that stopped its run."""
        reached = self.seeds["final"] >= self.solved_at - ROUNDING * abs(self.solved_at)
        return reached & (self.seeds["stopped"] != 0)

    @cached_property
    def shortfall(self) -> float:
        """How far the final policies are from nearly solved, beyond what noise explains."""
        enough = self.solved_at - (1 - NEARLY_SOLVED) * abs(self.way_to_solved)
        return enough - self.mean("final") - SURE * self.noise(self.seeds["tenth_variance"])

    @cached_property
    def trend(self) -> str:
        rises = self.seeds["rise"]
        if rises.isna().any() or self.seeds["stopped"].eq(1).any():
            return ""
        error = np.nanmax([self.noise(self.seeds["tenth_variance"]), rises.sem()])
        least = max(SURE * error, TREND * (self.seeds["peak"] - self.floor).abs().mean())
        return RISING if rises.mean() > least else FALLING if rises.mean() < -least else LEVEL

    @cached_property
    def q_values(self) -> str:
        bias, episodes = self.mean("bias"), BIAS_EPISODES * self.seeds["evaluations"].sum()
        allowed = TRUSTED_BIAS * self.mean("true_value") + SURE * self.mean("abs_error") / math.sqrt(episodes)
        if math.isnan(bias + allowed):
            return ""
        return TRUSTED if abs(bias) <= allowed else TOO_HIGH if bias > 0 else TOO_LOW

    def columns(self, alpha: float) -> dict[str, Any]:
        row: dict[str, Any] = {name: self.mean(name) for name in ("start_return", "random_return")}
        row |= {"above_random": self.gain, "trend": self.trend, "q_values": self.q_values}
        if not math.isnan(self.solved_at):
            low, high = binomial_interval(count := int(self.solved.sum()), len(self.seeds), alpha)
            row |= {
                "solved_at": self.solved_at,
                "solved_seeds": count,
                "solved_low": low,
                "solved_high": high,
            }
        if self.seeds["stopped"].notna().all():
            # The median of Kaplan and Meier, since the runs that are not solved all end together.
            median = self.seeds["steps_to_solve"].quantile(0.5, interpolation="lower")
            row |= {"steps_used": self.mean("steps_used"), "steps_to_solve": median}
        return row
