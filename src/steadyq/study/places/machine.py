"""Runs on this machine: side by side on its accelerators where that pays, or else one to a core."""

from itertools import groupby

import jax

from steadyq.store.manifest import Arm
from steadyq.study.places.accelerator import Accelerator, suits_accelerator
from steadyq.study.places.cores import Cores
from steadyq.study.places.work import Listener, Outcomes, Place, Queue


class Machine:
    def __init__(self, memory_limit: float):
        self.cores = Cores(memory_limit)
        self.accelerator = Accelerator(memory_limit) if _has_accelerator() else None

    def device(self, arm: Arm) -> str:
        return self._place(arm).device(arm)

    def at_once(self, arm: Arm) -> int:
        return self._place(arm).at_once(arm)

    def group_size(self, arm: Arm, runs: int) -> int:
        return self._place(arm).group_size(arm, runs)

    def execute(self, queue: Queue, listen: Listener) -> Outcomes:
        for place, share in groupby(queue, lambda work: self._place(work.arm)):
            yield from place.execute(share, listen)

    def close(self) -> None:
        self.cores.close()

    def _place(self, arm: Arm) -> Place:
        return self.accelerator if self.accelerator and suits_accelerator(arm) else self.cores


def _has_accelerator() -> bool:
    return jax.default_backend() != "cpu"
