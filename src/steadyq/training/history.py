"""What one run records: its episodes and its evaluations. Reading them needs no JAX."""

import json
import math
from collections.abc import Callable, Mapping
from itertools import takewhile
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

KINDS = ("train", "eval", "test")


class Episode(NamedTuple):
    kind: str
    step: int
    total: float
    length: int


class Evaluation(NamedTuple):
    returns: Any
    lengths: Any
    steps: Any  # all that were taken, overtime included
    metrics: dict[str, Any]


class History:
    def __init__(self) -> None:
        self.episodes: list[Episode] = []
        self.metrics: list[dict[str, float]] = []
        self._open = Episode("train", 0, 0.0, 0)  # the episode in progress, as of its `step`

    @classmethod
    def from_arrays(cls, read: Callable[[str], np.ndarray]) -> "History":
        history = cls()
        history.metrics = json.loads(read("history.metrics").tobytes())
        *history.episodes, history._open = (
            Episode(KINDS[int(kind)], int(step), total, int(length))
            for kind, step, total, length in read("history.episodes").tolist()
        )
        return history

    def to_arrays(self) -> dict[str, np.ndarray]:
        rows = [(KINDS.index(kind), *numbers) for kind, *numbers in [*self.episodes, self._open]]
        return {
            "history.metrics": np.frombuffer(json.dumps(self.metrics).encode(), np.uint8),
            "history.episodes": np.array(rows, np.float64),
        }

    @property
    def step(self) -> int:
        return self._open.step

    def abandon_episode(self) -> None:
        self._open = Episode("train", self.step, 0.0, 0)

    def add_steps(self, rewards: np.ndarray, last: np.ndarray) -> None:
        """Consecutive training steps, and which of them ended an episode."""
        _, step, total, length = self._open
        for stretch in np.split(rewards, np.flatnonzero(last) + 1):
            step += len(stretch)
            self.episodes.append(
                Episode("train", step, total + stretch.sum(dtype=float), length + len(stretch))
            )
            total, length = 0.0, 0
        self._open = self.episodes.pop()

    def add_evaluation(self, evaluation: Evaluation) -> None:
        step = self._open.step
        trained = [
            episode.total for episode in takewhile(lambda e: e.kind == "train", reversed(self.episodes))
        ]
        returns = np.asarray(evaluation.returns, float)
        measured = {name: float(value) for name, value in evaluation.metrics.items()}
        self.metrics.append(
            {
                "step": step,
                "eval_return": returns.mean(),
                "train_return": fmean(trained) if trained else math.nan,
                **measured,
                "eval_return_sd": returns.std(ddof=1) if len(returns) > 1 else math.nan,
                "eval_episodes": len(returns),
                "eval_steps": int(evaluation.steps),
                "diverged": not math.isfinite(measured["loss"] + measured["q_mean"]),
            }
        )
        self._add_episodes("eval", evaluation)

    def add_test(self, evaluation: Evaluation) -> None:
        """Further episodes of the final policy, which nothing else rests on."""
        self.metrics[-1]["eval_steps"] += int(evaluation.steps)
        self._add_episodes("test", evaluation)

    def _add_episodes(self, kind: str, evaluation: Evaluation) -> None:
        played = zip(evaluation.returns.tolist(), evaluation.lengths.tolist(), strict=True)
        self.episodes += (Episode(kind, self._open.step, total, length) for total, length in played)


class Run(NamedTuple):
    seed: int
    history: History
    weights: Mapping[str, Any]
