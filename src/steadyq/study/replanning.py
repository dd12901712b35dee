"""Stored arms made ready to train again, if they are still what they were."""

from collections.abc import Mapping
from typing import Any

from steadyq.envs.sources import Source, name_of
from steadyq.errors import InputError
from steadyq.methods import imported
from steadyq.settings import PIECES, Settings
from steadyq.store.manifest import Arm, installed_versions
from steadyq.store.records import Records
from steadyq.study.plan import Planned, Planner, Start

Envs = Source | Mapping[str, Source] | None


def planner_of(arm: Arm, records: Records, given: Envs) -> Planner:
    start = arm.init_from and Start(
        arm.init_from, arm.names, arm.settings, arm.interface, records.first_weights
    )
    objects = {_family(each) for each in records.manifest.arms if each.source is None}
    if isinstance(given, Mapping):
        given = given.get(_family(arm))
    elif given is not None and len(objects) > 1:
        raise InputError(f"give env as a dict with an entry for each of {sorted(objects)}")
    elif objects and arm.source:  # it is meant for another of the study's environments
        given = None
    return Planner(
        source_of(arm.env, arm.source, given, labelled=bool(arm.recipe)), arm.env, arm.explicit, start or None
    )


def source_of(label: str, stored: str | None, given: Source | None, labelled: bool = False) -> Source:
    if given is None:
        if stored is None:
            raise InputError(
                f"{label} was a Python object; give it again, as in steadyq.resume(DIR, env) "
                "or --env module:function"
            )
        return stored
    names = {name_of(given).rpartition(":")[2], (stored or label).rpartition(":")[2]}
    if len(names) > 1 and (stored or not (labelled or "custom" in names)):  # a lambda has no name to go by
        raise InputError(f"the study trained on {label}, not on {name_of(given)}")
    return given


def replan(arm: Arm, planner: Planner, pieces: Mapping[str, Any], versions: Mapping[str, str]) -> Planned:
    again = planner.arm(arm.method, _settings_now(arm, planner, pieces), arm.seeds)
    _refuse_change(arm, again.arm, versions)
    return Planned(arm, again.job)


def _family(arm: Arm) -> str:
    return arm.sweep.env if arm.sweep else arm.env


def _settings_now(arm: Arm, planner: Planner, pieces: Mapping[str, Any]) -> Settings:
    """A built-in method keeps its stored settings. The user's own is read afresh, to see if it changed."""
    if ":" in arm.names:
        return planner.resolve(arm.names, arm.own, pieces)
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
