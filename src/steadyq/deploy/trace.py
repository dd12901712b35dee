"""A table of a policy's steps, which shows why it took each action."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from steadyq.agent.policy import Policy
from steadyq.envs.actions import action_table, bin_values, env_actions
from steadyq.envs.gym_env import GymEnv, OwnAction
from steadyq.envs.rules import Player
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.spreadsheets import as_text

MAX_COLUMNS = 2_000  # of one part of the observation; a larger one, such as an image, is left out


class TracedStep(NamedTuple):
    seen: Observation
    readings: list[np.ndarray]  # the parts of the observation, as the environment gave them
    q: np.ndarray
    action: np.ndarray  # the environment's own
    baseline_action: np.ndarray | None


class Trace:
    """Each episode is added to the file as it ends."""

    def __init__(self, path: Path, policy: Policy, gym_env: GymEnv, baseline: Player | None):
        self._path, self._policy, self._gym_env, self._baseline = path, policy, gym_env, baseline
        self._readers = [x for x in gym_env.reader.readers if np.prod(x.part.shape) <= MAX_COLUMNS]
        self._steps: list[TracedStep] = []

    def player(self) -> Player:
        """The policy, for one episode."""
        episode, spec, self._steps = self._policy.episode(), self._gym_env.spec, []

        def choose(seen: Observation) -> Any:
            readings = [reader.numbers(self._gym_env.latest[0]).copy() for reader in self._readers]
            action = (q := episode.legal_q(seen)).argmax(-1).tolist()
            other = _own_action(spec, self._baseline(seen)) if self._baseline else None
            self._steps.append(TracedStep(seen, readings, q, _own_action(spec, action), other))
            return action

        return choose

    def write_episode(self, number: int, rewards: Sequence[float]) -> None:
        seen, readings, q, actions, baseline_actions = zip(*self._steps, strict=True)
        columns: dict[str, Any] = {"episode": number, "step": np.arange(len(rewards))}
        for reader, values in zip(self._readers, zip(*readings, strict=True), strict=True):
            columns |= _entries(as_text(reader.part.name), values)
        columns |= _entries("action", actions) | dict(_q_columns(self._gym_env.spec, np.array(q)))
        columns |= {"uncertainty": self._uncertainty(seen, np.array(q)), "reward": rewards}
        columns |= _entries("baseline_action", baseline_actions) if self._baseline else {}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_csv(self._path, mode="a" if number else "x", header=not number, index=False)

    def _uncertainty(self, seen: Sequence[Observation], q: np.ndarray) -> Any:
        """The SD of the chosen action's Q-value, or of the last branch's."""
        sd = self._policy.known_uncertainty(jax.tree.map(lambda *steps: np.stack(steps), *seen))
        if sd is None:
            return np.nan
        return np.take_along_axis(sd, q.argmax(-1, keepdims=True), -1).reshape(len(q), -1)[:, -1]


def _own_action(spec: EnvSpec, action: Any) -> np.ndarray:
    return action.value if isinstance(action, OwnAction) else env_actions(spec, np.array([action]))[0]


def _entries(name: str, values: Sequence[Any]) -> dict[str, np.ndarray]:
    """A column for each entry, as in `observation_0`."""
    array = np.array(values)
    names = ("_".join([name, *map(str, index)]) for index in product(*map(range, array.shape[1:])))
    return dict(zip(names, array.reshape(len(array), -1).T, strict=True))


def _q_columns(spec: EnvSpec, q: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """They are named by the environment's own actions. An illegal action's cell is empty."""
    q, part = np.where(q == -np.inf, np.nan, q), spec.action
    if not spec.branched:
        for index, action in enumerate(action_table(spec)):
            yield "q_" + "_".join(f"{x:g}" for x in np.ravel(action)), q[:, index]
        return
    for branch, count in enumerate(part.counts):
        for choice in range(count):
            value = bin_values(part)[branch, choice] if part.bounds else part.starts[branch] + choice
            yield f"q_{branch}_{value:g}", q[:, branch, choice]
