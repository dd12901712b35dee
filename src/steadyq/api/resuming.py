"""Finish a study that was stopped, or extend one by steps, seeds or methods."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from numbers import Integral
from typing import Any

import pandas as pd

from steadyq.api.auto_seeds import at_next_total, check_comparable, train_study, with_cap
from steadyq.config.methods import parts
from steadyq.config.options import Criteria, Execution, split_options
from steadyq.config.seeds import is_auto, with_total
from steadyq.config.settings import COMPONENTS, Settings
from steadyq.envs.sources import Source
from steadyq.errors import InputError
from steadyq.executors.runner import Runner, planning
from steadyq.planning.initial_policy import InitialPolicy
from steadyq.planning.plan import plan, with_steps
from steadyq.planning.same_task import check_same_task, set_aside_other_tasks
from steadyq.planning.study import Environment, Envs, Request, method_names, resumed_source
from steadyq.store.folder import Folder
from steadyq.store.manifest import Experiment
from steadyq.store.records import INITIAL_WEIGHTS, Records
from steadyq.store.results import Results
from steadyq.training.driver import round_up
from steadyq.tuning import resume_tuning
from steadyq.tuning.request import REQUEST

SUMMARY = "summary.csv"


def resume(
    path: str | os.PathLike[str],
    env: Envs = None,
    *,
    steps: int | None = None,
    seeds: int | str | None = None,
    max_seeds: int | None = None,
    add: str | Sequence[str] = (),
    same_task: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Train the runs that a folder lacks, each from its checkpoint, and report.

    `steps` is a new total for each run, `seeds` a new total for each method or "auto", and `add` names
    further methods. An environment or a component that was a Python object is given again, as `env` (a dict
    by label, if there are several) or under its setting's name. `same_task` declares that an edit to the
    environment changes no return. Given a tuning's folder, this finishes it and returns its confirmation.
    """
    components, execution = split_options(options, Settings, Execution)
    if fixed := components.keys() - COMPONENTS.keys():
        raise InputError(f"{min(fixed)} cannot change: a resumed study keeps its settings")
    if not isinstance(path, str | os.PathLike):
        raise InputError("resume takes a run folder; results in memory get one from results.save(DIR)")
    folder, running = Folder(path), Execution.parse(execution)
    if REQUEST in folder:
        if steps or seeds or add:
            raise InputError(f"{folder} is a tuning; extend it with `steadyq tune` and more --trials")
        return resume_tuning(folder, env, components, running, same_task, quiet).confirmation
    Records.open(folder)  # check that it is a run folder before a lock file is created in it
    with folder.locked():
        folder.remove_drafts()
        records = Records.open(folder)
        before = records.experiments
        stored, criteria = _with_seeds(records, seeds, max_seeds)
        if steps is not None:
            steps = Settings.as_stored({"steps": steps})["steps"]
            for experiment in stored:
                _check_steps(records, experiment, steps)
        with planning("the study", quiet):
            everything = bool(steps or (criteria.max_seeds and (records.manifest.partial or seeds or add)))
            planned = plan(
                _requests(records, stored, env, components, method_names(add), same_task, everything)
            )
            planned = [with_steps(x, steps) if steps and steps != x.settings.steps else x for x in planned]
        if is_auto(seeds):
            check_comparable(planned)

        with closing(Runner(running, folder, quiet)) as runner:
            runner.check_memory(planned)
            if not same_task:
                set_aside_other_tasks(records, planned, quiet)
            manifest = records.manifest.model_copy(update={"experiments": stored, "criteria": criteria})
            records = Records(folder, manifest).with_experiments(planned)
            for old, new in zip(before, stored, strict=True):
                records.drop_checkpoints(old, old.seeds[len(new.seeds) :])
            return train_study(runner, records, planned) if planned else runner.finish(records, [])


