"""Runs from many places in one comparison, with like set only against like."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from steadyq.analysis import Comparison, Context
from steadyq.analysis.aligning import TRAINING, aligned
from steadyq.errors import InputError
from steadyq.settings import MAX_ENVS, MAX_METHODS, Criteria

UNNAMED = "Unnamed environment"


class Runs(NamedTuple):
    """One kind of return, of one method on one environment, from one place."""

    origin: str
    library: str
    env: str | None
    method: str
    training: bool  # the returns of exploring episodes, not of greedy evaluations
    rows: pd.DataFrame  # seed, step, eval_return and any other measures
    settings: Mapping[str, Any] = {}
    code: str | None = None  # the fingerprint of a user's own pieces
    ceiling: float | None = None
    criteria: Criteria | None = None
    notes: Sequence[str] = ()
    partial: bool = False


def merge(found: Sequence[Runs], default_env: str | None, criteria: Mapping[str, Any]) -> Comparison:
    notes = [note for runs in found for note in runs.notes]
    found = _told_apart(_with_envs(found, default_env, notes))
    sections = _grouped(list(_by_kind_of_return(found, notes)), lambda runs: (runs.env, runs.method))
    methods = Counter(env for env, _ in sections)
    if len(methods) > MAX_ENVS or max(methods.values()) > MAX_METHODS:
        raise InputError(f"a report takes up to {MAX_ENVS} environments with {MAX_METHODS} methods each")

    pooled = {key: _pooled(same) for key, same in sections.items()}
    for (env, method), same in sections.items():
        if same[0].library not in ("steadyq", "table"):  # their names and seeds were read off paths
            count, origins = (
                pooled[env, method]["seed"].nunique(),
                list(dict.fromkeys(r.origin for r in same)),
            )
            places = ", ".join(origins[:3]) + (" and others" if len(origins) > 3 else "")
            notes.append(
                f"On {env}, {method} is {count} run{'s' * (count > 1)} of {same[0].library} from {places}."
            )
    metrics, changes = aligned(pd.concat(pooled.values(), ignore_index=True))
    context = Context(
        settings={key: same[0].settings for key, same in sections.items()},
        ceilings={env: same[0].ceiling for (env, _), same in sections.items() if same[0].ceiling is not None},
        notes=[*dict.fromkeys(notes), *changes],
        partial=any(runs.partial for runs in found),
    )
    first = next((runs.criteria for runs in found if runs.criteria), Criteria())
    look = max(1, *map(_looks, sections.values()))
    return Comparison(metrics, Criteria.parse(first.model_dump() | {"look": look} | dict(criteria)), context)


def _with_envs(found: Sequence[Runs], default: str | None, notes: list[str]) -> list[Runs]:
    """Other arguments make another task. Results that name none are taken to be on the only one."""

    def task(runs: Runs) -> str:
        return json.dumps(
            runs.settings.get("env_kwargs", {}) | runs.settings.get("eval_env_kwargs", {}), sort_keys=True
        )

    tasks = {env: {*map(task, same)} for env, same in _grouped(found, lambda runs: runs.env).items()}
    found = [
        r._replace(env=f"{r.env} {task(r)}") if task(r) != "{}" and len(tasks[r.env]) > 1 else r
        for r in found
    ]
    named = list(dict.fromkeys(runs.env for runs in found if runs.env))
    for runs in (runs for runs in found if named and not runs.env and not default):
        if len(named) > 1:
            raise InputError(
                f"{runs.origin} names no environment; say with --env which it is: {', '.join(named)}"
            )
        notes.append(f"{runs.origin} names no environment, and is taken to be on {named[0]}.")
    return [runs._replace(env=runs.env or default or [*named, UNNAMED][0]) for runs in found]


def _told_apart(found: Sequence[Runs]) -> list[Runs]:
    """Methods of one name are one method only if they are from one library, with the same settings."""

    def recipe(runs: Runs) -> str:
        return json.dumps([runs.library, runs.settings, runs.code], sort_keys=True)

    names: dict[tuple[str | None, str, str], str] = {}
    for (env, method), namesakes in _grouped(found, lambda runs: (runs.env, runs.method)).items():
        variants = [same[0] for same in _grouped(namesakes, recipe).values()]
        differing = [
            key for key, x in variants[0].settings.items() if any(v.settings.get(key) != x for v in variants)
        ]
        options = (
            [method] * len(variants),
            [f"{method} ({v.library})" for v in variants],
            [
                f"{method} ({', '.join(f'{key}={v.settings.get(key)}' for key in differing[:2])})"
                for v in variants
            ]
            if len({v.library for v in variants}) == 1
            else [],
            [f"{method} ({v.origin})" for v in variants],
            [f"{method} ({number + 1})" for number in range(len(variants))],
        )
        distinct = next(labels for labels in options if len({*labels}) == len(variants))
        names |= {(env, method, recipe(v)): label for v, label in zip(variants, distinct, strict=True)}
    return [runs._replace(method=names[runs.env, runs.method, recipe(runs)]) for runs in found]


def _by_kind_of_return(found: Sequence[Runs], notes: list[str]) -> Iterator[Runs]:
    """Training returns get a section of their own, and only where some method has nothing else."""
    for env, own in _grouped(found, lambda runs: runs.env).items():
        greedy, training = ([runs for runs in own if runs.training == kind] for kind in (False, True))
        yield from greedy
        if lacking := {runs.method for runs in training} - {runs.method for runs in greedy}:
            notes.append(
                f"On {env}, {', '.join(sorted(lacking))} logged only training returns. Those include "
                "exploration, so they are compared with training returns alone, never with greedy ones."
            )
            yield from (runs._replace(env=f"{env}{TRAINING}") for runs in training)


def _pooled(same: Sequence[Runs]) -> pd.DataFrame:
    """A run that is given twice counts once."""
    env, method = same[0].env, same[0].method
    rows = pd.concat([runs.rows.astype({"seed": str}) for runs in same], keys=range(len(same)))
    rows = rows.drop_duplicates(["seed", "step", "eval_return"])
    if len(clashing := rows[rows.duplicated(["seed", "step"], keep=False)]):
        origins = dict.fromkeys(same[source].origin for source in clashing.index.get_level_values(0))
        seed, step = clashing[["seed", "step"]].iloc[0]
        raise InputError(
            f"{' and '.join(origins)}: two different runs are seed {seed} of {method}, as at step {step}; "
            "leave one out, or tell them apart as NAME=PATH"
        )
    return rows.assign(env=env, method=method)


def _looks(same: Sequence[Runs]) -> int:
    """Each folder that adds seeds to a method had verdicts of its own."""
    return sum({frozenset(runs.rows["seed"]): runs.criteria.look for runs in same if runs.criteria}.values())


def _grouped(found: Sequence[Runs], key: Callable[[Runs], Hashable]) -> dict[Any, list[Runs]]:
    groups = defaultdict(list)
    for runs in found:
        groups[key(runs)].append(runs)
    return groups
