"""The table of method names. A method is a base plus modifiers, each a small change of settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from steadyq.errors import InputError, unknown
from steadyq.settings import Settings


@dataclass(frozen=True)
class Method:
    summary: str
    changes: Mapping[str, Any] = field(default_factory=dict)


DEFAULT_METHOD = "dqn"

BASES = {"dqn": Method("Plain DQN")}

MODIFIERS = {
    "standard": Method("Bernoulli dropout", {"dropout": "standard", "input_dropout_rate": 0.0}),
    "gaussian": Method("Multiplicative Gaussian noise", {"dropout": "gaussian"}),
    "variational": Method("Gaussian noise whose variance is learned", {"dropout": "variational"}),
}


def parts(method: str) -> frozenset[str]:
    """The names in a method, its implied base included, so that every spelling compares equal."""
    names = frozenset(name.strip() for name in method.split("+"))
    return names if names & BASES.keys() else names | {"dqn"}


def resolve(method: str, explicit: Mapping[str, Any]) -> Settings:
    """The settings of a method. Later wins: base, modifiers, explicit settings."""
    names = parts(method)
    for name in sorted(names - BASES.keys() - MODIFIERS.keys()):
        raise unknown("method", name, BASES | MODIFIERS)
    base, *other_bases = sorted(names & BASES.keys())
    if other_bases:
        raise InputError(f"{method!r} names two bases, {base!r} and {other_bases[0]!r}; a method has one")

    changes: dict[str, Any] = {}
    changed_by: dict[str, str] = {}
    for name in sorted(names - {base}):
        for setting, value in MODIFIERS[name].changes.items():
            if changes.setdefault(setting, value) != value:
                raise InputError(f"{changed_by[setting]!r} and {name!r} conflict: both set {setting}")
            changed_by[setting] = name
    return Settings.parse({**BASES[base].changes, **changes, **explicit})
