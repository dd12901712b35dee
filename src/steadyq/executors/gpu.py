"""Jobs on GPUs: each trains a batch of seeds side by side, as many as its memory holds."""

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from queue import SimpleQueue
from typing import Any

import jax
import loky

from steadyq.errors import RunError
from steadyq.executors.job import GoesOn, Job, Listener, Outcome, Outcomes, ProgressEvent, drain, in_order
from steadyq.executors.memory import available_bytes, how_many_fit
from steadyq.store.manifest import Experiment

_GLOBAL_GENERATORS = threading.Lock()  # a run on Gymnasium seeds them, and threads would share them


def suits_gpu(experiment: Experiment) -> bool:
    """A Gymnasium environment steps in Python, so a GPU is faster there only for large images."""
    return experiment.compiled or experiment.settings.convolutions in ("compact", "nature")


class GpuExecutor:
    """A thread drives each device. JAX releases the GIL while it computes."""

    def __init__(self, memory_limit: float):
        self.devices = jax.local_devices()
        self._memory = min(*map(_memory_of, self.devices), memory_limit / len(self.devices))

    def device(self, experiment: Experiment) -> str:
        return self.devices[0].device_kind

    def capacity(self, experiment: Experiment) -> int:
        fitting = how_many_fit(experiment, self._memory)
        return fitting * len(self.devices) if experiment.compiled else 1

    def seeds_per_job(self, experiment: Experiment, runs: int) -> int:
        return math.ceil(min(self.capacity(experiment), runs) / len(self.devices))

    def execute(self, jobs: Iterable[Job], listener: Listener, goes_on: GoesOn) -> Outcomes:
        idle, events, stopped = list(reversed(self.devices)), SimpleQueue[ProgressEvent](), threading.Event()

        def emit(event: ProgressEvent) -> None:
            if stopped.is_set():
                raise CancelledError
            events.put(event)

        def run(job: Job) -> Outcome:
            device = idle.pop()
            lock = nullcontext() if job.experiment.compiled else _GLOBAL_GENERATORS
            try:
                with jax.default_device(device), lock:
                    return run_or_split(job, len(job.seeds), emit, loky.cpu_count())
            finally:
                idle.append(device)

        with ThreadPoolExecutor(len(self.devices)) as threads:
            try:
                poll = partial(drain, [events], listener)
                yield from in_order(
                    lambda job: threads.submit(run, job), jobs, len(self.devices), poll, goes_on
                )
            finally:
                stopped.set()


def run_or_split(job: Job, size: int, emit: Callable[[ProgressEvent], None], cores: int = 1) -> Outcome:
    """Run the job, or ask for smaller batches if it has more than `size` seeds or runs out of memory."""
    if len(batches := list(job.split(size))) == 1:
        try:
            # A GPU would round products to 10 bits, which is coarser than the gaps between actions' values.
            with jax.default_matmul_precision("highest"):
                return job.run(emit, cores)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
        if len(job.seeds) == 1:
            return Outcome(failure=RunError(f"the device ran out of memory on seed {job.seeds[0]}"))
        batches = list(job.split(math.ceil(len(job.seeds) / 2)))
    return Outcome(retry=[batch.seeds for batch in batches])


def _memory_of(device: Any) -> float:
    return (device.memory_stats() or {}).get("bytes_limit") or available_bytes()
