"""Finish a study that was stopped, or extend one by seeds or methods."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from steadyq.envs.sources import Source, name_of
from steadyq.errors import InputError
from steadyq.methods import imported, parts, refuse_merged
from steadyq.settings import PIECES, Resources, Settings, sort_options
from steadyq.store.folder import Folder
from steadyq.store.manifest import Arm, installed_versions
from steadyq.store.records import Records
from steadyq.study.placement import place
from steadyq.study.plan import Planned, Planner, Start, method_names
from steadyq.study.results import Results
from steadyq.study.running import finish
from steadyq.study.seeds import seed_numbers


def resume(
    path: str | os.PathLike[str],
    env: Source | None = None,
    *,
    seeds: int | None = None,
    add: str | Sequence[str] = (),
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Train the runs that a folder lacks, each from its checkpoint, and report.

    `seeds` is a new total for each method, and `add` names further methods. An environment or a
    piece that was a Python object is given again, as `env` or under its setting's name.
    """
    pieces, resources = sort_options(options, Settings, Resources)
    for name in sorted(pieces.keys() - PIECES.keys()):
        raise InputError(f"{name} cannot change: a resumed study keeps its settings")
    folder = Folder(path)
    Records.open(folder)  # before the lock leaves its file in a folder that is none of ours
    with folder.locked():
        folder.sweep()
        before = Records.open(folder)
        arms = [_with_total(arm, seeds) for arm in before.manifest.arms]
        planned = list(_plan_rest(before, arms, env, pieces, method_names(add)))
        where = place([arm for arm, _ in planned], Resources.parse(resources))

        # Verdicts that were read before more seeds were chosen have used up some of the level.
        criteria = before.manifest.criteria
        looked = arms != before.manifest.arms and "summary.csv" in folder
        by_name = {(arm.env, arm.method): arm for arm in [*arms, *(arm for arm, _ in planned)]}
        changes = {
            "arms": list(by_name.values()),
            "criteria": criteria.model_copy(update={"look": criteria.look + looked}),
            "partial": before.manifest.partial or bool(planned),
        }
        return finish(
            Records.write(folder, before.manifest.model_copy(update=changes)), planned, where, quiet
        )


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
    records: Records, arms: Sequence[Arm], env: Source | None, pieces: Mapping[str, Any], added: Sequence[str]
) -> Iterator[Planned]:
    """The arms with runs to train. An environment that has none is not even made."""
    for label in dict.fromkeys(arm.env for arm in arms):
        own = [arm for arm in arms if arm.env == label]
        unfinished = [arm for arm in own if not all(records.has_finished(arm, seed) for seed in arm.seeds)]
        new = [method for method in added if all(parts(method) != parts(arm.method) for arm in own)]
        if not unfinished and not new:
            continue
        first = own[0]
        start = first.init_from and Start(
            first.init_from, first.method, first.settings, first.interface, records.first_weights
        )
        planner = Planner(_source(first, env), label, first.explicit, start or None)
        for arm in unfinished:
            again = planner.arm(arm.method, _settings_now(arm, planner, pieces), arm.seeds)
            _refuse_change(arm, again.arm, records.manifest.versions)
            yield Planned(arm, again.job)
        resolved = {method: planner.resolve(method, pieces) for method in new}
        refuse_merged(first.explicit, {arm.method: arm.settings for arm in own} | resolved)
        yield from (planner.arm(method, settings, first.seeds) for method, settings in resolved.items())


def _source(arm: Arm, given: Source | None) -> Source:
    if given is None:
        if arm.source is None:
            raise InputError(
                f"{arm.env} was a Python object; give it again, as in steadyq.resume(DIR, env) "
                "or --env module:function"
            )
        return arm.source
    names = {name_of(given).rpartition(":")[2], (arm.source or arm.env).rpartition(":")[2]}
    if len(names) > 1 and (arm.source or "custom" not in names):  # a lambda has no name to go by
        raise InputError(f"the study trained on {arm.env}, not on {name_of(given)}")
    return given


def _settings_now(arm: Arm, planner: Planner, pieces: Mapping[str, Any]) -> Settings:
    """A built-in method keeps its stored settings. The user's own is read afresh, to see if it changed."""
    if ":" in arm.method:
        return planner.resolve(arm.method, pieces)
    own = {name: choice for name in PIECES if ":" in (choice := getattr(arm.settings, name))}
    return arm.settings.model_copy(
        update={name: pieces.get(name) or imported(name, own[name]) for name in own}
    )


def _refuse_change(stored: Arm, now: Arm, versions: Mapping[str, str]) -> None:
    """Runs of two different methods or tasks must not pass for seeds of one."""
    if (now.interface, now.compiled) != (stored.interface, stored.compiled):
        raise InputError(f"{stored.env} has changed its spaces, its mask or its kind since the study began")
    before, after = (arm.settings.model_dump(exclude=set(PIECES)) for arm in (stored, now))
    changes = [f"{name} was {x} and is {after[name]}" for name, x in before.items() if x != after[name]]
    if not changes and now.fingerprint != stored.fingerprint:
        installed = installed_versions()
        then = [f"{name} {x}" for name, x in versions.items() if name != "python" and installed[name] != x]
        changes = ["its code computes something else" + (f", or needs {', '.join(then)}" if then else "")]
    if changes:
        raise InputError(
            f"{stored.method} has changed since the study began ({'; '.join(changes)}); "
            "restore it, or start a new study"
        )
