"""Train on the suite, and print each score as a share of the way from random play to the task's reference.

In the repository's root: python -m benchmarks.suite.run
It needs the extras dev and box2d, and goes on with what is in runs/suite. Scores are written to results/.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

import steadyq
from benchmarks.suite.studies import HALVES, HERE, RESULTS, read_study

RUNS = Path("runs/suite")
SOLVED = 0.9
VARIANTS = "ablation", "ablation-more", "updates"
TASKS = {label: task for half in HALVES for label, task in read_study(half)["envs"].items()}


def final_scores(study, name):
    """Each seed's mean over its last evaluation and its test."""
    if (folder := RUNS / name).exists():
        results = steadyq.resume(folder, max_disk=0, quiet=True)
    else:
        results = steadyq.run(study, out=folder, max_disk=0, quiet=True)
    episodes = results.episodes.query("kind != 'train'")
    last = episodes[episodes.step == episodes.groupby(["env", "method"]).step.transform("max")]
    return last.groupby(["env", "method", "seed"], sort=False)["return"].mean().reset_index(name="score")


def saved(scores, name):
    scores.to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.5g")
    return scores


def shares(scores, tasks=TASKS):
    random, reference = np.transpose([tasks[label]["score_range"] for label in scores.env])
    return (scores.score - random) / (reference - random)


def print_table(table):
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    for row in rows:
        print("|", " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in row), "|", flush=True)


def summary(scores):
    by_task = shares(scores).groupby(scores.env, sort=False, observed=True)
    solved = by_task.agg(lambda each: f"{(each >= SOLVED).sum()} of {len(each)}")
    return pd.DataFrame({"Solved": solved, "Mean": by_task.mean(), "Worst": by_task.min()})


def beside_ppo(scores):
    ours, ppo = summary(scores), summary(pd.read_csv(RESULTS / "sb3-ppo.csv"))
    table = ours.join(ppo[["Solved", "Mean"]], suffixes=("", ", PPO"))
    table.insert(0, "Steps", [f"{TASKS[label]['steps']:,}" for label in table.index])
    print_table(table.reset_index(names="Task"))
    shortfall = (1 - table[["Mean", "Mean, PPO"]]).dropna().clip(lower=0).mean()
    print("\nThe mean shortfall is {:.3f}, and PPO's {:.3f}.\n".format(*shortfall))


def compare_variants(name):
    study = read_study("tuning") | tomllib.loads((HERE / f"{name}.toml").read_text())
    study["envs"] = {label: TASKS[label] for label in study.pop("suite_tasks", ())} | study["envs"]
    share = study.pop("share_of_steps", 1)
    for task in study["envs"].values():
        task["steps"] = round(share * task["steps"])
    scores = saved(final_scores(study, name), name)
    cells = shares(scores, study["envs"]).groupby([scores.method, scores.env], sort=False)
    table, errors = cells.mean().unstack(sort=False), cells.sem().unstack(sort=False)
    error = (errors**2).sum(axis=1) ** 0.5 / errors.shape[1]
    print_table(table.assign(Mean=table.mean(axis=1), SE=error).reset_index(names=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*HALVES, *VARIANTS], default=HALVES)
    parser.add_argument("--method", default="steady")
    parser.add_argument("--seeds", help="to tune on; the published ones are 1000-1009")
    request = parser.parse_args()
    for half in (name for name in HALVES if name in request.only):
        study = read_study(half) | {"methods": [request.method], "seeds": request.seeds or "1000-1009"}
        name = f"{half}-{request.method}"
        scores = final_scores(study, f"{name}-{study['seeds']}")
        beside_ppo(scores if request.seeds else saved(scores, name))
    for name in (name for name in VARIANTS if name in request.only):
        compare_variants(name)
