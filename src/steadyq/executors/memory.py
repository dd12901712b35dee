"""How much memory a run needs, and how much there is."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import psutil

from steadyq.agent.build import build_agent
from steadyq.config.options import Execution
from steadyq.config.settings import Settings
from steadyq.envs.probing import Sharing
from steadyq.envs.spaces import EnvSpec
from steadyq.errors import InputError
from steadyq.nn.branching import CONTEXT
from steadyq.nn.convolutions import map_sizes
from steadyq.nn.memory import stacked_spec
from steadyq.store.manifest import Experiment
from steadyq.training.budget import EPISODES, SHORTEST_CUT, effective_horizon
from steadyq.training.history import EPISODE_BYTES

GB = 1e9
WORKER_BYTES = 0.4 * GB  # Python, JAX and the compiler
HISTORY_COPIES = 6  # in the worker, on the way to the parent, and as they are written
ENV_PROCESS_BYTES = 0.1 * GB  # Python, NumPy and Gymnasium


@partial(jax.jit, static_argnames="spec")
def _initial_state(settings: Settings, spec: EnvSpec, demonstrations: Any) -> Any:
    return build_agent(settings, spec).init(jnp.uint32(0), {}, demonstrations)


def run_bytes(experiment: Experiment) -> int:
    """The exact size of the agent's state, plus an allowance for updates, evaluations and the episodes."""
    settings = experiment.settings
    state, weights = _agent_bytes(experiment)
    rows = settings.batch_size * (1 + 2 * settings.tightening_steps if settings.tightening else 1)
    rows += settings.num_envs  # for acting
    if settings.gru_size:
        sequences = -(-settings.batch_size // settings.sequence_length)
        rows += sequences * (settings.burn_in + settings.sequence_length + settings.n_step)
    seen = stacked_spec(experiment.spec, settings.window)
    widths, atoms = sum(settings.hidden) + 8 * settings.gru_size, settings.atoms * settings.uses("atoms")
    outputs = settings.ensemble_size * (math.prod(seen.q_shape) * max(atoms, 1) + atoms**2)
    floats = 6 * rows * (seen.features + widths + outputs)
    if not settings.replay:  # a rollout's returns, and the order of its epochs
        floats += 6 * (
            settings.train_every * settings.ensemble_size + settings.gradient_steps * settings.batch_size
        )
    floats += 6 * rows * CONTEXT * len(seen.action.counts) * seen.branched
    for part in seen.images if settings.convolutions != "none" else ():
        floats += 16 * rows * sum(map(math.prod, map_sizes(settings, part.size)))  # with their patches
    past_limit = 0 if experiment.compiled else effective_horizon(settings.gamma)
    episode_steps = (settings.eval_max_steps or SHORTEST_CUT) + past_limit
    floats += 12 * (settings.eval_episodes or EPISODES) * episode_steps
    history = HISTORY_COPIES * _history_bytes(experiment)
    state += 3 * _nbytes(experiment.task.demonstrations)  # as sent, as unpickled, and on the device
    return state + (3 + 2 * settings.svrg_steps) * weights + 4 * floats + history + _gym_bytes(experiment)


def _gym_bytes(experiment: Experiment) -> int:
    """The steps that wait to be added to the replay, and a process for each copy that needs its own."""
    if experiment.compiled:
        return 0
    settings, num_envs = experiment.settings, experiment.settings.num_envs
    isolated = num_envs > 1 and experiment.task.sharing > Sharing.NONE
    processes = num_envs + min(num_envs, settings.eval_episodes or EPISODES) if isolated else 0
    waiting = 6 * (settings.sync_every + num_envs) * _nbytes(experiment.spec.blank())
    return waiting + int(processes * ENV_PROCESS_BYTES)


def check_results_fit(experiments: Iterable[Experiment], available: float) -> None:
    """A study without a folder keeps every run's weights and history in memory."""
    needed = sum(len(x.seeds) * (_agent_bytes(x)[1] + _history_bytes(x)) for x in experiments)
    if needed > available:
        raise InputError(
            f"the results need about {needed / GB:.3g} GB of memory, but {available / GB:.3g} GB are "
            "available; name a folder for them with out"
        )


def _agent_bytes(experiment: Experiment) -> tuple[int, int]:
    """The sizes of the agent's whole state, and of its network."""
    agent = _initial_state.eval_shape(experiment.settings, experiment.spec, experiment.task.demonstrations)
    return _nbytes(agent), _nbytes(agent.network)


def _nbytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _history_bytes(experiment: Experiment) -> int:
    return int(experiment.episodes_per_step * experiment.settings.steps) * EPISODE_BYTES


def how_many_fit(experiment: Experiment, available: float, overhead: float = 0) -> int:
    """How many of its runs fit side by side. Raises `InputError` if not even one does."""
    needed = run_bytes(experiment) + overhead
    if needed > available:
        raise InputError(
            f"one run of {experiment.method} on {experiment.env} needs about {needed / GB:.3g} GB of "
            f"memory, but {available / GB:.3g} GB are available; lower buffer_size, batch_size or hidden"
        )
    return int(available // needed)


def memory_limit(execution: Execution) -> float:
    return GB * (execution.max_memory or math.inf)


def available_bytes() -> float:
    """The free memory, within the limit of a container or of a Slurm job."""
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - held for limit in _control_group_limits())])


def _control_group_limits() -> list[int]:
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in group, *group.parents:
                for name in f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes":  # versions 2, 1
                    with suppress(OSError, ValueError):
                        limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return limits
