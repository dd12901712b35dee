"""Starting a study: from keywords (`train`), a study file (`run`) or the paper's settings (`paper`)."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd

from steadyq.api.auto_seeds import check_comparable, train_study, with_cap
from steadyq.api.dry_run import preview
from steadyq.config.options import Criteria, Execution, split_options
from steadyq.config.seeds import DEFAULT_SEEDS, Seeds, first_seeds, is_auto
from steadyq.config.settings import Settings
from steadyq.envs.sources import Source, name_of
from steadyq.errors import InputError, located
from steadyq.executors.runner import Runner, planning
from steadyq.planning.initial_policy import InitialPolicy
from steadyq.planning.plan import plan
from steadyq.planning.study import compare
from steadyq.planning.study_file import StudyFile, read_study, section
from steadyq.planning.sweeps import requests_of
from steadyq.store.folder import Folder
from steadyq.store.manifest import Experiment, Layout, Manifest
from steadyq.store.records import DEMONSTRATIONS, INITIAL_WEIGHTS, MANIFEST, Records
from steadyq.store.results import Results, Trained, policy_of

Out = str | os.PathLike[str] | None
PAPER = Path(__file__).with_name("paper.toml")


def train(
    env: Source,
    methods: str | Sequence[str] = (),
    *,
    seeds: Seeds | None = None,
    seed: int | None = None,
    out: Out = None,
    init_from: Trained | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Train each method on each seed, and compare the methods with the first.

    `seeds` is a count (10 unless given), a list, or "auto" for as many as the verdict needs, and `seed` names
    a single one. `out` is a new folder for the results; without it they stay in memory, until `results.save`.
    `init_from` is a run folder, its results or a policy, to train further. Other keywords are settings.
    """
    if seed is not None and seeds is not None:
        raise InputError("give seed or seeds, not both")
    explicit, criteria, execution = split_options(settings, Settings, Criteria, Execution)
    numbers = first_seeds([seed] if seed is not None else DEFAULT_SEEDS if seeds is None else seeds)
    scoring, running = Criteria.parse(with_cap(criteria, seeds)), Execution.parse(execution)
    with _new_folder(out) as folder:
        with planning(name_of(env), quiet):
            policy = None if init_from is None else InitialPolicy.of(policy_of(init_from))
            experiments = plan(compare(env, methods, numbers, explicit, policy))
        return _start(experiments, scoring, running, folder, quiet)


@overload
def run(study: StudyFile, *, dry_run: Literal[True], **options: Any) -> pd.DataFrame: ...
@overload
def run(study: StudyFile, *, dry_run: Literal[False] = False, **options: Any) -> Results: ...
def run(study: StudyFile, *, dry_run: bool = False, **options: Any) -> Results | pd.DataFrame:
    """Run a study file, or a dict of the same form, into the new folder `out`.

    `seeds` and any settings override the study's own. A dry run only checks the study, and returns
    a row for each environment and method with the memory that it needs.
    """
    return _run(study, "report", dry_run, **options)


def paper(*, dry_run: bool = False, **options: Any) -> Any:
    """Reproduce the paper's figures and table. The options are those of `run`."""
    return _run(PAPER, "paper", dry_run, **options)


def _run(
    study: StudyFile,
    layout: Layout,
    dry_run: bool,
    *,
    seeds: Seeds | None = None,
    out: Out = None,
    quiet: bool = False,
    **options: Any,
) -> Results | pd.DataFrame:
    explicit, criteria, given = split_options(options, Settings, Criteria, Execution)
    overrides = section(explicit | ({} if seeds is None else {"seeds": seeds}), "", "study")
    execution = Execution.parse(given)
    with _new_folder(None if dry_run else out) as folder:
        with located("" if isinstance(study, Mapping) else Path(study).name), planning("the study", quiet):
            top = read_study(study)
            in_file = {name: x for name, x in top.rest.items() if name in Criteria.model_fields}
            if seeds is not None and not is_auto(seeds):
                in_file.pop("max_seeds", None)
            scoring = Criteria.parse(with_cap(in_file | criteria, (top.rest | overrides.rest).get("seeds")))
            experiments = plan(requests_of(top, overrides))
        if dry_run:
            return preview(experiments, execution, quiet)
        return _start(experiments, scoring, execution, folder, quiet, layout)


def _start(
    experiments: Sequence[Experiment],
    criteria: Criteria,
    execution: Execution,
    folder: Folder | None,
    quiet: bool,
    layout: Layout = "report",
) -> Results:
    if criteria.max_seeds:
        check_comparable(experiments)
    with closing(Runner(execution, folder, quiet)) as runner:
        runner.check_memory(experiments)
        device = runner.devices(experiments)
        manifest = Manifest(device=device, layout=layout, criteria=criteria, experiments=[])
        records = Records({} if folder is None else folder, manifest)
        if weights := experiments[0].initial_weights:
            records.write_arrays(INITIAL_WEIGHTS, dict(weights))
        return train_study(runner, records.with_experiments(experiments), experiments)


@contextmanager
def _new_folder(out: Out) -> Iterator[Folder | None]:
    """Resolve and lock the folder before the user's code runs, which may change directory or log into it."""
    if out is None:
        yield None
        return
    with (folder := Folder(out)).claimed():
        try:
            Records.open(folder)
        except InputError:
            folder.check_empty()
        # The folder of a study that stopped before its first checkpoint can be used again.
        if any(not name.startswith((MANIFEST, INITIAL_WEIGHTS, DEMONSTRATIONS)) for name in folder):
            raise InputError(
                f"{out} already holds a study; choose a new folder, or go on with `steadyq resume`"
            )
        yield folder
