"""A Gymnasium environment, in the agent's terms: numbered actions, checked arrays and masks."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from steadyq.envs.reading import read
from steadyq.envs.spaces import Interface, Observation
from steadyq.errors import InputError

HARMLESS_WRAPPERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
)


class Step(NamedTuple):
    observation: Observation
    reward: float
    terminated: bool
    last: bool
    info: dict[str, Any]


class HostEnv:
    def __init__(self, env: gym.Env):
        self.env = env
        Interface.of(env.observation_space, env.action_space)  # refuse a space before anything runs
        self._mask_method = (
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        )
        _, info = self._reset(seed=0)
        masked = self._mask_method is not None or "action_mask" in info
        self.interface = Interface.of(env.observation_space, env.action_space, masked)
        first, *others = self.interface.parts
        if first.brightest and len(first.shape) > 2 and not others:
            self.interface = replace(self.interface, parts=(replace(first, frames=_stacked_frames(env)),))
        self._actions = self.interface.action_table()
        limits = (
            layer._max_episode_steps for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)
        )
        self.max_episode_steps = min(limits, default=None)

    def reset(self, seed: int | None = None) -> Observation:
        if seed is not None:
            self.env.action_space.seed(seed)
        return self._read(*self._reset(seed))

    def step(self, action: int) -> Step:
        own = self._actions[action]
        result: Any = self.env.step(own.copy() if own.ndim else int(own))
        if len(result) != 5:
            raise InputError("step must return (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = result
        reward = np.asarray(reward, float).item() if isinstance(reward, np.ndarray) else float(reward)
        if not math.isfinite(reward):
            raise InputError(f"the reward is not a finite number: {reward}")
        last = bool(terminated or truncated)
        seen = self._read_final(observation, info, terminated) if last else self._read(observation, info)
        return Step(seen, reward, bool(terminated), last, info)

    def random_play(self, steps: int) -> Iterator[tuple[Observation, int, Step]]:
        rng, observation = np.random.default_rng(0), self.reset(seed=0)
        for _ in range(steps):
            legal = self.interface.actions if observation.mask is None else np.flatnonzero(observation.mask)
            action = int(rng.choice(legal))
            step = self.step(action)
            yield observation, action, step
            observation = self.reset() if step.last else step.observation

    def close(self) -> None:
        self.env.close()

    def _reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError("reset must return (observation, info)")
        return result

    def _read(self, observation: Any, info: dict[str, Any]) -> Observation:
        mask = self._mask_of(info)
        if (mask is not None) != self.interface.masked:
            raise InputError('info["action_mask"] must come from reset and from every step, or from neither')
        seen = read(self.interface, observation, mask)
        if mask is not None and not seen.mask.any():
            raise InputError("the action mask allows no action, yet the episode goes on")
        self.latest, self._legal = (observation, mask), seen.mask  # the first as the environment gave them
        return seen

    def _read_final(self, observation: Any, info: dict[str, Any], terminated: bool) -> Observation:
        """Nobody acts here, so a mask may be absent or empty. But a time limit is no dead end."""
        seen = read(self.interface, observation, None if terminated else self._mask_of(info))
        return seen if seen.mask is not None and seen.mask.any() else seen._replace(mask=self._legal)

    def _mask_of(self, info: dict[str, Any]) -> Any:
        return self._mask_method() if self._mask_method else info.get("action_mask")


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Many environments draw from the global generators rather than from their own."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def layers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _stacked_frames(env: gym.Env) -> int:
    """How many frames each observation holds, if the replay can rebuild them from the newest of each."""
    outermost = next((layer for layer in layers(env) if type(layer) not in HARMLESS_WRAPPERS), None)
    if type(outermost) is gym.wrappers.FrameStackObservation and outermost.padding_type == "reset":
        return outermost.stack_size
    return 1


def info_number(key: str, value: Any) -> float:
    try:
        return np.asarray(value, float).item()
    except (TypeError, ValueError):
        raise InputError(f"info[{key!r}] is not a number: {value!r:.100}") from None
