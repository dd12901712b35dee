"""A progress bar in a terminal or notebook, and plain lines anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 15


@contextmanager
def show_progress(total_steps: int, quiet: bool) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True, quiet=quiet)
    live = (console.is_terminal or console.is_jupyter) and not quiet
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    last_line = time.monotonic()

    with Progress(*columns, console=console, transient=True, disable=not live, refresh_per_second=4) as bar:
        task = bar.add_task("Training", total=total_steps)

        def advance(steps: int) -> None:
            nonlocal last_line
            bar.advance(task, steps)
            if not live and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                console.print(f"Training: {bar.tasks[0].percentage:.0f}% of {total_steps:,} steps")

        yield advance
