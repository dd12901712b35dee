"""What is handed to a place to train, and what comes back."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import groupby, islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadyq.errors import RunError
from steadyq.store.manifest import Arm
from steadyq.study.places.compilations import keep_compilations
from steadyq.training.checkpointing import Storage
from steadyq.training.history import History, Run
from steadyq.training.loop import Job, train_seeds


class News(NamedTuple):
    """Of runs in progress. It may arrive late, or twice."""

    env: str
    method: str
    step: int
    evaluations: dict[int, dict[str, float] | None]  # by seed: the one made at this step, if any


Listener = Callable[[News], None]
Outcome = list[Run] | RunError


class Work(NamedTuple):
    """Seeds of one arm that train in lockstep."""

    arm: Arm
    job: Job
    seeds: Sequence[int]
    checkpoints: Storage | None
    step: int = 0  # where the checkpoints stand

    def do(self, tell: Listener) -> Outcome:
        """A failing environment ends its own runs, and no others."""

        def progress(histories: Sequence[History]) -> None:
            if (step := histories[0].step) < self.job.settings.steps:  # the end is told by the outcome
                rows = (
                    h.metrics[-1] if h.metrics and h.metrics[-1]["step"] == step else None for h in histories
                )
                tell(News(self.arm.env, self.arm.method, step, dict(zip(self.seeds, rows, strict=True))))

        keep_compilations()
        try:
            return train_seeds(self.job, self.seeds, progress, self.checkpoints)
        except RunError as error:
            return error

    def in_waves(self, size: int) -> Iterator["Work"]:
        """Pieces of up to `size` seeds that have all come equally far, the furthest first."""
        reached = {
            seed: self.checkpoints.history(seed).step if self.checkpoints else 0 for seed in self.seeds
        }
        bare = self.arm.model_copy(update={"seeds": ()})  # or each piece would grow with the study
        for step, level in groupby(sorted(self.seeds, key=lambda seed: -reached[seed]), reached.__getitem__):
            seeds = list(level)
            for wave in np.array_split(seeds, -(-len(seeds) // size)):
                yield self._replace(arm=bare, seeds=wave.tolist(), step=step)


Queue = Iterator[Work]
Outcomes = Generator[tuple[Work, Outcome], None, None]


class Place(Protocol):
    def device(self, arm: Arm) -> str: ...

    def at_once(self, arm: Arm) -> int:
        """How many of its runs can train together. Not even one is bad input."""

    def group_size(self, arm: Arm, runs: int) -> int:
        """The most seeds that a piece of work may hold, in a study of so many runs."""

    def execute(self, queue: Queue, listen: Listener) -> Outcomes:
        """Takes work from the queue only as there is room for it, and yields it as it finishes."""

    def close(self) -> None: ...


def as_completed(
    submit: Callable[[Work], Future[Outcome]], queue: Queue, room: int, pass_on_news: Callable[[], None]
) -> Outcomes:
    """With up to `room` pieces submitted at a time. What succeeded is yielded before what raised."""
    pending: dict[Future[Outcome], Work] = {}
    while pending := pending | {submit(work): work for work in islice(queue, room - len(pending))}:
        done, _ = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
        for future in sorted(done, key=lambda future: future.exception() is not None):
            yield pending.pop(future), future.result()
        pass_on_news()


def drain(news: Any, listen: Listener) -> None:
    """Pass on what a queue holds."""
    while not news.empty():
        listen(news.get())


def unsendable(cause: object) -> RunError:
    return RunError(f"your code could not be sent to a worker process: {cause}")
