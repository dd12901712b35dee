"""Runs on a GPU: as many seeds side by side as its memory holds, in waves."""

from collections.abc import Sequence

import jax

from steadyq.store.manifest import Arm
from steadyq.study.memory import available_bytes, how_many_fit
from steadyq.study.work import Outcomes, Progress, Queue


class Accelerator:
    def __init__(self, arms: Sequence[Arm], memory_limit: float):
        first = jax.local_devices()[0]
        self.device = first.device_kind
        memory = min((first.memory_stats() or {}).get("bytes_limit") or available_bytes(), memory_limit)
        self._fitting = {(arm.env, arm.method): how_many_fit(arm, memory) for arm in arms}

    def group_size(self, arm: Arm) -> int:
        return self._fitting[arm.env, arm.method] if arm.compiled else 1

    def execute(self, queue: Queue, progress: Progress) -> Outcomes:
        for arm, work in queue:
            # A GPU would round products to 10 bits, which is coarser than the gaps between actions' values.
            with jax.default_matmul_precision("highest"):
                outcome = work.do(progress)
            yield arm, outcome
