"""What went wrong with a method's runs. benchmarks/diagnoses.py measures the hits and the false alarms."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadyq.analysis.outcome import RISING, SURE, Outcome

SOME_SEEDS = 0.25  # the share that must have a seed's own trouble
VERY_SURE = 3.5  # standard errors, where the most extreme of several numbers is tested
COLLAPSE = 0.5  # of the way from the peak back to random play
LAG = 0.5  # of the best seed's gain
FEWEST_EPISODES = 10
OVERFITTING = 1.5  # times the replay's loss, on steps that have not been fitted
HELD_OUT_GAP = 0.3  # of the gain in training
HISTORY_GAIN = 0.3
LARGE_ERROR = 0.25  # of the true values
NO_GAIN_SD, NO_GAIN_SHARE = 0.25, 0.05  # of an episode's SD, and of the way to solved


def diagnose(outcome: Outcome, settings: Mapping[str, Any], ceiling: float) -> Iterator[str]:
    """The names of the troubles, the most basic first. A method that is nearly solved has none."""
    if outcome.shortfall <= 0 and not _too_noisy(outcome):
        return
    unrewarded = _saw_no_reward(outcome, ceiling)
    if lacks_reward := unrewarded.mean() >= SOME_SEEDS:
        yield "no-reward"
        if unrewarded.all():
            return
    causes = {
        "collapsed": (_collapsed(outcome) & ~unrewarded).mean() >= SOME_SEEDS,
        "memory": _needs_memory(outcome),
        "overfits-replay": settings.get("replay") and _overfits_replay(outcome),
        "overfits-conditions": settings.get("eval_env_kwargs") and _overfits_conditions(outcome),
    }
    yield from (name for name, applies in causes.items() if applies)
    if _too_noisy(outcome):
        yield "few-episodes"
    elif outcome.trend == RISING:
        yield "rising"
    elif not (causes["collapsed"] or lacks_reward) and outcome.gain <= _least_gain(outcome):
        yield "random"
    elif not any(causes.values()) and not unrewarded.any():
        if outcome.shortfall > 0:
            yield "unsolved"
        elif _lag_behind(outcome).mean() >= SOME_SEEDS:
            yield "uneven"


def _saw_no_reward(outcome: Outcome, ceiling: float) -> pd.Series:
    """Every step and episode paid the same, or none paid the positive reward that the task must have."""
    seeds = outcome.seeds
    differ = (seeds["train_range"] > 0) | ((seeds["train_return"] - seeds["random_return"]).abs() > 0)
    constant = (seeds["reward_min"] == seeds["reward_max"]) & ~differ & ~(seeds["random_return_se"] > 0)
    return constant | ((seeds["reward_max"] <= 0) & (outcome.solved_at > 0 or ceiling > 0))


def _collapsed(outcome: Outcome) -> pd.Series:
    seeds, least = outcome.seeds, VERY_SURE * np.sqrt(2 * outcome.seeds["tenth_variance"])
    height, drop = seeds["peak"] - outcome.floor, seeds["peak"] - seeds["last_tenth"]
    had_learned = height > least + VERY_SURE * outcome.noise(seeds["random_return_se"].fillna(0) ** 2)
    had_learned &= ~(height < outcome.way_to_solved / 4)
    return had_learned & (drop > least) & (drop > COLLAPSE * height)


def _needs_memory(outcome: Outcome) -> bool:
    """Hidden state matters only if the returns cannot be predicted without it."""
    values_are_right = outcome.mean("abs_error") < LARGE_ERROR * outcome.mean("true_value")
    return outcome.mean("history_gain") > HISTORY_GAIN and not values_are_right


def _overfits_replay(outcome: Outcome) -> bool:
    """Small errors also rise when the agent reaches new states, and huge ones when Q runs away."""
    seeds, ratios = outcome.seeds, outcome.seeds["overfitting"]
    relative_error = np.sqrt(seeds["recent_loss"]) / seeds["true_value"]
    return bool(ratios.mask((relative_error < 0.05) | (relative_error > 100), 1).median() > OVERFITTING)


def _overfits_conditions(outcome: Outcome) -> bool:
    gap = outcome.mean("train_return") - outcome.mean("score")
    return gap > VERY_SURE * outcome.gain_error and gap > HELD_OUT_GAP * abs(gap + outcome.gain)


def _lag_behind(outcome: Outcome) -> pd.Series:
    """A learning rate that falls to 0 flattens any curve, but the seeds of a short run end far apart."""
    scores = outcome.seeds["score"]
    gap, least = scores.max() - scores, VERY_SURE * math.sqrt(2 * outcome.mean("noise_variance"))
    return (gap > least) & (gap > LAG * (scores.max() - outcome.mean("random_return")))


def _least_gain(outcome: Outcome) -> float:
    return float(np.fmax(SURE * outcome.gain_error, NO_GAIN_SHARE * outcome.way_to_solved))


def _too_noisy(outcome: Outcome) -> bool:
    """The episodes rule out neither that it is no better than random play, nor that it is much better."""
    if math.isnan(outcome.gain):
        return False
    if outcome.seeds["episodes"].sum() < FEWEST_EPISODES and outcome.mean("episode_sd") != 0:
        return not abs(outcome.gain) > VERY_SURE * outcome.gain_error
    reach = SURE * outcome.gain_error
    much = np.fmax(NO_GAIN_SD * outcome.mean("episode_sd"), outcome.way_to_solved / 2)
    return not (outcome.gain > reach or outcome.gain + reach <= np.nan_to_num(much))
