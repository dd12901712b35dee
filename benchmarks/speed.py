"""steadyq beside its peers on the same work: CartPole, 10 seeds, 2 cores, float32. Run by `make bench`."""

import time
from itertools import pairwise
from statistics import median

import numpy as np

from timing import CORES, ROOT, command_cost, run_parts, updates_per_second

STEPS, REPEATS = 15_000, 3
CONTENDERS = {
    "steadyq": lambda: updates_per_second("steadyq_dqn", STEPS),
    "steadyq, gaussian": lambda: updates_per_second("steadyq_dqn", STEPS, "--method", "gaussian"),
    "plain JAX": lambda: updates_per_second("plain_jax", STEPS),
    "plain JAX, a process per core": lambda: updates_per_second("plain_jax", STEPS, pinned=True),
    # The slow peers take fewer steps; their cost per update does not depend on the length.
    "rejax, a process per core": lambda: updates_per_second("rejax_dqn", 4_000, pinned=True),
    "Stable-Baselines3, a process per core": lambda: updates_per_second("sb3_dqn", 2_500, pinned=True),
}


def flops_per_update():
    """Two forward passes, and a backward pass that needs no gradient for the observations."""
    products = [2 * 64 * inputs * outputs for inputs, outputs in pairwise([4, 128, 128, 2])]
    return 4 * sum(products) - products[0]


def peak_flops():
    """The best that NumPy's BLAS reaches on a large product, on the same cores."""
    matrix = np.random.default_rng(0).standard_normal((2_048, 2_048), np.float32)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def peers():
    peak = peak_flops()
    rounds = [{name: measure() for name, measure in CONTENDERS.items()} for _ in range(REPEATS)]
    ours = median(rates["steadyq"] for rates in rounds)
    print(f"{len(CORES)} cores, with a matrix-product peak of {peak / 1e9:.0f} GFLOP/s\n")
    print("| | Updates a second | Range | steadyq's lead | Share of the peak |\n|---|---|---|---|---|")
    for name in CONTENDERS:
        rates = [each[name] for each in rounds]
        rate, spread = median(rates), f"{min(rates):,.0f} to {max(rates):,.0f}"
        share = rate * flops_per_update() / peak
        print(f"| {name} | {rate:,.0f} | {spread} | {ours / rate:.2f}× | {share:.0%} |")


def paper():
    folder = ROOT / f"runs/paper-{time.strftime('%Y%m%d-%H%M%S')}"
    seconds, memory = command_cost(["paper", "--out", folder])
    print(f"\n`steadyq paper` takes {seconds:.0f} s and {memory:.2f} GB, and wrote {folder}")


if __name__ == "__main__":
    run_parts(__doc__, peers, paper)
