"""Jobs as Ray tasks. Ray schedules them, and starts one again if its worker or node dies.

The nodes share no files. The user's modules travel with the job, and checkpoints go through an
actor on this machine, so that a retried task continues from the last one.
"""

import math
import os
import socket
import tempfile
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from steadyq.errors import InputError, RunError, describe
from steadyq.executors.gpu import GpuExecutor, run_or_split, suits_gpu
from steadyq.executors.job import GoesOn, Job, Listener, Outcome, Outcomes, ProgressEvent, in_order
from steadyq.executors.memory import WORKER_BYTES, how_many_fit, run_bytes
from steadyq.executors.ray_connection import connect
from steadyq.store.checkpoints import Checkpoints
from steadyq.store.folder import Folder
from steadyq.store.manifest import Experiment, installed_versions
from steadyq.training.history import History
from steadyq.workers import WORKER_ENVIRONMENT, disable_async_dispatch

RETRIES = 10  # nodes get pre-empted, and each retry continues from the last checkpoint
POLL_SECONDS = 1  # a call through Ray costs a millisecond or two
MEMORY_STEP = 2**28  # Ray keeps the order only of tasks that request the same resources
FEWEST_SUBMITTED = 256  # an autoscaling cluster grows only while tasks are queued


class RayExecutor:
    def __init__(self, address: str):
        self._own_connection = not ray.is_initialized()
        if self._own_connection:
            connect(address)
        alive = (node["Resources"] for node in ray.nodes() if node["Alive"])
        self._nodes = [resources for resources in alive if "CPU" in resources]
        self._cores = int(sum(node["CPU"] for node in self._nodes))
        self._gpus = int(sum(node.get("GPU", 0) for node in self._nodes)) if _jax_may_use_gpus() else 0
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        coordinator: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RETRIES)(Coordinator)
        self._coordinator = coordinator.options(scheduling_strategy=here).remote()
        self._tasks: dict[tuple[str, str], Any] = {}
        self._running: set[Any] = set()

    def device(self, experiment: Experiment) -> str:
        return "gpu (Ray)" if self._on_gpu(experiment) else "cpu (Ray)"

    def capacity(self, experiment: Experiment) -> int:
        """Ray would wait for ever with a task that no node has the memory for."""
        if self._nodes and not self._on_gpu(experiment):
            largest = max(node["memory"] for node in self._nodes)
            how_many_fit(experiment, largest // MEMORY_STEP * MEMORY_STEP, WORKER_BYTES)
        return self._cores

    def seeds_per_job(self, experiment: Experiment, runs: int) -> int:
        return math.ceil(runs / self._gpus) if self._on_gpu(experiment) and experiment.compiled else 1

    def execute(self, jobs: Iterable[Job], listener: Listener, goes_on: GoesOn) -> Outcomes:
        asked, asked_at = self._coordinator.collect.remote(), time.monotonic()

        def poll() -> None:
            nonlocal asked, asked_at
            if time.monotonic() - asked_at > POLL_SECONDS and ray.wait([asked], timeout=0)[0]:
                events, asked, asked_at = ray.get(asked), self._coordinator.collect.remote(), time.monotonic()
                listener(events)
            else:
                listener([])

        limit = max(FEWEST_SUBMITTED, 2 * self._cores)
        try:
            yield from in_order(self._submit, jobs, limit, poll, goes_on)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | RunError):
                raise error.cause from None
            raise RunError(f"a Ray worker failed: {describe(error.cause)}") from error
        except ray.exceptions.RayError as error:
            raise RunError(f"Ray gave up on a run: {describe(error)}") from error

    def close(self) -> None:
        if self._own_connection:
            ray.shutdown()
        else:
            for task in list(self._running):
                ray.cancel(task, force=True)
        self._coordinator = None  # Ray stops an actor once no handle to it is left

    def _on_gpu(self, experiment: Experiment) -> bool:
        return self._gpus > 0 and suits_gpu(experiment)

    def _submit(self, job: Job) -> Future[Outcome]:
        experiment, on_gpu = job.experiment, self._on_gpu(job.experiment)
        if experiment.key not in self._tasks:
            on_core = {
                "memory": MEMORY_STEP * math.ceil((run_bytes(experiment) + WORKER_BYTES) / MEMORY_STEP),
                "runtime_env": {"env_vars": WORKER_ENVIRONMENT},
            }
            options: dict[str, Any] = {"num_gpus": 1} if on_gpu else on_core
            if experiment.exclusive:  # it takes a whole node, so that no other run opens the simulator there
                options["num_cpus"] = max((node["CPU"] for node in self._nodes), default=1)
            self._tasks[experiment.key] = _task.options(**options)
        task = self._tasks[experiment.key].remote(job.to_bytes(), self._coordinator, on_gpu, _versions())
        self._running.add(task)
        future = task.future()
        future.add_done_callback(lambda _: self._running.discard(task))
        return future


class Coordinator:
    """An actor on the machine that has the run folder. It collects progress events and stores checkpoints."""

    def __init__(self) -> None:
        self._events: list[ProgressEvent] = []

    def emit(self, event: ProgressEvent) -> None:
        self._events.append(event)

    def collect(self) -> list[ProgressEvent]:
        events, self._events = self._events, []
        return events

    def save(self, home: Checkpoints, *checkpoint: Any) -> None:
        home.save(*checkpoint)

    def fetch(self, home: Checkpoints, seed: int) -> bytes | None:
        return home.folder.get(home.name(seed))


@dataclass(frozen=True, kw_only=True)
class RemoteCheckpoints(Checkpoints):
    """Checkpoints that are read from a copy on the worker's own disk, and saved through the coordinator.

    Waiting with `ray.get` would lend the core to a new worker, which would compile everything again.
    """

    home: Checkpoints
    coordinator: Any

    def fetch(self, seed: int) -> None:
        if content := self.coordinator.fetch.remote(self.home, seed).future().result():
            self.folder[self.name(seed)] = content

    def save(self, seed: int, history: History, state: Mapping[str, np.ndarray], final: bool = False) -> None:
        self.coordinator.save.remote(self.home, seed, history, state, final).future().result()


def _train(content: bytes, coordinator: Any, on_gpu: bool, versions: Mapping[str, str]) -> Outcome:
    if differing := versions.items() - _versions().items():
        name, version = min(differing)
        host = socket.gethostname()
        raise InputError(f"the study uses {name} {version}, but {host} has {_versions()[name]}")
    job = Job.from_bytes(content)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(home := job.checkpoints, Checkpoints):
            own: dict[str, Any] = vars(home) | {"folder": Folder(scratch)}
            remote = RemoteCheckpoints(**own, home=home, coordinator=coordinator)
            for seed in job.seeds:
                remote.fetch(seed)
            job = job._replace(checkpoints=remote)
        if on_gpu:
            return run_or_split(job, GpuExecutor(math.inf).capacity(job.experiment), coordinator.emit.remote)
        disable_async_dispatch()
        return job.run(coordinator.emit.remote)


# Ray would otherwise end a GPU's worker after each task, and lose what it has compiled.
_task: Any = ray.remote(num_cpus=1, max_retries=RETRIES, max_calls=0)(_train)


def _jax_may_use_gpus() -> bool:
    """The nodes have this machine's libraries, and Ray counts their GPUs whether or not JAX can use them."""
    return bool(entry_points(group="jax_plugins")) and os.environ.get("JAX_PLATFORMS") != "cpu"


@cache
def _versions() -> dict[str, str]:
    """The versions that every node must share. Ray checks the Python version itself."""
    return {name: version for name, version in installed_versions().items() if name != "python"}
