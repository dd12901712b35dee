"""`--seeds auto`: add seeds until the verdict on the policy is in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from steadyq.analysis.questions import seeds_needed
from steadyq.config.seeds import MOST_AUTO_SEEDS, auto_totals, is_auto, with_total
from steadyq.errors import InputError
from steadyq.executors.runner import Runner
from steadyq.printing import warn
from steadyq.store.manifest import Experiment
from steadyq.store.records import Records
from steadyq.store.results import Results


def with_cap(criteria: Mapping[str, Any], seeds: object) -> dict[str, Any]:
    """A study's seeds are automatic if its criteria have `max_seeds`."""
    if not is_auto(seeds) and criteria.get("max_seeds") is not None:
        raise InputError("max_seeds would have no effect: it is the cap of seeds=auto")
    return {**criteria, "max_seeds": criteria.get("max_seeds") or MOST_AUTO_SEEDS if is_auto(seeds) else None}


def check_comparable(experiments: Sequence[Experiment]) -> None:
    if max(Counter(experiment.env for experiment in experiments).values()) < 2:
        raise InputError("seeds=auto adds seeds until a verdict is in, so it needs two methods to compare")


def at_next_total(experiment: Experiment, after: int, cap: int) -> Experiment:
    total = next(total for total in auto_totals(cap) if total > after)
    return experiment.replace(seeds=with_total(experiment.seeds, max(total, len(experiment.seeds))))


def train_study(runner: Runner, records: Records, planned: Sequence[Experiment]) -> Results:
    """Train and report. With automatic seeds, every experiment of the study must be planned."""
    while cap := records.manifest.criteria.max_seeds:
        runner.train(records, planned)
        if not (undecided := _undecided(records, cap)):
            break
        grown = {
            x.key: at_next_total(x, undecided[x.env], cap) for x in records.experiments if x.env in undecided
        }
        records = records.updated(experiments=[grown.get(x.key, x) for x in records.experiments])
        planned = [x.replace(seeds=grown.get(x.key, x).seeds) for x in planned]
        for env, seeds in undecided.items():
            warn(f"No verdict on {env} after {seeds} seeds; adding more, up to {cap}.", runner.quiet)
    return runner.finish(records, planned)


def _undecided(records: Records, cap: int) -> dict[str, int]:
    """The baseline's seeds so far, in each environment that lacks a verdict and may have more."""
    summary = Results(records).summary
    seeds = summary.groupby("env", sort=False)["seeds"].first()
    envs = (row["env"] for row in summary.to_dict("records") if seeds_needed(row))
    return {env: int(seeds[env]) for env in envs if seeds[env] < cap}
