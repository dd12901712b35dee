"""CPU seconds per solved seed, of `steady` and its peers. Needs `make peers` and the extra box2d.

Each contender has one core, and the same seeds. Compilation and scoring are left out.
"""

import json

import numpy as np
from solve_rates import TASKS

from timing import run_parts, run_peer

SEEDS = range(1_100, 1_110)
SLOW_SEEDS = SEEDS[:4]  # for runs that take ten minutes each
ON_GYMNASIUM = "--settings", json.dumps({"env_backend": "gymnasium"})
STEADY = "steadyq_solving", ()
CONTENDERS = {
    "`steady`": STEADY,
    "purejaxrl-style PPO": ("plain_ppo", ()),
    "rejax's PPO": ("rejax_solving", ("--method", "ppo")),
    "rejax's PQN": ("rejax_solving", ("--method", "pqn")),
}
SHIPPED_STEPS = {"purejaxrl-style PPO": 500_000, "rejax's PPO": 100_000, "rejax's PQN": 524_288}
BUDGETS = [round(10_000 * 2 ** (half / 2), -3) for half in range(14)]  # 10,000, 14,000, 20,000, ...
ZOO_STEPS = {
    "CartPole-v1": {"ppo": 100_000, "dqn": 50_000},
    "LunarLander-v3": {"ppo": 1_000_000, "dqn": 100_000},
}


def measure(env, script, options, steps, seeds=SEEDS):
    """How many seeds are solved, and a row of the table."""
    reports = run_peer(script, int(steps), "--env", env, *options, seeds=seeds, pinned=True)
    scores = np.concatenate([each["scores"] for each in reports])
    solved, seconds = (scores >= TASKS[env][1]).sum(), sum(each["cpu_seconds"] for each in reports)
    per_solved = f"{seconds / solved:.2f}" if solved else "–"
    cells = f"{steps:,.0f}", f"{solved} of {len(seeds)}", f"{seconds / len(seeds):.2f}", per_solved
    return solved, " | ".join(cells)


def print_table(title, rows):
    print(f"\n{title}\n\n| Task | | Steps | Solved | CPU s a seed | Per solved seed |\n{'|---' * 6}|")
    for env, name, row in rows:
        print(f"| {env} | {name} | {row} |", flush=True)


def shipped():
    def rows():
        for env in "CartPole-v1", "Acrobot-v1":
            for name, contender in CONTENDERS.items():
                yield env, name, measure(env, *contender, SHIPPED_STEPS.get(name, TASKS[env][0]))[1]

    print_table("At the shipped settings", rows())


def shortest():
    def rows():
        for env in "CartPole-v1", "Acrobot-v1":
            for name, contender in list(CONTENDERS.items())[:3]:
                # The peers solve nothing at the lowest budgets, and each try compiles anew.
                tries = (
                    measure(env, *contender, steps) for steps in BUDGETS[0 if contender is STEADY else 3 :]
                )
                yield env, name, next((row for solved, row in tries if solved >= 9), "none | | |")

    print_table("At the shortest budget that solves 9 of 10", rows())


def gymnasium():
    def rows():
        for env, budgets in ZOO_STEPS.items():
            yield env, "`steady`", measure(env, STEADY[0], ON_GYMNASIUM, TASKS[env][0])[1]
            for method, steps in budgets.items():
                seeds = SEEDS if env == "CartPole-v1" else SLOW_SEEDS
                _, row = measure(env, "sb3_zoo", ("--method", method), steps, seeds)
                yield env, f"Stable-Baselines3's {method.upper()}", row

    print_table("On Gymnasium", rows())


if __name__ == "__main__":
    run_parts(__doc__, shipped, shortest, gymnasium)
