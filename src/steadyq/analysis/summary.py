"""One row of statistics and verdicts for each environment and method."""

import math
from typing import Any

import numpy as np
import pandas as pd

from steadyq.analysis import statistics
from steadyq.analysis.context import Context
from steadyq.analysis.diagnoses import diagnose
from steadyq.analysis.looks import significance_level
from steadyq.analysis.outcome import Outcome
from steadyq.analysis.questions import QUESTIONS, answer
from steadyq.analysis.scores import extra_metrics, margins, seed_scores, split, tidy
from steadyq.analysis.statistics import ROUNDING, exceeds
from steadyq.analysis.verdicts import WORSE, YES
from steadyq.config.options import Criteria

TESTED = ["score", "bias", "abs_error", "loss", "diverged", "stopped", "steps_used"]
DIFFERENCES = ["mean_difference", "sd_ratio", "bias_difference", "abs_error_difference", "loss_ratio"]
COLUMNS = [
    *["env", "method", "baseline", "seeds", "diverged"],
    *[f"{question}_verdict" for question in QUESTIONS],
    *["mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high", "worst_seed"],
    *["sd", "evaluation_sd", "seed_sd", "fluctuation", "drawdown"],
    *["bias", "abs_error", "bias_seeds", "loss", "probability_of_improvement"],
    *[contrast + part for contrast in DIFFERENCES for part in ("", "_low", "_high", "_p")],
    *[f"{question}_p_holm" for question in QUESTIONS],
    *[f"{question}_note" for question in QUESTIONS],
    *[
        "start_return",
        "random_return",
        "above_random",
        "solved_at",
        "solved_seeds",
        "solved_low",
        "solved_high",
    ],
    *["trend", "q_values", "diagnoses"],
    *["return_margin", "value_margin", "ratio_margin", "score_window", "alpha", "look", "level"],
]
SPEED_COLUMNS = [  # only where runs stop when they are solved
    *["speed_verdict", "speed_p_holm", "speed_note", "steps_to_solve", "steps_used"],
    *[f"steps_difference{part}" for part in ("", "_low", "_high", "_p")],
]
TEXT_COLUMNS = [name for name in [*COLUMNS, *SPEED_COLUMNS] if name.endswith(("_verdict", "_note"))]


def summarise(metrics: pd.DataFrame, criteria: Criteria, context: Context | None = None) -> pd.DataFrame:
    """Describe each method and compare it with the first. What was not measured is left empty."""
    table = tidy(metrics)
    return summarise_scores(table, seed_scores(table, criteria.score_window), criteria, context or Context())


def summarise_scores(
    table: pd.DataFrame, scores: pd.DataFrame, criteria: Criteria, context: Context
) -> pd.DataFrame:
    evaluations = split(table, "env")
    rows = [
        {"env": env} | row
        for env, seeds in split(scores, "env").items()
        for row in _environment(env, evaluations[env], split(seeds, "method"), criteria, context)
    ]
    columns = [*COLUMNS, *(SPEED_COLUMNS if scores["stopped"].notna().any() else []), *extra_metrics(scores)]
    return pd.DataFrame([dict.fromkeys(TEXT_COLUMNS, "") | row for row in rows], columns=columns)


def _environment(
    env: str,
    evaluations: pd.DataFrame,
    methods: dict[str, pd.DataFrame],
    criteria: Criteria,
    context: Context,
) -> list[dict[str, Any]]:
    baseline = next(iter(methods))
    steps = methods[baseline]["steps_used"].mean()
    margin = margins(evaluations, baseline, criteria.margin, criteria.ratio_margin, steps)
    shared = {
        "baseline": baseline,
        "return_margin": margin.returns,
        "value_margin": margin.values,
        "ratio_margin": margin.ratio,
        "score_window": criteria.score_window,
        "alpha": criteria.alpha,
        "look": criteria.look,
        "level": significance_level(criteria, len(methods[baseline])),
    }
    rows = {name: {"method": name} | shared | _describe(s, criteria.alpha) for name, s in methods.items()}
    for name, seeds in methods.items():
        rows[name] |= _outcome(env, name, seeds, context, criteria.alpha)
    arrays = {name: {key: seeds[key].to_numpy() for key in TESTED} for name, seeds in methods.items()}
    for name, columns in answer(arrays, margin, criteria).items():
        rows[name] |= columns
        rows[name] |= _notes(rows[name], rows[baseline])
        rows[name]["probability_of_improvement"] = statistics.probability_of_improvement(
            arrays[name]["score"], arrays[baseline]["score"]
        )
    return list(rows.values())


