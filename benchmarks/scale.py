"""How a study's time and memory grow with its runs, and what Ray adds. Needs the extra ray."""

import tempfile
from pathlib import Path

from timing import command_cost, run_parts

SHORT_RUNS = """
envs = ["CartPole-v1"]
methods = ["dqn", "gaussian"]
steps = 200
learning_starts = 100
hidden = [16, 16]
batch_size = 16
eval_episodes = 2
"""


def runs():
    print("| Runs | Seconds | Peak GB, all processes |\n|---|---|---|")
    for count in 100, 1_000, 10_000:
        with tempfile.TemporaryDirectory() as scratch:
            (study := Path(scratch, "study.toml")).write_text(SHORT_RUNS)
            seconds, memory = command_cost(
                ["run", study, "--seeds", str(count // 2), "--out", f"{scratch}/out"]
            )
        print(f"| {count:,} | {seconds:.1f} | {memory:.2f} |", flush=True)


def ray():
    """Whole commands, so Ray's time includes starting the cluster."""
    study = ["train", "CartPole-v1", "dqn", "gaussian", "--seeds", "12"]
    with tempfile.TemporaryDirectory() as scratch:
        plain, _ = command_cost([*study, "--out", f"{scratch}/plain"])
        on_ray, _ = command_cost([*study, "--ray", "local", "--out", f"{scratch}/ray"])
        assert (
            Path(scratch, "plain/metrics.csv").read_bytes() == Path(scratch, "ray/metrics.csv").read_bytes()
        )
    print(f"{plain:.0f} s without Ray and {on_ray:.0f} s with it: {on_ray / plain - 1:+.1%}")


if __name__ == "__main__":
    run_parts(__doc__, runs, ray)
