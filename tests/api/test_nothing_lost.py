"""No finished run is lost, and nothing of the user's is deleted."""

import pickle
import platform
import sys
import time
from concurrent.futures import Future
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from jax._src.lru_cache import LRUCache

import steadyq
from steadyq.cli import main
from steadyq.executors import job, progress
from steadyq.executors.compilation_cache import enable_compilation_cache
from steadyq.executors.memory import run_bytes
from steadyq.store.folder import dated_folder

from probes import TABULAR, Clock, planned, run, tabular

pytestmark = pytest.mark.usefixtures("elsewhere", "in_this_process", "without_figures")
COMMAND = ["q-learning", "--seeds", "1", "--steps", "400", "--eval-episodes", "2", "--quiet"]


def train(env=Clock, **options):
    return steadyq.train(env, "q-learning", **{"seeds": 3, "quiet": True} | TABULAR | options)


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), ConnectionError("x" * 9_000), SystemExit(1)])
def test_what_stops_a_study_in_memory_carries_the_finished_runs_and_leaves_them_in_a_folder(stop):
    def callback(row):
        if row["seed"] == 1:
            raise stop

    with pytest.raises(type(stop)) as caught:
        train(callback=callback)
    assert caught.value.results.metrics.seed.tolist() == [0, 1]
    (folder,) = Path("runs").iterdir()
    assert f"steadyq resume {folder}" in caught.value.__notes__[-1]
    assert steadyq.resume(folder, Clock, quiet=True).metrics.seed.tolist() == [0, 1, 2]


def test_a_tuning_in_memory_is_kept_whole_and_resumes_as_one():
    def callback(row):
        if row["seed"] == 1:
            raise KeyboardInterrupt

    search = {"space": {"gamma": [0.5, 0.6]}, "trials": 2, "seeds": 1, "confirm": 1, "quiet": True}
    with pytest.raises(KeyboardInterrupt):
        steadyq.tune(Clock, "q-learning", callback=callback, **search, **TABULAR)
    (folder,) = Path("runs").iterdir()
    assert len(list(folder.glob("trials/policies/*/*"))) == 2
    steadyq.resume(folder, Clock, quiet=True)
    assert (folder / "best.toml").exists()


def test_results_in_memory_can_be_saved_and_their_policy_pickled():
    results = train()
    saved = steadyq.load(results.save("kept"))
    pd.testing.assert_frame_equal(saved.episodes, results.episodes)
    pd.testing.assert_frame_equal(saved.summary, results.summary)
    with pytest.raises(steadyq.InputError, match="already holds files"):
        results.save("kept")

    policy, content = results.policy(), pickle.dumps(saved.policy())
    Path("kept").rename("gone")
    np.testing.assert_array_equal(pickle.loads(content).uncertainty(0), policy.uncertainty(0))


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), None])
def test_runs_that_finish_while_a_study_stops_are_kept(stop):
    futures = {"good": Future(), "bad": Future()}

    def meanwhile():
        futures["good"].set_result(job.Outcome(["a run"]))
        futures["bad"].set_exception(MemoryError())
        if stop:
            raise stop

    outcomes = job.in_order(futures.get, ["bad", "good"], 2, meanwhile, lambda: True)
    assert next(outcomes) == ("good", job.Outcome(["a run"]))
    with pytest.raises(KeyboardInterrupt if stop else MemoryError):
        next(outcomes)


@pytest.mark.parametrize("where", ["", "    "], ids=["on import", "as it is made"])
def test_paths_are_fixed_before_the_users_code_moves_elsewhere(where, elsewhere):
    moves = f'{where}os.chdir(r"{elsewhere / "scratch"}")\n'
    make = ["import os, probes\n", "def make():\n", "    return probes.Clock()\n"]
    Path("roaming.py").write_text("".join([*make[: 1 + bool(where)], moves, *make[1 + bool(where) :]]))
    Path("scratch").mkdir()
    assert main(["train", "roaming:make", *COMMAND, "--out", "here"]) == 0
    assert main(["export", "here", "--quiet"]) == 0
    assert {"here", "policy.onnx"} < {path.name for path in elsewhere.iterdir()}
    assert not any((elsewhere / "scratch").iterdir())


