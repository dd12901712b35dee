"""Jobs on the CPU: a worker process on each core, as far as memory allows, and one job at a time in each."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import jax
import loky
import psutil
from loky.backend import get_context
from loky.process_executor import TerminatedWorkerError

from steadyq.errors import RunError
from steadyq.executors.job import Job, Listener, Outcome, Outcomes, as_completed, drain
from steadyq.executors.memory import ENV_PROCESS_BYTES, WORKER_BYTES, available_bytes, how_many_fit, run_bytes
from steadyq.store.manifest import Experiment
from steadyq.workers import WORKER_ENVIRONMENT


class CpuExecutor:
    """The workers, and their compiled programs, are kept between calls of `execute`."""

    def __init__(self, memory_limit: float):
        self._memory, self._cores = min(available_bytes(), memory_limit), loky.cpu_count()
        self._capacities: dict[tuple[str, str], int] = {}
        self._pool: Any = None
        self._workers = 0

    def device(self, experiment: Experiment) -> str:
        return "cpu"

    def capacity(self, experiment: Experiment) -> int:
        if experiment.key not in self._capacities:
            fitting = how_many_fit(experiment, self._memory, WORKER_BYTES)
            self._capacities[experiment.key] = min(1 if experiment.exclusive else self._cores, fitting)
        return self._capacities[experiment.key]

    def seeds_per_job(self, experiment: Experiment, runs: int) -> int:
        return 1

    def execute(self, jobs: Iterator[Job], listener: Listener) -> Outcomes:
        try:
            for capacity, group in groupby(jobs, lambda job: self.capacity(job.experiment)):
                first = list(islice(group, capacity))
                self._resize(len(first))
                limit = 2 * len(first)  # so that each worker's next job is ready
                poll = partial(drain, self._events, listener)
                yield from as_completed(self._submit, chain(first, group), limit, poll)  # noqa: B031
        except TerminatedWorkerError as error:
            raise RunError("a worker process died: its environment crashed it, or memory ran out") from error

    def close(self) -> None:
        if self._workers:
            self._pool.shutdown(kill_workers=True)
        self._workers = 0

    def _submit(self, job: Job) -> Future[Outcome]:
        """The runs' environments get the spare cores, with a training and an evaluation process on each."""
        cores = min(self._cores // self._workers, job.experiment.settings.num_envs)
        if cores > 1:
            spare_bytes = self._memory / self._workers - WORKER_BYTES - run_bytes(job.experiment)
            cores = max(min(cores, int(spare_bytes // (2 * ENV_PROCESS_BYTES))), 1)
        return self._pool.submit(_run, job.to_bytes(), cores)

    def _resize(self, workers: int) -> None:
        """loky starts clean processes, so this works after JAX has started and without a `__main__` guard."""
        if workers == self._workers:
            return
        self.close()
        # loky restarts a worker that has compiled many methods, which frees their memory and is harmless.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")
        self._events = get_context().Queue()
        start = partial(_start_worker, os.getpid(), self._events)
        self._pool = loky.ProcessPoolExecutor(workers, initializer=start, env=WORKER_ENVIRONMENT)
        self._workers = workers  # last, since after Ctrl-C `close` takes it to mean that there is a pool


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
