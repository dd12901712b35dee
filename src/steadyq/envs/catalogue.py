"""The environments that steadyq compiles, by id. Listing and registering them imports no JAX."""

from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import gymnasium as gym


class Entry(NamedTuple):
    summary: str
    entry_point: str
    arguments: tuple[Any, ...] = ()

    def maker(self) -> Any:
        return partial(resolve_name(f"steadyq.envs.{self.entry_point}"), *self.arguments)


PORTS = {
    "CartPole-v0": Entry("Balance a pole for 200 steps", "cartpole:CartPole", (200,)),
    "CartPole-v1": Entry("Balance a pole for 500 steps", "cartpole:CartPole", (500,)),
    "Acrobot-v1": Entry("Swing a double pendulum up", "acrobot:Acrobot"),
    "MountainCar-v0": Entry("Rock a weak car up a hill", "mountain_car:MountainCar"),
}
BUILT_IN = {
    "steadyq/Gridworld-v0": Entry("The paper's grid (size, reward_noise)", "gridworld:Gridworld"),
    "steadyq/NoisyGrid-v0": Entry("van Hasselt's grid with very noisy rewards", "textbook:noisy_grid"),
    "steadyq/MaximizationBias-v0": Entry("Sutton and Barto's trap (actions)", "textbook:maximization_bias"),
    "steadyq/Lock-v0": Entry("A combination lock with one reward (length)", "textbook:lock"),
    "steadyq/DeepSea-v0": Entry("One costly path to a treasure (size)", "textbook:deep_sea"),
}
MINATAR = {
    f"{game}-MinAtar": Entry("A small Atari game (extra gymnax)", "minatar:MinAtar", (f"{game}-MinAtar",))
    for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
}


def register() -> None:
    for env_id in BUILT_IN:
        gym.register(env_id, partial(_make_gymnasium, env_id))


def _make_gymnasium(env_id: str, **env_kwargs: Any) -> gym.Env:
    from steadyq.envs.adapters import to_gymnasium

    return to_gymnasium(BUILT_IN[env_id].maker()(**env_kwargs))
