"""Groups of typed options, and those that belong to a whole study rather than to one method."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

from steadyq.config.seeds import FIRST_AUTO_SEEDS, MAX_SEEDS
from steadyq.errors import InputError, shortened, unknown

MAX_METHODS, MAX_ENVS = 200, 100  # in one report


class Options(BaseModel):
    """Each field with a description is a Python keyword and a flag. Mistakes are reported in one line."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise cls._explain(error.errors()[0]) from None

    @classmethod
    def as_stored(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Check each value on its own, and convert it to JSON types."""
        stored = {}
        for name, value in values.items():
            field = cls.model_fields[name]
            kind = TypeAdapter[Any](cast(Any, Annotated)[field.annotation, field])
            try:
                stored[name] = kind.dump_python(kind.validate_python(value), mode="json")
            except ValidationError as error:
                raise cls._explain({**error.errors()[0], "loc": [name]}) from None
        return stored

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> InputError:
        if problem["type"] == "value_error":
            return InputError(str(problem["ctx"]["error"]))
        name, value = problem["loc"][0], problem["input"]
        if name not in cls.model_fields:
            return unknown("setting", name, cls.model_fields)
        annotation = cls.model_fields[name].annotation
        if get_origin(annotation) is Literal:
            return unknown(name, str(value), get_args(annotation))
        if problem["type"] == "invalid-json-value":
            return InputError(
                f"{name} holds a {type(value).__name__}, but it is stored with the results, so it takes only "
                "numbers, text, lists and dicts; give the environment as a function instead, "
                "as in steadyq.train(lambda: MyEnv(data)) or module:function"
            )
        return InputError(
            f"{name}={shortened(repr(value), 100)}: {problem['msg'].replace('Input should', 'must', 1)}"
        )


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
    look: int = Field(
        1, ge=1, le=1_000, description="how often verdicts were drawn as seeds were added, this time included"
    )
    max_seeds: int | None = Field(
        None, ge=FIRST_AUTO_SEEDS, le=MAX_SEEDS, description="where seeds=auto stops adding (default: 50)"
    )

    @property
    def next_look(self) -> int:
        return self.look + (1 if self.max_seeds is None else 2)


class Search(Options):
    """How `tune` spends its runs."""

    trials: int = Field(20, ge=2, le=MAX_METHODS, description="settings to try, the untuned ones included")
    confirm: int = Field(
        20, ge=1, le=100_000, description="fresh seeds for comparing the winner with the untuned method"
    )
    objective: Literal["weak-half", "worst", "iqm", "mean"] = Field(
        "weak-half",
        description="what is maximised of a trial's seeds; weak-half is the mean of the lower half",
    )


class SweepPoint(Options):
    """One combination of swept values, and the labels of what was swept."""

    env: str
    method: str
    values: dict[str, JsonValue]


def labelled(name: str, values: Mapping[str, Any]) -> str:
    """The label of one point of a sweep."""
    listed = ", ".join(f"{setting.removeprefix('env_kwargs.')}={x}" for setting, x in values.items())
    return f"{name} ({listed})" if values else name


class Execution(Options):
    """Where a study runs, and how it reports progress. None of it changes its results on the CPU."""

    max_memory: float | None = Field(
        None, gt=0, description="GB for all runs together (default: what is free)"
    )
    max_disk: float = Field(
        1.0, ge=0, description="GB of finished runs' replays to keep, with which `resume --steps` goes on"
    )
    ray: str | None = Field(
        None, min_length=1, description="a Ray cluster as HOST:PORT or auto, or local to start one"
    )
    tensorboard: bool = Field(False, description="write live curves into the run folder")
    callback: Callable[[dict[str, Any]], object] | None = None  # without a description there is no flag


def split_options(given: Mapping[str, Any], *models: type[Options]) -> list[dict[str, Any]]:
    """Split keyword arguments by the model that each belongs to."""
    known = [name for model in models for name in model.model_fields]
    if unexpected := given.keys() - known:
        raise unknown("setting", min(unexpected), [*known, "seeds", "out"])
    return [{name: x for name, x in given.items() if name in model.model_fields} for model in models]
