"""CPU time of `steadyq report`, and what it would add to take each statistic from scipy.stats.

The calls that a report makes are recorded, and then timed with our function and with SciPy's.
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats

import steadyq
from steadyq.analysis import aggregates, statistics

SIZES = [(1, 2, 10), (2, 30, 30)]  # environments, methods, seeds
REPEATS = 3


def bootstrap(strata, statistic, alpha):
    return stats.bootstrap(
        strata,
        lambda *samples, axis: statistic(samples),
        n_resamples=statistics.RESAMPLES,
        confidence_level=1 - alpha,
        method="percentile",
        rng=0,
    )


def permutation_test(statistic, x, y, level):
    count = int(np.clip(4 / level, statistics.RESAMPLES, statistics.MAX_PERMUTATIONS))
    return stats.permutation_test((x, y), lambda x, y, axis: statistic(x, y), n_resamples=count, rng=1)


SCIPY = {  # by the name of our function
    "stratified_interval": ("bootstrap", bootstrap),
    "_permuted": ("permutation_test", permutation_test),
    "_welch_t": ("ttest_ind", lambda x, y: stats.ttest_ind(x, y, axis=-1, equal_var=False)),
    "iqm": ("trim_mean", lambda x: stats.trim_mean(x, 0.25, axis=-1)),
    "probability_of_improvement": ("mannwhitneyu", stats.mannwhitneyu),
}


def metrics(envs, methods, seeds):
    """Noisy learning curves of 20 evaluations. Each method is a little better than the one before."""
    levels = map(range, (envs, methods, seeds, 20))
    table = pd.MultiIndex.from_product(levels, names=["env", "method", "seed", "step"]).to_frame(index=False)
    rng, quality = np.random.default_rng(0), table["method"] / (methods - 1)
    seed_effect = rng.normal(size=len(table) // 20).repeat(20) * (2 - quality)
    bias = rng.normal(10 - 5 * quality + seed_effect, 1)
    return table.assign(
        eval_return=rng.normal(10 * table["step"] + 40 * quality + 10 * seed_effect, 10),
        bias=bias,
        abs_error=np.abs(bias),
        loss=rng.lognormal(seed_effect / 10 - quality / 2, 0.3),
    )


def cpu_seconds(*arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def import_seconds():
    """The import of scipy.stats, after the modules that a report loads anyway."""
    code = (
        "import time, matplotlib.figure, scipy.special, steadyq.api.reporting; start = time.process_time();"
        "import scipy.stats; print(time.process_time() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


def replay_seconds(function, calls):
    start = time.process_time()
    for call in calls:
        function(*call.args, **call.kwargs)
    return time.process_time() - start


def measure(size, import_cost):
    """One column of the table."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        metrics(*size).to_csv(file := Path(scratch, "metrics.csv"), index=False)
        command = "-m", "steadyq", "report", file, "--out"
        total = min(cpu_seconds(*command, f"{scratch}/{n}") for n in range(REPEATS))
        spies = {
            name: stack.enter_context(patch.object(statistics, name, wraps=getattr(statistics, name)))
            for name in SCIPY
        }
        stack.enter_context(patch.object(aggregates, "stratified_interval", spies["stratified_interval"]))
        steadyq.report(file, out=f"{scratch}/recorded", quiet=True)
    cells = [f"{total:.1f} s"]
    for name, (_, theirs) in SCIPY.items():
        ours, scipys = (
            min(replay_seconds(function, spies[name].call_args_list) for _ in range(REPEATS))
            for function in (getattr(statistics, name), theirs)
        )
        extra = scipys - ours
        cells.append(f"{(extra + import_cost) / total:+.1%} ({extra / total:+.1%})")
    return cells


if __name__ == "__main__":
    import_cost = min(import_seconds() for _ in range(REPEATS))
    print(f"Extra CPU time with SciPy, including its import of {import_cost:.2f} s (and without it).\n")
    sizes = " | ".join(" × ".join(map(str, size)) for size in SIZES)
    print(f"| Environments × methods × seeds | {sizes} |\n|---|---|---|")
    labels = ["The whole report", *(f"`{label}`" for label, _ in SCIPY.values())]
    for row in zip(labels, *(measure(size, import_cost) for size in SIZES), strict=True):
        print("|", " | ".join(row), "|")
