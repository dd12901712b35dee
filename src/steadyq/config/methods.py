"""The table of method names. A method is a base plus modifiers, each a small change of settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from steadyq.config.settings import COMPONENTS, IMITATION_SOURCES, NEEDS, TABLE, Settings
from steadyq.errors import InputError, unknown
from steadyq.imports import find


@dataclass(frozen=True)
class Method:
    """`defaults` are changes that give way to modifiers, to the task and to a policy to start from."""

    summary: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    for_pixels: Mapping[str, Any] = field(default_factory=dict)  # a base's further changes on images
    copies: int = 1  # the most that a base runs of an environment, unless num_envs is given


DEFAULT_METHOD = "steady"
STEADY = {
    "layer_norm": True,
    "normalize": True,
    "dropout": "adaptive",
    "optimizer": "adam",
    "loss": "squared",
    "learning_rate": 1e-2,
    "anneal": True,
    "train_every": 8,
    "batch_size": 128,
    "target_every": 1,
    "target_rate": 0.2,
    "n_step": 5,
    "cut_returns": True,
    "consistent": True,
    "epsilon_end": 0.05,
    "exploration_fraction": 0.4,
    "exploration_hold": 16,
}
STEADY_DEFAULTS = {"hidden": (64, 64), "novelty_bonus": 80}
# Adaptive dropout is on the input alone, and learns its rates from there.
ADAPTIVE_RATES = {"dropout_rate": 0.0, "input_dropout_rate": 0.01}
# These are switched off beside a part that they don't fit.
GIVE_WAY = "consistent", "novelty_bonus"
TABULAR = {"learning_rate": 0.1, "learning_starts": 0, "epsilon_end": 0.1}
# With demonstrations there is little need to explore at random.
FROM_DEMONSTRATIONS = {"learning_starts": 100, "epsilon_start": 0.3, "novelty_bonus": 0}
# Fixed-rate dropout defaults to 0.01: higher rates hurt on clean tasks (docs/findings.md).
LOW_RATES = {"dropout_rate": 0.01, "input_dropout_rate": 0.0}

WITHOUT_EPSILON = {"epsilon_end": 0, "exploration_fraction": 0}
# The RMSProp of the defaults for pixels was tuned for the size of a TD error's gradient.
C51, WITH_ADAM = {"distribution": "categorical", "atoms": 51}, {"optimizer": "adam"}
RAINBOW = {
    "target_rule": "double",
    "dueling": True,
    "priority_exponent": 0.5,
    "n_step": 3,
    "weight_noise": 0.5,
}
PQN = {  # its authors' settings for CartPole
    "replay": False,
    "num_envs": 32,
    "train_every": 2_048,
    "gradient_steps": 64,
    "batch_size": 128,
    "learning_starts": 0,
    "layer_norm": True,
    "optimizer": "radam",
    "learning_rate": 1e-4,
    "anneal": True,
    "max_grad_norm": 10,
    "loss": "squared",
    "reward_unit": 10,
    "epsilon_end": 0.2,
    "exploration_fraction": 0.2,
}
PQN_FOR_PIXELS = {  # and for MinAtar
    "num_envs": 128,
    "train_every": 4_096,
    "td_lambda": 0.65,
    "learning_rate": 5e-4,
    "reward_unit": 1,
    "epsilon_end": 0.05,
    "exploration_fraction": 0.1,
}

BASES = {
    "steady": Method(
        "The recipe that learns on every seed (the default)",
        STEADY,
        STEADY_DEFAULTS,
        for_pixels={"learning_rate": 1e-3, "dropout": "none"},
        copies=16,
    ),
    "dqn": Method("Plain DQN (implied where no base is named)"),
    "rainbow": Method(
        "C51 with double, dueling, prioritized, nstep and noisy", C51 | RAINBOW | WITH_ADAM | WITHOUT_EPSILON
    ),
    "pqn": Method(
        "Q(λ) on many copies of the environment, without a replay",
        PQN,
        defaults={"hidden": (256, 256)},
        for_pixels=PQN_FOR_PIXELS,
    ),
    "q-learning": Method("Tabular Q-learning", TABULAR | {"learner": "q-learning"}),
    "double-q-learning": Method("Tabular Double Q-learning", TABULAR | {"learner": "double-q-learning"}),
    "sarsa": Method("Tabular SARSA", TABULAR | {"learner": "sarsa"}),
}

MODIFIERS = {
    "standard": Method("Bernoulli dropout", {"dropout": "standard"}, LOW_RATES),
    "gaussian": Method("Multiplicative Gaussian noise", {"dropout": "gaussian"}, LOW_RATES),
    "fast": Method("Outputs drawn from dropout's Gaussian", {"dropout": "fast"}, LOW_RATES),
    "dropconnect": Method("Dropout on the weights", {"dropout": "dropconnect"}, LOW_RATES),
    "variational": Method("Gaussian noise with a learned variance per unit", {"dropout": "variational"}),
    "variational-b": Method("The same with one per weight", {"dropout": "variational-b", "kl_weight": 1e-6}),
    "concrete": Method("Dropout with a learned rate per layer", {"dropout": "concrete"}),
    "adaptive": Method("Variational dropout on the input, as strong as the noise", {"dropout": "adaptive"}),
    "spatial": Method("Dropout of whole feature maps", {"image_dropout": "spatial"}),
    "cutout": Method("A random square of the image blanked", {"image_dropout": "cutout"}),
    "maxpool": Method("Dropout before max-pooling", {"image_dropout": "maxpool", "pooling": True}),
    "thompson": Method(
        "Explore by acting on one dropout sample, without ε",
        {"noisy_acting": True} | WITHOUT_EPSILON,
        defaults={"dropout": "standard"},
    ),
    "layernorm": Method("Layer normalisation, a control for dropout", {"layer_norm": True}),
    "double": Method("The online network picks the target's action", {"target_rule": "double"}),
    "dueling": Method("Q as a state's value plus advantages", {"dueling": True}),
    "prioritized": Method("Replay steps with large errors more often", {"priority_exponent": 0.6}),
    "nstep": Method("Three-step returns", {"n_step": 3}),
    "averaged": Method("Targets from the mean of five past target networks", {"snapshots": 5}),
    "maxmin": Method("The minimum of two networks", {"members": 2}),
    "tightening": Method("Bounds on Q from neighbouring steps", {"tightening": 4}),
    "recurrent": Method(
        "A GRU that remembers the episode",
        defaults={
            "gru_size": 64,
            "batch_size": 256,
            "train_every": 8,
            "target_every": 1,
            "target_rate": 0.05,
        },
    ),
    "counts": Method("Explore by a pseudo-count bonus", {"count_bonus": 0.05}),
    "c51": Method(
        "The distribution of returns, on 51 atoms", {"distribution": "categorical"}, C51 | WITH_ADAM
    ),
    "quantile": Method("The distribution of returns, as quantiles", {"distribution": "quantile"}, WITH_ADAM),
    "iqn": Method("The same, as a function of the quantile's level", {"distribution": "implicit"}, WITH_ADAM),
    "noisy": Method("Explore by learned noise on the weights", {"weight_noise": 0.5}, WITHOUT_EPSILON),
    "munchausen": Method("The log-policy added to the reward", {"munchausen": True}),
    "bootstrapped": Method(
        "Explore by following one of ten heads with random priors", {"ensemble_size": 10}, WITHOUT_EPSILON
    ),
    "svrg": Method("Variance-reduced gradients from a larger batch", {"svrg_steps": 4}, {"batch_size": 256}),
}

FOR_IMAGES = {name for name, method in MODIFIERS.items() if "image_dropout" in method.changes}


class SettingLayers(NamedTuple):
    """The sources of a method's settings, from the lowest priority to the highest."""

    inherited: Mapping[str, Any]  # from the policy to start from, or from a study that has begun
    base: Method
    chosen: Mapping[str, Any]  # by modifiers, and then by the user

    @classmethod
    def of(cls, method: str, explicit: Mapping[str, Any], inherited: Mapping[str, Any] = {}) -> SettingLayers:
        if "learner" in explicit:
            raise InputError(f"name the learner as a method, not as a setting: one of {', '.join(BASES)}")
        names = parts(method)
        base, *other_bases = sorted(names & BASES.keys())
        if other_bases:
            raise InputError(f"{method!r} names two bases, {base!r} and {other_bases[0]!r}; a method has one")
        is_tabular = "learner" in BASES[base].changes

        defaults, changes, changed_by = dict[str, Any](), dict[str, Any](), dict[str, str]()
        for name in sorted(names - {base}):
            modifier = _modifier(name)
            if is_tabular:
                raise InputError(f"{name!r} changes a network or its replay, and {base!r} has neither")
            defaults |= modifier.defaults
            for setting, value in modifier.changes.items():
                if changes.setdefault(setting, value) != value:
                    raise InputError(f"{changed_by[setting]!r} and {name!r} conflict: both set {setting}")
                changed_by[setting] = name
        if is_tabular:  # the other settings are meant for the networks in the same study
            explicit = {name: x for name, x in explicit.items() if NEEDS.get(name, TABLE) is TABLE}
        return cls(inherited, BASES[base], defaults | changes | dict(explicit))

    def merged(self, task_defaults: Mapping[str, Any] = {}) -> Settings:
        """A task's defaults, which are those for pixels, override only the base's `defaults`."""
        values = {**self.base.defaults, **task_defaults, **self.inherited, **self.base.changes}
        values |= self.base.for_pixels if task_defaults else {}
        if any(self.chosen.get(name) is not None for name in IMITATION_SOURCES):
            values |= FROM_DEMONSTRATIONS
        if (values | dict(self.chosen)).get("network", "mlp") != "mlp":  # which may have no layer for it
            values |= {"dropout": "none"}
        settings = Settings.parse(with_imports({**values, **self.chosen}))
        off = {name: Settings.model_fields[name].default for name in GIVE_WAY if not settings.uses(name)}
        return settings.model_copy(update=off | (ADAPTIVE_RATES if settings.dropout == "adaptive" else {}))

    @property
    def fixed(self) -> frozenset[str]:
        """The settings that the method or the user gives, whatever is inherited."""
        return frozenset({*self.base.changes, *self.chosen})


def parts(method: str) -> frozenset[str]:
    """The names in a method, its implied base included, so that every spelling compares equal."""
    names = frozenset(name.strip() if ":" in name else name.strip().lower() for name in method.split("+"))
    return names if names & BASES.keys() else names | {"dqn"}


def with_imports(values: Mapping[str, Any]) -> dict[str, Any]:
    """Import the components that are named as `module:name`. Workers are sent the objects themselves."""
    return {
        name: find(x) if name in COMPONENTS and isinstance(x, str) and ":" in x else x
        for name, x in values.items()
    }


def _modifier(name: str) -> Method:
    if name in MODIFIERS:
        return MODIFIERS[name]
    if ":" not in name:
        raise unknown("method", name, BASES | MODIFIERS)
    custom = find(name)
    if isinstance(custom, Method):
        return custom
    if getattr(custom, "setting", None) not in COMPONENTS:
        raise InputError(f"{name} is not a steadyq.Dropout, Network, TargetRule or Method")
    return Method(name, {custom.setting: custom})
