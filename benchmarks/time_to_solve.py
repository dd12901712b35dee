"""CPU seconds per solved seed, of `steady` and its peers. Needs `make peers` and the extra box2d.

Each contender has a process on each core. Compilation and scoring are left out.
"""

import json

import numpy as np
from solve_rates import TASKS

from timing import run_parts, run_peer

SEEDS = range(1_100, 1_110)
SLOW_SEEDS = SEEDS[:4]  # for runs that take ten minutes each
ROUNDS = 3
COMPILED = "CartPole-v1", "Acrobot-v1"
PEERS = {  # the steps that each ships with, and its script
    "purejaxrl-style PPO": (500_000, "plain_ppo"),
    "rejax's PPO": (100_000, "rejax_solving", "--method", "ppo"),
    "rejax's PQN": (524_288, "rejax_solving", "--method", "pqn"),
}
BUDGETS = [int(round(10_000 * 2 ** (half / 2), -3)) for half in range(14)]  # 10,000, 14,000, 20,000, ...
ZOO_STEPS = {
    "CartPole-v1": {"ppo": 100_000, "dqn": 50_000},
    "LunarLander-v3": {"ppo": 1_000_000, "dqn": 100_000},
}


def measure(env, steps, script, *options, seeds=SEEDS):
    """The CPU seconds of all seeds, and whether each is solved."""
    reports = run_peer(script, steps, "--env", env, *options, seeds=seeds, pinned=True)
    scores = np.concatenate([each["scores"] for each in reports])
    return sum(each["cpu_seconds"] for each in reports), scores >= TASKS[env][1]


def print_head():
    print(f"\n| Task | | Steps | Solved | CPU s a seed | Per solved seed |\n{'|---' * 6}|")


def print_row(env, name, steps, seconds, solved):
    costs = f"{seconds / len(solved):.2f} | " + (f"{seconds / solved.sum():.2f}" if solved.any() else "–")
    print(f"| {env} | {name} | {steps:,} | {solved.sum()} of {len(solved)} | {costs} |", flush=True)


def shipped():
    print_head()
    for env in COMPILED:
        print_row(env, "`steady`", TASKS[env][0], *measure(env, TASKS[env][0], "steadyq_solving"))
        for name, (steps, *command) in PEERS.items():
            print_row(env, name, steps, *measure(env, steps, *command))
            print_row(env, f"{name}, under `vmap`", steps, *measure(env, steps, *command, "--vmap"))


def in_turns(peer, budgets):
    """Several rounds of `steady` and one peer, since a shared machine's speed drifts."""
    print(f"\n| Task | `steady` | {peer} | Ratio | Range |\n{'|---' * 5}|")
    for env, (our_steps, their_steps) in budgets.items():
        works = (our_steps, "steadyq_solving"), (their_steps, *PEERS[peer][1:])
        rounds = [[measure(env, *work) for work in works] for _ in range(ROUNDS)]
        ours, theirs = np.array([[seconds / solved.sum() for seconds, solved in each] for each in rounds]).T
        cells = " | ".join(f"{np.median(x):.2f}" for x in (ours, theirs, ours / theirs))
        print(f"| {env} | {cells} | {min(ours / theirs):.2f} to {max(ours / theirs):.2f} |", flush=True)


def shipped_in_turns():
    peer = "purejaxrl-style PPO"
    in_turns(peer, {env: (TASKS[env][0], PEERS[peer][0]) for env in COMPILED})


def shortest():
    """The first budget that solves 9 of 10, or else the last."""
    print_head()
    contenders = {"`steady`": ["steadyq_solving"]} | {name: command for name, (_, *command) in PEERS.items()}
    for env in COMPILED:
        for name, command in contenders.items():
            for steps in BUDGETS:
                seconds, solved = measure(env, steps, *command)
                if solved.mean() >= 0.9:
                    break
            print_row(env, name, steps, seconds, solved)
            if name in PEERS:
                print_row(env, f"{name}, under `vmap`", steps, *measure(env, steps, *command, "--vmap"))


def shortest_in_turns():
    """The fastest peer, at the budgets that `shortest` finds."""
    in_turns("rejax's PPO", {"CartPole-v1": (14_000, 80_000), "Acrobot-v1": (40_000, 80_000)})


def gymnasium():
    print_head()
    backend = "--settings", json.dumps({"env_backend": "gymnasium"})
    for env, budgets in ZOO_STEPS.items():
        print_row(env, "`steady`", TASKS[env][0], *measure(env, TASKS[env][0], "steadyq_solving", *backend))
        for method, steps in budgets.items():
            seeds = SEEDS if env == "CartPole-v1" else SLOW_SEEDS
            costs = measure(env, steps, "sb3_zoo", "--method", method, seeds=seeds)
            print_row(env, f"Stable-Baselines3's {method.upper()}", steps, *costs)


if __name__ == "__main__":
    run_parts(__doc__, shipped, shipped_in_turns, shortest, shortest_in_turns, gymnasium)
