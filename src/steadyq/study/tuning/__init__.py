"""Tune a method on some seeds, and confirm the winner on others."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

import pandas as pd

from steadyq.envs.sources import Source
from steadyq.errors import InputError, located, needs_extra
from steadyq.methods import refuse_unused
from steadyq.settings import Criteria, Execution, Search, Settings, sort_options
from steadyq.store.folder import Folder
from steadyq.study.plan import Planner
from steadyq.study.replanning import Envs, source_of
from steadyq.study.results import Results
from steadyq.study.running import Runner
from steadyq.study.seeds import Seeds, seed_numbers
from steadyq.study.tuning.request import REQUEST, Request, refuse_other, stored_request

TUNING_SEEDS = 8


class Tuned(NamedTuple):
    best: dict[str, Any]  # the winner's settings, beside the explicit ones; empty if the untuned method won
    trials: pd.DataFrame
    confirmation: Results


def tune(
    env: Source,
    method: str | None = None,
    *,
    space: Mapping[str, Any] | None = None,
    seeds: Seeds = TUNING_SEEDS,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Tuned:
    """Search for the settings under which a method's weak seeds do best.

    `space` gives each setting to search a `(low, high)` range or a list of choices. Every trial
    trains the same `seeds`. Other keywords are `trials`, `confirm`, `objective` and fixed settings.
    With the same `out` and request, it goes on from where it stopped.
    """
    with needs_extra("tune"):
        from steadyq.study.tuning.search import read_space, usual_space
    explicit, search, criteria, execution = sort_options(options, Settings, Search, Criteria, Execution)
    planner = Planner(env, None, explicit, None)
    method = method or planner.default_method()
    untuned = planner.resolve(method)
    spans = read_space(usual_space(untuned, explicit) if space is None else space)
    resolved = [untuned]
    for name, span in spans.items():
        with located(f"space.{name}"):
            if name in explicit:
                raise InputError("it is also given a fixed value")
            resolved += (planner.resolve(method, {name: x}) for values in span.values() for x in values)
    refuse_unused([*explicit, *spans], resolved)
    request = Request(
        env=planner.label,
        source=env if isinstance(env, str) else None,
        method=method,
        seeds=seed_numbers(seeds),
        explicit=Settings.as_stored(explicit),
        space=spans,
        search=Search.parse(search),
        criteria=Criteria.parse(criteria),
    )
    return _tune(request, planner, None if out is None else Folder(out), Execution.parse(execution), quiet)


def resume_tuning(
    folder: Folder, env: Envs, pieces: Mapping[str, Any], execution: Execution, quiet: bool
) -> Tuned:
    request = stored_request(folder)
    source = source_of(request.env, request.source, env.get(request.env) if isinstance(env, Mapping) else env)
    explicit = {name: pieces.get(name, value) for name, value in request.explicit.items()}
    return _tune(request, Planner(source, request.env, explicit, None), folder, execution, quiet)


def _tune(
    request: Request, planner: Planner, folder: Folder | None, execution: Execution, quiet: bool
) -> Tuned:
    with needs_extra("tune"):
        from steadyq.study.tuning.tuner import Tuner
    with closing(Runner(execution, None if folder is None else str(folder), quiet)) as runner:
        tuner = Tuner(request, planner, folder, runner)
        if folder is None:
            return Tuned(*tuner.tune())
        if REQUEST not in folder:
            Folder.create(folder.path)
        with folder.locked():
            folder.sweep()
            if REQUEST in folder:
                refuse_other(stored_request(folder), request, folder)
            folder[REQUEST] = request.model_dump_json(indent=2).encode()
            return Tuned(*tuner.tune())
