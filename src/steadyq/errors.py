"""The two ways in which steadyq fails: bad input, and a fault while running."""

import site
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import FrameSummary, extract_tb, format_list
from typing import Any, TypeVar

Error = TypeVar("Error", bound=Exception)
PACKAGE = str(Path(__file__).parent)


class InputError(ValueError):
    """The request cannot be carried out as given. The command exits with status 2."""


class RunError(RuntimeError):
    """Training started and then failed. The command exits with status 1."""

    results: Any = None  # the study's `Results`, with the runs that did finish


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


@contextmanager
def located(place: str) -> Iterator[None]:
    """Says where in a larger request any bad input was."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",) if place else error.args
        raise


def describe(error: BaseException) -> str:
    """One line on an exception, with the place if it arose in the user's own code."""
    if isinstance(error, InputError):
        return str(error)
    own = _users_frames(error)
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"


def with_traceback_of(cause: Exception, error: Error) -> Error:
    """Adds the calls from the user's code down, as a note: that survives the trip from a worker."""
    frames, own = extract_tb(cause.__traceback__), _users_frames(cause)
    if own or isinstance(error, RunError):  # a task that fails midway may well be an installed one
        shown = [
            f for f in frames[frames.index(own[0]) if own else 0 :] if not f.filename.startswith(PACKAGE)
        ]
        if shown and not isinstance(cause, InputError):
            error.add_note("Traceback (most recent call last):\n" + "".join(format_list(shown)).rstrip())
    return error


def environment_failure(seed: int, when: str, cause: Exception) -> RunError:
    failure = RunError(f"the environment failed on seed {seed} {when}: {describe(cause)}")
    return with_traceback_of(cause, failure)


def is_users_file(path: str) -> bool:
    """Neither Python's, nor steadyq's, nor an installed library's."""
    libraries = *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), PACKAGE
    return not path.startswith((*libraries, "<frozen"))


def _users_frames(error: BaseException) -> list[FrameSummary]:
    return [frame for frame in extract_tb(error.__traceback__) if is_users_file(frame.filename)]
