"""Train the runs that a study lacks, store them, and report."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import takewhile

from rich.console import Console

from steadyq.errors import InputError, RunError, needs_extra
from steadyq.settings import Execution
from steadyq.store.manifest import Arm
from steadyq.store.records import Records
from steadyq.study.places import place
from steadyq.study.places.work import Queue, Work
from steadyq.study.plan import Planned
from steadyq.study.reporting import publish
from steadyq.study.results import Results
from steadyq.study.watching import Callback, Watcher

HOPELESS = 3  # after so many failures and no success, no further run is started


class Runner:
    """Holds the workers until it is closed. `home` is the folder to resume from, if there is one."""

    def __init__(self, execution: Execution, home: str | os.PathLike[str] | None, quiet: bool):
        if execution.tensorboard:
            if home is None:
                raise InputError("tensorboard writes into the run folder; name one with out")
            with needs_extra("tensorboard"):
                import steadyq.store.curves  # noqa: F401
        self.execution, self.home, self.quiet = execution, home, quiet
        self.place = place(execution)

    def admit(self, arms: Sequence[Arm]) -> str:
        """Refuses a run that cannot fit, and names the devices."""
        for arm in arms:
            self.place.at_once(arm)
        return " and ".join(dict.fromkeys(map(self.place.device, arms)))

    def train(self, records: Records, planned: Sequence[Planned]) -> None:
        with self._keeping(records):
            if work := list(self._missing_work(records, planned)):
                self._train(records, work)

    def finish(self, records: Records, planned: Sequence[Planned], quiet: bool = False) -> Results:
        """Train, let the workers go, and make the tables and the report."""
        self.train(records, planned)
        self.close()
        with self._keeping(records):
            results = Results(records.complete())
            publish(results.comparison(), records.folder, quiet or self.quiet)
        return results

    def close(self) -> None:
        self.place.close()

    def _missing_work(self, records: Records, planned: Sequence[Planned]) -> Queue:
        missing = [[seed for seed in arm.seeds if not records.has_finished(arm, seed)] for arm, _ in planned]
        runs = sum(map(len, missing))
        for (arm, job), seeds in zip(planned, missing, strict=True):
            if seeds:
                yield from Work(arm, job, seeds, records.checkpoints(arm)).in_waves(
                    self.place.group_size(arm, runs)
                )

    def _train(self, records: Records, work: Sequence[Work]) -> None:
        failures, any_finished = list[RunError](), False
        queue = takewhile(lambda _: any_finished or len(failures) < HOPELESS, work)
        with (
            Watcher(work, list(self._callbacks(records)), self.quiet) as watcher,
            closing(self.place.execute(queue, watcher.hear)) as outcomes,
        ):
            for (arm, *_), outcome in outcomes:
                if isinstance(outcome, RunError):
                    outcome.args = (f"{arm.env}, {arm.method}: {outcome}",)
                    failures.append(outcome)
                    if len(failures) == 1 and len(work) > 1:
                        Console(stderr=True, quiet=self.quiet).out(
                            f"Going on without one run. {outcome}", highlight=False
                        )
                    continue
                any_finished = True
                for run in outcome:
                    records.write_run(arm, run)
                for run in outcome:  # a callback may raise
                    watcher.finish(arm, run)
        if len(failures) > 1:
            failures[0].add_note(f"{len(failures) - 1} more failed, the last with: {failures[-1]}")
        if failures:
            raise failures[0]

    def _callbacks(self, records: Records) -> Iterator[Callback]:
        if self.execution.tensorboard and records.folder is not None:
            from steadyq.store.curves import Curves

            yield Curves(records.folder, records)
        if self.execution.callback:
            yield self.execution.callback

    @contextmanager
    def _keeping(self, records: Records) -> Iterator[None]:
        """A failure says what is kept, and how to go on."""
        try:
            try:
                yield
            except BrokenPipeError:  # only the closing table is lost
                raise
            except OSError as error:
                raise RunError(f"cannot write to {records.files}: {error}") from error
        except (RunError, KeyboardInterrupt) as error:
            if isinstance(error, RunError):
                error.results = Results(records)
            if self.home is not None:
                folder = shlex.quote(os.fspath(self.home))
                error.add_note(f"The work so far is kept. To go on: steadyq resume {folder}")
            self.close()  # while the folder is still locked
            raise
