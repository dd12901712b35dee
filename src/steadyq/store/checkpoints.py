"""The complete state of each unfinished run. Workers write these themselves: a replay can be gigabytes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from steadyq.errors import InputError
from steadyq.store.folder import Folder
from steadyq.training.history import History


@dataclass(frozen=True)
class Checkpoints:
    """Those of one arm."""

    folder: Folder
    directory: str

    def save(self, seed: int, history: History, state: Mapping[str, np.ndarray]) -> None:
        arrays = {name: np.require(x, requirements="C") for name, x in state.items()} | history.to_arrays()
        with self.folder.replacing(self.name(seed)) as draft:
            try:
                safetensors.numpy.save_file(arrays, draft)
            except SafetensorError as error:
                raise OSError(str(error)) from None

    def history(self, seed: int) -> History:
        """As far as the run has come, which may be nowhere."""
        if self.name(seed) not in self.folder:
            return History()
        with self.opened(seed) as stored:
            return History.from_arrays(stored.get_tensor)

    @contextmanager
    def opened(self, seed: int) -> Iterator[Any]:
        with (
            intact(self.folder, self.name(seed)),
            safe_open(self.folder.path / self.name(seed), "numpy") as stored,
        ):
            yield stored

    def drop(self, seed: int) -> None:
        (self.folder.path / self.name(seed)).unlink(missing_ok=True)

    def name(self, seed: int) -> str:
        return f"{self.directory}/seed-{seed}.safetensors"


@contextmanager
def intact(folder: object, name: str) -> Iterator[None]:
    """Around the reading of a run's file."""
    try:
        yield
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"{folder}: {name} is cut off or damaged ({error}); delete it, and resuming trains that run again"
        ) from None
