"""Where runs train: side by side on an accelerator, or one after another on each CPU core."""

import os
import pickle
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import loky
from loky.backend import get_context
from loky.process_executor import TerminatedWorkerError

from steadyq.errors import RunError
from steadyq.store.manifest import Arm
from steadyq.study.plan import Planned
from steadyq.training.loop import Run, train_seeds

# Threads gain nothing on matrices this small, and with one thread the bits don't depend on the core count.
WORKER_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1", "OMP_NUM_THREADS": "1"}

Progress = Callable[[int], None]
Finished = Generator[tuple[Arm, Run], None, None]


def device_name(planned: Sequence[Planned]) -> str:
    return jax.devices()[0].device_kind if _suits_accelerator(planned) else "cpu"


def execute(planned: Sequence[Planned], progress: Progress) -> Finished:
    """Every run, in the order in which they finish."""
    return (_on_accelerator if _suits_accelerator(planned) else _on_cores)(planned, progress)


def _suits_accelerator(planned: Sequence[Planned]) -> bool:
    """A Gymnasium environment steps in Python, which many cores speed up and a GPU does not."""
    return all(arm.compiled for arm, _ in planned) and jax.default_backend() != "cpu"


def _on_accelerator(planned: Sequence[Planned], progress: Progress) -> Finished:
    for arm, job in planned:
        # A GPU would round products to 10 bits, which is coarser than the gaps between actions' values.
        with jax.default_matmul_precision("highest"):
            runs = train_seeds(job, arm.seeds, progress)
        yield from ((arm, run) for run in runs)


def _on_cores(planned: Sequence[Planned], progress: Progress) -> Finished:
    """loky starts clean processes, so this works after JAX has started and without a `__main__` guard."""
    runs = [(arm, job, seed) for arm, job in planned for seed in arm.seeds]
    # loky renews a worker that has compiled many methods, which frees their memory and is no fault.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    steps_taken = get_context().Queue()
    finished: queue.SimpleQueue[Future[list[Run]]] = queue.SimpleQueue()
    pool = loky.ProcessPoolExecutor(
        min(loky.cpu_count(), len(runs)),
        initializer=_start_worker,
        initargs=[steps_taken],
        env=WORKER_ENVIRONMENT,
    )
    try:
        pending = {pool.submit(train_seeds, job, [seed], _tell): arm for arm, job, seed in runs}
        for future in pending:
            future.add_done_callback(finished.put)
        while pending:
            try:
                future = finished.get(timeout=0.1)
            except queue.Empty:
                pass
            else:
                yield pending.pop(future), future.result()[0]
            while not steps_taken.empty():
                progress(steps_taken.get())
    except TerminatedWorkerError as error:
        raise RunError("a worker process died, perhaps for lack of memory") from error
    except (loky.BrokenProcessPool, pickle.PicklingError) as error:
        cause = str(error.__cause__).strip('"\n').splitlines()[-1]
        raise RunError(f"your code could not be sent to a worker process: {cause}") from error
    finally:
        pool.shutdown(kill_workers=True)


_steps_taken: Any = None  # in a worker, its line to the parent


def _start_worker(steps_taken: Any) -> None:
    global _steps_taken
    _steps_taken = steps_taken
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing each call to a thread only adds delay
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_without, args=[os.getppid()], daemon=True).start()


def _exit_without(parent: int) -> None:
    """A parent that was killed could not stop its workers."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _tell(steps: int) -> None:
    _steps_taken.put(steps)
