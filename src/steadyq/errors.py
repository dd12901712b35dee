"""The two ways in which steadyq fails: bad input, and a fault while running."""

import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb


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


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed; it comes with steadyq's extra {extra!r}") from None


def describe(error: Exception) -> str:
    """One line on an exception, with the place if it arose in the user's own code."""
    if isinstance(error, InputError):
        return str(error)
    libraries = *site.getsitepackages(), sysconfig.get_path("stdlib"), str(Path(__file__).parent), "<frozen"
    own = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"
