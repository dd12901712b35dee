"""A Gymnasium environment, in the agent's terms: numbered actions, checked arrays and masks."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from steadyq.envs.spaces import Interface, Observation
from steadyq.errors import InputError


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
        self._actions = self.interface.action_table()
        limits = (
            layer._max_episode_steps for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)
        )
        self.max_episode_steps = min(limits, default=None)

    def reset(self, seed: int | None = None) -> Observation:
        return self._read(*self._reset(seed), last=False)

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
        return Step(self._read(observation, info, last), reward, bool(terminated), last, info)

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

    def _read(self, observation: Any, info: dict[str, Any], last: bool) -> Observation:
        mask = self._mask_method() if self._mask_method else info.get("action_mask")
        if mask is None and self.interface.masked and last:
            mask = np.ones(self.interface.actions)  # nobody acts on a final observation
        if (mask is not None) != self.interface.masked:
            raise InputError('info["action_mask"] must come from reset and from every step, or from neither')
        self.latest = observation, mask  # as the environment gave them
        read = self.interface.read(observation, mask)
        if mask is not None and not last and not read.mask.any():
            raise InputError("the action mask allows no action, yet the episode goes on")
        return read


def layers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
