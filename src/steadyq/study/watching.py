"""Following a study as it runs: a progress bar or plain lines, and each evaluation to whoever asked."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from steadyq.store.manifest import Arm
from steadyq.study.places.work import News, Work
from steadyq.training.history import Run

SECONDS_BETWEEN_LINES = 15
Callback = Callable[[dict[str, Any]], object]


class Watcher:
    """Callbacks get a run's evaluations once each and in order, however late or often its news arrives."""

    def __init__(self, work: Sequence[Work], callbacks: Sequence[Callback], quiet: bool):
        self._callbacks = callbacks
        self._reached = {(w.arm.env, w.arm.method, seed): w.step for w in work for seed in w.seeds}
        self._total = sum(w.arm.settings.steps * len(w.seeds) for w in work) - sum(self._reached.values())
        self._steps = self._finished = 0
        self._began = self._last_line = time.monotonic()

        console = Console(stderr=True, quiet=quiet, highlight=False)
        live = (console.is_terminal or console.is_jupyter) and not quiet
        columns = *Progress.get_default_columns(), TimeElapsedColumn()
        self._bar = Progress(
            *columns, console=console, transient=True, disable=not live, refresh_per_second=4
        )
        self._task = self._bar.add_task("Training", total=self._total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def hear(self, news: News) -> None:
        for seed, row in news.evaluations.items():
            self._advance((news.env, news.method, seed), news.step, [row] if row else [])

    def finish(self, arm: Arm, run: Run) -> None:
        self._finished += 1
        self._advance((arm.env, arm.method, run.seed), run.history.step, run.history.metrics)

    def _advance(self, run: tuple[str, str, int], step: int, rows: Sequence[Mapping[str, float]]) -> None:
        before = self._reached.get(run, step)  # news may outlive the call that trained its run
        if step <= before:
            return
        self._reached[run] = step
        self._steps += step - before
        self._show()
        for row in (row for row in rows if row["step"] > before):
            for callback in self._callbacks:
                callback({"env": run[0], "method": run[1], "seed": run[2], **row})

    def _show(self) -> None:
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.update(self._task, completed=self._steps)
        elif now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = timedelta(seconds=round((now - self._began) * (self._total / self._steps - 1)))
            self._bar.console.out(
                f"Training: {self._steps / self._total:.0%} of {self._total:,} steps, "
                f"{self._finished:,} of {len(self._reached):,} runs finished, about {left} left"
            )
