"""Test each method against the baseline on the report's questions."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from steadyq.analysis.looks import significance_level
from steadyq.analysis.scores import Margins
from steadyq.analysis.statistics import SEEDS_FOR_MEDIAN, compare_means, compare_spreads, holm
from steadyq.analysis.verdicts import UNSURE, Evidence, shown_intervals, verdict
from steadyq.config.options import Criteria

QUESTIONS = {
    "variance": "Less variance?",
    "overestimation": "Less overestimation?",
    "policy": "A better policy?",
    "loss": "A lower loss?",
}
SPEED = {"speed": "Solved sooner?"}  # asked of runs that stop when they are solved
MOSTLY_SOLVED = 0.9
CONTRASTS = {  # the summary's columns behind each verdict, and their labels
    "variance": {"sd_ratio": "SD ratio"},
    "overestimation": {"bias_difference": "Δ bias", "abs_error_difference": "Δ error"},
    "policy": {"mean_difference": "Δ return"},
    "loss": {"loss_ratio": "loss ratio"},
    "speed": {"steps_difference": "Δ steps"},
}

# A method's score, bias, abs_error, loss, diverged, and perhaps stopped and steps_used: one entry per seed.
Seeds = Mapping[str, np.ndarray]


def shown_questions(rows: Iterable[Mapping[Any, Any]]) -> dict[str, str]:
    """Runs that stop at one score hardly vary in it, so their speed takes the place of variance."""
    stopped = any(row.get("speed_verdict") for row in rows)
    return SPEED | {key: x for key, x in QUESTIONS.items() if key != "variance"} if stopped else QUESTIONS


def seeds_needed(row: Mapping[Any, Any]) -> int:
    """To settle the main question: that of speed, or else of the policy. 0 if it lacks none."""
    needed = re.match(rf"{UNSURE}, about (\d+)", row.get("speed_verdict") or row["policy_verdict"])
    return int(needed[1]) if needed else 0


def answer(methods: Mapping[str, Seeds], margins: Margins, criteria: Criteria) -> dict[str, dict[str, Any]]:
    """The summary's columns that compare each method with the first. Each question is a family of tests."""
    baseline, *others = methods
    level = significance_level(criteria, len(methods[baseline]["score"]))
    found = {
        name: _compare(methods[name], methods[baseline], margins, criteria.alpha, level / len(others))
        for name in others
    }
    columns: dict[str, dict[str, Any]] = {name: {} for name in others}
    for question in CONTRASTS:
        family = {name: tests[question] for name, tests in found.items() if question in tests}
        adjusted = holm(np.array([evidence.p for evidence in family.values()]))
        # Holm's method rejects exactly those tests that pass this level, so the intervals use it too.
        each = level / max(int(np.sum(adjusted > level)), 1)
        for (name, evidence), p in zip(family.items(), adjusted.tolist(), strict=True):
            said = verdict(evidence, each, len(family), criteria)
            columns[name] |= {f"{question}_verdict": said, f"{question}_p_holm": p}
            columns[name] |= _contrasts(evidence, each, criteria)
    return columns


def _compare(
    method: Seeds, baseline: Seeds, margins: Margins, alpha: float, level: float
) -> dict[str, Evidence]:
    def measured(name: str) -> list[np.ndarray]:
        return [seeds[name][~np.isnan(seeds[name])] for seeds in (method, baseline)]

    def seed_count(*names: str) -> int:
        return min(len(sample) for name in names for sample in measured(name))

    means, log_margin = partial(compare_means, alpha=alpha, level=level), math.log(margins.ratio)
    spread = -compare_spreads(method["score"], baseline["score"], alpha, level)
    score = means(method["score"], baseline["score"])
    seeds = seed_count("score")
    evidence = {
        "variance": Evidence((spread,), log_margin, seeds, {"sd_ratio": spread}, SEEDS_FOR_MEDIAN),
        "policy": Evidence((score,), margins.returns, seeds, {"mean_difference": score}),
    }
    solved = [seeds["stopped"].mean() for seeds in (method, baseline) if "stopped" in seeds]
    if sum(solved) > 0:  # neither is NaN, and a run was solved
        sooner = -means(method["steps_used"], baseline["steps_used"])
        # Runs that are not solved all use the same steps, which is no sign that they are equally fast.
        margin = margins.steps if min(solved) >= MOSTLY_SOLVED else 0.0
        evidence["speed"] = Evidence((sooner,), margin, seeds, {"steps_difference": sooner})
    if seeds := seed_count("bias", "abs_error"):
        biases, error = measured("bias"), -means(*measured("abs_error"))
        excess = bias = -means(*biases)
        if min(map(np.mean, biases)) <= 0:  # A negative mean bias counts as zero overestimation.
            excess = -means(*map(_with_nonnegative_mean, biases))
        shown = {"bias_difference": bias, "abs_error_difference": error}
        evidence["overestimation"] = Evidence((excess, error), margins.values, seeds, shown)
    if seeds := seed_count("loss"):
        loss = -means(*(np.log(x.clip(min=np.finfo(float).tiny)) for x in measured("loss")))  # It can be 0.
        evidence["loss"] = Evidence((loss,), log_margin, seeds, {"loss_ratio": loss})

    if method["diverged"].mean() > baseline["diverged"].mean():
        # The values of diverged seeds are unknown, so these verdicts can only be "worse" or "cannot tell".
        survival = -means(method["diverged"] * 1.0, baseline["diverged"] * 1.0)
        for key in evidence.keys() & {"overestimation", "loss"}:
            before = evidence[key]
            gains = () if before.within_margin(level) else before.gains
            unknown = {name: replace(x, standard_error=math.nan) for name, x in before.shown.items()}
            evidence[key] = replace(before, gains=(survival, *gains), margin=0.0, shown=unknown)
    return evidence


def _with_nonnegative_mean(biases: np.ndarray) -> np.ndarray:
    """Shift the biases so that their mean is at least zero. Equal negative biases become exactly zero."""
    shifted = biases - biases[0]
    return biases if biases.mean() > 0 else shifted - shifted.mean()


def _contrasts(evidence: Evidence, level: float, criteria: Criteria) -> dict[str, float]:
    """From gains to the method's differences from the baseline, or its ratios to it."""
    columns: dict[str, float] = {}
    for name, interval in shown_intervals(evidence, level, criteria).items():
        numbers = np.array([evidence.shown[name].estimate, *interval])
        numbers = numbers if name == "mean_difference" else 0 - numbers[[0, 2, 1]]
        with np.errstate(over="ignore"):  # With two seeds, the interval can overflow to infinity.
            estimate, low, high = np.exp(numbers) if name.endswith("ratio") else numbers
        columns |= {name: estimate, f"{name}_low": low, f"{name}_high": high}
        columns[f"{name}_p"] = evidence.shown[name].p
    return columns
