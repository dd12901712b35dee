"""Every training setting, defined once.

Users see one flat list. Here the settings are in groups, and code that needs a list of names asks a group.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BeforeValidator, Field, JsonValue, PlainSerializer, ValidationInfo, field_validator

from steadyq.config.combinations import check_combination
from steadyq.config.options import Options
from steadyq.errors import InputError, shortened, unknown


@dataclass(frozen=True)
class Needs:
    """Marks a setting that has an effect only under a condition."""

    description: str
    holds: Callable[[Settings], Any]


@dataclass(frozen=True)
class BuiltIn:
    """Marks a setting that chooses a component, and lists the names of the built-in ones."""

    names: tuple[str, ...]


class Static:
    """Marks a float that is compiled in, because a stored policy's outputs depend on it."""


def _stored_name(choice: Any) -> str:
    named = choice if hasattr(choice, "__name__") else type(choice)
    return choice if isinstance(choice, str) else f"{named.__module__}:{named.__name__}"


def _importable_name(wrapper: Any) -> Any:
    """A run folder records its wrappers by name, so that `evaluate` and `resume` can apply them again."""
    if isinstance(wrapper, str) or not callable(wrapper):
        return wrapper
    module, name = getattr(wrapper, "__module__", None), getattr(wrapper, "__name__", "")
    if module == "__main__" or getattr(sys.modules.get(str(module)), name, None) is not wrapper:
        raise InputError(
            f"the wrapper {name or shortened(wrapper, 100)} cannot be imported by name; write it as "
            "module:name(arguments), or apply it in a function that makes the environment"
        )
    return _stored_name(wrapper)


def _stored_source(source: Any) -> str | None:
    if isinstance(source, os.PathLike):
        return str(source)
    return None if source is None else _stored_name(source)


# A built-in name, `module:name`, or the class or function itself, which is stored by name.
Component = Annotated[str | Callable[..., Any], PlainSerializer(_stored_name)]
Wrapper = Annotated[str, BeforeValidator(_importable_name)]
Width = Annotated[int, Field(ge=1, le=16_384)]
ACTION_BINS = 7
IMITATION_SOURCES = "teacher", "demonstrations"
NETWORK = Needs("a network", lambda s: not s.is_tabular)
TABLE = Needs("a table", lambda s: s.is_tabular)
RECURRENT = Needs("recurrent", lambda s: s.gru_size)
REPLAY = Needs("a replay", lambda s: s.replay and not s.is_tabular)
SCALAR = Needs("a network without a distribution", lambda s: s.distribution == "none" and not s.is_tabular)
# Tightening's bounds are returns of real rewards.
UNBOUNDED = Needs("a replay without tightening", lambda s: REPLAY.holds(s) and not s.tightening)
PLAIN_VALUES = Needs(
    "a replay without memory, tightening or munchausen",
    lambda s: UNBOUNDED.holds(s) and s.window == 1 and not s.munchausen,
)
MUNCHAUSEN = Needs("munchausen", lambda s: s.munchausen)
IMITATION = Needs("a teacher or demonstrations", lambda s: s.teacher or s.demonstrations is not None)
ADAPTIVE = Needs("adaptive dropout", lambda s: s.dropout == "adaptive")
CONCRETE = Needs("Concrete dropout", lambda s: s.dropout == "concrete")
HIDDEN_DROPOUT = Needs(
    "dropout between hidden layers",
    lambda s: (s.takes_rates and s.has_inner_layer) or s.image_dropout in ("spatial", "maxpool"),
)
VARIATIONAL = "variational", "variational-b"
KL_TERM = Needs("variational dropout", lambda s: s.dropout in VARIATIONAL or not isinstance(s.dropout, str))
DROPOUTS = BuiltIn(
    (
        "none",
        "standard",
        "gaussian",
        "fast",
        "dropconnect",
        "variational",
        "variational-b",
        "concrete",
        "adaptive",
    )
)


class TaskSettings(Options):
    """How the environment is made."""

    env_kwargs: dict[str, JsonValue] = Field({}, description="arguments for the environment")
    eval_env_kwargs: dict[str, JsonValue] = Field(
        {}, description="changes to env_kwargs for evaluation alone"
    )
    env_backend: Literal["auto", "gymnasium"] = Field(
        "auto", description="auto trains on a JAX port where there is one"
    )
    info_keys: tuple[str, ...] = Field((), description="entries of info to record over evaluation episodes")
    wrappers: tuple[Wrapper, ...] = Field(
        (),
        max_length=100,
        description="Gymnasium wrappers as module:name or module:name(arguments), innermost first",
    )


