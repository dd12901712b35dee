"""Reads a study file, or a dict of the same form, into validated sections."""

import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from steadyq.config.options import Criteria
from steadyq.config.seeds import AUTO, is_auto, seed_numbers
from steadyq.config.settings import KWARGS, Settings
from steadyq.errors import InputError, located, unknown

StudyFile = str | os.PathLike[str] | Mapping[str, Any]
MAX_LABEL = 100
SECTION_KEYS = {
    "study": {"envs", "methods", *Criteria.model_fields},
    "env": {"env", "methods", "score_range"},
    "method": {"method"},
}


class Choice(NamedTuple):
    """The value or swept values of one setting, or of one entry of a dict as in `env_kwargs.size`."""

    key: str  # its whole path, for messages
    values: list[Any]
    swept: bool


class Section(NamedTuple):
    """The top of the file, an environment or a method."""

    key: str
    choices: dict[str, Choice]
    rest: dict[str, Any]  # the entries that are not settings


def read_study(study: StudyFile) -> Section:
    if not isinstance(study, Mapping):
        try:
            study = tomllib.loads(Path(study).expanduser().read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            hint = "text, and names with + / . or spaces, need quotes"
            raise InputError(f"it is not valid TOML: {error}; {hint}") from None
    top = section(study, "", "study")
    if "envs" not in top.rest:
        raise InputError('envs is missing; name the environments, as in envs = ["CartPole-v1"]')
    return top


def section(table: Any, key: str, kind: str) -> Section:
    choices, rest = dict[str, Choice](), dict[str, Any]()
    section_keys = SECTION_KEYS[kind] | {"seeds", "sweep"}
    for name, path, value in _entries(table, key, {*Settings.model_fields, *section_keys}):
        if name == "sweep":
            for setting, inner, values in _entries(value, path, {*Settings.model_fields}):
                _add_choices(choices, setting, inner, values, swept=True)
        elif name in section_keys:
            rest[name] = _read_section_key(name, path, value)
        else:
            _add_choices(choices, name, path, value, swept=False)
    if kind == "method" and (misplaced := [x.key for name, x in choices.items() if name.startswith(KWARGS)]):
        raise InputError(f"{misplaced[0]}: methods are compared on one task, so this belongs under envs")
    return Section(key, choices, rest)


def assigned(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nest dotted names, so that `env_kwargs.size` becomes an entry of `env_kwargs`."""
    settings: dict[str, Any] = {}
    for name, value in values.items():
        setting, dot, entry = name.partition(".")
        settings[setting] = settings.get(setting, {}) | {entry: value} if dot else value
    return settings


def _entries(table: Any, key: str, valid: set[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield each entry's normalised name, path and value. `Learning-Rate` is read as `learning_rate`."""
    if not isinstance(table, Mapping):
        raise InputError(f"{key}: must be a table, not {table!r:.60}")
    seen = set()
    for written, value in table.items():
        name, path = re.sub(r"[-\s]+", "_", str(written).strip().lower()), _path(key, written)
        with located(key):
            if name not in valid and any(name in keys for keys in SECTION_KEYS.values()) and key:
                raise InputError(f"{name} does not belong here; a TOML key is part of the [table] above it")
            if name not in valid:
                raise unknown("key", str(written), valid)
            if name in seen:
                raise InputError(f"{name} is given twice")
        seen.add(name)
        yield name, path, value


def _add_choices(choices: dict[str, Choice], setting: str, key: str, given: Any, swept: bool) -> None:
    if setting in KWARGS and not isinstance(given, Mapping):
        raise InputError(f"{key}: must be a table, as in {key}.size = {[5, 7] if swept else 5}")
    for entry, value in given.items() if setting in KWARGS else [(None, given)]:
        name, path = (setting, key) if entry is None else (f"{setting}.{entry}", _path(key, entry))
        with located(path):
            if swept and not (isinstance(value, list | tuple) and value):
                raise InputError("must be a list of the values to try")
            if name in choices:
                raise InputError(f"it is also given as {choices[name].key}")
            values = list(value) if swept else [value]
            stored = [Settings.as_stored(assigned({name: each})) for each in values]
            if any(each in stored[:index] for index, each in enumerate(stored)):
                raise InputError("a value is listed twice")
        choices[name] = Choice(path, values, swept)


def _read_section_key(name: str, key: str, value: Any) -> Any:
    if name in ("envs", "methods"):
        return _labelled(value, key, name.removesuffix("s"))
    with located(key):
        if name == "seeds":
            return AUTO if "." not in key and is_auto(value) else seed_numbers(value)
        if name == "score_range":
            match value:
                case [int() | float() as low, int() | float() as high] if -math.inf < low < high < math.inf:
                    return low, high
            raise InputError("must be the returns that count as 0 and as 1, such as [0, 500]")
        is_bad_env = name == "env" and isinstance(value, list | dict | int | float)  # it may be a function
        if is_bad_env or (name == "method" and not isinstance(value, str)):
            raise InputError("must be one name")
    return value


def _labelled(given: Any, key: str, kind: str) -> dict[str, Section]:
    """Read a name, a list of names, or a table with a section for each label."""
    names = [given] if isinstance(given, str) else given
    if not (names and isinstance(names, Mapping | list | tuple) and all(isinstance(n, str) for n in names)):
        raise InputError(f'{key}: must be a list of names, or tables such as [{key}."my label"]')
    if len({*names}) < len(names):
        raise InputError(f"{key}: a name is listed twice")
    for label in names:
        if not (label.strip() and label.isprintable() and len(label) <= MAX_LABEL):
            raise InputError(f"{key}: the label {label!r:.120} must be 1 to {MAX_LABEL} printable characters")
    tables = names if isinstance(names, Mapping) else dict.fromkeys(names, {})  # noqa: RUF024
    return {label: section(table, _path(key, label), kind) for label, table in tables.items()}


def _path(key: str, name: Any) -> str:
    written = name if re.fullmatch(r"[\w-]+", str(name)) else f'"{name}"'
    return f"{key}.{written}" if key else str(written)
