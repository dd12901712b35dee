"""The compiled environments, by id."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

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
    accepted = inspect.signature(COMPILED[env_id]).parameters
    for name in sorted(env_kwargs.keys() - accepted.keys()):
        raise unknown(f"argument of {env_id}", name, accepted)
    try:
        return COMPILED[env_id](**env_kwargs)
    except ValueError as error:
        raise InputError(f"{env_id}: {error}") from None