class ActionSettings(Options):
    """How the environment's actions become the agent's."""

    action_bins: int = Field(
        ACTION_BINS, ge=2, le=256, description="values that each entry of a continuous action can take"
    )
    action_head: Literal["auto", "joint", "branched"] = Field(
        "auto",
        description="a Q-value for each combination of choices, or for each choice; auto: joint up to 256",
    )


class EvaluationSettings(Options):
    eval_every: int | None = Field(
        None, ge=1, description="steps between evaluations (default: 50 a run if compiled, else 10)"
    )
    eval_episodes: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="greedy episodes per evaluation (default: 10, or more if they are short)",
    )
    eval_max_steps: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="where evaluation cuts episodes with no time limit (default: far beyond any that ended)",
    )
    solved_at: float | None = Field(
        None, description="the return that counts as solved (default: the environment's reward_threshold)"
    )
    stop_when_solved: bool = Field(False, description="end a run once fresh episodes confirm that return")
    bias: bool = Field(True, description="measure bias, which can take steps past the time limit")
    variance_sources: Annotated[bool, NETWORK] = Field(
        False, description="record the gradient's variance and Q's error against its targets"
    )


class LearningSettings(Options):
    """What networks and tables have in common."""

    steps: int = Field(50_000, ge=1, le=10**9, description="environment steps per seed, over all its copies")
    num_envs: int = Field(1, ge=1, le=4_096, description="copies of the environment for each seed")
    learner: Literal["dqn", "q-learning", "double-q-learning", "sarsa"] = "dqn"  # only a base sets it
    gamma: float = Field(0.99, ge=0, le=1, description="discount")
    learning_rate: float = Field(5e-4, gt=0, description="of the optimizer, or of a table")
    rate_decay: Annotated[float, TABLE] = Field(
        0.0, ge=0, le=1, description="a table divides its learning rate by updates to this power"
    )
    epsilon_start: float = Field(1.0, ge=0, le=1, description="probability of a random action at first")
    epsilon_end: float = Field(0.05, ge=0, le=1, description="probability of a random action after the decay")
    exploration_fraction: float = Field(0.2, ge=0, le=1, description="share of the steps over which ε decays")
    epsilon_decay: Annotated[float, TABLE] = Field(
        0.0, ge=0, le=1, description="a table divides ε by a state's visits to this power"
    )


class ArchitectureSettings(Options):
    """The shape of the network, which stored weights must match."""

    network: Annotated[Component, BuiltIn(("mlp",))] = Field("mlp", description="the network, or module:name")
    hidden: tuple[Width, ...] = Field(
        (128, 128), min_length=1, max_length=32, description="widths of the hidden layers"
    )
    convolutions: Literal["none", "minatar", "compact", "nature"] = Field(
        "none", description="the layers that read images (default: by their size); none flattens them"
    )
    pooling: bool = Field(False, description="the version of those layers with 2 × 2 max-pooling")
    layer_norm: bool = Field(False, description="normalise each hidden layer before its ReLU")
    normalize: bool = Field(False, description="rescale observations and rewards by running statistics")
    dueling: bool = Field(False, description="split Q into a value and advantages")
    members: int = Field(1, ge=1, le=32, description="networks whose minimum is Q")
    reward_unit: Annotated[float, Static()] = Field(
        1.0, gt=0, description="the reward that counts as 1 inside the network; with normalize, a factor"
    )
    distribution: Literal["none", "categorical", "quantile", "implicit"] = Field(
        "none", description="learn the distribution of returns, as C51, quantile regression or IQN does"
    )
    atoms: Annotated[int, Needs("c51, quantile or iqn", lambda s: s.distribution != "none")] = Field(
        32, ge=2, le=256, description="atoms or quantiles of each action's distribution"
    )
    ensemble_size: int = Field(1, ge=1, le=100, description="heads, of which one acts in each episode")
    prior_scale: Annotated[float, Needs("bootstrapped", lambda s: s.ensemble_size > 1)] = Field(
        1.0, ge=0, description="SD of the fixed random function that is added to each of them, in rewards"
    )
    munchausen: bool = Field(False, description="fit values to which the log-policy is added")
    weight_noise: float = Field(0.0, ge=0, description="σ₀ of noisy layers, unless 0")
    history: int = Field(
        1,
        ge=1,
        le=1_000,
        description="observations that the network sees at once, with the actions between them",
    )
    gru_size: int = Field(0, ge=0, le=4_096, description="units of a recurrent layer, unless 0")

    @property
    def window(self) -> int:
        """A recurrent network sees the last action, and so the last two observations."""
        return max(self.history, 2 if self.gru_size else 1)


