"""When a run's state is saved, and how it is converted to named arrays and back.

Random keys are derived from the seed and the step, so there is no generator to save.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.last_layer import without_moments
from steadyq.agent.priorities import SumTree
from steadyq.errors import InputError
from steadyq.nn.weights import Weights, name_of
from steadyq.training.history import WEIGHTS, History

TIME_SHARE = 0.02  # the most of a run's time that goes to saving
SHORTEST_WAIT, USUAL_WAIT = 1, 60  # seconds; the wait doubles from the first to the second
BYTES_PER_SECOND = 200e6  # assumed until a save has been timed
BLOCK_BYTES = 2**26  # larger arrays are restored in blocks, so that a replay is never in memory twice
BY_SLOT = tuple(f"state.agent.{name}." for name in ("replay", "priorities", "returns", "visits"))


class Storage(Protocol):
    @property
    def final_bytes(self) -> float:
        """The most that may be kept of a finished run."""

    def save(self, seed: int, history: History, state: Mapping[str, np.ndarray], final: bool) -> None: ...

    def history(self, seed: int) -> History | None:
        """None if the seed has no checkpoint."""

    def opened(self, seed: int) -> AbstractContextManager[Any]:
        """The state, as a mapping from names to arrays that also gives their `shape` and `rows`."""


class Checkpointer:
    """Saves a file for each seed, from pytrees whose arrays have the seeds on their first axis."""

    def __init__(self, storage: Storage, seeds: Sequence[int], histories: Sequence[History]):
        self._storage, self._seeds, self._histories = storage, seeds, histories
        self._began = self._saved = time.monotonic()
        self._cost = 0.0

    def save_if_due(self, state: Any, waiting: Any) -> None:
        now, whole = time.monotonic(), {"state": state, "waiting": waiting}
        self._cost = self._cost or sum(x.nbytes for x in jax.tree.leaves(whole)) / BYTES_PER_SECOND
        usual = np.clip(self._saved - self._began, SHORTEST_WAIT, USUAL_WAIT)
        if now - self._saved < max(usual, self._cost / TIME_SHARE):
            return
        self._save(whole, final=False)
        self._saved = time.monotonic()
        self._cost = self._saved - now

    def save_final(self, state: Any) -> None:
        """Keep what a finished run needs to go on, if there is room for it."""
        state_bytes = sum(x.nbytes for x in jax.tree.leaves(state)) / len(self._seeds)
        if state_bytes + max(history.nbytes for history in self._histories) <= self._storage.final_bytes:
            self._save({"state": state}, final=True)

    def restore(self, state: Any, snapshot: Callable[[int], Any]) -> tuple[Any, Any]:
        """The state, whose large arrays are overwritten, and the snapshots that were waiting, by step."""
        with ExitStack() as stack:
            files = [stack.enter_context(self._storage.opened(seed)) for seed in self._seeds]
            steps = {int(name.split(".")[1]) for name in files[0] if name.startswith("waiting.")}
            fresh = {"state": state, "waiting": {step: snapshot(step) for step in steps}}
            whole = jax.tree.map_with_path(partial(_restore, files), fresh, is_leaf=_is_sum_tree)
        return whole["state"], whole["waiting"]

    def _save(self, whole: Any, final: bool) -> None:
        arrays = {
            name_of(path): np.asarray(jax.random.key_data(x) if _is_key(x) else x)
            for path, x in jax.tree.leaves_with_path(whole)
        }
        for index, (seed, history) in enumerate(zip(self._seeds, self._histories, strict=True)):
            if not history.solved:
                self._storage.save(seed, history, {name: x[index, ...] for name, x in arrays.items()}, final)


def stored_weights(storage: Storage, seed: int) -> Weights:
    """Those of a checkpoint that holds no more of its run's state."""
    with storage.opened(seed) as file:
        weights = {name.removeprefix(WEIGHTS): file[name] for name in file if name.startswith(WEIGHTS)}
    return without_moments(weights)


def _restore(files: Sequence[Any], path: jax.tree_util.KeyPath, fresh: Any) -> Any:
    if not _is_sum_tree(fresh):
        return _restore_array(files, name_of(path), fresh)
    # The depth of a sum tree changes with the replay's capacity, so it is built again from its leaves.
    leaves = _restore_array(files, f"{name_of(path)}.levels.0", fresh.levels[0])
    return jax.vmap(SumTree.of)(leaves, _restore_array(files, f"{name_of(path)}.largest", fresh.largest))


def _restore_array(files: Sequence[Any], name: str, fresh: Array) -> Array:
    if _is_key(fresh):
        data = _restore_array(files, name, jax.random.key_data(fresh))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(fresh))
    shape, stored = fresh.shape[1:], files[0].shape(name)
    # A replay that cannot fill is only as large as its run needs, so it has another size if the steps change.
    if stored != shape and not (name.startswith(BY_SLOT) and stored[1:] == shape[1:]):
        raise InputError(f"{name} has changed its shape since the checkpoint, so the run cannot go on")

    if stored == shape and (fresh.nbytes <= BLOCK_BYTES * len(files) or shape[0] == 1):
        return jax.device_put(
            np.stack([file[name] for file in files]).reshape(fresh.shape).astype(fresh.dtype)
        )
    rows, end = max(BLOCK_BYTES * len(files) * shape[0] // fresh.nbytes, 1), min(shape[0], stored[0])
    for index, file in enumerate(files):
        for first in range(0, end, rows):
            block = file.rows(name, first, min(first + rows, end))
            fresh = _fill(fresh, block[None], (index, first)).block_until_ready()
    return fresh


@partial(jax.jit, donate_argnames="whole")
def _fill(whole: Array, block: Array, corner: tuple[int, ...]) -> Array:
    return jax.lax.dynamic_update_slice(whole, block, (*corner, *[0] * (whole.ndim - len(corner))))


def _is_key(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _is_sum_tree(x: Any) -> bool:
    return isinstance(x, SumTree)
