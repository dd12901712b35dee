"""Finish a study that was stopped, or extend one by seeds or methods."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

from steadyq.errors import InputError
from steadyq.methods import parts, refuse_merged
from steadyq.settings import PIECES, Execution, Settings, sort_options
from steadyq.store.folder import Folder
from steadyq.store.manifest import Arm
from steadyq.store.records import Records
from steadyq.study.plan import Planned, method_names
from steadyq.study.replanning import Envs, planner_of, replan
from steadyq.study.results import Results
from steadyq.study.running import Runner
from steadyq.study.seeds import seed_numbers
from steadyq.study.tuning import resume_tuning
from steadyq.study.tuning.request import REQUEST


def resume(
    path: str | os.PathLike[str],
    env: Envs = None,
    *,
    seeds: int | None = None,
    add: str | Sequence[str] = (),
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Train the runs that a folder lacks, each from its checkpoint, and report.

    `seeds` is a new total for each method, and `add` names further methods. An environment or a
    piece that was a Python object is given again, as `env` (a dict by label, if there are several)
    or under its setting's name. Given the folder of a tuning, this finishes it and returns its confirmation.
    """
    pieces, execution = sort_options(options, Settings, Execution)
    for name in sorted(pieces.keys() - PIECES.keys()):
        raise InputError(f"{name} cannot change: a resumed study keeps its settings")
    folder = Folder(path)
    if REQUEST in folder:
        if seeds or add:
            raise InputError(f"{folder} is a tuning; extend it with `steadyq tune` and more --trials")
        return resume_tuning(folder, env, pieces, Execution.parse(execution), quiet).confirmation
    Records.open(folder)  # before the lock leaves its file in a folder that is none of ours
    with folder.locked():
        folder.sweep()
        before = Records.open(folder)
        arms = [_with_total(arm, seeds) for arm in before.manifest.arms]
        planned = list(_plan_rest(before, arms, env, pieces, method_names(add)))

        # Verdicts that were read before more seeds were chosen have used up some of the level.
        criteria = before.manifest.criteria
        looked = arms != before.manifest.arms and "summary.csv" in folder
        by_name = {(arm.env, arm.method): arm for arm in [*arms, *(arm for arm, _ in planned)]}
        changes = {
            "arms": list(by_name.values()),
            "criteria": criteria.model_copy(update={"look": criteria.look + looked}),
            "partial": before.manifest.partial or bool(planned),
        }
        with closing(Runner(Execution.parse(execution), path, quiet)) as runner:
            runner.admit([arm for arm, _ in planned])
            return runner.finish(Records.write(folder, before.manifest.model_copy(update=changes)), planned)


def _with_total(arm: Arm, total: int | None) -> Arm:
    """New seeds count on from the highest so far."""
    if total is None:
        return arm
    if not isinstance(total, int) or total < len(arm.seeds):
        raise InputError(f"seeds={total!r}: must be a total, and {arm.env} has {len(arm.seeds)} already")
    first = max(arm.seeds) + 1
    return arm.model_copy(
        update={"seeds": seed_numbers(chain(arm.seeds, range(first, first + total - len(arm.seeds))))}
    )


def _plan_rest(
    records: Records, arms: Sequence[Arm], env: Envs, pieces: Mapping[str, Any], added: Sequence[str]
) -> Iterator[Planned]:
    """The arms with runs to train. An environment that has none is not even made."""
    for label in dict.fromkeys(arm.env for arm in arms):
        own = [arm for arm in arms if arm.env == label]
        unfinished = [arm for arm in own if not all(records.has_finished(arm, seed) for seed in arm.seeds)]
        new = [
            method
            for method in added
            if all(method != arm.method and (arm.own or parts(method) != parts(arm.names)) for arm in own)
        ]
        if not unfinished and not new:
            continue
        first, planner = own[0], planner_of(own[0], records, env)
        yield from (replan(arm, planner, pieces, records.manifest.versions) for arm in unfinished)
        resolved = {method: planner.resolve(method, pieces=pieces) for method in new}
        refuse_merged(first.explicit, {arm.names: arm.settings for arm in own if not arm.own} | resolved)
        for method, settings in resolved.items():
            yield planner.arm(method, settings, first.seeds, score_range=first.score_range)
