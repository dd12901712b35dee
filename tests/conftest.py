import os
import sys
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from steadyq.analysis import Comparison, Report
from steadyq.analysis.text import to_csv
from steadyq.envs.tasks import open_task
from steadyq.training.loop import open_driver

# Many tests start processes that compile the same programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache/jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")

jax.config.update("jax_num_cpu_devices", 2)  # they stand in for several GPUs
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would round products to 10 bits

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


COMPILE_BOUND = (
    "tests/agent/",
    "tests/nn/",
    "tests/training/test_checkpoints.py",
    "tests/api/test_deploy.py",
)


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """These tests compile many programs and hardly run them, so optimising those would only cost time."""
    jax.config.update("jax_disable_most_optimizations", request.node.nodeid.startswith(COMPILE_BOUND))


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """An empty current folder. Modules that a test writes there are imported afresh."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture
def in_this_process(monkeypatch):
    """Runs train one after another without workers, which take seconds to start."""

    def execute(self, jobs, listener, goes_on):
        for job in takewhile(lambda _: goes_on(), jobs):
            yield job, job.run(lambda event: listener([event]))

    monkeypatch.setattr("steadyq.executors.local.LocalExecutor.execute", execute)


@pytest.fixture
def driver_for():
    def opened(env, settings, seed=0, cores=1):
        return stack.enter_context(open_driver(open_task(env, settings), settings, [seed], {}, cores))

    with ExitStack() as stack:
        yield opened


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing them takes most of a small study's time."""
    monkeypatch.setattr(
        Comparison, "render", lambda self: Report(table := self.summary(), {"summary.csv": to_csv(table)})
    )
