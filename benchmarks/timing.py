"""Ways to time a contender or a command. Linux only, since processes are pinned to cores."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
CORES = sorted(os.sched_getaffinity(0))[:2]
os.sched_setaffinity(0, CORES)


def updates_per_second(script, steps, *options, seeds=10, pinned=False):
    """Run a script of peers/ as one process, or as one on each core with the seeds shared out."""
    python = sys.executable if script == "steadyq_dqn" else ROOT / ".peers" / script / "bin/python"
    command = [python, ROOT / f"benchmarks/peers/{script}.py", "--steps", str(steps), *options, "--seeds"]
    places = [[core] for core in CORES[:seeds]] if pinned else [CORES]
    processes = [
        subprocess.Popen(
            [
                "taskset",
                "-c",
                ",".join(map(str, cores)),
                *command,
                *map(str, range(first, seeds, len(places))),
            ],
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONWARNINGS": "ignore"},
        )
        for first, cores in enumerate(places)
    ]
    reports = [json.loads(process.communicate()[0]) for process in processes]
    return sum(report["updates"] / report["seconds"] for report in reports)


def command_cost(arguments):
    """The seconds that a `steadyq` command takes, and the peak GB that all its processes hold."""
    with tempfile.TemporaryDirectory() as folder:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "steadyq", *arguments.split()], cwd=folder, stdout=subprocess.DEVNULL
        )
        while True:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
                status = process.wait(timeout=0.25)
            except (psutil.TimeoutExpired, psutil.NoSuchProcess):
                continue
            assert status == 0, arguments
            return time.perf_counter() - start, peak / 1e9