def test_only_files_that_steadyq_wrote_are_deleted():
    train(out="run")
    mine = [
        Path("run", name)
        for name in ("checkpoints/notes.txt", "checkpoints/0-q-learning/.tmp1", ".a.partial")
    ]
    draft = Path("run/.study.json.7.steadyq-draft/.partial")
    for path in *mine, draft:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    steadyq.resume("run", quiet=True)
    assert all(path.exists() for path in mine)
    assert not draft.parent.exists()


def test_an_exit_in_the_environment_is_a_named_failure():
    def make():
        return gym.wrappers.TransformReward(env := Clock(300), lambda x: sys.exit() if env.time > 250 else x)

    with pytest.raises(steadyq.RunError, match=r"seed 0 at step 251: SystemExit.*test_nothing_lost.py"):
        run(make, tabular())


def test_seeds_that_have_not_trained_can_be_taken_back():
    train(out="run")
    with pytest.raises(ZeroDivisionError):
        steadyq.resume("run", Clock, seeds=3_000, callback=lambda row: 1 / 0, quiet=True)
    with pytest.raises(steadyq.InputError, match="has 4 already"):
        steadyq.resume("run", seeds=3)
    Path("run/policies/0-q-learning/seed-3.safetensors").unlink()
    summary = steadyq.resume("run", seeds=3, quiet=True).summary
    assert summary[["seeds", "partial", "look"]].to_numpy().tolist() == [[3, False, 1]]


def test_commands_of_one_second_get_their_own_folders_and_an_environment_may_log_into_out():
    assert dated_folder("CartPole-v1") != dated_folder("CartPole-v1")

    def make():
        Path("run/log.txt").write_text("opened")
        return Clock()

    assert train(make, out="run").summary.seeds.item() == 3


def test_a_folder_that_is_moved_midway_says_so_and_resumes_from_its_new_path():
    with pytest.raises(steadyq.RunError, match="run was moved or deleted"):
        train(out="run", callback=lambda row: Path("run").rename("moved"))
    assert not Path("run").exists()
    assert steadyq.resume("moved", Clock, quiet=True).summary.seeds.item() == 3


def test_a_run_that_hangs_is_named_with_its_line(monkeypatch, capsys):
    for module, name in (
        (progress, "SECONDS_BETWEEN_LINES"),
        (progress, "STALL_SECONDS"),
        (job, "SILENT_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.01)
    printed = []

    class Hanging(Clock):
        def step(self, action):
            while self.time == 250 and "test_nothing_lost.py, line" not in "".join(printed):
                time.sleep(0.01)
                printed.append(capsys.readouterr().err)
            if self.time == 250:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(KeyboardInterrupt) as caught:
        train(lambda: Hanging(300), quiet=False)
    assert "Training: 0%" in "".join(printed)
    assert "s from custom, q-learning, seed 0 after step 0" in "".join(printed)
    assert "seed 0 after step 0" in caught.value.__notes__[0]


def test_episodes_count_towards_memory():
    short, long = (planned(lambda n=n: Clock(n), "q-learning", 1, {"steps": 10**7})[0] for n in (1, 100))
    assert run_bytes(short) - run_bytes(long) > 0.99 * 10**7 * 40
    with pytest.raises(steadyq.InputError, match="name a folder for them"):
        train(lambda: Clock(1), steps=10**6, seeds=100, max_memory=2)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_a_cached_program_without_its_time_of_use_does_not_stop_the_cache(elsewhere, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(elsewhere))
    monkeypatch.setattr(
        "jax.config",
        type("Config", (), {"values": {"jax_compilation_cache_dir": None}, "update": lambda *_: None}),
    )
    cache = LRUCache(str(folder := elsewhere / "steadyq" / platform.node()), max_size=100)
    (folder / "orphan-cache").write_bytes(b"program")
    enable_compilation_cache.__wrapped__()
    cache.put("new", b"program")
    assert cache.get("new") == b"program"