def _requests(
    records: Records,
    stored: Sequence[Experiment],
    given: Envs,
    components: Mapping[str, Any],
    added: Sequence[str],
    same_task: bool,
    everything: bool,
) -> Iterator[Request]:
    """Request the added methods, and the unfinished or all experiments. Other environments are not opened."""
    for label in dict.fromkeys(experiment.env for experiment in stored):
        first, *_ = here = [experiment for experiment in stored if experiment.env == label]
        unfinished = [experiment for experiment in here if everything or records.unfinished_seeds(experiment)]
        new = [
            method
            for method in added
            if all(method != x.method and (x.own or parts(method) != parts(x.names)) for x in here)
        ]
        if not unfinished and not new:
            continue
        policy = None
        if first.init_from:
            weights = records.read_arrays(INITIAL_WEIGHTS)
            policy = InitialPolicy(first.init_from, first.names, first.settings, first.spec, weights)
        source = resumed_source(label, first.source, _given_source(first, stored, given), bool(first.recipe))
        env = Environment(source, label, first.explicit, policy, first.score_range, here, components)
        env.reuse_demonstrations(records)
        check_same_task(records, env, same_task)
        yield from (Request.to_resume(env, experiment) for experiment in unfinished)
        length = {"steps": first.settings.steps} if first.extended else {}
        yield from (Request(env, first.seeds, method, settings=length) for method in new)


def _given_source(experiment: Experiment, stored: Sequence[Experiment], given: Envs) -> Source | None:
    def label(experiment: Experiment) -> str:
        return experiment.sweep.env if experiment.sweep else experiment.env

    objects = {label(each) for each in stored if each.source is None}
    if isinstance(given, Mapping):
        return given.get(label(experiment))
    if given is not None and len(objects) > 1:
        raise InputError(f"give env as a dict with an entry for each of {sorted(objects)}")
    return None if objects and experiment.source else given  # it may be meant for another environment


def _with_seeds(records: Records, seeds: object, max_seeds: int | None) -> tuple[list[Experiment], Criteria]:
    """The experiments with their new seeds, and the criteria that allow for the looks so far."""
    before, cap = (
        records.manifest.criteria,
        Criteria.parse(with_cap({"max_seeds": max_seeds}, seeds)).max_seeds,
    )
    under_way = (
        cap and before.max_seeds and records.manifest.partial and max_seeds in (None, before.max_seeds)
    )
    if seeds is None or under_way:
        return records.experiments, before
    if cap:
        most = max(len(x.seeds) for x in records.experiments)
        if cap <= most:
            raise InputError(f"the study has {most} seeds already; give a higher --max-seeds than {cap}")
        stored = [at_next_total(x, most, cap) for x in records.experiments]
    else:
        stored = [_with_total(records, x, seeds) for x in records.experiments]
        if stored == records.experiments and not records.manifest.partial:
            return stored, before
    look = before.next_look if before.max_seeds else _look(records, stored)
    return stored, before.model_copy(update={"look": look, "max_seeds": cap})


def _with_total(records: Records, experiment: Experiment, total: object) -> Experiment:
    """Add seeds above the highest so far, or remove seeds that come after the last finished one."""
    finished = records.finished_seeds(experiment)
    trained = experiment.seeds.index(finished[-1]) + 1 if finished else 1
    if not isinstance(total, Integral) or total < trained:
        raise InputError(
            f"seeds={total!r}: must be a total, and {experiment.method} on {experiment.env} "
            f"has {trained} already"
        )
    return experiment.replace(seeds=with_total(experiment.seeds, int(total)))


def _check_steps(records: Records, experiment: Experiment, steps: int) -> None:
    """Each run must have finished at `steps`, or have steps left to take."""
    finished, saved = set(records.finished_seeds(experiment)), records.checkpoints(experiment)
    for seed in experiment.seeds:
        ended = records.history(experiment, seed).step if seed in finished else 0
        reached = max(ended, (saved and saved.step(seed)) or 0)
        if ended != steps <= round_up(reached, experiment.settings.num_envs):
            raise InputError(
                f"steps={steps}: must be a total, and {experiment.method} on {experiment.env} "
                f"has taken {reached:,} already"
            )


def _look(before: Records, experiments: Sequence[Experiment]) -> int:
    """Count the looks (interim analyses) so far. Changing the seeds after a report starts another."""
    look, totals = before.manifest.criteria.look, [len(experiment.seeds) for experiment in experiments]
    if totals == [len(each.seeds) for each in before.experiments] or SUMMARY not in before.files:
        return look
    with suppress(ValueError, KeyError):  # it may have been saved from a spreadsheet
        seen = pd.read_csv(io.BytesIO(before.files[SUMMARY]))
        reported = int(seen["look"].max())
        # A report on automatic seeds took two looks, and its seeds cannot have the first one's level again.
        taken_back = sorted(seen["seeds"]) == sorted(totals) and look <= reported + 1
        return reported if taken_back else max(reported + 1, look)
    return look + 1
