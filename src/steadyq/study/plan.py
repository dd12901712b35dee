"""From a request to checked arms. All bad input is refused here, before anything trains."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

from steadyq.envs import catalogue
from steadyq.envs.base import JaxEnv
from steadyq.envs.spaces import Interface
from steadyq.errors import InputError
from steadyq.methods import DEFAULT_METHOD, parts, refuse_unused, resolve
from steadyq.store.manifest import Arm

MAX_SEEDS = 100_000
Seeds = int | str | Iterable[int]


class Planned(NamedTuple):
    arm: Arm
    env: JaxEnv


def plan(
    env_id: str,
    methods: str | Sequence[str],
    seeds: Seeds,
    explicit: Mapping[str, Any],
    label: str | None = None,
) -> list[Planned]:
    methods = [methods] if isinstance(methods, str) else list(methods) or [DEFAULT_METHOD]
    settings = {method: resolve(method, explicit) for method in methods}
    if len({parts(method) for method in methods}) < len(methods):
        raise InputError(f"the same method is named twice in {' '.join(methods)}")
    refuse_unused(explicit, settings.values())

    numbers, planned = seed_numbers(seeds), []
    for method in methods:
        env = catalogue.make(env_id, settings[method].env_kwargs)
        arm = Arm(
            env=label or env_id,
            method=method,
            seeds=numbers,
            settings=settings[method],
            interface=Interface.of(env.observation_space, env.action_space),
            ceiling=env.ceiling(),
        )
        planned.append(Planned(arm, env))
    return planned


def seed_numbers(seeds: Seeds) -> tuple[int, ...]:
    """A count stands for the seeds from 0. A list names them, as does a text such as "3,100-129"."""
    if isinstance(seeds, str):
        seeds = int(seeds) if seeds.isdecimal() else _listed(seeds)
    if isinstance(seeds, Integral):
        seeds = range(int(seeds))
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds={seeds!r}: must be a count or a list of seeds")
    numbers = list(islice(seeds, MAX_SEEDS + 1))
    if not 1 <= len(numbers) <= MAX_SEEDS:
        raise InputError(f"seeds: a method takes from 1 to {MAX_SEEDS:,} seeds")
    for number in numbers:
        if not (isinstance(number, Integral) and 0 <= number < 2**32):
            raise InputError(f"seed {number!r}: must be a whole number from 0 to {2**32 - 1}")
    if len(set(numbers)) < len(numbers):
        raise InputError("seeds: a seed is named twice, and would count as two")
    return tuple(map(int, numbers))


def _listed(text: str) -> Iterator[int]:
    for part in text.split(","):
        span = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise InputError(
                f"seeds={text!r}: must be a count, a range such as 100-129, or a list such as 1,5,9"
            )
        yield from range(int(span[1]), int(span[2] or span[1]) + 1)
