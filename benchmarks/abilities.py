"""Many actions, continuous actions, memory, teachers and more training: the defaults, on seeds from 1000.

`continuous` needs the extra box2d. The POPGym parts need `make peers`. The rest comes with the extra dev.
"""

import sys
import tempfile
import time
from functools import partial

import gymnasium as gym
from suite.studies import read_study

import steadyq

from tasks import Cue, Pairs, PositionsOnly, Switches
from timing import ROOT, cpu_seconds, run_parts, run_peer

sys.path.insert(0, str(ROOT / "examples"))
STEPS = 50_000


def train(env, method, seeds, steps=STEPS, **settings):
    """The final policy plays 100 episodes."""
    scoring = {"eval_every": steps, "eval_episodes": 100, "bias": False} | settings
    return steadyq.train(env, method, seeds=range(1_000, 1_000 + seeds), steps=steps, quiet=True, **scoring)


def print_head():
    print("\n| Task | Method | Steps | Solved at | Seeds solved | Mean | Worst |\n" + "|---" * 7 + "|")


def print_row(task, method, steps, solved_at, scores):
    count = f"{(scores >= solved_at).sum()} of {len(scores)}"
    cells = (
        task,
        method,
        f"{steps:,}",
        f"{solved_at:.4g}",
        count,
        f"{scores.mean():.4g}",
        f"{scores.min():.4g}",
    )
    print("| " + " | ".join(cells) + " |", flush=True)


def solve(task, env, solved_at, method="steady", seeds=10, steps=STEPS, **settings):
    scores = train(env, method, seeds, steps, **settings).metrics.eval_return
    label = " ".join([f"`{method}`", *(f"`{name}={x}`" for name, x in settings.items())])
    print_row(task, label, steps, solved_at, scores)


def score_of(env, rule, episodes=1_000):
    total = 0
    for seed in range(episodes):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(rule(observation))
            total, done = total + reward, terminated or truncated
    return total / episodes


def many_actions():
    """The stores count as solved at 0.9 of the way from random orders to the best base-stock levels."""
    random, best = read_study("tuning")["envs"]["Stores"]["score_range"]
    print_head()
    solve("Three pairs that must agree", Pairs(), 0.99, steps=10_000)
    solve("64 independent switches", Switches(), 0.99, seeds=4, steps=10_000)
    solve("Six stores", "stores:Stores-v0", random + 0.9 * (best - random), seeds=6)


def stores_speed():
    """The whole call for two seeds, with default settings."""
    print("\n| Task | Seconds |\n|---|---|")
    for env, backend in ("stores:Stores-v0", "auto"), ("CartPole-v1", "gymnasium"), ("CartPole-v1", "auto"):
        start = time.perf_counter()
        steadyq.train(env, seeds=2, env_backend=backend, quiet=True)
        print(f"| {env}, env_backend={backend} | {time.perf_counter() - start:.0f} |", flush=True)


def continuous():
    print_head()
    solve("Pendulum-v1", "Pendulum-v1", -170)
    solve("MountainCarContinuous-v0", "MountainCarContinuous-v0", 90, seeds=4)
    solve("LunarLanderContinuous-v3", "LunarLanderContinuous-v3", 200, seeds=4, steps=200_000)


def memory():
    print_head()
    without_velocities = partial(solve, "CartPole without velocities", PositionsOnly(500), 475)
    without_velocities(seeds=2)
    without_velocities(history=4)
    without_velocities("steady+recurrent")
    solve("A cue after 20 steps", Cue(), 1, "steady+recurrent", steps=10_000)


def recurrent_dqn():
    print_head()
    solve("CartPole without velocities", PositionsOnly(500), 475, "recurrent", seeds=4)
    solve("A cue after 20 steps", Cue(), 1, "recurrent", seeds=4, steps=10_000)


def beside_recurrent_ppo(name):
    """RecurrentPPO takes about half an hour."""
    print("\n| Task | Method | Each seed's return | CPU seconds a seed |\n|---|---|---|---|")
    env, start = f"popgym:popgym-{name}-v0", cpu_seconds()
    ours = train(env, "steady+recurrent", 2).metrics.eval_return, cpu_seconds() - start
    reports = run_peer("sb3_recurrent", STEPS, "--env", env, seeds=range(1_000, 1_002), pinned=True)
    theirs = [x for each in reports for x in each["scores"]], sum(each["cpu_seconds"] for each in reports)
    for method, (scores, seconds) in ("`steady+recurrent`", ours), ("RecurrentPPO", theirs):
        listed = ", ".join(f"{x:.2f}" for x in scores)
        print(f"| {name} | {method} | {listed} | {seconds / len(scores):.0f} |", flush=True)


