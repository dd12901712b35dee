"""Which worker gets which job."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadyq.executors import cpu
from steadyq.executors.job import Outcome, in_order


@given(sizes=st.lists(st.integers(1, 9), min_size=1, max_size=6), cores=st.integers(1, 4), order=st.randoms())
def test_workers_share_an_experiment_only_once_all_others_have_started(sizes, cores, order):
    queues, submitted = {}, []

    class Process:
        def __init__(self, *_, **__):
            queues[self] = []

        def submit(self, function, job=None, cores=None):
            if function is int:
                return None
            submitted.append((self, job))
            queues[self].append(Future())
            return queues[self][-1]

    def job(method, seed):
        experiment = SimpleNamespace(key=("env", method), settings=SimpleNamespace(num_envs=1))
        return SimpleNamespace(experiment=experiment, to_bytes=lambda: (method, seed))

    def finish_one(events):
        busy = [queue for queue in queues.values() if queue]
        assert len(busy) == len(queues) or len(submitted) == len(jobs)  # no core is idle while a job waits
        order.choice(busy).pop(0).set_result(Outcome())

    jobs = [job(method, seed) for method, size in enumerate(sizes) for seed in range(size)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("loky.ProcessPoolExecutor", Process)
        patch.setattr("steadyq.executors.job.wait", lambda *_, **__: None)
        patch.setattr(cpu.CpuExecutor, "capacity", lambda *_: cores)
        finished = [each for each, _ in cpu.CpuExecutor(1e9).execute(jobs, finish_one, lambda: True)]

    assert sorted(each.to_bytes() for each in finished) == [each.to_bytes() for each in jobs]
    first_worker = {}
    for worker, (method, _) in submitted:
        assert first_worker.setdefault(method, worker) is worker or len(first_worker) == len(sizes)


def test_jobs_under_way_finish_after_a_study_has_given_up():
    futures, finished = {name: Future() for name in "abc"}, []

    def finish_next():
        futures["ab"[len(finished)]].set_result(Outcome())

    for job, _ in in_order(futures.get, "abc", 2, finish_next, lambda: not finished):
        finished.append(job)
    assert finished == ["a", "b"]
