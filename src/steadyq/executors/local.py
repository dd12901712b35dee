"""Jobs on this machine: on its GPUs where that is faster, or else on its CPU cores."""

from collections.abc import Iterable
from itertools import groupby

import jax

from steadyq.executors.cpu import CpuExecutor
from steadyq.executors.gpu import GpuExecutor, suits_gpu
from steadyq.executors.job import GoesOn, Job, Listener, Outcomes
from steadyq.store.manifest import Experiment


class LocalExecutor:
    def __init__(self, memory_limit: float):
        self.cpu = CpuExecutor(memory_limit)
        self.gpu = GpuExecutor(memory_limit) if _has_gpu() else None

    def device(self, experiment: Experiment) -> str:
        return self._executor(experiment).device(experiment)

    def capacity(self, experiment: Experiment) -> int:
        return self._executor(experiment).capacity(experiment)

    def seeds_per_job(self, experiment: Experiment, runs: int) -> int:
        return self._executor(experiment).seeds_per_job(experiment, runs)

    def execute(self, jobs: Iterable[Job], listener: Listener, goes_on: GoesOn) -> Outcomes:
        for executor, group in groupby(jobs, lambda job: self._executor(job.experiment)):
            yield from executor.execute(group, listener, goes_on)

    def close(self) -> None:
        self.cpu.close()

    def _executor(self, experiment: Experiment) -> CpuExecutor | GpuExecutor:
        return self.gpu if self.gpu and suits_gpu(experiment) else self.cpu


def _has_gpu() -> bool:
    return jax.default_backend() != "cpu"