class DropoutSettings(Options):
    dropout: Annotated[Component, DROPOUTS] = Field(
        "none", description="the kind of dropout layer, or module:name"
    )
    dropout_rate: Annotated[float, HIDDEN_DROPOUT] = Field(
        0.1, ge=0, lt=1, description="drop probability between hidden layers; some methods lower it"
    )
    input_dropout_rate: Annotated[float, Needs("dropout that is given a rate", lambda s: s.takes_rates)] = (
        Field(0.01, ge=0, lt=1, description="drop probability on the input")
    )
    image_dropout: Literal["none", "spatial", "cutout", "maxpool"] = Field(
        "none", description="dropout on images or feature maps, which take dropout_rate"
    )
    cutout_size: Annotated[int | None, Needs("cutout", lambda s: s.image_dropout == "cutout")] = Field(
        None, ge=2, description="the side of cutout's square, in pixels (default: a fifth of the image's)"
    )
    noisy_acting: bool = Field(False, description="keep dropout on when acting in training")
    noisy_targets: bool = Field(False, description="keep dropout on in the targets")
    kl_weight: Annotated[float, KL_TERM] = Field(
        1e-4, ge=0, description="weight of variational dropout's KL term in the loss"
    )
    adaptive_strength: Annotated[float, ADAPTIVE] = Field(
        0.006, ge=0, description="weight of adaptive dropout's KL term, as a share of the loss"
    )
    adaptive_decay: Annotated[float, ADAPTIVE] = Field(
        0.004, ge=0, description="weight of its first layer's squared weights, likewise"
    )
    concrete_decay: Annotated[float, CONCRETE] = Field(
        1e-6, ge=0, description="weight of Concrete dropout's weight penalty"
    )
    concrete_entropy: Annotated[float, CONCRETE] = Field(
        1e-5, ge=0, description="weight of Concrete dropout's entropy term"
    )


