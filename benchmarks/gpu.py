"""steadyq beside its peers on one GPU, each in a process of its own that has all the cores.

Needs one environment with everything: pip install ".[cuda,gymnax,atari]" flashbax minatar stable-baselines3
To try it without a GPU: --device cpu --steps 1100 --solving-steps 2000 --seeds 2 --rounds 1
"""

import argparse
import json
import os
import subprocess
import sys
from importlib.metadata import version
from itertools import product
from statistics import median

from solve_rates import TASKS

from timing import ALL_CORES, start_peer

LIBRARIES = ["steadyq", "jax", "flax", "optax", "gymnax", "flashbax", "stable-baselines3", "torch", "ale-py"]
SB3_STEPS, PONG_STEPS = 3_000, 5_000


def reports(request, script, steps, seeds, *options, **variables):
    """One for each round. Another round comes first, to compile and to warm the card, and is dropped."""
    options = [*options, "--rounds", str(1 + request.rounds), "--device", request.device]
    process = start_peer(sys.executable, script, steps, options, range(seeds), ALL_CORES, **variables)
    lines = process.communicate()[0].splitlines()
    assert process.returncode == 0, script
    return list(map(json.loads, lines[-request.rounds :]))


def rates(*work, **variables):
    return [report["updates"] / report["seconds"] for report in reports(*work, **variables)]


def print_head(unit):
    print(f"\n| Seeds | | {unit} a second | Range | steadyq's lead |\n|---|---|---|---|---|")


def print_row(seeds, name, theirs, ours):
    rate, spread = median(theirs), f"{min(theirs):,.0f} to {max(theirs):,.0f}"
    print(f"| {seeds:,} | {name} | {rate:,.0f} | {spread} | {median(ours) / rate:.2f}× |", flush=True)


def cartpole(request):
    """steadyq's products are in full float32, where JAX's default on a GPU is TF32."""
    print_head("Updates")
    for seeds in request.seeds:
        ours = rates(request, "steadyq_dqn", request.steps, seeds, "--whole-call")
        print_row(seeds, "steadyq", ours, ours)
        for name, precision in ("plain JAX", "default"), ("plain JAX, full float32", "highest"):
            theirs = rates(request, "plain_jax", request.steps, seeds, JAX_DEFAULT_MATMUL_PRECISION=precision)
            print_row(seeds, name, theirs, ours)


def solving(request):
    """The default beside PPO as purejaxrl ships it, with ten times the steps."""
    print("\n| Seeds | | Steps | Solved | Seconds | Per solved seed |\n|---|---|---|---|---|---|")
    ours, solved_at = request.solving_steps, TASKS["CartPole-v1"][1]
    contenders = ("`steady`", "steadyq_batch", ours), ("purejaxrl-style PPO", "plain_ppo", 10 * ours)
    for seeds, (name, script, steps) in product(request.seeds, contenders):
        rounds = reports(request, script, steps, seeds, "--vmap")
        seconds = median(each["seconds"] for each in rounds)
        solved = sum(score >= solved_at for score in rounds[0]["scores"])
        costs = f"{seconds:.2f} | " + (f"{seconds / solved:.3g}" if solved else "–")
        print(f"| {seeds:,} | {name} | {steps:,} | {solved:,} | {costs} |", flush=True)


def sb3(request):
    """It trains seeds one after another, so one short run gives its rate."""
    theirs = rates(request, "sb3_dqn", min(request.steps, SB3_STEPS), 1)
    spread = f"{min(theirs):,.0f} to {max(theirs):,.0f}"
    print(f"\nStable-Baselines3 makes {median(theirs):,.0f} updates a second ({spread})", flush=True)


def pong(request):
    print_head("Steps")
    work = min(request.steps, PONG_STEPS), 1, "--env", "ALE/Pong-v5"
    ours = rates(request, "steadyq_pixels", *work)
    print_row(1, "steadyq", ours, ours)
    print_row(1, "Stable-Baselines3", rates(request, "sb3_pixels", *work), ours)


def main():
    parts = {part.__name__: part for part in (cartpole, solving, sb3, pong)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=20_000, help="the first 1,000 make no updates")
    parser.add_argument("--solving-steps", type=int, default=TASKS["CartPole-v1"][0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 128, 1_024], help="counts, on CartPole")
    parser.add_argument("--rounds", type=int, default=3)
    request = parser.parse_args()

    os.environ["JAX_PLATFORMS"] = request.device
    # Asked in another process, so that this one holds nothing on the card.
    ask = "import jax; (device,) = jax.devices(); print(device.device_kind)"
    card = subprocess.check_output([sys.executable, "-c", ask], text=True).strip()
    print(f"{card}, {len(ALL_CORES)} cores;", ", ".join(f"{name} {version(name)}" for name in LIBRARIES))
    for name in request.only:
        parts[name](request)


if __name__ == "__main__":
    main()
