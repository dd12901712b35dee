"""The files of a study: their names and formats. They live in a `Folder`, or in a dict if none was given.

A run has finished once its file exists, which holds its weights and its history. The tables are built
from those files, so a study that stops between any two writes stays valid.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import Any

import pandas as pd
import safetensors.numpy
from pydantic import ValidationError

from steadyq.errors import InputError
from steadyq.store import migrations
from steadyq.store.checkpoints import CHECKPOINTS, Checkpoints, reading
from steadyq.store.folder import Folder, file_name, remove_empty
from steadyq.store.manifest import FORMAT_VERSION, Build, Experiment, Manifest, installed_versions
from steadyq.store.tables import EPISODES, METRICS, RunHistory, episodes_csv, metrics_csv, read_table
from steadyq.training.history import History, Run

Files = MutableMapping[str, bytes]
MANIFEST, INITIAL_WEIGHTS = "study.json", "policies/start.safetensors"
DEMONSTRATIONS = "demonstrations"


class Records:
    def __init__(self, files: Files, manifest: Manifest, stored_format: int = FORMAT_VERSION):
        self.files, self.manifest, self._stored_format = files, manifest, stored_format
        self.folder = files if isinstance(files, Folder) else None
        self._numbers = {experiment.key: number for number, experiment in enumerate(manifest.experiments)}

    @classmethod
    def open(cls, files: Files) -> Records:
        content = _read(files, MANIFEST)
        try:
            stored = json.loads(content)
            if (version := int(stored["format_version"])) <= FORMAT_VERSION:
                return cls(files, Manifest.model_validate(migrations.manifest(stored)), version)
            cause = f"is from a newer steadyq: it has format {version}, and this one reads {FORMAT_VERSION}"
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"is damaged ({' '.join([*map(str, problem['loc']), problem['msg']])})"
        except ValueError as error:
            cause = f"is cut off or damaged ({error})"
        except KeyError, TypeError:
            cause = "was not written by steadyq"
        raise InputError(f"{files}: {MANIFEST} {cause}")

    @property
    def experiments(self) -> list[Experiment]:
        return self.manifest.experiments

    def updated(self, **changes: Any) -> Records:
        """Write the manifest, with these changes."""
        manifest = self.manifest.model_copy(update=changes)
        self.files[MANIFEST] = manifest.model_dump_json(indent=2).encode()
        return Records(self.files, manifest)

    def with_experiments(self, planned: Sequence[Experiment]) -> Records:
        """Add or replace experiments that are about to train. Those on one environment share its identity."""
        identities = {experiment.env: experiment.identity for experiment in planned}
        by_key = {
            experiment.key: experiment for experiment in [*self.experiments, *map(self._stored, planned)]
        }
        experiments = [
            x.replace(
                identity=identities.get(x.env, x.identity), task=None, initial_weights={}, demonstrations={}
            )
            for x in by_key.values()
        ]
        return self.updated(experiments=experiments, partial=self.manifest.partial or bool(planned))

    def _stored(self, experiment: Experiment) -> Experiment:
        """Write its demonstrations, so that it can be resumed without the teacher or the log."""
        if not experiment.demonstrations:
            return experiment
        content = safetensors.numpy.save(experiment.demonstrations)
        name = f"{DEMONSTRATIONS}/{hashlib.sha256(content).hexdigest()[:12]}.safetensors"
        if name not in self.files:
            self.files[name] = content
        return experiment.replace(demonstrations_file=name)

    def record_build(self) -> None:
        """Before more runs train with other versions, record which versions trained the existing ones."""
        before = self.manifest.versions
        if before == installed_versions():
            return
        experiments = []
        for experiment in self.experiments:
            builds, checkpoints = experiment.earlier_builds, self.checkpoints(experiment)
            recorded = {seed for build in builds for seed in build.finished}
            finished = tuple(seed for seed in self.finished_seeds(experiment) if seed not in recorded)
            unseen = sorted({*experiment.seeds} - {*recorded, *finished})
            begun = tuple(filter(checkpoints.exists, unseen)) if checkpoints else ()
            if finished or begun:
                builds += (Build(versions=before, finished=finished, begun=begun),)
            experiments.append(experiment.replace(earlier_builds=builds))
        self.manifest = self.updated(experiments=experiments, versions=installed_versions()).manifest

    def write_run(self, experiment: Experiment, run: Run) -> None:
        self.write_arrays(self._run_name(experiment, run.seed), {**run.weights, **run.history.to_arrays()})
        self.drop_checkpoints(experiment, [run.seed])
        saved = experiment.extended and self.checkpoints(experiment)
        if saved and saved.finals.step(run.seed) != run.history.step:  # the longer run's did not fit
            saved.finals.drop(run.seed)

    def finished_seeds(self, experiment: Experiment) -> list[int]:
        return [seed for seed in experiment.seeds if self._run_name(experiment, seed) in self.files]

    def unfinished_seeds(self, experiment: Experiment) -> list[int]:
        """Those that are left to train. A run whose steps were raised keeps its file until it ends again."""
        done = self.finished_seeds(experiment)
        if experiment.extended and self.manifest.partial:
            histories = ((seed, self.history(experiment, seed)) for seed in done)
            done = [seed for seed, x in histories if x.solved or x.step == experiment.settings.steps]
        return list(filterfalse(set(done).__contains__, experiment.seeds))

    def finished_runs(self) -> list[tuple[Experiment, int]]:
        return [(x, seed) for x in self.experiments for seed in self.finished_seeds(x)]

    def weights(self, experiment: Experiment, seed: int) -> dict[str, Any]:
        arrays = self.read_arrays(self._run_name(experiment, seed))
        return {name: x for name, x in arrays.items() if not name.startswith("history.")}

    def history(self, experiment: Experiment, seed: int) -> History:
        """The history of a finished run."""
        with reading(self.files, name := self._run_name(experiment, seed)):
            return migrations.read_history(self.read_arrays(name), experiment.settings.eval_max_steps)

    def histories(self, experiments: Iterable[Experiment]) -> Iterator[RunHistory]:
        """The histories of the finished runs."""
        for experiment in experiments:
            for seed in sorted(self.finished_seeds(experiment)):
                yield experiment, seed, self.history(experiment, seed)

    def checkpoints(self, experiment: Experiment) -> Checkpoints | None:
        if self.folder is None:
            return None
        return Checkpoints(self.folder, self.label(*experiment.key), experiment.settings.eval_max_steps)

    def reopen(self, experiment: Experiment, seeds: Iterable[int]) -> None:
        """Give those of the seeds that had finished, at fewer steps, a checkpoint to go on from."""
        if checkpoints := self.checkpoints(experiment):
            for seed in filterfalse(checkpoints.exists, {*seeds} & {*self.finished_seeds(experiment)}):
                checkpoints.reopen(seed, self.history(experiment, seed), self.weights(experiment, seed))

    def kept_bytes(self) -> int:
        """The size of the final states of the runs that have nothing left to train."""
        return sum(
            saved.finals.size(seed)
            for experiment in self.experiments
            if (saved := self.checkpoints(experiment))
            for seed in {*experiment.seeds} - {*self.unfinished_seeds(experiment)}
        )

    def drop_checkpoints(self, experiment: Experiment, seeds: Iterable[int]) -> None:
        if checkpoints := self.checkpoints(experiment):
            for seed in seeds:
                checkpoints.drop(seed)

    def label(self, env: str, method: str) -> str:
        """The name of an experiment's folder."""
        return f"{self._numbers[env, method]}-{file_name(method)}"

    def complete(self) -> Records:
        """Write the tables, once every run has finished. In memory, they are built on demand."""
        if self.folder is not None:
            self.folder.check_not_moved()
            self.folder[METRICS] = self._metrics_csv
            with self.folder.replacing(EPISODES) as draft, draft.open("wb") as file:
                file.writelines(self._episodes_csv())
            for experiment in self.experiments:
                self.drop_checkpoints(experiment, experiment.seeds)
                remove_empty(self.folder.path / CHECKPOINTS / self.label(*experiment.key))
            remove_empty(self.folder.path / CHECKPOINTS)
        return self.updated(partial=False)

    def copy_to(self, folder: Folder) -> Records:
        """Copy the finished runs. The others start again if the copy is resumed."""
        names = [self._run_name(*run) for run in self.finished_runs()]
        names += INITIAL_WEIGHTS, *{x.demonstrations_file for x in self.experiments if x.demonstrations_file}
        folder.update((name, self.files[name]) for name in names if name in self.files)
        copy = Records(folder, self.manifest).updated(partial=True)
        return copy if self.manifest.partial else copy.complete()

    def table(self, name: str) -> pd.DataFrame:
        """Read metrics.csv or episodes.csv. If the stored one is absent or outdated, build it."""
        if self.manifest.partial or self.folder is None or self._may_hide_cuts:
            content = self._metrics_csv if name == METRICS else b"".join(self._episodes_csv())
            return read_table(name, content, complete=[])
        return self._stored_table(name)

    def _stored_table(self, name: str) -> pd.DataFrame:
        content = _read(self.files, name)
        try:
            return read_table(name, content, complete=self.experiments)
        except ValueError as error:
            raise InputError(
                f"{self.files}: {name} is not as steadyq wrote it: {error}; `steadyq resume` rebuilds it"
            ) from None

    @cached_property
    def _may_hide_cuts(self) -> bool:
        """The tables of format 1 don't say where episodes were cut, but its runs' files show it."""
        limits = [experiment.settings.eval_max_steps or 0 for experiment in self.experiments]
        return self._stored_format == 1 and self._stored_table(METRICS).eval_steps.max() >= min(limits)

    @cached_property
    def _metrics_csv(self) -> bytes:
        return metrics_csv(self._histories_so_far())

    def _episodes_csv(self) -> Iterator[bytes]:
        header = self._metrics_csv.partition(b"\n")[0].split(b",")
        return episodes_csv(self._histories_so_far(), marks_cuts=b"eval_cut" in header)

    def _histories_so_far(self) -> Iterator[RunHistory]:
        """Yield the finished runs, and the checkpointed runs of any environment with no finished one."""
        covered = set()
        for run in self.histories(self.experiments):
            covered.add(run[0].env)
            yield run
        begun = [
            (experiment, seed, history)
            for experiment in self.experiments
            if experiment.env not in covered and (checkpoints := self.checkpoints(experiment))
            for seed in experiment.seeds
            if (history := checkpoints.history(seed)) and history.metrics
        ]
        if not covered and not begun:
            raise InputError(f"{self.files}: no run has been evaluated yet; `steadyq resume` trains them")
        yield from begun

    def read_arrays(self, name: str) -> dict[str, Any]:
        with reading(self.files, name):
            stored = safetensors.numpy.load(_read(self.files, name))
        return {key: convert(stored[source]) for key, (source, convert) in migrations.sources(stored).items()}

    def write_arrays(self, name: str, arrays: dict[str, Any]) -> None:
        self.files[name] = safetensors.numpy.save(arrays)

    def _run_name(self, experiment: Experiment, seed: int) -> str:
        return f"policies/{self.label(*experiment.key)}/seed-{seed}.safetensors"


def _read(files: Files, name: str) -> bytes:
    try:
        return files[name]
    except KeyError:
        raise InputError(f"{files} is not a complete run folder: it has no {name}") from None
