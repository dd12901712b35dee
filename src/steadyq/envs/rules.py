"""A user's own rule, which plays as the baseline of `evaluate` or as a teacher."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from steadyq.envs.actions import agent_action, checked_continuous, is_legal, random_action
from steadyq.envs.gym_env import GymEnv, OwnAction
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.errors import InputError
from steadyq.imports import find

Rule = Callable[..., Any]  # from the environment's own observation, and perhaps its mask, to its own action
Player = Callable[[Observation], Any]  # gives what `GymEnv.step` takes


def find_rule(role: str, rule: str | Rule) -> Rule:
    found = find(rule) if isinstance(rule, str) else rule
    if not callable(found):
        raise InputError(f"the {role} {rule!r} is not a function")
    return found


def random_player(spec: EnvSpec, seed: int | Sequence[int] = 0) -> Player:
    rng = np.random.default_rng(seed)
    return lambda observation: random_action(spec, observation.mask, rng)


def rule_player(gym_env: GymEnv, rule: Rule, binned: bool = False) -> Player:
    """A continuous action is played as the rule gives it, unless it is `binned` as the agent's are."""
    spec, further = gym_env.spec, list(inspect.signature(rule).parameters.values())[1:2]
    arguments = 1 + any("mask" in second.name or second.default is second.empty for second in further)

    def choose(observation: Observation) -> Any:
        given, mask = gym_env.latest
        own = rule(*(given, observation.mask if mask is None else mask)[:arguments])
        if spec.action.bounds and not binned:
            return OwnAction(checked_continuous(spec.action, own).astype(spec.action.dtype))
        action = agent_action(spec, own)
        if not is_legal(observation.mask, action):
            raise InputError(f"the mask forbids its action {own}")
        return action if spec.branched else int(action)

    return choose
