"""Train the runs that a study lacks, store them, and report."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import chdir, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from steadyq.config.options import Execution
from steadyq.errors import InputError, RunError, needs_extra
from steadyq.executors.job import Executor, Job
from steadyq.executors.local import LocalExecutor
from steadyq.executors.memory import available_bytes, check_results_fit, memory_limit
from steadyq.executors.progress import SECONDS_BETWEEN_LINES, Callback, ProgressReporter
from steadyq.printing import warn
from steadyq.store.folder import Folder, dated_folder
from steadyq.store.manifest import Experiment
from steadyq.store.publishing import publish
from steadyq.store.records import Records
from steadyq.store.results import Results
from steadyq.watchdog import watchdog

MAX_FAILURES = 3  # no further job is started if so many of the first fail before any run has finished


@contextmanager
def planning(what: object, quiet: bool) -> Iterator[None]:
    """Planning runs the user's code, so restore the current folder afterwards, and report if it hangs."""

    def report(line: str | None) -> None:
        warn(f"Still checking {what} before training{f' (at {line})' if line else ''}", quiet)

    with chdir(Path.cwd()), watchdog(SECONDS_BETWEEN_LINES, report):
        yield


class Runner:
    """Holds the workers until it is closed. `folder` is where the study can be resumed, if it has one."""

    def __init__(self, execution: Execution, folder: Folder | None, quiet: bool):
        if execution.tensorboard:
            if folder is None:
                raise InputError("tensorboard writes into the run folder; name one with out")
            with needs_extra("tensorboard"):
                import steadyq.store.tensorboard  # noqa: F401
        self.execution, self.folder, self.quiet = execution, folder, quiet
        self._memory_limit = memory_limit(execution)
        self.executor = self._open_executor()
        self.save_work = _save_finished_runs  # called if a study without a folder stops early
        self._started_in = Path.cwd()  # a callback may change it

    def check_memory(self, experiments: Sequence[Experiment]) -> None:
        """Raise `InputError` if a run, or the results of a study without a folder, cannot fit in memory."""
        for experiment in experiments:
            self.executor.capacity(experiment)
        if self.folder is None:
            check_results_fit(experiments, min(available_bytes(), self._memory_limit))

    def devices(self, experiments: Sequence[Experiment]) -> str:
        return " and ".join(dict.fromkeys(map(self.executor.device, experiments)))

    def train(self, records: Records, experiments: Sequence[Experiment]) -> None:
        with self._keeping_work(records):
            if jobs := list(self._jobs(records, experiments)):
                records.record_build()
                self._train(records, jobs)

    def finish(self, records: Records, experiments: Sequence[Experiment], quiet: bool = False) -> Results:
        """Train, stop the workers, and write the tables and the report."""
        self.train(records, experiments)
        self.close()
        with self._keeping_work(records):
            results = Results(records.complete())
            publish(results.comparison(), records.folder, quiet or self.quiet)
        return results

    def close(self) -> None:
        self.executor.close()

    def _open_executor(self) -> Executor:
        if self.execution.ray is None:
            return LocalExecutor(self._memory_limit)
        if self.execution.max_memory:
            raise InputError("max_memory would have no effect: with Ray, each node has its own limit")
        with needs_extra("ray"):
            from steadyq.executors.ray_executor import RayExecutor
        return RayExecutor(self.execution.ray)

    def _jobs(self, records: Records, experiments: Sequence[Experiment]) -> Iterator[Job]:
        missing = [(experiment, records.unfinished_seeds(experiment)) for experiment in experiments]
        runs = sum(len(seeds) for _, seeds in missing)
        final_bytes = (self.execution.max_disk * 1e9 - records.kept_bytes()) / max(runs, 1)
        for experiment, seeds in missing:
            records.reopen(experiment, seeds)
            checkpoints = records.checkpoints(experiment)
            job = Job(experiment, seeds, checkpoints and replace(checkpoints, final_bytes=final_bytes))
            yield from job.split(self.executor.seeds_per_job(experiment, runs))

    def _train(self, records: Records, jobs: Sequence[Job]) -> None:
        failures, any_finished = list[RunError](), False
        not_failed = {(job.experiment.key, job.seeds[0]) for job in jobs[:MAX_FAILURES]}

        def goes_on() -> bool:
            return any_finished or bool(not_failed) or len(failures) < MAX_FAILURES

        with (
            ProgressReporter(jobs, list(self._callbacks(records)), self.quiet) as reporter,
            closing(self.executor.execute(jobs, reporter.update, goes_on)) as outcomes,
        ):
            for job, (runs, failure, _) in outcomes:
                for run in runs:
                    records.write_run(job.experiment, run)
                    reporter.finish(job.experiment, run)
                    any_finished = True
                reporter.end(job)
                if failure:
                    failure.args = (f"{job.experiment.env}, {job.experiment.method}: {failure}",)
                    failures.append(failure)
                    if len(failures) == 1 and len(jobs) > 1:
                        warn(f"Continuing without one run. {failure}", self.quiet)
                    not_failed.discard((job.experiment.key, job.seeds[0]))
            reporter.update([])
        if len(failures) > 1:
            failures[0].add_note(f"{len(failures) - 1} more failed, the last with: {failures[-1]}")
        if failures:
            raise failures[0]

    def _callbacks(self, records: Records) -> Iterator[Callback]:
        if self.execution.tensorboard and records.folder is not None:
            from steadyq.store.tensorboard import TensorBoardWriter

            yield TensorBoardWriter(records.folder, records)
        if self.execution.callback:
            yield self.execution.callback

    @contextmanager
    def _keeping_work(self, records: Records) -> Iterator[None]:
        """Any exception that stops a study gets the finished runs as `results`, and a note on resuming."""
        try:
            yield
        except BaseException as error:
            self.close()  # while the folder is still locked
            error.results = Results(records)  # type: ignore[attr-defined]
            folder = self._rescue(records) if self.folder is None else self.folder
            if folder is not None and folder.path.exists() and not isinstance(error, InputError):
                command = f"steadyq resume {shlex.quote(str(folder))}"
                error.add_note(f"The work so far is kept. Continue with: {command}")
            raise

    def _rescue(self, records: Records) -> Folder | None:
        """Save a study that is only in memory, since a script that ends on the error would lose it."""
        # If saving fails, the original error is still raised, with the runs in its `results`.
        with suppress(InputError, RunError, OSError), chdir(self._started_in):
            return self.save_work(records, dated_folder(records.experiments[0].env))
        return None


def _save_finished_runs(records: Records, path: str, /) -> Folder | None:
    return records.copy_to(Folder.create(path)).folder if records.finished_runs() else None
