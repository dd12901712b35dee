"""Every command and Python call, on a small and a large study. Needs `make peers`."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np

import steadyq

from peers.work import MANY, fastest, per_step
from timing import ROOT, command_cost, run_parts, run_peer

SIZES = {"small": (1, "32"), "large": (200, "512")}  # the seeds, and the width
SHORT = "--steps 1020 --eval-every 510"
COMMANDS = [
    "train CartPole-v1 gaussian {short} --seeds {seeds} --hidden {width} {width} --out {size}",
    "resume {size} --add dqn",
    "report {size}",
    "evaluate {size}",
    "export {size} --out {size}.onnx",
    "run {root}/examples/sweep.toml --dry-run --seeds {seeds} --hidden {width} {width}",
    "tune CartPole-v1 gaussian {short} --trials 2 --seeds 2 --confirm {seeds} --hidden {width} {width} "
    "--out tuned-{size}",
    "list",
]
ANNOUNCE = """
import tempfile, time

def announce(*_):
    print(time.monotonic())
    raise SystemExit
"""
FIRST_STEPS = {
    "Command": """
import steadyq.cli as cli
execute = cli._execute
cli._execute = lambda command, options: execute(command, options | {"callback": announce})
with tempfile.TemporaryDirectory() as out:
    cli.main(["train", "CartPole-v1", "--steps", "5000", "--eval-every", "1000", "--quiet", "--out", out])
""",
    "Python": """
import steadyq
steadyq.train("CartPole-v1", steps=5_000, eval_every=1_000, quiet=True, callback=announce)
""",
}


def commands():
    """From an empty cache of compilations. The calls then use the two studies."""
    print("| Command | Small, s | Large, s | Large, peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["XDG_CACHE_HOME"] = scratch
        for command in COMMANDS:
            (small, _), (large, memory) = (
                command_cost(
                    command.format(short=SHORT, root=ROOT, size=size, seeds=seeds, width=width).split()
                )
                for size, (seeds, width) in SIZES.items()
            )
            print(f"| `{command.split()[0]}` | {small:.1f} | {large:.1f} | {memory:.2f} |", flush=True)
        calls()


def calls():
    ours = [our_calls(size) for size in SIZES]
    theirs = [run_peer("sb3_calls", 0, "--hidden", w, w, seeds=[0])[0] for _, w in SIZES.values()]
    print("\n| Call, in ms | Small | Stable-Baselines3 | Large | Stable-Baselines3 |\n|---|---|---|---|---|")
    for name in ours[0]:
        cells = (each.get(name) for pair in zip(ours, theirs, strict=True) for each in pair)
        print(f"| {name} |", *(f"{1e3 * x:.3g} |" if x else "– |" for x in cells))


def our_calls(folder):
    one, many = np.zeros(4, np.float32), np.zeros((MANY, 4), np.float32)
    policy = steadyq.load(folder).policy("gaussian")
    return {
        "load": fastest(lambda: steadyq.load(folder).policy().predict(one)),
        "predict one": fastest(lambda: policy.predict(one), 500),
        "predict many": fastest(lambda: policy.predict(many)),
        "evaluate": per_step(lambda: steadyq.evaluate(policy, quiet=True).length.sum()),
        "uncertainty": fastest(lambda: policy.uncertainty(one)),
        "summary": fastest(lambda: steadyq.load(folder).summary),
    }


def start():
    """From a new Python until a worker has taken its first 1,000 steps, and evaluated them."""
    for way, code in FIRST_STEPS.items():
        with tempfile.TemporaryDirectory() as scratch:
            for which in "the first time", "again":
                began, variables = time.monotonic(), os.environ | {"XDG_CACHE_HOME": scratch}
                heard = subprocess.check_output([sys.executable, "-c", ANNOUNCE + code], env=variables)
                print(f"{way}, {which}: {float(heard) - began:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, commands, start)
