"""Worker processes: the spare one that starts before the user's code has run, and their deaths."""

import os
import time

import psutil
import pytest
from loky.process_executor import TerminatedWorkerError

from steadyq.workers import Worker, spare_worker, take_worker


def test_the_spare_worker_sees_the_path_and_the_variables_that_were_set_after_it_started(
    tmp_path, monkeypatch
):
    (tmp_path / "late.py").write_text("import os\ndef read(): return os.environ['LICENCE']\n")
    with spare_worker():
        children = {child.pid for child in psutil.Process().children()}
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("LICENCE", "abc")
        worker = take_worker()
    try:
        assert worker.submit(os.getpid).result() in children
        assert worker.submit(__import__("late").read).result() == "abc"
    finally:
        worker.stop()


def test_a_spare_worker_that_is_not_taken_is_stopped():
    def workers():
        return {child.pid for child in psutil.Process().children() if "LokyProcess" in str(child.cmdline())}

    before = workers()
    with spare_worker():
        while not (spare := workers() - before):
            pass
    assert not spare & workers()


def test_the_death_of_a_worker_that_was_restarted_is_noticed():
    def seem_to_leak():
        import loky.process_executor

        vars(loky.process_executor).update(_MAX_MEMORY_LEAK_SIZE=-1e18, _MEMORY_LEAK_CHECK_DELAY=0)
        return os.getpid()

    worker = Worker()
    try:
        first = worker.submit(seem_to_leak).result()
        while psutil.pid_exists(first):
            time.sleep(0.05)
        with pytest.raises(TerminatedWorkerError):
            worker.submit(os._exit, 1).result(timeout=60)
    finally:
        worker.stop()
