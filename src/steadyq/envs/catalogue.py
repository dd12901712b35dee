"""The compiled environments, by id."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError, validate_call

from steadyq.envs.base import JaxEnv
from steadyq.envs.cartpole import CartPole
from steadyq.envs.gridworld import Gridworld
from steadyq.errors import InputError, unknown

COMPILED: dict[str, Callable[..., JaxEnv]] = {
    "CartPole-v0": lambda: CartPole(200),
    "CartPole-v1": lambda: CartPole(500),
    "steadyq/Gridworld-v0": Gridworld,
}


def make(env_id: str, env_kwargs: Mapping[str, Any]) -> JaxEnv:
    if env_id not in COMPILED:
        raise unknown("environment", env_id, COMPILED)
    return COMPILED[env_id](**env_kwargs)
