"""Train the studies of docs/findings.md and write their tables. It goes on from where it stopped."""

import tomllib

import tomli_w

import steadyq
from benchmarks.findings.shared import FRESH_SEEDS, HERE, RUNS, write
from steadyq.analysis.scores import seed_scores, tidy
from steadyq.config.methods import SettingLayers
from steadyq.tuning.search import OBJECTIVES

TUNED = "learning_rate", "dropout_rate", "input_dropout_rate"
SUMMARY = "env|method.*|seeds|diverged|.*verdict|.*_holm|mean.*|sd.*|worst_seed|bias.*|abs_error.*|swept.*"


def study(name):
    """Its results, and each seed's means over the scored evaluations."""
    folder = RUNS / name
    results = steadyq.load(folder) if folder.exists() else steadyq.run(HERE / f"{name}.toml", out=folder)
    if results.records.manifest.partial:
        results = steadyq.resume(folder)
    scores = seed_scores(tidy(results.metrics), results.records.manifest.criteria.score_window)
    write(f"{name}-seeds", scores[["env", "method", "seed", "score", "bias", "abs_error"]])
    return results, scores


def winners(results, scores):
    """By the objective of `steadyq tune`. A tie goes to the higher mean, then to the usual learning rate."""
    by_arm = scores.groupby(["env", "method"], observed=True).score

    def merit(experiment):
        own = by_arm.get_group((experiment.env, experiment.method)).to_numpy()
        usual = (
            experiment.settings.learning_rate == SettingLayers.of(experiment.names, {}).merged().learning_rate
        )
        return OBJECTIVES["weak-half"](own), own.mean(), usual

    trials = {}
    for experiment in results.records.manifest.experiments:
        trials.setdefault((experiment.env, experiment.names), []).append(experiment)
    return [max(experiments, key=merit) for experiments in trials.values()]


def write_comparison(experiments):
    envs = tomllib.loads((HERE / "tuning.toml").read_text())["envs"]
    for experiment in experiments:
        tuned = {name: getattr(experiment.settings, name) for name in TUNED if experiment.settings.uses(name)}
        label, own = experiment.names, {}
        if experiment.sweep.method == "combined":
            label, own = "combined", {"method": experiment.names} | experiment.own
        envs[experiment.env].setdefault("methods", {})[label] = own | tuned
    heading = "# Each method's best trial in tuning.toml, on fresh seeds. clean.py writes this file.\n"
    (HERE / "comparison.toml").write_text(
        heading + tomli_w.dumps({"eval_episodes": 10, "seeds": FRESH_SEEDS, "envs": envs})
    )


if __name__ == "__main__":
    write_comparison(winners(*study("tuning")))
    for name in "comparison", "sensitivity", "rates":
        results, _ = study(name)
        write(name, results.summary.filter(regex=f"^({SUMMARY})$"))
