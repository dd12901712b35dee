"""Where runs train: on this machine's cores and accelerators, or on a Ray cluster."""

from steadyq.errors import InputError, needs_extra
from steadyq.settings import Execution
from steadyq.study.places.machine import Machine
from steadyq.study.places.memory import GB
from steadyq.study.places.work import Place


def place(execution: Execution) -> Place:
    """To be closed after use."""
    if execution.ray is None:
        return Machine((execution.max_memory or float("inf")) * GB)
    if execution.max_memory:
        raise InputError("max_memory would have no effect: with Ray, each node has its own limit")
    with needs_extra("ray"):
        from steadyq.study.places.cluster import Cluster
    return Cluster(execution.ray)
