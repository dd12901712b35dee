"""What one run records: its episodes and its evaluations. Reading them needs no JAX."""

import json
import math
from collections.abc import Mapping
from itertools import takewhile
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

KINDS = ("train", "eval", "test")
KIND, STEP, TOTAL, LENGTH, CUT = range(5)  # the columns of the episodes
FIELDS = [("kind", "U5"), ("step", int), ("total", float), ("length", int), ("cut", bool)]
EPISODE_BYTES = 5 * 8
WEIGHTS = "weights."  # their prefix, in the checkpoint of a run that goes on from them alone
REFERENCES = "start_return", "random_return", "random_return_se"  # measured once, and repeated in each row


class Evaluation(NamedTuple):
    returns: Any
    lengths: Any  # 0 for an episode that was not played
    cut: Any  # whether each was stopped before it ended
    steps: Any  # all that were taken, those past the time limit included
    metrics: dict[str, Any]


class History:
    """Episodes are stored as rows of arrays, since a task of one-step episodes has millions."""

    def __init__(self, num_envs: int = 1):
        self.metrics: list[dict[str, float]] = []
        self.step = 0
        self.offset = 0  # the step at which the run last went on from its weights alone
        self._reward_range = np.array([np.nan, np.nan])  # of the steps of training
        self._longest = [0, 0]  # of the episodes that ended in training, and in evaluation
        self._blocks = [np.zeros((0, 5))]
        self._unfinished: np.ndarray = np.zeros((2, num_envs))  # each current episode's return and length

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> History:
        history = cls()
        history.metrics = json.loads(arrays["history.metrics"].tobytes())
        history.step, history._unfinished = arrays["history.step"].item(), arrays["history.unfinished"]
        history._add(arrays["history.episodes"])
        if "history.offset" in arrays:  # format 1 has neither
            history.offset, history._reward_range = arrays["history.offset"].item(), arrays["history.rewards"]
        return history

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "history.metrics": np.frombuffer(json.dumps(self.metrics).encode(), np.uint8),
            "history.episodes": np.concatenate(self._blocks),
            "history.step": np.array([self.step]),
            "history.offset": np.array([self.offset]),
            "history.rewards": self._reward_range,
            "history.unfinished": np.ascontiguousarray(self._unfinished),
        }

    @property
    def episodes(self) -> np.recarray:
        rows = np.concatenate(self._blocks)
        kind, step, total, length, cut = rows[rows[:, STEP].argsort(kind="stable")].T
        return np.rec.fromarrays([np.array(KINDS)[kind.astype(int)], step, total, length, cut], FIELDS)

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in self.to_arrays().values())

    @property
    def longest_episode(self) -> int:
        """The length of the longest training episode that ended. Until one has, evaluation episodes count."""
        return self._longest[0] or self._longest[1]

    @property
    def evaluated_step(self) -> int:
        return int(self.metrics[-1]["step"]) if self.metrics else 0

    @property
    def solved(self) -> bool:
        """Whether `stop_when_solved` has ended the run."""
        return bool(self.metrics and self.metrics[-1].get("solved"))

    def drop_unfinished_episodes(self) -> None:
        self._unfinished = np.zeros_like(self._unfinished)

    def reopen(self, from_weights: bool) -> None:
        """Prepare a finished run for more steps.

        It may have ended within a step of all its environments. The rest of that step was taken but not
        recorded, so the returns of those episodes are unknown.
        """
        if recorded := self.step % self._unfinished.shape[1]:
            self._unfinished = self._unfinished.copy()
            self._unfinished[0, recorded:] = np.nan
            self.step += self._unfinished.shape[1] - recorded
        self._blocks[1:] = [kept for x in self._blocks if len(kept := x[x[:, KIND] != KINDS.index("test")])]
        if from_weights:
            self.offset = self.step
            self.drop_unfinished_episodes()

    def add_steps(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Record consecutive training steps. Step i is from environment i modulo their number."""
        num_envs, ends = self._unfinished.shape[1], np.flatnonzero(dones)
        # Number the episodes: first the unfinished one of each environment, then one after each end.
        started = np.zeros((-(-len(rewards) // num_envs) + 1, num_envs), int)
        started[0], started[1:].flat[ends] = np.arange(num_envs), num_envs + np.arange(len(ends))
        episodes = np.maximum.accumulate(started)
        of_step, count = episodes.ravel()[: len(rewards)], num_envs + len(ends)

        sums = np.array([np.bincount(of_step, rewards, count), np.bincount(of_step, None, count)], float)
        sums[:, :num_envs] += self._unfinished
        totals, lengths = sums[:, of_step[ends]]
        self._add(_rows("train", self.step + ends + 1, totals, lengths, 0)[~np.isnan(totals)])
        low, high = self._reward_range
        self._reward_range = np.array([np.fmin(low, rewards.min()), np.fmax(high, rewards.max())])
        self.step, self._unfinished = self.step + len(rewards), sums[:, episodes[-1]]

    def add_evaluation(self, step: int, evaluation: Evaluation) -> None:
        """Record the evaluation that was due at `step`, which may be before the latest step."""
        trained, returns = self._train_returns(self.evaluated_step, step), _played(evaluation)[0]
        measured = {name: float(value) for name, value in evaluation.metrics.items()}
        unit, previous = measured.pop("loss_unit", 1), self.metrics[-1] if self.metrics else {}
        measured |= {name: measured[name] * unit**2 for name in measured.keys() & {"loss", "recent_loss"}}
        self.metrics.append(
            {
                "step": step,
                "eval_return": returns.mean(),
                "train_return": fmean(trained) if len(trained) else math.nan,
                **measured,
                "eval_return_sd": returns.std(ddof=1) if len(returns) > 1 else math.nan,
                "eval_episodes": len(returns),
                "eval_steps": 0,
                "diverged": not math.isfinite(measured["loss"] + measured["q_mean"]),
                **dict(zip(["reward_min", "reward_max"], self._reward_range.tolist(), strict=True)),
                **{name: previous[name] for name in REFERENCES if name in previous},
            }
        )
        self._add_played("eval", evaluation)

    def add_references(self, start: Evaluation, random: Evaluation) -> None:
        """Record the returns of the policy that training started from, and of random play."""
        started, returns = self.count_steps(start), self.count_steps(random)
        error = returns.std(ddof=1) / math.sqrt(len(returns)) if len(returns) > 1 else math.nan
        self.metrics[-1] |= zip(REFERENCES, (started.mean(), returns.mean(), error), strict=True)

    def count_steps(self, evaluation: Evaluation) -> np.ndarray:
        """For episodes that are not recorded one by one. Returns their returns."""
        self.metrics[-1]["eval_steps"] += int(evaluation.steps)
        return _played(evaluation)[0]

    def add_test(self, evaluation: Evaluation) -> None:
        """Record fresh episodes of the final policy, which give its unbiased score."""
        self._add_played("test", evaluation)

    def _add_played(self, kind: str, evaluation: Evaluation) -> None:
        row, (returns, lengths, cut) = self.metrics[-1], _played(evaluation)
        row["eval_steps"] += int(evaluation.steps)
        if cut.any():
            row["eval_cut"] = row.get("eval_cut", 0) + int(cut.sum())
            row["eval_cut_at"] = int(lengths[cut].max())
        self._add(_rows(kind, row["step"], returns, lengths, cut))

    def _add(self, rows: np.ndarray) -> None:
        if len(rows):
            self._blocks.append(rows)
            for evaluated, longest in enumerate(self._longest):
                ended = (rows[:, CUT] == 0) & ((rows[:, KIND] > 0) == evaluated)
                self._longest[evaluated] = int(rows[ended, LENGTH].max(initial=longest))

    def _train_returns(self, after: int, until: int) -> np.ndarray:
        recent = takewhile(lambda rows: rows[-1, KIND] or rows[-1, STEP] > after, reversed(self._blocks[1:]))
        kind, step, total, *_ = np.concatenate([self._blocks[0], *recent]).T
        return total[(kind == 0) & (after < step) & (step <= until)]


class Run(NamedTuple):
    seed: int
    history: History
    weights: Mapping[str, Any]


def _played(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    played = evaluation.lengths > 0
    return evaluation.returns[played].astype(float), evaluation.lengths[played], evaluation.cut[played]


def _rows(kind: str, step: Any, totals: np.ndarray, lengths: np.ndarray, cut: Any) -> np.ndarray:
    rows = np.empty((len(totals), 5))
    for column, values in enumerate([KINDS.index(kind), step, totals, lengths, cut]):
        rows[:, column] = values
    return rows
