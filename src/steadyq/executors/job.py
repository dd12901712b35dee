"""A job is some seeds of one experiment. An executor runs jobs, and forwards their progress events."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadyq.errors import USER_FAILURES, RunError, WriteError, describe
from steadyq.executors.compilation_cache import enable_compilation_cache
from steadyq.pickling import dumps
from steadyq.store.manifest import Experiment
from steadyq.training.checkpointing import Storage
from steadyq.training.history import History, Run
from steadyq.training.loop import train_seeds
from steadyq.watchdog import watchdog

SILENT_SECONDS = 2  # a run without progress for this long reports its line in the user's code


class ProgressEvent(NamedTuple):
    """How far a job has trained. An event may arrive late, or twice."""

    env: str
    method: str
    step: int
    evaluations: dict[int, list[dict[str, float]]]  # by seed: those since the last event
    line: str | None = None  # where the user's code is, if the run has made no progress for a while


Listener = Callable[[Sequence[ProgressEvent]], None]  # called several times a second, even without events


class Outcome(NamedTuple):
    runs: Sequence[Run] = ()
    failure: RunError | None = None
    retry: Sequence[Sequence[int]] = ()  # the seeds in smaller batches, if they did not fit in memory


class Job(NamedTuple):
    """Seeds that train in lockstep."""

    experiment: Experiment
    seeds: Sequence[int]
    checkpoints: Storage | None
    step: int = 0  # where the checkpoints were saved
    evaluated_step: int = 0

    def run(self, emit: Callable[[ProgressEvent], None], cores: int = 1) -> Outcome:
        """A failing environment ends only this job. `cores` is how many its environments may use."""
        experiment = self.experiment
        latest = ProgressEvent(*experiment.key, self.step, {seed: [] for seed in self.seeds})
        emitted_rows, emitted_at = dict.fromkeys(self.seeds, 0), time.monotonic()

        def progress(histories: Sequence[History]) -> None:
            nonlocal latest, emitted_rows, emitted_at
            running = {seed: x for seed, x in zip(self.seeds, histories, strict=True) if not x.solved}
            step = max((x.step for x in running.values()), default=experiment.settings.steps)
            if step < experiment.settings.steps:  # the outcome reports the end
                rows = {seed: x.metrics[emitted_rows[seed] :] for seed, x in running.items()}
                latest = latest._replace(step=step, evaluations=rows)
                emitted_rows = {seed: len(x.metrics) for seed, x in running.items()}
                emitted_at = time.monotonic()
                emit(latest)

        def report_line(line: str | None) -> None:
            if line and time.monotonic() - emitted_at > SILENT_SECONDS:
                emit(latest._replace(line=line))

        enable_compilation_cache()
        emit(latest)
        task, settings, weights = experiment.task, experiment.settings, experiment.initial_weights
        try:
            with nullcontext() if experiment.compiled else watchdog(SILENT_SECONDS, report_line):
                runs = train_seeds(task, settings, self.seeds, progress, self.checkpoints, weights, cores)
        except WriteError:
            raise
        except RunError as error:
            return Outcome(failure=error)
        return Outcome(runs)

    def split(self, size: int) -> Iterator[Job]:
        """Batches of up to `size` seeds whose checkpoints are from the same step, the most advanced first."""
        steps = {seed: self._checkpoint_steps(seed) for seed in self.seeds}
        # Without its lists of seeds, a job's size doesn't grow with the study.
        experiment = self.experiment.replace(seeds=(), earlier_builds=(), demonstrations={})
        ordered = sorted(steps, key=steps.__getitem__, reverse=True)
        for (step, evaluated_step, offset), group in groupby(ordered, steps.__getitem__):
            seeds = list(group)
            # A batch starts from one set of weights, so runs that go on from their own train alone.
            for batch in np.array_split(seeds, len(seeds) if offset else -(-len(seeds) // size)):
                yield Job(experiment, batch.tolist(), self.checkpoints, step, evaluated_step)

    def _checkpoint_steps(self, seed: int) -> tuple[int, int, int]:
        history = self.checkpoints.history(seed) if self.checkpoints else None
        return (history.step, history.evaluated_step, history.offset) if history else (0, 0, 0)

    def to_bytes(self) -> bytes:
        with _sending_user_code():
            return dumps(self)

    @staticmethod
    def from_bytes(content: bytes) -> Job:
        with _sending_user_code():
            return pickle.loads(content)


Outcomes = Generator[tuple[Job, Outcome]]
GoesOn = Callable[[], bool]  # once it is false, no job is started, and those under way finish


class Executor(Protocol):
    def device(self, experiment: Experiment) -> str: ...

    def capacity(self, experiment: Experiment) -> int:
        """How many of its runs can train at once. Raises `InputError` if not even one fits."""

    def seeds_per_job(self, experiment: Experiment, runs: int) -> int:
        """The largest number of seeds in one job, given the study's total number of runs."""

    def execute(self, jobs: Iterable[Job], listener: Listener, goes_on: GoesOn) -> Outcomes:
        """Yields each job as it finishes."""

    def close(self) -> None: ...


Pending = dict[Future[Outcome], Job]


def as_completed(
    submit_more: Callable[[Pending], Pending], poll: Callable[[], None], goes_on: GoesOn
) -> Outcomes:
    """Yields jobs until none is pending. Those that succeeded are yielded before any error is raised."""
    pending: Pending = {}
    while pending := pending | (submit_more(pending) if goes_on() else {}):
        stop: BaseException | None = None
        try:
            wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
            poll()
        except BaseException as error:  # Ctrl-C, or the user's callback
            stop = error
        for future in [future for future in pending if future.done()]:
            job = pending.pop(future)
            if failure := future.exception():
                stop = stop or failure
            else:
                yield job, future.result()
        if stop:
            raise stop


def in_order(
    submit: Callable[[Job], Future[Outcome]],
    jobs: Iterable[Job],
    limit: int,
    poll: Callable[[], None],
    goes_on: GoesOn,
) -> Outcomes:
    """Keeps up to `limit` jobs submitted, and tries those that did not fit again in smaller batches."""
    waiting = deque(jobs)

    def submit_more(pending: Pending) -> Pending:
        due = [waiting.popleft() for _ in range(min(limit - len(pending), len(waiting)))]
        return {submit(job): job for job in due}

    for job, outcome in as_completed(submit_more, poll, goes_on):
        waiting.extendleft(job._replace(seeds=seeds) for seeds in reversed(outcome.retry))
        if not outcome.retry:
            yield job, outcome


def drain(queues: Iterable[Any], listener: Listener) -> None:
    events = []
    for queue in queues:
        while not queue.empty():
            events.append(queue.get())
    listener(events)


@contextmanager
def _sending_user_code() -> Iterator[None]:
    try:
        yield
    except USER_FAILURES as error:
        raise RunError(f"your code could not be sent to a worker process: {describe(error)}") from None
