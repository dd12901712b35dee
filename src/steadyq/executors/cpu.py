"""Jobs on the CPU: a worker process on each core, as far as memory allows, and one job at a time in each."""

import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from itertools import groupby
from typing import Any

import jax
import loky
import psutil
from loky.backend import get_context
from loky.process_executor import TerminatedWorkerError

from steadyq.errors import RunError
from steadyq.executors.job import GoesOn, Job, Listener, Outcome, Outcomes, Pending, as_completed, drain
from steadyq.executors.memory import ENV_PROCESS_BYTES, WORKER_BYTES, available_bytes, how_many_fit, run_bytes
from steadyq.store.manifest import Experiment
from steadyq.workers import WORKER_ENVIRONMENT

FILES_OF_A_WORKER = 8  # its pipes, in the parent
Waiting = dict[tuple[str, str], deque[Job]]  # by experiment


class Worker:
    """loky starts a clean process, so this works after JAX has started and without a `__main__` guard."""

    def __init__(self, events: Any):
        start = partial(_start_worker, os.getpid(), events)
        self.process = loky.ProcessPoolExecutor(1, initializer=start, env=WORKER_ENVIRONMENT)
        self.submitted: list[Future[Outcome]] = []
        self.experiment = ("", "")  # that of its latest job


class CpuExecutor:
    """The workers, and their compiled programs, are kept between calls of `execute`."""

    def __init__(self, memory_limit: float):
        self._memory, self._cores = min(available_bytes(), memory_limit), loky.cpu_count()
        self._capacities: dict[tuple[str, str], int] = {}
        self._workers: list[Worker] = []

    def device(self, experiment: Experiment) -> str:
        return "cpu"

    def capacity(self, experiment: Experiment) -> int:
        if experiment.key not in self._capacities:
            fitting = how_many_fit(experiment, self._memory, WORKER_BYTES)
            self._capacities[experiment.key] = min(1 if experiment.exclusive else self._cores, fitting)
        return self._capacities[experiment.key]

    def seeds_per_job(self, experiment: Experiment, runs: int) -> int:
        return 1

    def execute(self, jobs: Iterable[Job], listener: Listener, goes_on: GoesOn) -> Outcomes:
        try:
            for capacity, group in groupby(jobs, lambda job: self.capacity(job.experiment)):
                waiting: Waiting = {}
                for job in group:
                    waiting.setdefault(job.experiment.key, deque()).append(job)
                self._resize(min(capacity, sum(map(len, waiting.values()))))
                poll = partial(drain, self._events, listener)
                yield from as_completed(partial(self._submit_more, waiting), poll, goes_on)
        except TerminatedWorkerError as error:
            raise RunError("a worker process died: its environment crashed it, or memory ran out") from error

    def close(self) -> None:
        while self._workers:
            self._workers.pop().process.shutdown(kill_workers=True)

    def _submit_more(self, waiting: Waiting, pending: Pending) -> Pending:
        """Compiling can take longer than a run, so workers share an experiment only once no other is left."""
        new: Pending = {}
        for worker in self._workers:
            worker.submitted = [future for future in worker.submitted if future in pending]
            if waiting and not worker.submitted:
                if worker.experiment not in waiting:
                    taken = {each.experiment for each in self._workers}
                    free = next((key for key in waiting if key not in taken), None)
                    worker.experiment = free or max(waiting, key=lambda key: len(waiting[key]))
                new |= self._submit(worker, waiting)
        # A second job spares a worker the wait for it, but the last ones go to whichever is free first.
        for worker in self._workers:
            if len(worker.submitted) == 1 and len(waiting.get(worker.experiment, ())) > len(self._workers):
                new |= self._submit(worker, waiting)
        return new

    def _submit(self, worker: Worker, waiting: Waiting) -> Pending:
        """The runs' environments get the spare cores, with a training and an evaluation process on each."""
        job = waiting[worker.experiment].popleft()
        if not waiting[worker.experiment]:
            del waiting[worker.experiment]
        cores = min(self._cores // len(self._workers), job.experiment.settings.num_envs)
        if cores > 1:
            spare_bytes = self._memory / len(self._workers) - WORKER_BYTES - run_bytes(job.experiment)
            cores = max(min(cores, int(spare_bytes // (2 * ENV_PROCESS_BYTES))), 1)
        if not worker.submitted:
            # loky watches a process that it restarts only from the next call on, and would miss its death.
            worker.process.submit(int)
        worker.submitted.append(worker.process.submit(_run, job.to_bytes(), cores))
        return {worker.submitted[-1]: job}

    def _resize(self, workers: int) -> None:
        if workers == len(self._workers):
            return
        self.close()
        # loky restarts a worker that has compiled many methods, which frees their memory and is harmless.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")
        _allow_open_files(256 + FILES_OF_A_WORKER * workers)
        self._events = get_context().Queue()
        self._workers = [Worker(self._events) for _ in range(workers)]


def _allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))


_events: Any = None  # in a worker, the queue of progress events


def disable_async_dispatch() -> None:
    """A worker has one core, so handing each call to another thread only adds delay."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _start_worker(parent: int, events: Any) -> None:
    global _events
    _events = events
    disable_async_dispatch()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_when_orphaned, args=[parent], daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    """Exit once the parent is gone, since a killed parent cannot stop its workers."""
    while parent in (process.pid for process in psutil.Process().parents()):
        time.sleep(0.5)
    os._exit(1)


def _run(job: bytes, cores: int) -> Outcome:
    return Job.from_bytes(job).run(_events.put, cores)
