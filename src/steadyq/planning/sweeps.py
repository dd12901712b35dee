"""From a study file's sections to a request for every environment, method and combination of swept values."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from steadyq.config.options import MAX_ENVS, MAX_METHODS, SweepPoint, labelled
from steadyq.config.seeds import DEFAULT_SEEDS, first_seeds
from steadyq.config.settings import KWARGS
from steadyq.errors import InputError, located
from steadyq.planning.plan import default_method
from steadyq.planning.study import Environment, Request
from steadyq.planning.study_file import Choice, Section, assigned

Choices = Mapping[str, Choice]


def requests_of(top: Section, overrides: Section) -> Iterator[Request]:
    """Later wins: the top of the file, the environment, the method, the overrides."""
    for label, section in top.rest["envs"].items():
        shared = top.choices | section.choices | overrides.choices
        for task in _points({name: x for name, x in shared.items() if name.startswith(KWARGS)}, MAX_ENVS):
            env = Environment(
                section.rest.get("env", label),
                labelled(label, task),
                assigned(_fixed(shared) | task),
                score_range=section.rest.get("score_range"),
            )
            with located(section.key):  # this also opens the environment, so its faults get this key
                default = {default_method(env): Section("", {}, {})}
            for name, method in (top.rest | section.rest).get("methods", default).items():
                choices = shared | method.choices | overrides.choices
                rest = top.rest | section.rest | method.rest | overrides.rest
                request = Request(
                    env,
                    first_seeds(rest.get("seeds", DEFAULT_SEEDS)),
                    rest.get("method", name),
                    label=name,
                    settings=_fixed({key: x for key, x in choices.items() if shared.get(key) is not x}),
                    sweep=SweepPoint(env=label, method=name, values=task),
                    given={setting: choice.key for setting, choice in choices.items()},
                    key=f"{method.key or name} on {env.label}",
                )
                with located(request.key):
                    swept = {key: x for key, x in choices.items() if not key.startswith(KWARGS)}
                    points = _points(swept, MAX_METHODS)
                yield from (request._replace(swept=point) for point in points)


def _fixed(choices: Choices) -> dict[str, Any]:
    return {name: choice.values[0] for name, choice in choices.items() if not choice.swept}


def _points(choices: Choices, limit: int) -> list[dict[str, Any]]:
    swept = {name: choice.values for name, choice in choices.items() if choice.swept}
    if (count := math.prod(map(len, swept.values()))) > limit:
        raise InputError(f"sweeping {' and '.join(swept)} makes {count:,} combinations; the limit is {limit}")
    return [dict(zip(swept, values, strict=True)) for values in product(*swept.values())]
