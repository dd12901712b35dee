"""The files of a study: their names and formats. They live in a `Folder`, or in a dict if none was given.

A run has finished when its one file exists, with its weights and its history. The tables are made
from those files, so a study can stop between any two writes and be in order.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any

import pandas as pd
import safetensors.numpy
from pydantic import ValidationError

from steadyq.errors import InputError
from steadyq.store.checkpoints import Checkpoints, intact
from steadyq.store.folder import Folder, file_name
from steadyq.store.manifest import FORMAT_VERSION, Arm, Manifest
from steadyq.store.tables import RunHistory, read_table, tabulate
from steadyq.training.history import History, Run

Files = MutableMapping[str, bytes]
MANIFEST, FIRST_WEIGHTS = "study.json", "policies/start.safetensors"


class Records:
    def __init__(self, files: Files, manifest: Manifest):
        self.files, self.manifest = files, manifest
        self.folder = files if isinstance(files, Folder) else None
        self._numbers = {(arm.env, arm.method): number for number, arm in enumerate(manifest.arms)}

    @classmethod
    def write(cls, files: Files, manifest: Manifest) -> "Records":
        files[MANIFEST] = manifest.model_dump_json(indent=2).encode()
        return cls(files, manifest)

    @classmethod
    def open(cls, files: Files) -> "Records":
        content = _read(files, MANIFEST)
        try:
            stored = json.loads(content)
            if (version := int(stored["format_version"])) > FORMAT_VERSION:
                cause = (
                    f"is from a newer steadyq: it has format {version}, and this one reads {FORMAT_VERSION}"
                )
            else:
                return cls(files, Manifest.model_validate(stored))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"is damaged ({' '.join([*map(str, problem['loc']), problem['msg']])})"
        except ValueError as error:
            cause = f"is cut off or damaged ({error})"
        except (KeyError, TypeError):
            cause = "was not written by steadyq"
        raise InputError(f"{files}: {MANIFEST} {cause}")

    def write_run(self, arm: Arm, run: Run) -> None:
        content = safetensors.numpy.save({**run.weights, **run.history.to_arrays()})
        self.files[self._run_name(arm, run.seed)] = content
        if checkpoints := self.checkpoints(arm):
            checkpoints.drop(run.seed)

    def has_finished(self, arm: Arm, seed: int) -> bool:
        return self._run_name(arm, seed) in self.files

    def weights(self, arm: Arm, seed: int) -> dict[str, Any]:
        return self._arrays(self._run_name(arm, seed))

    @property
    def first_weights(self) -> Mapping[str, Any]:
        """Those of the policy that the study trains further."""
        return self._arrays(FIRST_WEIGHTS)

    @first_weights.setter
    def first_weights(self, weights: Mapping[str, Any]) -> None:
        self.files[FIRST_WEIGHTS] = safetensors.numpy.save(dict(weights))

    def checkpoints(self, arm: Arm) -> Checkpoints | None:
        directory = f"checkpoints/{self.label(arm.env, arm.method)}"
        return None if self.folder is None else Checkpoints(self.folder, directory)

    def label(self, env: str, method: str) -> str:
        """An arm's name among the files."""
        return f"{self._numbers[env, method]}-{file_name(method)}"

    def complete(self) -> "Records":
        """Once every run has finished."""
        self.files.update(tabulate(self.histories(self.manifest.arms)))
        records = Records.write(self.files, self.manifest.model_copy(update={"partial": False}))
        if self.folder is not None:
            shutil.rmtree(self.folder.path / "checkpoints", ignore_errors=True)
        return records

    def table(self, name: str) -> pd.DataFrame:
        """metrics.csv or episodes.csv."""
        partial = self.manifest.partial
        content = self._tables_so_far[name] if partial else _read(self.files, name)
        try:
            return read_table(name, content, whole=[] if partial else self.manifest.arms)
        except ValueError as error:
            raise InputError(
                f"{self.files}: {name} is not as steadyq wrote it: {error}; `steadyq resume` rebuilds it"
            ) from None

    @cached_property
    def _tables_so_far(self) -> dict[str, bytes]:
        """The finished runs. Where an environment has none yet, its runs as far as their checkpoints."""
        histories = list(self.histories(self.manifest.arms))
        covered = {arm.env for arm, _, _ in histories}
        for arm in self.manifest.arms:
            if arm.env not in covered and (checkpoints := self.checkpoints(arm)):
                begun = ((arm, seed, checkpoints.history(seed)) for seed in arm.seeds)
                histories += [run for run in begun if run[2].metrics]
        if not histories:
            raise InputError(f"{self.files}: no run has been evaluated yet; `steadyq resume` trains them")
        return tabulate(histories)

    def histories(self, arms: Iterable[Arm]) -> Iterator[RunHistory]:
        """Of the runs that have finished."""
        for arm in arms:
            for seed in sorted(arm.seeds):
                if (name := self._run_name(arm, seed)) in self.files:
                    with intact(self.files, name):
                        history = History.from_arrays(self._arrays(name).__getitem__)
                    yield arm, seed, history

    def _arrays(self, name: str) -> dict[str, Any]:
        with intact(self.files, name):
            return safetensors.numpy.load(_read(self.files, name))

    def _run_name(self, arm: Arm, seed: int) -> str:
        return f"policies/{self.label(arm.env, arm.method)}/seed-{seed}.safetensors"


def _read(files: Files, name: str) -> bytes:
    try:
        return files[name]
    except KeyError:
        raise InputError(f"{files} is not a complete run folder: it has no {name}") from None
