"""How often the verdicts are wrong, how often they find a true difference, and the seeds that they need.

`auto` needs the package adastop. These are simulations, which take no training and are not timed.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from steadyq.analysis.questions import answer
from steadyq.analysis.scores import Margins
from steadyq.config.options import Criteria
from steadyq.config.seeds import auto_totals

SCORES = Path(__file__).parent / "findings/results/comparison-seeds.csv"
SHAPES = {  # how to draw scores, and their mean
    "normal": (lambda rng, n: rng.normal(150, 20, n), 150),
    "skewed": (lambda rng, n: rng.lognormal(4, 1, n), np.exp(4.5)),
    "bimodal": (lambda rng, n: rng.normal(np.where(rng.random(n) < 0.5, 30, 190), 5), 110),
    "ceiling": (lambda rng, n: np.where(rng.random(n) < 0.75, 200, rng.uniform(10, 60, n)), 158.75),
}
SIZES = [(4, 4), (6, 6), (8, 8), (10, 10), (30, 30), (4, 30)]
NO_MARGINS = Margins(returns=0, values=0, ratio=1)  # Every significant difference then shows.
DIFFERENT = "yes", "worse"
STUDIES, CAP = 2_000, 30


def verdicts(x, y, criteria=None, margins=NO_MARGINS):
    """The summary's columns for scores x against a baseline's y."""

    def seeds(scores):
        unknown = dict.fromkeys(["bias", "abs_error", "loss"], np.full(len(scores), np.nan))
        return unknown | {"score": scores, "diverged": np.zeros(len(scores))}

    return answer({"y": seeds(y), "x": seeds(x)}, margins, criteria or Criteria())["x"]


def pairs(shape, sizes, studies, stretch=1, shift=0):
    (draw, mean), rng = SHAPES[shape], np.random.default_rng(sizes)
    for _ in range(studies):
        yield mean + shift + stretch * (draw(rng, sizes[0]) - mean), draw(rng, sizes[1])


def rate(question, samples):
    return np.mean([verdicts(x, y)[f"{question}_verdict"] in DIFFERENT for x, y in samples])


def following_the_advice(question, x, y):
    """From 10 seeds, add those that the report advises. Whether it ever shows a difference."""
    seeds, look = 10, 1
    while seeds <= len(x):
        said = verdicts(x[:seeds], y[:seeds], Criteria(look=look))[f"{question}_verdict"]
        if said in DIFFERENT:
            return True
        seeds, look = int(re.search(r"\d+", said)[0]), look + 1
    return False


def with_auto_seeds(x, y):
    """The seeds used, and whether the policies were found to differ."""
    for seeds in auto_totals(len(x)):
        if verdicts(x[:seeds], y[:seeds], Criteria(max_seeds=len(x)))["policy_verdict"] in DIFFERENT:
            return seeds, True
    return seeds, False


def with_adastop(x, y, alpha, batch=5):
    from adastop import MultipleAgentsComparator

    comparator = MultipleAgentsComparator(n=batch, K=len(x) // batch, B=1_000, alpha=alpha, seed=0)
    for seeds in range(batch, len(x) + 1, batch):
        comparator.partial_compare({"x": x[:seeds], "y": y[:seeds]}, verbose=False)
        if comparator.is_finished:
            break
    return seeds, bool({"larger", "smaller"} & {*comparator.decisions.values()})


def print_row(*cells):
    print("|", " | ".join(f"{x:.1%}" if isinstance(x, float) else str(x) for x in cells), "|", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def false_positives():
    print_head("Question", "The method's scores", "Shape", *(f"{n} and {m}" for n, m in SIZES))
    for question, case, change in (
        ("policy", "the same", {}),
        ("policy", "3 times as spread", {"stretch": 3}),
        ("variance", "100 higher", {"shift": 100}),
    ):
        for shape in SHAPES:
            rates = (rate(question, pairs(shape, sizes, STUDIES, **change)) for sizes in SIZES)
            print_row(question, case, shape, *rates)


def looks():
    print_head("Shape", "Policy, following the advice", "Variance, likewise", "Policy, `--seeds auto`")
    for shape in SHAPES:
        advised = (
            np.mean(
                [following_the_advice(question, *pair) for pair in pairs(shape, (500, 500), STUDIES // 2)]
            )
            for question in ("policy", "variance")
        )
        automatic = np.mean([with_auto_seeds(*pair)[1] for pair in pairs(shape, (50, 50), STUDIES // 2)])
        print_row(shape, *advised, automatic)


def resampled(env, method, seeds, studies):
    """Of the findings' scores, beside those of `dqn`."""
    table = pd.read_csv(SCORES).query("env == @env")
    scores = [table.score[table.method == name].to_numpy() for name in (method, "dqn")]
    rng = np.random.default_rng(0)
    return [tuple(rng.choice(each, seeds) for each in scores) for _ in range(studies)]


def power():
    """Mann and Whitney's test is shown for comparison. It does not test means, as the last row shows."""
    print_head("Question", "Case", "Seeds", "The report", "Mann–Whitney")

    def by_ranks(samples):
        return np.mean([stats.mannwhitneyu(*pair).pvalue <= 0.05 for pair in samples])

    for question, env, method, seeds in (
        ("policy", "CartPole-v1", "combined", 10),
        ("policy", "Acrobot-v1", "layernorm", 10),
        ("policy", "MountainCar-v0", "combined", 4),
        ("variance", "Acrobot-v1", "combined", 30),
    ):
        samples = resampled(env, method, seeds, STUDIES)
        ranks = by_ranks(samples) if question == "policy" else "–"
        print_row(question, f"`{method}` on {env}", seeds, rate(question, samples), ranks)
    samples = list(pairs("ceiling", (30, 30), STUDIES, stretch=3))
    print_row(
        "policy", "Equal means (ceiling, 3 times as spread)", 30, rate("policy", samples), by_ranks(samples)
    )


def auto():
    """Mean seeds, and how often a difference is found. AdaStop errs about twice as often as its alpha."""
    methods = {"`--seeds auto`": with_auto_seeds} | {
        f"AdaStop at {alpha}": lambda x, y, alpha=alpha: with_adastop(x, y, alpha) for alpha in (0.025, 0.05)
    }
    sizes, studies = (CAP, CAP), STUDIES // 8
    print_head("Scores", *methods)
    for case, samples in {
        "normal, the same": pairs("normal", sizes, 4 * studies),
        "normal, 1 SD higher": pairs("normal", sizes, studies, shift=20),
        "normal, 2 SD higher": pairs("normal", sizes, studies, shift=40),
        "bimodal, 1 SD higher": pairs("bimodal", sizes, studies, shift=80),
        "`combined` on CartPole-v1": resampled("CartPole-v1", "combined", CAP, studies),
        "`layernorm` on Acrobot-v1": resampled("Acrobot-v1", "layernorm", CAP, studies),
    }.items():
        outcomes = np.mean([[method(*pair) for method in methods.values()] for pair in samples], axis=0)
        print_row(case, *(f"{seeds:.1f} seeds, {found:.1%}" for seeds, found in outcomes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (false_positives, looks, power, auto)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        parts[name]()
