"""Twelve methods, tuned alike, under reward noise, irrelevant features and more or fewer updates.

In the repository's root: python -m benchmarks.findings.noisy
Each part is kept in runs/findings, so a stopped run goes on from the next part.
"""

from itertools import product
from typing import NamedTuple

import pandas as pd

import steadyq
from benchmarks.findings.shared import FRESH_SEEDS, RUNS, write

TUNING_SEEDS = "2100-2105"
TASKS = {  # with the copies that steady chooses, for every method
    "Bandit": {"eval_episodes": 10_000, "num_envs": 16},
    "Catch": {"eval_episodes": 2_000, "num_envs": 16},
    "CartPole": {"eval_episodes": 20, "num_envs": 3},
}


class Regime(NamedTuple):
    noise: float = 2
    features: int = 20
    train_every: int = 8


CENTRE = Regime()  # where the methods are tuned
CORNERS = [Regime(0, 0), Regime(noise=0), Regime(features=0), CENTRE]
DOSES = {"noise": [0, 0.5, 1, 2, 4], "features": [0, 5, 20, 80], "train_every": [128, 32, 8, 2]}


def by_rate(**settings):
    return [settings | {"learning_rate": 0.01 * 2**power} for power in range(-5, 3)]


def by_strength(fixed, **strengths):
    return [
        fixed | dict(zip(strengths, strength, strict=True)) | {"learning_rate": rate}
        for strength, rate in product(zip(*strengths.values(), strict=True), [0.0025, 0.01])
    ]


NONE = {"method": "steady", "dropout": "none"}
RATES = {"dropout_rate": [0.1, 0.3, 0.5, 0.7], "input_dropout_rate": [0.01, 0.03, 0.05, 0.07]}
LIKE_STEADY = {
    "hidden": [64, 64],
    "layer_norm": True,
    "normalize": True,
    "anneal": True,
    "batch_size": 128,
    "target_rate": 0.2,
}
TRIALS = {  # eight for each method; the first method is the baseline
    "no dropout": by_rate(**NONE),
    "standard": by_strength({"method": "steady+standard"}, **RATES),
    "gaussian": by_strength({"method": "steady+gaussian"}, **RATES),
    "variational": by_strength({"method": "steady+variational"}, kl_weight=[0.001, 0.005, 0.025, 0.125]),
    "concrete": by_strength({"method": "steady+concrete"}, concrete_entropy=[0.001, 0.005, 0.025, 0.125]),
    "adaptive": by_strength(
        {"method": "steady"},
        adaptive_strength=[0.002, 0.006, 0.018, 0.054],
        adaptive_decay=[0.0013, 0.004, 0.012, 0.036],
    ),
    "weight decay": by_strength(NONE, weight_decay=[0.1, 0.4, 1.6, 6.4]),
    "smaller network": by_strength(NONE, hidden=[[32, 32], [16, 16], [8, 8], [4, 4]]),
    "fewer updates": by_strength(NONE, train_every=[16, 32, 64, 128]),
    "double": by_rate(**NONE | {"method": "steady+double"}),
    "bootstrapped": by_rate(**NONE | {"method": "steady+bootstrapped"}),
    "rainbow": by_rate(method="rainbow", **LIKE_STEADY),
}
UNTUNED = {"the default": {"method": "steady"}}
AT_EVERY_DOSE = ["no dropout", "gaussian", "variational", "adaptive", "weight decay", "the default"]
SEED_COLUMNS = ["method", "seed", "eval_return", "bias", "abs_error"]
SUMMARY = "method|seeds|diverged|(?!loss).*_verdict|mean.*|sd|sd_ratio.*|bias|abs_error"


def study(task, regimes, seeds):
    """`regimes` gives the methods for each regime. Only the final policy is scored, without reward noise."""
    envs = {
        str(regime): {
            "env": "benchmarks.findings.tasks:Noisy",
            "env_kwargs": {"task": task, "noise": regime.noise, "features": regime.features},
            "train_every": regime.train_every,
            "methods": methods,
        }
        for regime, methods in regimes.items()
    }
    shared = {"steps": 20_000, "eval_every": 20_000, "eval_env_kwargs": {"noise": 0}, "seeds": seeds}
    results = steadyq.run({"envs": envs} | shared | TASKS[task], quiet=True)
    names = pd.DataFrame(list(regimes)).assign(env=list(envs))
    names.insert(0, "task", task)
    by_seed, summary = (
        results.metrics[["env", *SEED_COLUMNS]],
        results.summary.filter(regex=f"^(env|{SUMMARY})$"),
    )
    return [names.merge(table).drop(columns="env") for table in (by_seed, summary)]


def part(name, *arguments):
    if not (path := RUNS / f"{name}.pickle").exists():
        pd.to_pickle(study(*arguments), path)
        print(name, flush=True)
    return pd.read_pickle(path)


def tuned(task):
    """Each method's trial with the best mean, and the table of all trials."""
    trials = {f"{name} {number}": x for name, own in TRIALS.items() for number, x in enumerate(own)}
    means = part(f"{task}-tuning", task, {CENTRE: trials}, TUNING_SEEDS)[1].set_index("method")["mean"]
    table = pd.DataFrame(trials.values(), trials.keys()).assign(task=task, mean=means)
    best = means.groupby(lambda label: label.rpartition(" ")[0], sort=False).idxmax()
    table = table.rename(columns={"method": "names"}).rename_axis("trial").reset_index()
    return {name: trials[label] for name, label in best.items()}, table.assign(won=table.trial.isin(best))


def compared(task, methods):
    yield part(f"{task}-corners", task, dict.fromkeys(CORNERS, methods), FRESH_SEEDS)
    some = {name: methods[name] for name in AT_EVERY_DOSE}
    for factor, doses in DOSES.items():
        regimes = [regime for dose in doses if (regime := Regime(**{factor: dose})) not in CORNERS]
        yield part(f"{task}-{factor}", task, dict.fromkeys(regimes, some), FRESH_SEEDS)


if __name__ == "__main__":
    RUNS.mkdir(parents=True, exist_ok=True)
    tunings = {task: tuned(task) for task in TASKS}
    write("noisy-tuning", pd.concat(table for _, table in tunings.values()))
    parts = [each for task, (best, _) in tunings.items() for each in compared(task, best | UNTUNED)]
    write("noisy-seeds", pd.concat(by_seed for by_seed, _ in parts))
    write("noisy", pd.concat(summary for _, summary in parts))
