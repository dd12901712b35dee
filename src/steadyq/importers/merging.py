"""Merge runs from several sources. Only the same kind of return on the same environment is compared."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from steadyq.analysis import Comparison, Context
from steadyq.analysis.aligning import aligned
from steadyq.analysis.text import version_changes
from steadyq.config.options import MAX_ENVS, MAX_METHODS, Criteria
from steadyq.errors import InputError
from steadyq.importers.environments import with_envs
from steadyq.importers.runs import Kind, Runs, grouped, listed

RETURNS = {
    Kind.GREEDY: "greedy evaluations",
    Kind.SAMPLED: "stochastic evaluations",
    Kind.EPISODES: "training returns",
}


def merge(
    found: Sequence[Runs], default_env: str | None, criteria: Mapping[str, Any], unread: Sequence[str]
) -> Comparison:
    found, notes = with_envs(found, default_env)
    _rename_duplicate_methods(found)
    shown = list(_by_kind_of_return(found, notes))
    sections = {
        key: _without_copies(same, notes)
        for key, same in grouped(shown, lambda runs: (runs.env, runs.method)).items()
    }
    methods = Counter(env for env, _ in sections)
    if len(methods) > MAX_ENVS or max(methods.values()) > MAX_METHODS:
        raise InputError(
            f"a report takes up to {MAX_ENVS} environments with {MAX_METHODS} methods each; give fewer"
        )

    for (env, method), same in sections.items():
        if all(runs.run_id for runs in same):  # The method and seeds were inferred from paths.
            count, origins = f"{len(same)} run{'s' * (len(same) > 1)}", listed(runs.origin for runs in same)
            notes.append(f"On {env}, {method} is {count} of {same[0].library} from {origins}.")
    notes += _version_notes(found)
    metrics, changes = aligned(pd.concat(map(_pooled, sections.values()), ignore_index=True))
    notes += [*(note for runs in shown for note in runs.notes), *changes, *unread]
    context = Context(
        settings={key: same[0].settings for key, same in sections.items()},
        ceilings={env: same[0].ceiling for (env, _), same in sections.items() if same[0].ceiling is not None},
        notes=list(dict.fromkeys(notes)),
        launches={key: same[0].launch for key, same in sections.items() if same[0].launch},
        partial=any(runs.partial for runs in found),
    ).with_cuts(metrics)
    first = next((runs.criteria for runs in found if runs.criteria), Criteria())
    if (looks := max(map(_looks, sections.values()))) >= first.next_look:
        first = first.model_copy(update={"look": looks, "max_seeds": None})
    return Comparison(metrics, Criteria.parse(first.model_dump() | dict(criteria)), context)


def _version_notes(found: Sequence[Runs]) -> Iterator[str]:
    versioned = [runs for runs in found if runs.versions]
    for env, (first, *others) in grouped(versioned, lambda runs: runs.env).items():
        for runs in others:
            if changes := version_changes(first.versions, runs.versions):
                yield (
                    f"On {env}, {first.origin} and {runs.origin} were trained by different versions "
                    f"({changes}), and a difference may come from the version."
                )


def _rename_duplicate_methods(found: Sequence[Runs]) -> None:
    """Give distinct names to methods that share a name but differ in library, settings or code."""

    def definition(runs: Runs) -> str:
        return json.dumps([runs.library, runs.settings, runs.code], sort_keys=True, default=str)

    for same_name in grouped(found, lambda runs: (runs.env, runs.method)).values():
        variants = list(grouped(same_name, definition).values())
        if len(variants) > 1:
            for variant, label in zip(variants, _labels([same[0] for same in variants]), strict=True):
                for runs in variant:
                    runs.method += f" ({label})"


def _labels(variants: Sequence[Runs]) -> list[str]:
    """Label the variants of a method by library, settings, origin or number: the first that is distinct."""
    first, libraries = variants[0].settings, [v.library for v in variants]
    keys = dict.fromkeys(key for v in variants for key in v.settings)
    differing = [key for key in keys if any(v.settings.get(key) != first.get(key) for v in variants)]
    settings = [", ".join(f"{key}={v.settings.get(key)}" for key in differing[:2]) for v in variants]
    options = (
        libraries if len({*libraries}) > 1 else settings,
        [v.origin for v in variants],
        [str(number + 1) for number in range(len(variants))],
    )
    return next(labels for labels in options if len({*labels}) == len(variants))


def _by_kind_of_return(found: Sequence[Runs], notes: list[str]) -> Iterator[Runs]:
    """Give each kind of return its own section. Training returns are shown only if evaluations lack a run."""
    for env, own in grouped(found, lambda runs: runs.env).items():
        kinds = {kind: [runs for runs in own if runs.kind is kind] for kind in Kind}
        if sampled := kinds[Kind.SAMPLED]:
            notes.append(
                f"On {env}, the evaluations of {listed(runs.method for runs in sampled)} are not greedy: "
                "RL Zoo samples actions there, as in training."
            )
        all_seeds, training = _seeds(own), kinds.pop(Kind.EPISODES)
        if all(len(_seeds(section)) < len(all_seeds) for section in kinds.values()):
            trained = _seeds(training)
            substitutes = [runs for runs in sampled if _seeds([runs]).keys().isdisjoint(trained)]
            for runs in substitutes:
                notes.append(f"On {env}, the evaluations of {runs.method} are used as its training returns.")
            # The order of `own` keeps the first source as the baseline.
            kinds[Kind.EPISODES] = [runs for runs in own if runs.kind is Kind.EPISODES or runs in substitutes]
            if kinds[Kind.EPISODES]:
                notes.append(f"On {env}, training returns include exploration, so they are shown separately.")
        for kind, section in kinds.items():
            if section and (missing := _missing(all_seeds, _seeds(section))):
                notes.append(f"On {env}, there are no {RETURNS[kind]} of {missing}.")
            yield from (replace(runs, env=f"{env}{kind.value}") for runs in section)


def _seeds(found: Iterable[Runs]) -> dict[tuple[str, str], None]:
    return dict.fromkeys((runs.method, str(seed)) for runs in found for seed in runs.rows["seed"].unique())


def _missing(expected: Iterable[tuple[str, str]], present: Mapping[tuple[str, str], None]) -> str:
    """List the missing runs. A method whose runs are all missing is listed once."""
    methods = {method for method, _ in present}
    missing = [run for run in expected if run not in present]
    return listed((f"{name}'s run {seed}" if name in methods else name for name, seed in missing), most=10)


def _without_copies(same: Sequence[Runs], notes: list[str]) -> list[Runs]:
    """Keep the longest of the copies of a log. A copy may have been made while the run was training."""
    kept = []
    for copies in grouped(same, lambda runs: runs.run_id or runs).values():
        longest = max(copies, key=lambda runs: len(runs.rows))
        kept.append(longest)
        for runs in (runs for runs in copies if runs is not longest):
            curve = runs.rows[["step", "eval_return"]]
            if (curve.to_numpy() != longest.rows[curve.columns][: len(curve)].to_numpy()).any():
                raise InputError(
                    f"{longest.origin} and {runs.origin} are different runs of one seed of {runs.method}; "
                    "leave one out, or name each as NAME=PATH"
                )
            if runs.origin != longest.origin:
                notes.append(f"{runs.origin} repeats {longest.origin}, so they count as one run.")
    return kept


def _pooled(same: Sequence[Runs]) -> pd.DataFrame:
    """Concatenate the runs of one method. A run that is given twice counts once."""
    env, method = same[0].env, same[0].method
    rows = pd.concat([runs.rows.astype({"seed": str}) for runs in same], keys=range(len(same)))
    rows = rows.drop_duplicates(["seed", "step", "eval_return"])
    if len(conflicts := rows[rows.duplicated(["seed", "step"], keep=False)]):
        origins = dict.fromkeys(same[source].origin for source in conflicts.index.get_level_values(0))
        seed, step = conflicts[["seed", "step"]].iloc[0]
        raise InputError(
            f"{' and '.join(origins)}: two different runs are seed {seed} of {method}, as at step {step}; "
            "leave one out, or name each as NAME=PATH"
        )
    return rows.assign(env=env, method=method)


def _looks(same: Sequence[Runs]) -> int:
    """Sum the looks of the folders that add seeds to a method, since each had its own report."""
    return sum(
        {frozenset(runs.rows["seed"]): runs.criteria.next_look - 1 for runs in same if runs.criteria}.values()
    )
