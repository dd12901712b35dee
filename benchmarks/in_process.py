"""For benchmarks that time a part of training in their own process."""

import os

from steadyq.planning.plan import plan
from steadyq.planning.study import compare
from steadyq.workers import WORKER_ENVIRONMENT, disable_async_dispatch


def use_one_thread():
    """As a worker does. Call it before JAX computes anything."""
    os.environ.update(WORKER_ENVIRONMENT)
    disable_async_dispatch()


def planned(env, method, **settings):
    (experiment,) = plan(compare(env, method, (0,), settings))
    return experiment