class UpdateSettings(Options):
    """How a network is trained from its replay."""

    learning_starts: int = Field(1_000, ge=0, description="steps before the first update")
    train_every: int = Field(1, ge=1, description="steps between updates")
    gradient_steps: int = Field(1, ge=1, le=10_000, description="updates made every train_every steps")
    sync_every: int = Field(
        100, ge=1, le=1_000, description="steps between refreshes of the acting network on Gymnasium"
    )
    optimizer: Annotated[Component, BuiltIn(("adam", "radam", "rmsprop", "rmsprop-atari"))] = Field(
        "adam",
        description="Adam, RAdam, centred RMSProp with MinAtar's or Atari's ε, or one such as optax:adamw",
    )
    anneal: bool = Field(False, description="decay the learning rate linearly to 0")
    warmup_fraction: float = Field(
        0.0, ge=0, le=1, description="share of the steps over which the learning rate rises from 0"
    )
    anchor_weight: float = Field(
        0.0, ge=0, description="how firmly the preferences of init_from's policy are held at first"
    )
    max_grad_norm: float = Field(0.0, ge=0, description="clip the gradient's global norm to this, unless 0")
    weight_decay: float = Field(
        0.0, ge=0, description="each update shrinks the weights by this times the learning rate"
    )
    svrg_steps: int = Field(
        0, ge=0, le=256, description="SVRG steps in each update, one on each part of its batch"
    )
    svrg_rate: Annotated[float, Needs("svrg", lambda s: s.svrg_steps)] = Field(
        1e-3, gt=0, description="the learning rate of those steps"
    )
    loss: Annotated[Literal["squared", "huber"], SCALAR] = Field(
        "squared", description="the loss on the TD error"
    )
    clip_rewards: bool = Field(False, description="learn from rewards clipped to ±1; returns stay unclipped")

    target_rule: Annotated[Component, BuiltIn(("max", "double"))] = Field(
        "max", description="how the next state is valued, or module:name"
    )
    munchausen_weight: Annotated[float, MUNCHAUSEN, Static()] = Field(
        0.9, ge=0, lt=1, description="α, the weight of the log-policy in the reward"
    )
    munchausen_temperature: Annotated[float, MUNCHAUSEN, Static()] = Field(
        0.03, gt=0, description="τ of the softmax policy, in rewards"
    )
    target_every: Annotated[int, REPLAY] = Field(
        1, ge=1, description="steps between updates of the target network"
    )
    target_rate: Annotated[float, REPLAY] = Field(
        0.01, gt=0, le=1, description="τ of those updates (Polyak averaging); 1 makes a hard copy"
    )
    snapshots: int = Field(1, ge=1, le=100, description="target networks that are averaged")
    n_step: int = Field(1, ge=1, le=1_000, description="rewards summed before bootstrapping")
    consistent: Annotated[bool, PLAIN_VALUES] = Field(
        False, description="value an action that leaves the observation as it is as if it were repeated"
    )
    cut_returns: bool = Field(False, description="end an n-step return before an action that was not greedy")
    tightening: float = Field(0.0, ge=0, description="λ, the weight of the bounds from neighbouring steps")
    tightening_steps: Annotated[int, Needs("tightening", lambda s: s.tightening)] = Field(
        4, ge=1, le=100, description="neighbours on each side that give bounds"
    )

    batch_size: int = Field(64, ge=1, le=65_536, description="transitions per update")
    replay: bool = Field(True, description="if off, fit only the latest train_every steps, in epochs")
    td_lambda: Annotated[float, Needs("pqn", lambda s: not s.replay)] = Field(
        0.95, ge=0, le=1, description="λ of the Q(λ) returns that are fitted without a replay"
    )
    buffer_size: Annotated[int, REPLAY] = Field(
        100_000, ge=2, le=10**9, description="observations kept in replay"
    )
    priority_exponent: float = Field(
        0.0, ge=0, le=1, description="replay in proportion to errors to this power"
    )
    priority_correction: Annotated[float, Needs("prioritized replay", lambda s: s.priority_exponent)] = Field(
        0.4, ge=0, le=1, description="β at the start; it rises to 1"
    )

    sequence_length: Annotated[int, RECURRENT] = Field(
        32,
        ge=1,
        le=1_000,
        description="consecutive transitions of a batch that a recurrent network is fitted to",
    )
    burn_in: Annotated[int, RECURRENT] = Field(
        8, ge=0, le=1_000, description="steps that a recurrent network sees before them"
    )

    exploration_hold: int = Field(
        1, ge=1, le=2**20, description="the most steps that a random action is repeated: 1, 2, 4, ..."
    )
    novelty_bonus: Annotated[float, UNBOUNDED] = Field(
        0.0, ge=0, description="the bonus for a new observation until a reward is found, in step costs"
    )
    count_bonus: float = Field(
        0.0, ge=0, description="the exploration bonus of an action that was tried once"
    )


class ImitationSettings(Options):
    """What to start from. `plan` turns it into transitions, and leaves only its name here."""

    teacher: Annotated[str | Callable[..., Any] | None, PlainSerializer(_stored_source)] = Field(
        None, description="a rule to start from, as module:function"
    )
    teacher_steps: Annotated[int, Needs("a teacher", lambda s: s.teacher)] = Field(
        5_000, ge=1, le=10**6, description="steps that the teacher plays before training, once for all seeds"
    )
    demonstrations: Annotated[Any, PlainSerializer(_stored_source)] = Field(
        None, description="logged episodes to start from: a .csv or .npz file, or a Minari dataset"
    )
    imitation_margin: Annotated[float, IMITATION] = Field(
        0.5,
        ge=0,
        description="how much more a demonstrated action should be worth than the others, in rewards",
    )
    imitation_fraction: Annotated[float, IMITATION] = Field(
        0.5, gt=0, le=1, description="share of the steps over which the weight of demonstrations falls"
    )


class NetworkSettings(DropoutSettings, ArchitectureSettings):
    """What the built-in networks read."""


class DeepSettings(ImitationSettings, UpdateSettings, NetworkSettings):
    """What tables ignore."""


def _marks(model: type[Options], kind: type) -> dict[str, Any]:
    return {name: x for name, field in model.model_fields.items() for x in field.metadata if type(x) is kind}


COMPONENTS = {name: mark.names for name, mark in _marks(DeepSettings, BuiltIn).items()}
KWARGS = tuple(name for name, x in TaskSettings.model_fields.items() if get_origin(x.annotation) is dict)


