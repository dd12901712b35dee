"""Worker processes. This module imports no JAX, so that a worker can load it while its parent does."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import loky
import psutil
from loky.backend import get_context

WORKER_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    # Threads gain nothing on matrices this small, and with one the bits don't depend on the core count.
    "PJRT_NPROC": "1",
    "OMP_NUM_THREADS": "1",
    # On some CPUs, XLA logs a false error for each program in the cache (jax#38445).
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
TRAINING_CODE = "steadyq.executors.cpu"  # which a worker imports as it starts
_spare: list[Worker] = []
_events: Any = None  # in a worker, the queue that its parent reads


class Worker:
    """loky starts a clean process, so this works after JAX has started and without a `__main__` guard."""

    def __init__(self) -> None:
        self.events = get_context().Queue()
        start = partial(_start, os.getpid(), self.events)
        self._process = loky.ProcessPoolExecutor(1, initializer=start, env=WORKER_ENVIRONMENT)
        self._process.submit(int)  # starts it
        # loky restarts a worker that has compiled many methods, which frees their memory and is harmless.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        # loky watches a process that it restarts only from the next call on, and would miss its death.
        self._process.submit(int)
        return self._process.submit(function, *arguments)

    def stop(self) -> None:
        self._process.shutdown(kill_workers=True)


@contextmanager
def spare_worker() -> Iterator[None]:
    """Start a worker now, for `take_worker` to return."""
    _spare.append(Worker())
    try:
        yield
    finally:
        while _spare:
            _spare.pop().stop()


def take_worker() -> Worker:
    if not _spare:
        return Worker()
    worker = _spare.pop()
    worker.submit(_inherit, sys.path, os.environ | WORKER_ENVIRONMENT)  # the user's code has run since
    return worker


def emit(event: object) -> None:
    """From a worker, to its parent's `events`."""
    _events.put(event)


def disable_async_dispatch() -> None:
    """A worker has one core, so handing each call to another thread only adds delay."""
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _start(parent: int, events: Any) -> None:
    global _events
    _events = events
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_when_orphaned, args=[parent], daemon=True).start()
    disable_async_dispatch()
    import_module(TRAINING_CODE)


def _exit_when_orphaned(parent: int) -> None:
    """Exit once the parent is gone, since a killed parent cannot stop its workers."""
    while parent in (process.pid for process in psutil.Process().parents()):
        time.sleep(0.5)
    os._exit(1)


def _inherit(path: list[str], environment: dict[str, str]) -> None:
    sys.path[:] = path
    os.environ.update(environment)
