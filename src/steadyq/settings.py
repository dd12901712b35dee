"""Every setting, defined once: each field is a Python keyword and a command-line flag."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from steadyq.errors import InputError, unknown

Width = Annotated[int, Field(ge=1, le=16_384)]


class Options(BaseModel):
    """A frozen group of settings whose mistakes are reported in one line."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise cls._explain(error.errors()[0]) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> InputError:
        if problem["type"] == "value_error":
            return InputError(problem["ctx"]["error"])
        name, value = problem["loc"][0], problem["input"]
        if name not in cls.model_fields:
            return unknown("setting", name, cls.model_fields)
        annotation = cls.model_fields[name].annotation
        if get_origin(annotation) is Literal:
            return unknown(name, str(value), get_args(annotation))
        return InputError(f"{name}={value!r}: {problem['msg'].replace('Input should', 'must', 1)}")


class Settings(Options):
    """How one method trains on one environment. The defaults are those of `dqn`."""

    steps: int = Field(50_000, ge=1, le=10**9, description="environment steps per seed")
    env_kwargs: dict[str, JsonValue] = Field({}, description="arguments for the environment")
    env_backend: Literal["auto", "gymnasium"] = Field(
        "auto", description="auto trains on a compiled twin where there is one"
    )

    hidden: tuple[Width, ...] = Field(
        (128, 128), min_length=1, max_length=32, description="widths of the hidden layers"
    )
    layer_norm: bool = Field(False, description="normalise each hidden layer before its ReLU")
    normalize: bool = Field(False, description="rescale observations and rewards by running statistics")
    dropout: Literal["none", "standard", "gaussian", "variational"] = Field(
        "none", description="the kind of dropout layer"
    )
    dropout_rate: float = Field(0.1, ge=0, lt=1, description="drop probability between hidden layers")
    input_dropout_rate: float = Field(0.01, ge=0, lt=1, description="drop probability on the input")
    kl_weight: float = Field(1e-4, ge=0, description="weight of variational dropout's KL term in the loss")

    gamma: float = Field(0.99, ge=0, le=1, description="discount")
    n_step: int = Field(1, ge=1, le=1_000, description="rewards summed before bootstrapping")
    loss: Literal["squared", "huber"] = Field("squared", description="the loss on the TD error")
    learning_rate: float = Field(5e-4, gt=0, description="Adam's step size")
    anneal: bool = Field(False, description="lower the learning rate in a straight line to 0")
    batch_size: int = Field(64, ge=1, le=65_536, description="transitions per update")
    buffer_size: int = Field(100_000, ge=2, le=10**9, description="observations kept in replay")
    learning_starts: int = Field(1_000, ge=0, description="steps before the first update")
    train_every: int = Field(1, ge=1, description="steps between updates")
    target_every: int = Field(1, ge=1, description="steps between moves of the target network")
    target_rate: float = Field(
        0.01, gt=0, le=1, description="how far the target network moves; 1 makes a hard copy"
    )

    epsilon_start: float = Field(1.0, ge=0, le=1, description="chance of a random action at first")
    epsilon_end: float = Field(0.05, ge=0, le=1, description="chance of a random action in the end")
    exploration_fraction: float = Field(0.2, ge=0, le=1, description="share of the steps over which ε falls")

    eval_every: int | None = Field(
        None, ge=1, description="steps between evaluations (default: 50 a run if compiled, else 10)"
    )
    eval_episodes: int = Field(10, ge=1, le=10_000, description="greedy episodes per evaluation")
    eval_env_kwargs: dict[str, JsonValue] = Field(
        {}, description="changes to env_kwargs for evaluation alone"
    )
    eval_max_steps: int = Field(
        10_000,
        ge=1,
        le=10**7,
        description="where evaluation cuts episodes if the environment has no time limit",
    )
    bias: bool = Field(True, description="measure bias, which can take steps beyond the time limit")
    info_keys: tuple[str, ...] = Field((), description="entries of info to record over evaluation episodes")

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        first_update = (self.learning_starts // self.train_every + 1) * self.train_every
        if self.steps < first_update:
            raise ValueError(
                f"nothing would be learned in steps={self.steps}: with learning_starts="
                f"{self.learning_starts} and train_every={self.train_every}, "
                f"the first update comes at step {first_update}"
            )
        if self.target_every > self.steps:
            raise ValueError(
                f"the target network would never move: target_every={self.target_every} "
                f"is above steps={self.steps}"
            )
        if self.buffer_size <= self.n_step + 1:
            raise ValueError(f"buffer_size={self.buffer_size} is too small for n_step={self.n_step}")
        if self.dropout == "variational" and max(self.dropout_rate, self.input_dropout_rate) >= 0.5:
            raise ValueError("variational dropout needs rates below 0.5: its KL term holds only for α < 1")
        return self

    def evaluation_steps(self, usual_count: int) -> list[int]:
        every = self.eval_every or max(self.steps // usual_count, 100)
        return [*range(every, self.steps, every), self.steps]


class Criteria(Options):
    """How the report scores seeds and judges differences."""

    score_window: float = Field(
        0.25, gt=0, le=1, description="a seed's score is its mean over this last share of the steps"
    )
    margin: float = Field(
        0.05, gt=0, description="a difference in return or bias matters above this share of the task's scale"
    )
    ratio_margin: float = Field(1.25, gt=1, description="a ratio of SDs or losses matters beyond this factor")
    alpha: float = Field(0.05, gt=0, lt=0.5, description="the accepted chance of a false difference")
