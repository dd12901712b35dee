"""What the training loop needs from a driver, and what the two drivers share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from steadyq.agent.build import AgentState
from steadyq.nn.q_function import QFunction
from steadyq.training.budget import Budget
from steadyq.training.history import Evaluation, History


class TrainState(NamedTuple):
    """What a checkpoint holds. Every array has the seeds on its first axis."""

    agent: AgentState
    envs: Any = None  # for JAX environments; the state of a Gymnasium one cannot be saved


class Rollouts(NamedTuple):
    """The greedy episodes behind Q and bias, in arrays of shape (time, episodes)."""

    value: Any  # max Q
    reward: Any  # as the agent learns from it
    state: Any  # its row in the transition table, if there is one
    played: Any  # how many steps the row stands for; play may go on past the time limit
    scored: Any  # whether it is within the time limit
    terminated: Any  # of shape (episodes,)


class Driver(Protocol):
    """Runs the agents of some seeds in their environments. Its results have the seeds on their first axis."""

    default_evaluations: int

    @property
    def state(self) -> TrainState: ...

    @property
    def can_evaluate(self) -> bool:
        """False while training is in an episode on a simulator that evaluation needs too."""

    def train(self, start: int, stop: int, evaluation_waits: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Act and learn from step `start` to `stop`, or until a waiting evaluation can run.

        Returns each step's reward and whether it ended an episode. Only a run's last `stop` may fall within
        a step of all environments; the steps after it are then not counted.
        """

    def play(self, networks: QFunction, step: int, budget: Budget) -> tuple[Evaluation, Rollouts]:
        """Greedy episodes for the evaluation at `step`."""

    def restore(self, state: TrainState, histories: Sequence[History]) -> None: ...


def batch_map(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap`, except that a batch of one runs unbatched: XLA's CPU kernels are faster that way."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda x: jnp.asarray(x)[None], function(*jax.tree.map(lambda x: x[0], arguments)))


def round_up(steps: int, num_envs: int) -> int:
    return -(-steps // num_envs) * num_envs


def chunk_steps(num_envs: int, train_every: int) -> int:
    """The most steps in one call of `Driver.train`. Progress, checkpoints and Ctrl-C come between calls."""
    return round_up(1_000 * min(num_envs, train_every), num_envs)
