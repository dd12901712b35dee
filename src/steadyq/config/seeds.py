"""Parsing a count, a list or a range of seeds."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from numbers import Integral

from steadyq.errors import InputError

DEFAULT_SEEDS, MAX_SEEDS = 10, 100_000
AUTO, FIRST_AUTO_SEEDS, MOST_AUTO_SEEDS = "auto", 6, 50
Seeds = int | str | Iterable[int]


def is_auto(seeds: object) -> bool:
    return isinstance(seeds, str) and seeds.strip().lower() == AUTO


def first_seeds(seeds: Seeds) -> tuple[int, ...]:
    """Those that a study starts with."""
    return seed_numbers(FIRST_AUTO_SEEDS if is_auto(seeds) else seeds)


def with_total(seeds: tuple[int, ...], total: int) -> tuple[int, ...]:
    """Add seeds above the highest, or remove the last ones."""
    return seed_numbers(islice(chain(seeds, count(max(seeds) + 1)), total))


def auto_totals(most: int) -> tuple[int, ...]:
    """The numbers of seeds at which `--seeds auto` tests. Each is about a fifth above the last."""
    totals = [FIRST_AUTO_SEEDS]
    while totals[-1] < most:
        totals.append(min(totals[-1] + 2 * max(round(totals[-1] / 10), 1), most))
    return tuple(totals)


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
    if invalid := [
        number for number in numbers if not (isinstance(number, Integral) and 0 <= number < 2**32)
    ]:
        raise InputError(f"seed {invalid[0]!r}: must be a whole number from 0 to {2**32 - 1}")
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
