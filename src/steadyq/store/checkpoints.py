"""The complete state of each unfinished run, and of finished ones where there is room for it.

Workers write these themselves: a replay can be gigabytes.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from steadyq.errors import InputError
from steadyq.store import migrations
from steadyq.store.folder import Folder
from steadyq.training.history import WEIGHTS, History

CHECKPOINTS, FINAL_STATES = "checkpoints", "final-states"


class StoredArrays(Mapping[str, np.ndarray]):
    """An open safetensors file, whose arrays are read on demand."""

    def __init__(self, file: Any):
        self._file, self._sources = file, migrations.sources(file.keys())

    def shape(self, name: str) -> tuple[int, ...]:
        source, convert = self._sources[name]
        return convert(np.broadcast_to(0, self._file.get_slice(source).get_shape())).shape

    def rows(self, name: str, start: int, stop: int) -> np.ndarray:
        source, convert = self._sources[name]
        return convert(self._file.get_slice(source)[start:stop])

    def __getitem__(self, name: str) -> np.ndarray:
        source, convert = self._sources[name]
        return convert(self._file.get_tensor(source))

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one experiment."""

    folder: Folder
    label: str
    eval_max_steps: int | None = None  # needed to read a history of format 1
    final_bytes: float = 0
    directory: str = CHECKPOINTS

    @property
    def finals(self) -> Checkpoints:
        return replace(self, directory=FINAL_STATES)

    def save(self, seed: int, history: History, state: Mapping[str, np.ndarray], final: bool = False) -> None:
        arrays = {name: np.require(x, requirements="C") for name, x in state.items()} | history.to_arrays()
        with self.folder.replacing((self.finals if final else self).name(seed)) as draft:
            try:
                safetensors.numpy.save_file(arrays, draft)
            except SafetensorError as error:
                raise OSError(str(error)) from None

    def reopen(self, seed: int, history: History, weights: Mapping[str, np.ndarray]) -> None:
        """Make the checkpoint from which a finished run goes on: its final state, or else its weights."""
        has_state = self.finals.step(seed) == history.step
        history.reopen(from_weights=not has_state)
        if not has_state:
            self.save(seed, history, {WEIGHTS + name: x for name, x in weights.items()})
            return
        with self.finals.opened(seed) as final:
            self.save(seed, history, final)

    def step(self, seed: int) -> int | None:
        history = self.history(seed)
        return history.step if history else None

    def size(self, seed: int) -> int:
        return self._path(seed).stat().st_size if self.exists(seed) else 0

    def exists(self, seed: int) -> bool:
        return self.name(seed) in self.folder

    def history(self, seed: int) -> History | None:
        if not self.exists(seed):
            return None
        with self.opened(seed) as stored:
            return migrations.read_history(stored, self.eval_max_steps)

    @contextmanager
    def opened(self, seed: int) -> Iterator[StoredArrays]:
        with reading(self.folder, self.name(seed)), safe_open(self._path(seed), "numpy") as file:
            yield StoredArrays(file)

    def drop(self, seed: int) -> None:
        self._path(seed).unlink(missing_ok=True)

    def set_aside(self, seed: int) -> Path:
        path = self._path(seed)
        return path.rename(path.with_name(f"set-aside-{time.time_ns()}-{path.name}"))

    def name(self, seed: int) -> str:
        stem = "seed" if self.directory == CHECKPOINTS else "state"
        return f"{self.directory}/{self.label}/{stem}-{seed}.safetensors"

    def _path(self, seed: int) -> Path:
        return self.folder.path / self.name(seed)


@contextmanager
def reading(folder: object, name: str) -> Iterator[None]:
    """Turn a damaged file's errors into a message that says what to do."""
    try:
        yield
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"{folder}: {name} is cut off or damaged ({error}); delete it, and resuming trains that run again"
        ) from None
