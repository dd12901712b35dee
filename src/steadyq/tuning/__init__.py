"""Tune a method on some seeds, and confirm the winner on others."""

import os
from collections.abc import Mapping
from contextlib import closing, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import pandas as pd

from steadyq.config.options import Criteria, Execution, Search, split_options
from steadyq.config.seeds import Seeds, seed_numbers
from steadyq.config.settings import COMPONENTS, Settings
from steadyq.envs.sources import Source, name_of
from steadyq.errors import InputError, located, needs_extra
from steadyq.executors.runner import Runner, planning
from steadyq.planning.plan import check_used, default_method, plan
from steadyq.planning.study import Environment, Envs, Request, resumed_source
from steadyq.store.folder import Folder
from steadyq.store.manifest import Experiment
from steadyq.store.results import Results
from steadyq.tuning.request import REQUEST, TuningRequest, check_unchanged, stored_request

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
    same_task: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Tuned:
    """Search for the settings under which a method's weak seeds do best.

    `space` gives each setting to search a `(low, high)` range or a list of choices. Every trial
    trains the same `seeds`. Other keywords are `trials`, `confirm`, `objective` and fixed settings.
    With the same `out` and request, it continues from where it stopped; `same_task` is as in `resume`.
    """
    with needs_extra("tune"):
        from steadyq.tuning.search import default_space, read_space
    explicit, search, criteria, execution = split_options(options, Settings, Search, Criteria, Execution)
    if explicit.get("stop_when_solved") or "max_seeds" in criteria:
        raise InputError("tune compares scores on fixed seeds and steps: drop stop_when_solved and max_seeds")
    running, folder = Execution.parse(execution), None if out is None else Folder(out)
    with nullcontext() if folder is None else folder.claimed():
        if folder is not None and REQUEST not in folder:
            folder.check_empty()
        with planning(name_of(env), quiet):
            objects = {name: x for name, x in explicit.items() if name in COMPONENTS}
            environment = Environment(env, name_of(env), explicit, components=objects)
            method = method or default_method(environment)
            (untuned,) = plan([Request(environment, (), method)])
            if space is None and folder is not None and REQUEST in folder:  # the default may have changed
                spans = stored_request(folder).space
            else:
                spans = read_space(default_space(untuned.settings, explicit) if space is None else space)
                _check_space(spans, environment, untuned)
        request = TuningRequest(
            env=environment.label,
            source=env if isinstance(env, str) else None,
            method=method,
            seeds=seed_numbers(seeds),
            explicit=Settings.as_stored(explicit),
            space=spans,
            search=Search.parse(search),
            criteria=Criteria.parse(criteria),
        )
        return _tune(request, environment, folder, running, same_task, quiet)


def resume_tuning(
    folder: Folder,
    env: Envs,
    components: Mapping[str, Any],
    execution: Execution,
    same_task: bool,
    quiet: bool,
) -> Tuned:
    request = stored_request(folder)
    given = env.get(request.env) if isinstance(env, Mapping) else env
    source = resumed_source(request.env, request.source, given)
    environment = Environment(source, request.env, request.explicit, components=components)
    with folder.locked():
        return _tune(request, environment, folder, execution, same_task, quiet)


def _check_space(spans: Mapping[str, Any], env: Environment, untuned: Experiment) -> None:
    """Every end of a range and every choice must be valid, and every setting must have an effect."""
    experiments = [untuned]
    for name, span in spans.items():
        with located(f"space.{name}"):
            if name in env.settings:
                raise InputError("it is also given a fixed value")
            for value in chain(*span.values()):
                experiments += plan([Request(env, (), untuned.method, settings={name: value})])
    for name in sorted([*env.settings, *spans]):
        check_used(name, [experiment.settings for experiment in experiments])


def _tune(
    request: TuningRequest,
    env: Environment,
    folder: Folder | None,
    execution: Execution,
    same_task: bool,
    quiet: bool,
) -> Tuned:
    with needs_extra("tune"):
        from steadyq.tuning.tuner import Tuner
    if folder is not None and REQUEST in folder:
        folder.remove_drafts()
        check_unchanged(stored_request(folder), request, folder)
    with closing(Runner(execution.model_copy(update={"max_disk": 0}), folder, quiet)) as runner:
        with planning(env.label, quiet):
            tuner = Tuner(request, env, folder, runner, same_task)
        if folder is not None:
            request.save(folder)
        return Tuned(*tuner.tune())
