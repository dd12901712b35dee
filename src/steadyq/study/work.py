"""What is handed to a place to train, and what comes back."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple, Protocol

from steadyq.errors import RunError
from steadyq.store.checkpoints import Checkpoints
from steadyq.store.manifest import Arm
from steadyq.training.loop import Job, Run, train_seeds

Progress = Callable[[int], None]
Outcome = list[Run] | RunError


class Work(NamedTuple):
    """Seeds of one arm that train in lockstep."""

    job: Job
    seeds: Sequence[int]
    checkpoints: Checkpoints | None

    def do(self, progress: Progress) -> Outcome:
        """A failing environment ends its own runs, and no others."""
        try:
            return train_seeds(self.job, self.seeds, progress, self.checkpoints)
        except RunError as error:
            return error


Queue = Iterator[tuple[Arm, Work]]
Outcomes = Generator[tuple[Arm, Outcome], None, None]


class Place(Protocol):
    device: str

    def group_size(self, arm: Arm) -> int:
        """The most seeds that a piece of work may hold."""

    def execute(self, queue: Queue, progress: Progress) -> Outcomes:
        """Takes work from the queue only as there is room for it, and yields it as it finishes."""
