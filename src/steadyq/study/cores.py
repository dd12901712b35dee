"""Runs on the CPU: a worker process on each core that memory allows, and one run after another in each."""

import marshal
import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from types import CodeType
from typing import Any

import jax
import loky
import psutil
from loky.backend import get_context
from loky.process_executor import TerminatedWorkerError

from steadyq.errors import RunError
from steadyq.store.manifest import Arm
from steadyq.study.memory import WORKER_BYTES, available_bytes, how_many_fit
from steadyq.study.work import Outcome, Outcomes, Progress, Queue

# Threads gain nothing on matrices this small, and with one thread the bits don't depend on the core count.
WORKER_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1", "OMP_NUM_THREADS": "1"}
# cloudpickle drops them from a script's functions, and the user's traceback would then lead nowhere.
KEEP_FILE_NAMES = {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}


class Cores:
    device = "cpu"

    def __init__(self, arms: Sequence[Arm], memory_limit: float):
        memory = min(available_bytes(), memory_limit)
        self.workers = min([loky.cpu_count(), *(how_many_fit(arm, memory, WORKER_BYTES) for arm in arms)])

    def group_size(self, arm: Arm) -> int:
        return 1

    def execute(self, queue: Queue, progress: Progress) -> Outcomes:
        """loky starts clean processes, so this works after JAX has started and without a `__main__` guard."""
        if not (first := list(islice(queue, self.workers))):
            return
        # loky renews a worker that has compiled many methods, which frees their memory and is no fault.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")
        steps_taken = get_context().Queue()
        pool = loky.ProcessPoolExecutor(
            len(first),
            initializer=_start_worker,
            initargs=[os.getpid(), steps_taken],
            env=WORKER_ENVIRONMENT,
            job_reducers=KEEP_FILE_NAMES,
        )
        try:
            pending: dict[Future[Outcome], Arm] = {pool.submit(work.do, _tell): arm for arm, work in first}
            while pending:
                done, _ = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
                while not steps_taken.empty():
                    progress(steps_taken.get())
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    yield pending.pop(future), future.result()
                room = 2 * len(first) - len(pending)  # each worker's next run waits ready
                pending |= {pool.submit(work.do, _tell): arm for arm, work in islice(queue, room)}
        except TerminatedWorkerError as error:
            raise RunError("a worker process died, perhaps for lack of memory") from error
        except (loky.BrokenProcessPool, pickle.PicklingError) as error:
            cause = str(error.__cause__).strip('"\n').splitlines()[-1]
            raise RunError(f"your code could not be sent to a worker process: {cause}") from error
        finally:
            pool.shutdown(kill_workers=True)


_steps_taken: Any = None  # in a worker, its line to the parent


def _start_worker(parent: int, steps_taken: Any) -> None:
    global _steps_taken
    _steps_taken = steps_taken
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing each call to a thread only adds delay
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_without, args=[parent], daemon=True).start()


def _exit_without(parent: int) -> None:
    """A parent that was killed could not stop its workers."""
    while parent in (process.pid for process in psutil.Process().parents()):
        time.sleep(0.5)
    os._exit(1)


def _tell(steps: int) -> None:
    _steps_taken.put(steps)
