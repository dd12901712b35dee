"""The search space, the sampler that proposes trials, and the objectives that score them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from steadyq.analysis.statistics import iqm
from steadyq.config.settings import EvaluationSettings, Settings, TaskSettings
from steadyq.errors import InputError, located, unknown

Space = dict[str, dict[str, list[Any]]]  # by setting: {"range": [low, high]} or {"choices": [...]}
Trial = tuple[Mapping[str, Any], float]
RANDOM_TRIALS, ATTEMPTS = 5, 100
OBJECTIVES: dict[str, Callable[[np.ndarray], Any]] = {
    "weak-half": lambda scores: np.sort(scores)[: math.ceil(len(scores) / 2)].mean(),
    "worst": np.min,
    "iqm": iqm,
    "mean": np.mean,
}


def default_space(settings: Settings, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The default search space: ranges around the method's own values."""
    rate, every = settings.learning_rate, settings.target_every
    hard = settings.target_rate == 1
    space = {
        "learning_rate": (rate / 5, min(rate * 5, 1.0)),
        "exploration_fraction": settings.exploration_fraction and (0.05, 0.5),
        "target_rate": not hard and (settings.target_rate / 5, min(settings.target_rate * 10, 1.0)),
        "target_every": hard and (max(every // 5, 1), min(every * 5, settings.steps)),
        "td_lambda": (0.5, 1.0),
        "dropout_rate": (0.001, 0.3),
    }
    return {name: span for name, span in space.items() if span and name not in fixed and settings.uses(name)}


def read_space(given: Mapping[str, Any]) -> Space:
    """A tuple of two numbers or "LOW..HIGH" is a range. A list or "A,B,C" has the choices."""
    space: Space = {}
    for name, span in given.items():
        if name not in Settings.model_fields:
            raise unknown("setting", name, Settings.model_fields)
        with located(f"space.{name}"):
            if name in {"steps", *TaskSettings.model_fields, *EvaluationSettings.model_fields}:
                raise InputError("it changes the task or its scoring, so trials could not be compared")
            if isinstance(span, str):
                span = tuple(span.split("..")) if ".." in span else span.split(",")
            if not isinstance(span, list | tuple) or len(span) < 2:
                raise InputError("must be a range such as 0.001..0.1, or choices such as 1,3,5")
            values = [Settings.as_stored({name: value})[name] for value in span]
            numbers = all(type(value) in (int, float) for value in values)
            if isinstance(span, tuple) and not (numbers and len(values) == 2 and values[0] < values[1]):
                raise InputError("a range is a lower and a higher number; give choices as a list")
        space[name] = {"range" if isinstance(span, tuple) else "choices": values}
    if not space:
        raise InputError("there is nothing to tune; name settings in space")
    return space


def proposals(space: Space, trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    """Yield the TPE sampler's proposal, then random ones as fallbacks. They depend only on `trials`."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {name: _distribution(span) for name, span in space.items()}
    sampler = optuna.samplers.TPESampler(seed=len(trials), n_startup_trials=RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for values, objective in trials:
        with suppress(ValueError):  # the untuned settings may lie outside the space
            params = {name: _parameter(span, values[name]) for name, span in space.items()}
            trial = optuna.trial.create_trial(params=params, distributions=distributions, value=objective)
            study.add_trial(trial)
    for attempt in range(ATTEMPTS):
        asked = {name: _value(space[name], x) for name, x in study.ask(distributions).params.items()}
        if all(asked != values for values, _ in trials):
            yield asked
        study.sampler = optuna.samplers.RandomSampler(seed=ATTEMPTS * len(trials) + attempt)


def _distribution(span: Mapping[str, list[Any]]) -> BaseDistribution:
    if "choices" in span:  # by index, since Optuna takes no lists as values
        return CategoricalDistribution(range(len(span["choices"])))
    low, high = span["range"]
    kind = IntDistribution if isinstance(low, int) else FloatDistribution
    return kind(low, high, log=0 < 10 * low <= high)


def _parameter(span: Mapping[str, list[Any]], value: Any) -> Any:
    return span["choices"].index(value) if "choices" in span else value


def _value(span: Mapping[str, list[Any]], drawn: Any) -> Any:
    """Convert Optuna's parameter to a setting. Floats are rounded to three digits, within the range."""
    if "choices" in span:
        return span["choices"][drawn]
    return sorted([*span["range"], float(f"{drawn:.3g}") if isinstance(drawn, float) else drawn])[1]
