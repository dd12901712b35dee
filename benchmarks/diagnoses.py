"""How often the report names a trouble: on runs that were made to have it, and on the suite's healthy runs.

In the repository's root: python -m benchmarks.diagnoses
It needs the extras dev and box2d, and goes on with what is in runs/diagnoses.
"""

import argparse
from collections import Counter
from pathlib import Path

import steadyq
from benchmarks.suite.studies import HALVES, read_study

RUNS = Path("runs/diagnoses")
SUITE, OWN = "benchmarks.suite.tasks:", "benchmarks.tasks:"
HELD_OUT = {"eval_env_kwargs": {"first": 1_000, "count": 10**6}}
TROUBLES = {  # each case is an environment, a method, steps and further settings
    "no-reward": [
        ("MountainCar-v0", "dqn", 10_000, {}),
        ("steadyq/DeepSea-v0", "dqn", 5_000, {"solved_at": 0.9}),
    ],
    "random": [
        ("CartPole-v1", "dqn", 10_000, {"learning_rate": 1e-9}),
        (f"{SUITE}Catch-v0", "dqn", 20_000, {"gamma": 0, "train_every": 8}),
    ],
    "rising": [("CartPole-v1", "dqn", 2_000, {}), ("Acrobot-v1", "dqn", 8_000, {})],
    "unsolved": [("CartPole-v1", "steady", 4_000, {})],
    "uneven": [("Pendulum-v1", "steady", 5_000, {})],
    "collapsed": [("CartPole-v1", "dqn", 20_000, {"learning_rate": 0.01, "buffer_size": 200})],
    "overfits-replay": [
        (f"{SUITE}Bandit-v0", "dqn", 15_000, {}),
        (f"{SUITE}Prices-v0", "steady", 20_000, {"dropout": "none"}),
    ],
    "overfits-conditions": [(f"{OWN}Customers", "steady", 10_000, HELD_OUT)],
    "memory": [
        (f"{OWN}PositionsOnly", "steady", 20_000, {"env_kwargs": {"max_episode_steps": 500}}),
        (f"{OWN}Cue", "steady", 20_000, {}),
    ],
    "few-episodes": [("Blackjack-v1", "steady", 5_000, {"eval_episodes": 1, "eval_every": 5_000})],
    "slow-steps": [(f"{OWN}Customers", "steady", 2_000, {"env_kwargs": {"seconds": 0.002}})],
}


def trained(name, study):
    if (folder := RUNS / f"{name}-{study['seeds']}").exists():
        return steadyq.load(folder)
    return steadyq.run(study, out=folder, max_disk=0, quiet=True)


def diagnoses(results):
    """For each environment, those of all its seeds together, and then those of each seed alone."""
    comparison = results.comparison()
    seeds = [rows for _, rows in comparison.metrics.groupby("seed")]
    summaries = [comparison._replace(metrics=rows).summary() for rows in [comparison.metrics, *seeds]]
    found = [summary.set_index("env").diagnoses.str.split() for summary in summaries]
    return {env: [each[env] for each in found] for env in found[0].index}


def listed(names):
    return ", ".join(f"{name} ({count})" for name, count in Counter(names).items()) or "–"


def troubled(seeds):
    envs = {
        f"{trouble} {env.rpartition(':')[2]}": {"env": env, "methods": [method], "steps": steps} | settings
        for trouble, cases in TROUBLES.items()
        for env, method, steps, settings in cases
    }
    print(f"\n| Trouble | Task | Named | For a seed alone | Also named |\n{'|---' * 5}|")
    for label, (together, *alone) in diagnoses(trained("troubled", {"envs": envs, "seeds": seeds})).items():
        trouble, task = label.split()
        share = f"{sum(trouble in each for each in alone)} of {len(alone)}"
        others = ", ".join(name for name in together if name != trouble) or "–"
        print(f"| {trouble} | {task} | {'yes' if trouble in together else 'no'} | {share} | {others} |")


def healthy(half, seeds):
    """The tasks as a user would train them, with the default evaluation."""
    envs = {label: {"env": x["env"], "steps": x["steps"]} for label, x in read_study(half)["envs"].items()}
    print(f"\n| Task | Named | For a seed alone |\n{'|---' * 3}|")
    for label, (together, *alone) in diagnoses(trained(half, {"envs": envs, "seeds": seeds})).items():
        print(f"| {label} | {', '.join(together) or '–'} | {listed(x for each in alone for x in each)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=["troubled", *HALVES], default=["troubled", *HALVES])
    parser.add_argument("--seeds", default="1010-1012", help="the limits were set on others")
    request = parser.parse_args()
    for part in request.only:
        troubled(request.seeds) if part == "troubled" else healthy(part, request.seeds)
