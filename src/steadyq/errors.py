"""The two ways in which steadyq fails: bad input, and a fault while running."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The request cannot be carried out as given. The command exits with status 2."""


class RunError(RuntimeError):
    """Training started and then failed. The command exits with status 1."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    spellings = {candidate.lower(): candidate for candidate in valid}
    nearest = get_close_matches(name.lower(), spellings, n=1, cutoff=0)
    hint = f"; the nearest is {spellings[nearest[0]]!r}" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}")
