"""Does each method do its job?"""

import numpy as np

import steadyq
from steadyq.analysis.text import estimate
from steadyq.config.methods import FOR_IMAGES, MODIFIERS

from tasks import Gamble
from timing import run_parts

PEERS_METHODS = "c51", "quantile", "iqn", "noisy", "munchausen", "bootstrapped", "svrg", "rainbow"


def cartpole():
    methods = ["dqn", *(name for name in MODIFIERS if name not in {*FOR_IMAGES, *PEERS_METHODS, "recurrent"})]
    print_scores(methods, dropout_rate=0.1, input_dropout_rate=0.01)


def cartpole_peers():
    print_scores(PEERS_METHODS)
    print_scores(["pqn"], steps=50_000)


def print_scores(methods, steps=10_000, **settings):
    results = steadyq.train(
        "CartPole-v0", methods, steps=steps, eval_every=steps // 20, quiet=True, **settings
    )
    print("| Method | Score | Worst seed |\n|---|---|---|")
    for row in results.summary.to_dict("records"):
        print(f"| `{row['method']}` | {estimate(row, 'mean')} | {row['worst_seed']:.0f} |")


def overestimation():
    """These methods correct noise in the fit, and the defaults leave little of it.

    So they also run with large steps on small batches. Layer normalisation keeps units alive there,
    and random play gives every method the same data.
    """
    noisy_fit = {"learning_rate": 0.03, "batch_size": 8, "target_rate": 1, "target_every": 50}
    noisy_fit |= {"hidden": (64,), "layer_norm": True, "epsilon_end": 1, "steps": 12_000, "gamma": 0.85}
    for name, settings in {"Noisy fit": noisy_fit, "Defaults": {"steps": 5_000, "gamma": 0.95}}.items():
        methods = ["dqn", "double", "averaged", "maxmin"]
        results = steadyq.train("steadyq/NoisyGrid-v0", methods, quiet=True, **settings)
        print(f"\n| {name} | Bias | Against `dqn` | Absolute error | Less overestimation? |\n{'|---' * 5}|")
        for row in results.summary.to_dict("records"):
            cells = f"{row['bias']:.2f}", estimate(row, "bias_difference"), f"{row['abs_error']:.2f}"
            print(f"| `{row['method']}` | {' | '.join(cells)} | {row['overestimation_verdict']} |")


def exploration():
    results = steadyq.train("steadyq/Lock-v0", ["dqn", "counts"], steps=6_000, gamma=0.95, quiet=True)
    final = results.metrics.query("step == 6_000").groupby("method", sort=False)
    print("\n| Method | Seeds that open the lock | Bias |\n|---|---|---|")
    for method, seeds in final:
        print(f"| `{method}` | {seeds.eval_return.sum():.0f} of {len(seeds)} | {seeds.bias.mean():.3f} |")


def deep_sea():
    print("\n| Method | Seeds that reach the treasure | Median steps to the first |\n|---|---|---|")
    task = {"env_kwargs": {"size": 20}, "steps": 25_000, "eval_every": 25_000}
    for method in "dqn", "bootstrapped":
        results = steadyq.train("steadyq/DeepSea-v0", method, seeds=range(1_000, 1_010), quiet=True, **task)
        found = results.episodes.query("kind == 'train' and `return` > 0.5").groupby("seed").step.min()
        solved, first = (
            (results.metrics.eval_return > 0.9).sum(),
            f"{found.median():,.0f}" if len(found) else "–",
        )
        print(f"| `{method}` | {solved} of 10 | {first} |", flush=True)


def two_peaks():
    """The risky action's return is −4 with probability 0.3, and 6 otherwise."""
    levels = (np.arange(100) + 0.5) / 100
    truth = np.where(levels < 0.3, -4, 6)
    print(
        "\n| Method | Quantile at 0.1 | At 0.9 | Share below 1 | Q | Mean distance to the truth |\n"
        + "|---" * 6
        + "|"
    )
    for method in "c51", "quantile", "iqn":
        results = steadyq.train(Gamble(), method, seeds=4, steps=10_000, gamma=1, quiet=True)
        found = np.array([results.policy(seed=seed).quantiles(0, levels=levels)[1] for seed in range(4)])
        cells = found[:, 10], found[:, 90], (found < 1).mean(1), found.mean(1), np.abs(found - truth).mean(1)
        print(f"| `{method}` | {' | '.join(f'{x.min():.2f} to {x.max():.2f}' for x in cells)} |", flush=True)


def gradient_variance():
    """`svrg` reads 256 steps for an update, so `dqn` also runs with that batch."""
    methods = {"dqn": {}, "dqn, batch 256": {"method": "dqn", "batch_size": 256}, "svrg": {}}
    methods = {label: {"method": label} | own for label, own in methods.items()}
    envs = ["CartPole-v1", "steadyq/NoisyGrid-v0"]
    study = {"envs": envs, "seeds": 4, "steps": 5_000, "variance_sources": True, "methods": methods}
    metrics = steadyq.run(study, quiet=True).metrics.query("step > 1_000")
    print("\n| Task | Method | Median gradient variance |\n|---|---|---|")
    for (env, method), variance in (
        metrics.groupby(["env", "method"]).method_gradient_variance.median().items()
    ):
        print(f"| {env} | `{method}` | {variance:.3g} |")


def pqn():
    print("\n| Task | Seeds solved | Mean | Worst |\n|---|---|---|---|")
    for env, solved_at in ("CartPole-v1", 475), ("Acrobot-v1", -100):
        scoring = {"steps": 500_000, "eval_every": 500_000, "eval_episodes": 100, "bias": False}
        scores = steadyq.train(
            env, "pqn", seeds=range(1_000, 1_010), quiet=True, **scoring
        ).metrics.eval_return
        print(
            f"| {env} | {(scores >= solved_at).sum()} of 10 | {scores.mean():.1f} | {scores.min():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(
        __doc__,
        cartpole,
        cartpole_peers,
        overestimation,
        exploration,
        deep_sea,
        two_peaks,
        gradient_variance,
        pqn,
    )
