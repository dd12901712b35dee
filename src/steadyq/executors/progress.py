"""Showing a study's progress, as a bar or as plain lines, and passing each evaluation to the callbacks."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from steadyq.executors.job import Job, ProgressEvent
from steadyq.store.manifest import Experiment
from steadyq.training.history import Run

SECONDS_BETWEEN_LINES = 15
STALL_SECONDS, STALL_FACTOR = 10, 3  # a stall lasts this long, and this many times the run's longest gap
MOST_NAMED = 3
Callback = Callable[[dict[str, Any]], object]
RunName = tuple[str, str, int]


@dataclass
class RunProgress:
    step: int
    evaluated_step: int
    ended: bool = False
    updated: float = 0  # when it started or last made progress; 0 until it starts
    longest_gap: float = 0
    line: str | None = None

    def is_stalled(self, now: float) -> bool:
        return now - self.updated > max(STALL_SECONDS, STALL_FACTOR * self.longest_gap)


class ProgressReporter:
    """Callbacks get a run's evaluations once each and in order, however late or often its events arrive."""

    def __init__(self, jobs: Sequence[Job], callbacks: Sequence[Callback], quiet: bool):
        self._callbacks, self._rows = callbacks, deque[dict[str, Any]]()
        self._runs = {
            (*job.experiment.key, seed): RunProgress(job.step, job.evaluated_step)
            for job in jobs
            for seed in job.seeds
        }
        self._total = sum((job.experiment.settings.steps - job.step) * len(job.seeds) for job in jobs)
        self._steps = self._finished = 0
        self._began = self._last_line = time.monotonic()

        console = Console(stderr=True, quiet=quiet, highlight=False)
        bar = (console.is_terminal or console.is_jupyter) and not quiet
        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        self._bar = Progress(*columns, console=console, transient=True, disable=not bar, refresh_per_second=4)
        self._task = self._bar.add_task("Training", total=self._total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._bar.stop()
        if error and (stopped := self._in_progress()):
            error.add_note(f"It was training {_describe(stopped)}.")

    def update(self, events: Sequence[ProgressEvent]) -> None:
        """Callbacks run only here, where their failure cannot lose a finished run."""
        for event in events:
            for seed, rows in event.evaluations.items():
                self._advance((event.env, event.method, seed), event.step, rows, event.line)
        self._show()
        while self._rows:
            row = self._rows.popleft()
            for callback in self._callbacks:
                callback(dict(row))

    def finish(self, experiment: Experiment, run: Run) -> None:
        self._finished += 1
        self._advance((*experiment.key, run.seed), experiment.settings.steps, run.history.metrics, None)

    def end(self, job: Job) -> None:
        """Mark a job's runs as ended, whether they finished or failed."""
        for seed in job.seeds:
            self._runs[*job.experiment.key, seed].ended = True

    def _advance(
        self, run: RunName, step: int, rows: Sequence[Mapping[str, float]], line: str | None
    ) -> None:
        state, now = self._runs.get(run), time.monotonic()
        if state is None or state.ended:  # an event may arrive after its run has ended
            return
        if step > state.step or not state.updated:
            state.longest_gap = max(state.longest_gap, now - (state.updated or now))
            self._steps += max(step - state.step, 0)
            state.step, state.updated = max(step, state.step), now
        state.line = line
        for row in rows:
            if row["step"] > state.evaluated_step:
                state.evaluated_step = int(row["step"])
                self._rows.append({"env": run[0], "method": run[1], "seed": run[2], **row})

    def _in_progress(self) -> list[tuple[RunName, RunProgress]]:
        """The runs in progress, the least recently updated first."""
        started = [(run, x) for run, x in self._runs.items() if x.updated and not x.ended]
        return sorted(started, key=lambda pair: pair[1].updated)

    def _show(self) -> None:
        now, console = time.monotonic(), self._bar.console
        self._bar.update(self._task, completed=self._steps)
        if now - self._last_line < SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        if self._bar.disable:
            share = self._steps / self._total
            left = timedelta(seconds=round((now - self._began) * (1 / share - 1))) if share else None
            runs = f"{self._finished:,} of {len(self._runs):,} runs finished"
            estimate = f", about {left} left" if left else ""
            console.out(f"Training: {share:.0%} of {self._total:,} steps, {runs}{estimate}")
        if stalled := [(run, x) for run, x in self._in_progress() if x.is_stalled(now)]:
            console.out(f"No progress for {now - stalled[0][1].updated:.0f} s from {_describe(stalled)}")


def _describe(runs: Sequence[tuple[RunName, RunProgress]]) -> str:
    named = (
        f"{env}, {method}, seed {seed} after step {x.step:,}{f' (at {x.line})' if x.line else ''}"
        for (env, method, seed), x in runs[:MOST_NAMED]
    )
    return "; ".join(named) + (f"; and {len(runs) - MOST_NAMED:,} more" if len(runs) > MOST_NAMED else "")