class Settings(EvaluationSettings, DeepSettings, ActionSettings, TaskSettings, LearningSettings):
    """How one method trains on one environment. The defaults are those of `dqn`."""

    @property
    def is_tabular(self) -> bool:
        return self.learner != "dqn"

    @property
    def takes_rates(self) -> bool:
        return self.dropout not in ("none", "adaptive")

    @property
    def has_inner_layer(self) -> bool:
        """Whether there is a layer for `dropout_rate` to act on. A custom network is assumed to have one."""
        return (
            len(self.hidden) > 1 or self.convolutions != "none" or self.network != "mlp" or self.gru_size > 0
        )

    @property
    def burn_in_steps(self) -> int:
        return self.burn_in if self.gru_size else 0

    @property
    def needs_images(self) -> bool:
        return self.convolutions != "none" or self.pooling or self.image_dropout != "none"

    def with_plain_head(self) -> Self:
        return self.model_copy(update={"distribution": "none", "ensemble_size": 1, "munchausen": False})

    def uses(self, name: str) -> bool:
        """Whether this setting has any effect."""
        return name not in NEEDS or bool(NEEDS[name].holds(self))

    def values(self, group: type[Options]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in group.model_fields}

    @field_validator(*COMPONENTS)
    @classmethod
    def _is_component(cls, choice: Any, about: ValidationInfo) -> Any:
        setting = str(about.field_name)
        if isinstance(choice, str):
            if ":" not in choice and choice not in COMPONENTS[setting]:
                raise unknown(setting, choice, COMPONENTS[setting])
        elif getattr(choice, "setting", "optimizer") != setting:  # an optimizer is a plain function
            name = _stored_name(choice).rpartition(":")[2]
            raise InputError(f"{name} is no {setting}: it must subclass steadyq's class for that")
        return choice

    def checked(self) -> Self:
        """Refuse a combination of values that cannot train."""
        first_update = (self.learning_starts // self.train_every + 1) * self.train_every
        highest_rate = max(self.dropout_rate, self.input_dropout_rate)
        noisy = (self.dropout != "none" and highest_rate) or self.image_dropout != "none"
        if self.steps < first_update:
            raise InputError(
                f"nothing would be learned in steps={self.steps}: with learning_starts={self.learning_starts}"
                f" and train_every={self.train_every}, the first update comes at step {first_update}"
            )
        if self.stop_when_solved and self.solved_at is None:
            raise InputError("stop_when_solved needs solved_at: the environment has no reward_threshold")
        if self.steps <= self.num_envs > 1:
            raise InputError(f"steps={self.steps} counts all copies, so it must be above num_envs")
        if self.replay and self.target_every > self.steps:
            raise InputError(
                f"the target network would never be updated: target_every={self.target_every} is above steps"
            )
        if self.dropout in VARIATIONAL and highest_rate >= 0.5:
            raise InputError("variational dropout needs rates below 0.5: its KL term holds only for α < 1")
        if self.dropout != "none" and highest_rate and not (self.input_dropout_rate or self.has_inner_layer):
            raise InputError(
                "with one hidden layer, dropout can only be on the input: give input_dropout_rate"
            )
        if (self.noisy_acting or self.noisy_targets) and not noisy:
            raise InputError("noise in acting or in targets needs dropout at a rate above 0")
        if self.needs_images and self.convolutions == "none":
            raise InputError(
                "spatial, cutout, maxpool and pooling need convolutions, and so observations that are images"
            )
        if self.image_dropout == "maxpool" and not self.pooling:
            raise InputError("max-pooling dropout needs pooling")
        if self.network != "mlp" and self.convolutions != "none":
            raise InputError("your own network reads flat features, so convolutions must be none")
        if self.exploration_hold.bit_count() > 1:
            raise InputError("exploration_hold must be a power of two")
        if self.tightening and not self.gamma:
            raise InputError("tightening needs gamma above 0: its upper bounds divide by it")
        if self.svrg_steps and self.batch_size % self.svrg_steps:
            raise InputError(f"svrg_steps={self.svrg_steps} must divide batch_size={self.batch_size}")
        if not self.replay and self.batch_size > max(self.train_every, self.num_envs):
            raise InputError(
                f"without a replay, batch_size={self.batch_size} must fit in train_every={self.train_every}"
            )
        check_combination(self)
        return self


FLOATS = {name for name, x in Settings.model_fields.items() if x.annotation is float}
TRACED = FLOATS - _marks(Settings, Static).keys()
NEEDS: dict[str, Needs] = dict.fromkeys(DeepSettings.model_fields, NETWORK) | _marks(Settings, Needs)
