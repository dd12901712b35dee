"""Train a method on the suite, and print the share of the way from random play to each task's reference.

In the repository's root: python -m benchmarks.suite.run
It needs the extras dev and box2d, and goes on from where it stopped.
"""

import argparse
import tomllib
from pathlib import Path

import pandas as pd

import steadyq

HERE = Path(__file__).parent
RESULTS = HERE / "results"
HALVES = "tuning", "held-out"
SOLVED = 0.9


def read_study(half):
    return tomllib.loads((HERE / f"{half}.toml").read_text())


def final_scores(study, folder):
    """Each seed's mean over its last evaluation and its test."""
    if folder.exists():
        results = steadyq.resume(folder, quiet=True)
    else:
        results = steadyq.run(study, out=folder, quiet=True)
    episodes = results.episodes.query("kind != 'train'")
    last = episodes[episodes.step == episodes.groupby("env").step.transform("max")]
    return last.groupby(["env", "seed"], sort=False)["return"].mean()


def table(study, scores):
    rows = []
    for label, task in study["envs"].items():
        random, reference = task["score_range"]
        shares = (scores[label] - random) / (reference - random)
        solved = f"{(shares >= SOLVED).sum()} of {len(shares)}"
        rows.append([label, f"{task.get('steps', study['steps']):,}", solved, shares.mean(), shares.min()])
    return pd.DataFrame(rows, columns=["Task", "Steps", "Seeds solved", "Mean share", "Worst"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=HALVES, default=HALVES)
    parser.add_argument("--method", default="steady")
    parser.add_argument("--seeds", default="1000-1009", help="for the final recipe; tune on others")
    request = parser.parse_args()
    for half in request.only:
        study = read_study(half) | {"methods": [request.method], "seeds": request.seeds}
        scores = final_scores(study, Path("runs/suite", f"{half}-{request.method}-{request.seeds}"))
        print(table(study, scores).to_string(index=False, float_format="%.2f"), flush=True)
