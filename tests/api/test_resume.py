"""Studies that are stopped, resumed and extended, each time in new processes."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import steadyq
from benchmarks import kills
from steadyq.cli import main

STUDY = "train CartPole-v1 gaussian --seeds 3 --steps 8000"
FORMAT_1 = Path(__file__).parent / "format-1"


def test_a_study_survives_every_way_of_stopping_it(tmp_path):
    folder = tmp_path / "broken"

    process = kills.start(STUDY, folder)
    assert kills.stop(process, lambda: (folder / "study.json").exists(), signal.SIGINT)
    assert process.returncode == 130

    small_disk = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (50_000, 50_000)); import steadyq.__main__"
    )
    command = [sys.executable, "-c", small_disk, "resume", folder]
    full = subprocess.run(command, capture_output=True, text=True)
    assert full.returncode == 1
    assert "cannot write" in full.stderr
    assert "steadyq resume" in full.stderr

    def is_midway():
        if not any(folder.glob("checkpoints/*/seed-*")):
            return False
        with pytest.raises(steadyq.InputError, match="another process is writing"):
            steadyq.resume(folder)
        return True

    assert kills.stop(kills.start(STUDY, folder), is_midway, signal.SIGKILL)
    assert steadyq.load(folder).summary.partial.all()

    process = kills.start(STUDY, folder)
    assert kills.stop(process, lambda: kills.finished_runs(folder), signal.SIGTERM)
    assert process.returncode == 130
    assert main(["report", str(folder)]) == 0
    assert "is partial" in (folder / "report.html").read_text()

    finished = kills.finished_runs(folder)
    assert kills.finish(STUDY, folder) == kills.finish(STUDY, tmp_path / "unbroken")
    assert finished.items() <= kills.finished_runs(folder).items()
    assert not (folder / "checkpoints").exists()


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "stored")


@pytest.mark.usefixtures("in_this_process", "without_figures")
def test_format_1_opens_whole_and_can_be_extended(stored):
    before = steadyq.load(stored)
    metrics, episodes = before.metrics, before.episodes
    assert len(metrics) == 4
    start = [4, 4]
    assert before.policy("dqn", 0).q_values(start).max() == pytest.approx(metrics.start_q[1], rel=1e-5)

    (stored / "metrics.csv").unlink()
    pd.testing.assert_frame_equal(steadyq.resume(stored, quiet=True).metrics, metrics)
    finished = kills.finished_runs(stored)

    assert main(["resume", str(stored), "--seeds", "3", "--add", "double"]) == 0
    after = steadyq.load(stored)
    assert finished.items() <= kills.finished_runs(stored).items()
    pd.testing.assert_frame_equal(after.metrics.head(4)[metrics.columns], metrics)
    pd.testing.assert_frame_equal(after.episodes.head(len(episodes)), episodes)
    assert after.summary[["method", "seeds", "look"]].to_numpy().tolist() == [["dqn", 3, 2], ["double", 3, 2]]
    assert after.policy("double").settings.hidden == (4,)
    assert steadyq.resume(stored, seeds=3, add="double", quiet=True).summary.look[0] == 2

    for options, message in [
        ({"seeds": 2}, "has 3 already"),
        ({"gamma": 0.5}, "gamma cannot change"),
        ({"add": "dubble"}, "the nearest is 'double'"),
        ({"seeds": 4, "env": "Acrobot-v1"}, "not on Acrobot"),
    ]:
        with pytest.raises(steadyq.InputError, match=message):
            steadyq.resume(stored, **options)
    with pytest.raises(steadyq.InputError, match="go on with `steadyq resume`"):
        steadyq.train("CartPole-v1", out=stored)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("study.json", lambda x: x[:500], "cut off"),
        ("study.json", lambda x: b'{"title": "mine"}', "not written by steadyq"),
        ("study.json", lambda x: x.replace(b'version": 1', b'version": 3'), "newer steadyq: it has format 3"),
        ("metrics.csv", lambda x: x.replace(b",", b";"), "no column"),
        ("metrics.csv", lambda x: x[:-3], "cut off"),
        ("metrics.csv", lambda x: b"".join(x.splitlines(True)[:-1]), "before the end of dqn, seed 1"),
        ("policies/0-dqn/seed-1.safetensors", lambda x: x[:-9], "seed-1.safetensors is cut off"),
    ],
)
def test_a_damaged_folder_gets_a_clear_message(stored, name, damage, message):
    (stored / name).write_bytes(damage((stored / name).read_bytes()))
    with pytest.raises(steadyq.InputError, match=message):
        steadyq.load(stored).policy(seed=1)


CUSTOM_METHOD = """
import steadyq
SOFTNESS = 1.0
class Soft(steadyq.TargetRule):
    def __call__(self, online_q, target_q):
        return target_q.max(-1) - SOFTNESS * target_q.std(-1)
mine = steadyq.Method("", {"target_rule": Soft, "n_step": 2})
"""


def test_resuming_after_ones_own_method_changed_is_refused(stored, tmp_path, monkeypatch):
    def resume_with(code, **options):
        (tmp_path / "changing.py").write_text(code)
        sys.modules.pop("changing", None)
        steadyq.resume(stored, **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("steadyq.executors.local.LocalExecutor.execute", interrupt)
    with pytest.raises(KeyboardInterrupt):
        resume_with(CUSTOM_METHOD, add="changing:mine")
    with pytest.raises(steadyq.InputError, match=r"changing:mine has changed .*computes something else"):
        resume_with(CUSTOM_METHOD.replace("1.0", "2.0"))
    with pytest.raises(steadyq.InputError, match="n_step was 2 and is 3"):
        resume_with(CUSTOM_METHOD.replace(": 2}", ": 3}"))
    with pytest.raises(KeyboardInterrupt):
        resume_with("# A comment, and a new name.\n" + CUSTOM_METHOD.replace("SOFTNESS", "CAUTION"))


def test_an_interrupt_while_the_workers_start_stays_an_interrupt(monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("loky.ProcessPoolExecutor", interrupted)
    with pytest.raises(KeyboardInterrupt):
        steadyq.train("CartPole-v1", seeds=1, quiet=True)
