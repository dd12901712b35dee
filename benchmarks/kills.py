"""Kill a study again and again, resume it, and check that it ends with the bytes of an unbroken one."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

STUDY = "train CartPole-v1 dqn steady+gaussian+prioritized --seeds 2 --steps 15000"
LATEST_KILL = 10  # seconds after the command starts


def start(study, folder):
    """Until there is a study.json, there is no study to resume."""
    command = ["resume", folder] if (folder / "study.json").exists() else [*study.split(), "--out", folder]
    return psutil.Popen(
        [sys.executable, "-m", "steadyq", *command, "--quiet"], stderr=subprocess.PIPE, text=True
    )


def stop(process, moment, how, everyone=False, patience=0.02):
    """Send a signal once `moment()` is true. Returns whether the study was still running."""
    while process.poll() is None:
        if moment():
            family = [process, *process.children(recursive=True)]
            for member in family if everyone else [process]:
                member.send_signal(how)
            errors = process.communicate(timeout=60)[1]  # which ends when no child is left to hold the pipe
            assert process.returncode in (0, 130, -how), errors
            return process.returncode != 0
        time.sleep(patience)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return False


def finish(study, folder):
    stop(start(study, folder), lambda: False, None)
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".pdf"
    }


def finished_runs(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("policies/*/seed-*.safetensors")}


def kill_at_random(folder, rng):
    """Returns what the kill met, or None if the study finished first."""
    due, in_write = time.monotonic() + rng.uniform(0, LATEST_KILL), rng.random() < 0.5
    process, before = start(STUDY, folder), {*folder.rglob(".*")}

    def writing():
        return any(path.name != ".lock" for path in {*folder.rglob(".*")} - before)

    if not stop(
        process,
        lambda: time.monotonic() > due and (writing() or not in_write),
        signal.SIGKILL,
        rng.random() < 0.75,
        patience=0.001,
    ):
        return None
    return "a file half written" if writing() else "no file half written"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, kills, rng, studies = parser.parse_args().kills, Counter(), random.Random(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        unbroken = finish(STUDY, Path(scratch, "unbroken"))
        while kills.total() < wanted:
            folder, finished, studies = Path(scratch, str(studies)), {}, studies + 1
            while kills.total() < wanted and (met := kill_at_random(folder, rng)):
                kills[met] += 1
                finished = finished_runs(folder) | finished
            assert finish(STUDY, folder) == unbroken
            assert finished.items() <= finished_runs(folder).items(), "a finished run was repeated"
            print(
                f"{studies} studies end as the unbroken one, after kills that left {dict(kills)}", flush=True
            )


if __name__ == "__main__":
    main()
