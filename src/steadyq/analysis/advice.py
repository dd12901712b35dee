"""Each trouble in words, with the command to run next."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from steadyq.analysis.context import Context, Launch
from steadyq.analysis.questions import seeds_needed
from steadyq.analysis.scores import split
from steadyq.config.methods import DEFAULT_METHOD
from steadyq.config.settings import ActionSettings, EvaluationSettings, ImitationSettings, TaskSettings

TROUBLES = {
    "no-reward": (
        "Never saw a reward",
        "On some or all seeds, nothing in training paid better, so there was nothing to learn. "
        "If longer exploration does not find the reward, start from a rule with --teacher.",
    ),
    "random": (
        "No better than random",
        "If it stays so, check that the observation shows what the reward depends on.",
    ),
    "rising": ("Still rising", "The run ended while its return was improving."),
    "unsolved": ("Not solved yet", "It has learned something, and shows no other trouble."),
    "uneven": ("Some seeds are far behind", "They gained less than half as much as the best one."),
    "collapsed": (
        "Collapsed after a peak",
        "Some seeds lost over half of what they had gained, and only the final policy is kept.",
    ),
    "overfits-replay": (
        "Overfits its replay",
        "Its loss is much higher on new steps than on those that it has fitted, so it learns their noise.",
    ),
    "overfits-conditions": (
        "Overfits its training conditions",
        "It earns much less when held out than in training. Unless the held-out task is harder, "
        "vary the training conditions more. A trace shows where it goes wrong.",
    ),
    "memory": (
        "Seems to need memory",
        "Earlier steps help to predict what happens next, so the observation hides something. "
        "If the last few steps would show it, --history 4 is faster than recurrent.",
    ),
    "few-episodes": (
        "Too few episodes to tell",
        "The returns are so noisy that these episodes do not show whether it beats random play.",
    ),
    "slow-steps": (
        "The environment's steps are the bottleneck",
        "Training mostly waits for them. With more cores than seeds, --num-envs spreads them over the cores.",
    ),
    "undecided": ("No verdict yet", "More seeds would probably settle which is better."),
}
# More updates alone would fit more of a noisy task's noise (docs/benchmarks.md).
FEWEST_STEPS = {"train_every": 1, "adaptive_strength": 0.02, "adaptive_decay": 0.013}
MOST_ADVISED_SEEDS = 100
MOST_NAMED = 5  # methods; summary.csv has the diagnoses of each
OF_THE_TASK = {"steps", "gamma"}.union(
    *(group.model_fields for group in (TaskSettings, ActionSettings, EvaluationSettings, ImitationSettings))
)


class Advice(NamedTuple):
    title: str
    methods: str
    explanation: str
    command: str  # for one of the methods; empty if there is none to run


def advise(summary: pd.DataFrame, context: Context, folder: str = "DIR") -> dict[str, list[Advice]]:
    """By environment. Methods with the same trouble share one piece of advice."""
    envs, advice = split(summary, "env"), {}
    for env, rows in envs.items():
        troubles = {row["method"]: _troubles(row, context) for row in rows.to_dict("records")}
        launches = {method: x for (name, method), x in context.launches.items() if name == env}
        defaults = [method for method, launch in launches.items() if _is_default(launch)]
        advice[env] = list[Advice]()
        for trouble, (title, explanation) in TROUBLES.items():
            methods, words = [method for method, own in troubles.items() if trouble in own], []
            if method := next((x for x in [*defaults, *launches] if x in methods), None):
                chosen = [method] * (len(rows) > 1) + ["--trained-on", env] * (len(envs) > 1)
                longest = max(each.get("steps", 0) for each in context.settings.values())
                commands = Commands(launches[method], context.settings[env, method], folder, chosen, longest)
                words = commands.remedy(trouble)
                if defaults and words == commands.with_method(DEFAULT_METHOD):
                    words = []  # the study has that already
            if methods:
                advice[env].append(
                    Advice(title, _listed(methods), explanation, shlex.join(words and ["steadyq", *words]))
                )
    return advice


def _listed(methods: list[str]) -> str:
    others = len(methods) - MOST_NAMED
    return ", ".join(methods[:MOST_NAMED]) + (f" and {others} more" if others > 0 else "")


def _is_default(launch: Launch) -> bool:
    return launch.method == DEFAULT_METHOD and launch.given.keys() <= OF_THE_TASK


def _troubles(row: Mapping[Any, Any], context: Context) -> list[str]:
    launch = context.launches.get((row["env"], row["method"]))
    undecided = (
        launch and launch.has_folder and not context.partial and 0 < seeds_needed(row) <= MOST_ADVISED_SEEDS
    )
    return row["diagnoses"].split() + ["undecided"] * bool(undecided)


@dataclass(frozen=True)
class Commands:
    launch: Launch
    settings: Mapping[str, Any]
    folder: str
    chosen: list[str]  # the arguments that pick its policy from the folder
    longest: int  # the steps of the study's longest run

    def remedy(self, trouble: str) -> list[str]:
        settings, steps = self.settings, self.settings["steps"]
        match trouble:
            case "no-reward" | "random" | "collapsed" if not _is_default(self.launch):
                return self.with_method(DEFAULT_METHOD)
            case "no-reward":  # a continued run would explore less than a new one
                return self._again(steps=4 * steps)
            case "random" | "unsolved" | "uneven" | "rising":
                factor = 2 if trouble == "rising" else 4
                longer = self._on_folder("resume", "--steps", str(factor * self.longest))
                return longer if self.launch.has_folder else self._again(steps=factor * steps)
            case "collapsed":
                return self._again(learning_rate=float(f"{settings['learning_rate'] / 3:.1g}"))
            case "overfits-replay" if settings["convolutions"] != "none":
                return self._again(train_every=2 * settings["train_every"])
            case "overfits-replay" if settings["dropout"] == "adaptive":
                return self._again(adaptive_strength=4 * settings["adaptive_strength"] or 0.006)
            case "overfits-replay":
                return self.with_method(DEFAULT_METHOD)
            case "memory":
                return self.with_method(f"{DEFAULT_METHOD}+recurrent")
            case "overfits-conditions":
                return self._on_folder("evaluate", *self.chosen, "--trace", "steps.csv")
            case "few-episodes" if self.launch.has_folder:
                return self._on_folder("evaluate", *self.chosen, "--baseline", "random", "--episodes", "1000")
            case "few-episodes":
                return self._again(eval_episodes=max(100, 10 * (settings["eval_episodes"] or 0)))
            case "slow-steps" if self.launch.evaluation_steps > steps / 2:
                return self._again(eval_every=max(steps // 4, 2 * (settings["eval_every"] or 0)), bias=False)
            case "slow-steps" if settings["dropout"] == "adaptive" and settings["train_every"] > 1:
                return self._again(**FEWEST_STEPS)
            case "slow-steps" if settings["learner"] == "dqn":  # more updates make more of each step
                return self._again(gradient_steps=4 * settings["gradient_steps"])
            case "slow-steps":
                return self._again(num_envs=4 * settings["num_envs"])
        return self._on_folder("resume", "--seeds", "auto", "--max-seeds", str(MOST_ADVISED_SEEDS))

    def _on_folder(self, command: str, *options: str) -> list[str]:
        return [command, self.folder, *options, *([] if self.launch.env else ["--env", "ENV"])]

    def _again(self, **changes: Any) -> list[str]:
        return self._train(self.launch.method, {**self.launch.given, **changes})

    def with_method(self, method: str) -> list[str]:
        return self._train(method, {name: x for name, x in self.launch.given.items() if name in OF_THE_TASK})

    def _train(self, method: str, settings: Mapping[str, Any]) -> list[str]:
        return ["train", self.launch.env or "ENV", method, *_flags(settings)]


def _flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, dict | list):
            items = [json.dumps(value, ensure_ascii=False)] if isinstance(value, dict) else map(str, value)
            yield from (f"--{flag}", *items) if value else ()
        elif value is not None:
            yield from (f"--{flag}={value}",) if str(value).startswith("-") else (f"--{flag}", str(value))
