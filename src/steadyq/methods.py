"""The table of method names. A method is a base plus modifiers, each a small change of settings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from steadyq.errors import InputError, unknown
from steadyq.settings import Settings


@dataclass(frozen=True)
class Method:
    summary: str
    changes: Mapping[str, Any] = field(default_factory=dict)


DEFAULT_METHOD = "steady"

STEADY = {
    "layer_norm": True,
    "normalize": True,
    "n_step": 3,
    "learning_rate": 2e-3,
    "anneal": True,
    "target_rate": 0.005,
}

BASES = {"dqn": Method("Plain DQN"), "steady": Method("The recipe that learns on every seed", STEADY)}

MODIFIERS = {
    "standard": Method("Bernoulli dropout", {"dropout": "standard"}),
    "gaussian": Method("Multiplicative Gaussian noise", {"dropout": "gaussian"}),
    "variational": Method("Gaussian noise whose variance is learned", {"dropout": "variational"}),
}

PREREQUISITES: dict[str, tuple[str, Callable[[Settings], bool]]] = {
    "dropout_rate": ("dropout between hidden layers", lambda s: s.dropout != "none" and len(s.hidden) > 1),
    "input_dropout_rate": ("dropout", lambda s: s.dropout != "none"),
    "kl_weight": ("variational dropout", lambda s: s.dropout == "variational"),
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


def refuse_unused(explicit: Mapping[str, Any], resolved: Collection[Settings]) -> None:
    """A setting that none of the methods reads is a mistake, and must not pass for an experiment."""
    for name in explicit:
        if name in PREREQUISITES:
            feature, reads = PREREQUISITES[name]
            if not any(map(reads, resolved)):
                raise InputError(f"{name} would have no effect: none of the methods has {feature}")
