"""From a study's sections to its arms: every environment, method and combination of swept values."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from steadyq.errors import InputError, located
from steadyq.methods import reads, refuse_merged, refuse_unused
from steadyq.settings import MAX_ENVS, MAX_METHODS, Settings, SweepPoint, labelled
from steadyq.store.manifest import Arm
from steadyq.study.files import TASK, Choice, Section, assigned
from steadyq.study.plan import Planned, Planner
from steadyq.study.seeds import USUAL_SEEDS, seed_numbers

MAX_ARMS, MAX_RUNS = 2_000, 1_000_000
Choices = Mapping[str, Choice]


def plan_study(top: Section, overrides: Section) -> list[Planned]:
    """Later wins: the top of the file, the environment, the method, the overrides."""
    planned: list[Planned] = []
    reached: dict[tuple[str, str], list[Settings]] = defaultdict(list)  # the arms that each key applies to
    for label, env in top.rest["envs"].items():
        shared = top.choices | env.choices | overrides.choices
        tasks = {name: choice for name, choice in shared.items() if name.startswith(TASK)}
        for task in _points(tasks, MAX_ENVS):
            fixed = assigned(_fixed(shared) | task)
            planner = Planner(env.rest.get("env", label), labelled(label, task), fixed, None)
            with located(env.key):
                usual = {planner.default_method(): Section("", {}, {})}  # which also tries the environment
            methods = (top.rest | env.rest).get("methods", usual)
            first = len(planned)
            for name, method in methods.items():
                choices = shared | method.choices | overrides.choices
                rest = top.rest | env.rest | method.rest | overrides.rest
                family = SweepPoint(env=label, method=name, values=task)
                with located(f"{method.key or name} on {planner.label}"):
                    for arm, job in _arms(planner, family, choices, shared, rest):
                        planned.append(Planned(arm, job))
                        for setting, choice in choices.items():
                            reached[setting, choice.key].append(arm.settings)
                if len(planned) > MAX_ARMS or len(planned) - first > MAX_METHODS:
                    raise InputError(
                        f"a study takes up to {MAX_METHODS} methods an environment, and {MAX_ARMS:,} in all"
                    )
            refuse_merged(fixed, {arm.names: arm.settings for arm, _ in planned[first:] if not arm.own})

    for (setting, key), resolved in reached.items():
        with located(key):
            refuse_unused([setting], resolved)
    _refuse_as_a_whole([arm for arm, _ in planned])
    return planned


def _refuse_as_a_whole(arms: Sequence[Arm]) -> None:
    if len({(arm.env, arm.method) for arm in arms}) < len(arms):
        raise InputError("a label is the same as one that a sweep makes; change it")
    if len({arm.env for arm in arms}) > MAX_ENVS or sum(len(arm.seeds) for arm in arms) > MAX_RUNS:
        raise InputError(f"a study takes up to {MAX_ENVS} environments and {MAX_RUNS:,} runs")


def _arms(
    planner: Planner, family: SweepPoint, choices: Choices, shared: Choices, rest: Mapping[str, Any]
) -> Iterator[Planned]:
    """A method is not swept over a setting that it doesn't read."""
    names, seeds = rest.get("method", family.method), rest.get("seeds", seed_numbers(USUAL_SEEDS))
    fixed = _fixed({name: choice for name, choice in choices.items() if shared.get(name) is not choice})
    seen = []
    for point in _points({name: c for name, c in choices.items() if not name.startswith(TASK)}, MAX_METHODS):
        settings = planner.resolve(names, fixed | point)
        point = {name: value for name, value in point.items() if reads(settings, name)}
        if (values := Settings.as_stored(point)) in seen:
            continue
        seen.append(values)
        swept = family.values | values
        yield planner.arm(
            labelled(family.method, values),
            planner.resolve(names, fixed | point),
            seeds,
            recipe=names,
            own=Settings.as_stored(fixed | point),
            sweep=family.model_copy(update={"values": swept}) if swept else None,
            score_range=rest.get("score_range"),
        )


def _fixed(choices: Choices) -> dict[str, Any]:
    return {name: choice.values[0] for name, choice in choices.items() if not choice.swept}


def _points(choices: Choices, limit: int) -> list[dict[str, Any]]:
    swept = {name: choice.values for name, choice in choices.items() if choice.swept}
    if (count := math.prod(map(len, swept.values()))) > limit:
        raise InputError(f"sweeping {' and '.join(swept)} makes {count:,} combinations; the limit is {limit}")
    return [dict(zip(swept, values, strict=True)) for values in product(*swept.values())]
