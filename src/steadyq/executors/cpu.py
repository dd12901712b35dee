"""Jobs on the CPU: a worker process on each core, as far as memory allows, and one job at a time in each."""

import sys
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import loky
from loky.process_executor import TerminatedWorkerError

from steadyq.errors import RunError
from steadyq.executors.job import GoesOn, Job, Listener, Outcome, Outcomes, Pending, as_completed, drain
from steadyq.executors.memory import ENV_PROCESS_BYTES, WORKER_BYTES, available_bytes, how_many_fit, run_bytes
from steadyq.store.manifest import Experiment
from steadyq.workers import Worker, emit, take_worker

FILES_OF_A_WORKER = 10  # its pipes, in the parent
Waiting = dict[tuple[str, str], deque[Job]]  # by experiment


@dataclass
class Slot:
    worker: Worker
    submitted: list[Future[Outcome]] = field(default_factory=list)
    experiment: tuple[str, str] = ("", "")  # that of its latest job


class CpuExecutor:
    """The workers, and their compiled programs, are kept between calls of `execute`."""

    def __init__(self, memory_limit: float):
        self._memory, self._cores = min(available_bytes(), memory_limit), loky.cpu_count()
        self._capacities: dict[tuple[str, str], int] = {}
        self._slots: list[Slot] = []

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
                poll = partial(drain, [slot.worker.events for slot in self._slots], listener)
                yield from as_completed(partial(self._submit_more, waiting), poll, goes_on)
        except TerminatedWorkerError as error:
            raise RunError("a worker process died: its environment crashed it, or memory ran out") from error

    def close(self) -> None:
        while self._slots:
            self._slots.pop().worker.stop()

    def _submit_more(self, waiting: Waiting, pending: Pending) -> Pending:
        """Compiling can take longer than a run, so workers share an experiment only once no other is left."""
        new: Pending = {}
        for slot in self._slots:
            slot.submitted = [future for future in slot.submitted if future in pending]
            if waiting and not slot.submitted:
                if slot.experiment not in waiting:
                    taken = {each.experiment for each in self._slots}
                    free = next((key for key in waiting if key not in taken), None)
                    slot.experiment = free or max(waiting, key=lambda key: len(waiting[key]))
                new |= self._submit(slot, waiting)
        # A second job spares a worker the wait for it, but the last ones go to whichever is free first.
        for slot in self._slots:
            if len(slot.submitted) == 1 and len(waiting.get(slot.experiment, ())) > len(self._slots):
                new |= self._submit(slot, waiting)
        return new

    def _submit(self, slot: Slot, waiting: Waiting) -> Pending:
        """The runs' environments get the spare cores, with a training and an evaluation process on each."""
        job = waiting[slot.experiment].popleft()
        if not waiting[slot.experiment]:
            del waiting[slot.experiment]
        cores = min(self._cores // len(self._slots), job.experiment.settings.num_envs)
        if cores > 1:
            spare_bytes = self._memory / len(self._slots) - WORKER_BYTES - run_bytes(job.experiment)
            cores = max(min(cores, int(spare_bytes // (2 * ENV_PROCESS_BYTES))), 1)
        slot.submitted.append(slot.worker.submit(_run, job.to_bytes(), cores))
        return {slot.submitted[-1]: job}

    def _resize(self, workers: int) -> None:
        if workers == len(self._slots):
            return
        self.close()
        _allow_open_files(256 + FILES_OF_A_WORKER * workers)
        self._slots = [Slot(take_worker()) for _ in range(workers)]


def _allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(count, hard)), hard))


def _run(job: bytes, cores: int) -> Outcome:
    return Job.from_bytes(job).run(emit, cores)
