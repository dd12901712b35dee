"""Notes and summary columns for evaluation episodes that were cut off at the step limit."""

from collections.abc import Iterator

import pandas as pd

from steadyq.analysis.verdicts import UNSURE

LIMITS_DIFFER = "Scores are not comparable: episodes were cut at different lengths. Use one eval_max_steps."


def cut_rows(metrics: pd.DataFrame) -> pd.DataFrame:
    rows = metrics.reindex(columns=["env", "method", "step", "eval_cut", "eval_cut_at"])
    progress = rows["step"] / rows.groupby(["env", "method"])["step"].transform("max")
    return rows.assign(progress=progress)[rows["eval_cut"] > 0]


def notes(cuts: pd.DataFrame) -> Iterator[str]:
    for env, rows in cuts.groupby("env", sort=False):
        limits = " or ".join(f"{limit:,.0f}" for limit in sorted(rows["eval_cut_at"].unique()))
        methods = ", ".join(rows["method"].unique())
        yield (
            f"On {env}, {rows['eval_cut'].sum():,.0f} evaluation episodes of {methods} "
            f"were cut at {limits} steps before they ended, so their returns are incomplete. "
            "eval_max_steps sets that limit."
        )


def annotated(summary: pd.DataFrame, cuts: pd.DataFrame) -> pd.DataFrame:
    """Add the `eval_cut` column. Withhold verdicts if limits differ, since the limit changes the score."""
    counts = cuts.groupby(["env", "method"])["eval_cut"].sum()
    summary = summary.join(counts, on=["env", "method"]).fillna({"eval_cut": 0}).astype({"eval_cut": int})
    scored = cuts[cuts["progress"] > 1 - summary["score_window"].iloc[0]]
    for index in summary.index[summary["method"] != summary["baseline"]]:
        env, *methods = summary.loc[index, ["env", "method", "baseline"]]
        pair = scored[(scored["env"] == env) & scored["method"].isin(methods)]
        if pair["eval_cut_at"].nunique() > 1:
            summary.loc[index, ["policy_verdict", "variance_verdict"]] = UNSURE
            summary.loc[index, summary.filter(regex="^(mean_difference|sd_ratio)_(low|high)$").columns] = None
            summary.loc[index, ["policy_note", "variance_note"]] = LIMITS_DIFFER
    return summary