def _outcome(env: str, method: str, seeds: pd.DataFrame, context: Context, alpha: float) -> dict[str, Any]:
    solved_at, launch = context.threshold(env, method), context.launches.get((env, method))
    outcome = Outcome(seeds, math.nan if solved_at is None else solved_at)
    settings, ceiling = context.settings.get((env, method), {}), context.ceilings.get(env, math.nan)
    # A run that is still training has not ended too soon, or failed.
    names = [] if context.partial else list(diagnose(outcome, settings, ceiling))
    names += ["slow-steps"] if launch and launch.slow_step else []
    return outcome.columns(alpha) | {"diagnoses": " ".join(names)}


def _describe(seeds: pd.DataFrame, alpha: float) -> dict[str, Any]:
    scores = seeds["score"].to_numpy()
    spread, noise_variance = statistics.sd(scores), seeds["noise_variance"].mean()
    row = {
        "seeds": len(seeds),
        "diverged": seeds["diverged"].sum(),
        "worst_seed": scores.min(),
        "sd": spread,
        "evaluation_sd": np.sqrt(noise_variance),
        "seed_sd": np.sqrt(np.maximum(spread**2 - noise_variance, 0)),
        "bias_seeds": seeds["bias"].count(),
        "loss": np.exp(seeds["loss"].transform(np.log).mean()) if seeds["loss"].all() else 0.0,
    }
    for name, statistic in ("mean", statistics.mean), ("iqm", statistics.iqm):
        low, high = statistics.bootstrap_interval(scores, statistic, alpha)
        row |= {name: float(statistic(scores)), f"{name}_low": low, f"{name}_high": high}
    averaged = "fluctuation", "drawdown", "bias", "abs_error", *extra_metrics(seeds)
    return row | {name: seeds[name].mean() for name in averaged}


def _notes(row: dict[str, Any], baseline: dict[str, Any]) -> dict[str, str]:
    """The caveats that are shown beside each verdict."""
    both = row, baseline
    scores_less = row["policy_verdict"] == WORSE or exceeds(-row["mean_difference"], row["return_margin"])
    lower_values = exceeds(baseline["bias"] - row["bias"], row["value_margin"])
    lower_loss = row.get("loss_verdict") == YES
    counts = [f"{side['diverged']} of {side['seeds']}" for side in both]
    any_diverged = any(side["diverged"] for side in both)
    diverged = {f"{counts[0]} seeds diverged, against {counts[1]} in the baseline.": any_diverged}
    equal_seeds = row["sd"] == baseline["sd"] == 0
    noisy = any(side["sd"] > 0 and exceeds(side["evaluation_sd"], side["seed_sd"]) for side in both)
    only_shifted = lower_values and exceeds(row["value_margin"], baseline["abs_error"] - row["abs_error"])
    unknown_bias = any(0 < side["bias_seeds"] < side["seeds"] for side in both)
    caveats = {  # For each question: the text of each caveat, and whether it applies.
        "variance": {
            "The mean return is worse, and an agent that always fails also has low variance.": (
                scores_less and row["sd_ratio"] < 1
            ),
            "Neither method's seeds differ at all.": equal_seeds,
            "Evaluation noise causes most of one method's variance: use more evaluation episodes.": noisy,
        },
        "overestimation": {
            **diverged,
            "The Q-values are lower, but their error has not fallen by the margin.": only_shifted,
            "The baseline does not overestimate.": baseline["bias"] <= ROUNDING * row["value_margin"],
            "Seeds whose bias is unknown are left out.": unknown_bias,
        },
        "policy": {
            **diverged,
            "Runs stopped when solved, so their scores say little.": "speed_verdict" in row,
        },
        "speed": {
            "A run that is not solved counts with all its steps, so the true difference may be larger.": any(
                side.get("solved_seeds", 0) < side["seeds"] for side in both
            )
        },
        "loss": {**diverged, "However, the mean return is worse.": scores_less and lower_loss},
    }
    return {
        f"{question}_note": " ".join(text for text, applies in texts.items() if applies)
        for question, texts in caveats.items()
        if f"{question}_verdict" in row
    }
