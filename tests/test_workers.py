"""The worker that starts before the user's code has run."""

import os

import psutil

from steadyq.workers import spare_worker, take_worker


def test_the_spare_worker_sees_the_path_and_the_variables_that_were_set_after_it_started(
    tmp_path, monkeypatch
):
    (tmp_path / "late.py").write_text("import os\ndef read(): return os.environ['LICENCE']\n")
    with spare_worker("json"):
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
    with spare_worker("json"):
        while not (spare := workers() - before):
            pass
    assert not spare & workers()
