"""Run a study: plan it, train every run, store the results and report on them."""

import os
import shlex
from collections.abc import Sequence
from contextlib import closing, nullcontext
from itertools import groupby, takewhile
from typing import Any, Literal

import numpy as np
from rich.console import Console

from steadyq.envs.sources import Source
from steadyq.errors import InputError, RunError
from steadyq.settings import Criteria, Resources, Settings, sort_options
from steadyq.store.folder import Folder
from steadyq.store.manifest import Manifest
from steadyq.store.records import FIRST_WEIGHTS, MANIFEST, Records
from steadyq.study.placement import place
from steadyq.study.plan import Planned, Start, plan
from steadyq.study.progress import show_progress
from steadyq.study.reporting import publish
from steadyq.study.results import Results, Trained, policy_of
from steadyq.study.seeds import Seeds
from steadyq.study.work import Place, Queue, Work

Out = str | os.PathLike[str] | None
HOPELESS = 3  # after so many failures and no success, no further run is started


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

    `seeds` is a count (10 unless given) or a list, and `seed` names a single one. `out` is a new
    folder for the results and checkpoints; without it they stay in memory. `init_from` is a run
    folder, its results or a policy, to train further. Other keywords are settings.
    """
    if seed is not None and seeds is not None:
        raise InputError("give seed or seeds, not both")
    explicit, criteria, resources = sort_options(settings, Settings, Criteria, Resources)
    chosen = [seed] if seed is not None else 10 if seeds is None else seeds
    start = None if init_from is None else Start.of(policy_of(init_from))
    planned = plan(env, methods, chosen, explicit, start=start)
    return run_study(planned, Criteria.parse(criteria), Resources.parse(resources), out, quiet)


def run_study(
    planned: Sequence[Planned],
    criteria: Criteria,
    resources: Resources,
    out: Out,
    quiet: bool,
    layout: Literal["report", "paper"] = "report",
) -> Results:
    arms = [arm for arm, _ in planned]
    where = place(arms, resources)
    manifest = Manifest(device=where.device, layout=layout, partial=True, criteria=criteria, arms=arms)
    folder = None if out is None else _new_folder(out)
    with nullcontext() if folder is None else folder.locked():
        records = Records({} if folder is None else folder, manifest)
        if first_weights := planned[0].job.first_weights:
            records.first_weights = first_weights
        return finish(Records.write(records.files, manifest), planned, where, quiet)


def finish(records: Records, planned: Sequence[Planned], where: Place, quiet: bool) -> Results:
    """Train whatever runs the records lack, then make the tables and the report."""
    try:
        _train_missing(records, planned, where, quiet)
        results = Results(records.complete())
        publish(results.comparison(), records.folder, quiet)
    except BrokenPipeError:  # only the closing table is lost
        raise
    except OSError as error:
        raise _with_way_on(RunError(f"cannot write to {records.files}: {error}"), records) from error
    except (RunError, KeyboardInterrupt) as error:
        _with_way_on(error, records)
        raise
    return results


def _new_folder(out: str | os.PathLike[str]) -> Folder:
    """A study that stopped before it had anything to keep leaves its folder free."""
    try:
        Records.open(Folder(out))
    except InputError:
        return Folder.create(out)
    if any(name not in (MANIFEST, FIRST_WEIGHTS) for name in Folder(out)):
        raise InputError(f"{out} already holds a study; choose a new folder, or go on with `steadyq resume`")
    return Folder(out)


def _train_missing(records: Records, planned: Sequence[Planned], where: Place, quiet: bool) -> None:
    work = list(_missing_work(records, planned, where))
    total_steps = sum(arm.settings.steps * len(piece.seeds) for arm, piece in work)
    failures, any_finished = list[RunError](), False
    queue = takewhile(lambda _: any_finished or len(failures) < HOPELESS, work)
    with show_progress(total_steps, quiet) as progress, closing(where.execute(queue, progress)) as outcomes:
        for arm, outcome in outcomes:
            if isinstance(outcome, RunError):
                outcome.args = (f"{arm.env}, {arm.method}: {outcome}",)
                failures.append(outcome)
                if len(failures) == 1 and len(work) > 1:
                    Console(stderr=True, quiet=quiet).out(
                        f"Going on without one run. {outcome}", highlight=False
                    )
            else:
                any_finished = True
                for run in outcome:
                    records.write_run(arm, run)
    if len(failures) > 1:
        failures[0].add_note(f"{len(failures) - 1} more failed, the last with: {failures[-1]}")
    if failures:
        raise failures[0]


def _missing_work(records: Records, planned: Sequence[Planned], where: Place) -> Queue:
    for arm, job in planned:
        checkpoints = records.checkpoints(arm)
        missing = [seed for seed in arm.seeds if not records.has_finished(arm, seed)]
        reached = {seed: checkpoints.history(seed).step if checkpoints else 0 for seed in missing}
        for _, level in groupby(sorted(missing, key=lambda seed: -reached[seed]), reached.get):
            seeds = list(level)
            for wave in np.array_split(seeds, -(-len(seeds) // where.group_size(arm))):
                yield arm, Work(job, wave.tolist(), checkpoints)


def _with_way_on(error: BaseException, records: Records) -> BaseException:
    if isinstance(error, RunError):
        error.results = Results(records)
    if records.folder is not None:
        error.add_note(
            f"The work so far is kept. To go on: steadyq resume {shlex.quote(str(records.folder))}"
        )
    return error