def popgym_repeat():
    beside_recurrent_ppo("RepeatPreviousEasy")


def popgym_cartpole():
    beside_recurrent_ppo("NoisyPositionOnlyCartPoleEasy")


def cautious_driver(observation):
    """For MountainCar: push the way that the car is moving, but coast once it is fast."""
    return 1 if abs(observation[1]) > 0.03 else 2 * int(observation[1] > 0)


def wall_follower(observation):
    """For an empty room of MiniGrid: go forward, and turn right at a wall."""
    return 1 if observation["image"][3, 5, 0] == 2 else 2


def teachers():
    """Means over the seeds. The lowest is that of the ten evaluations, from a tenth of the steps on."""
    import inventory

    print(
        "\n| Task | Start | Teacher | At 5,000 steps | Lowest | Final | Worst seed | Bias |\n"
        + "|---" * 8
        + "|"
    )
    for env, rule, settings in (
        ("inventory:Inventory-v0", inventory.present_rule, {"gamma": 0.95}),
        ("MountainCar-v0", cautious_driver, {}),
        ("minigrid:MiniGrid-Empty-Random-6x6-v0", wall_follower, {}),
    ):
        for start, given in ("teacher", {"teacher": rule}), ("nothing", {}):
            measuring = {"eval_every": STEPS // 10, "eval_episodes": 20, "bias": True}
            metrics = train(env, "steady", 4, **measuring, **settings, **given).metrics
            curve, last = metrics.groupby("step").eval_return.mean(), metrics[metrics.step == STEPS]
            scores = curve.iloc[0], curve.min(), curve.iloc[-1], last.eval_return.min()
            cells = [f"{x:.3g}" for x in (score_of(gym.make(env), rule), *scores)]
            print(f"| {env} | {start} | {' | '.join(cells)} | {last.bias.mean():.2g} |", flush=True)


def trained_further():
    """Means over the seeds, of 20,000 steps from the best of two short runs."""
    print(
        "\n| Task | First steps | | Start | Lowest of the first third | Lowest | Final |\n" + "|---" * 7 + "|"
    )
    for env, steps in ("CartPole-v1", 4_000), ("CartPole-v1", 12_000), ("Acrobot-v1", 30_000):
        first = steadyq.train(env, seeds=[1_100, 1_101], steps=steps, quiet=True)
        for name, settings in ("default", {}), ("no anchor", {"anchor_weight": 0, "warmup_fraction": 0}):
            measuring = {"eval_every": 1_000, "eval_episodes": 10}
            metrics = train(env, "steady", 10, 20_000, init_from=first, **measuring, **settings).metrics
            curve = metrics.groupby("step").eval_return.mean()
            scores = " | ".join(
                f"{x:.0f}"
                for x in (metrics.start_return.mean(), curve.iloc[:7].min(), curve.min(), curve.iloc[-1])
            )
            print(f"| {env} | {steps:,} | {name} | {scores} |", flush=True)


def continued():
    """The final scores of runs that were continued from half their steps, and of unbroken ones."""
    print("\n| Task | Steps | | Half-way | Final | Worst seed |\n" + "|---" * 6 + "|")
    for env, steps in ("CartPole-v1", 20_000), ("MountainCar-v0", 80_000), ("FrozenLake-v1", 20_000):
        for name, first, room in (
            ("unbroken", steps, 0),
            ("with its replay", steps // 2, 1),
            ("from weights", steps // 2, 0),
        ):
            with tempfile.TemporaryDirectory() as folder:
                train(env, "steady", 10, first, out=folder, max_disk=room)
                metrics = steadyq.resume(folder, steps=steps, quiet=True).metrics
            half, final = (metrics.eval_return[metrics.step == x] for x in (steps // 2, steps))
            scores = " | ".join(f"{x:.3g}" for x in (half.mean(), final.mean(), final.min()))
            print(f"| {env} | {steps:,} | {name} | {scores.replace('nan', '–')} |", flush=True)


if __name__ == "__main__":
    run_parts(
        __doc__,
        many_actions,
        stores_speed,
        continuous,
        memory,
        recurrent_dqn,
        popgym_repeat,
        popgym_cartpole,
        teachers,
        trained_further,
        continued,
    )
