"""Train a group of seeds from start to finish, in chunks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from steadyq.agent.policy import weights_of
from steadyq.envs.base import JaxEnv
from steadyq.settings import Settings
from steadyq.training.compiled import CHUNK, CompiledDriver
from steadyq.training.history import History


class Run(NamedTuple):
    seed: int
    history: History
    weights: dict[str, np.ndarray]


def train_seeds(
    env: JaxEnv, settings: Settings, seeds: Sequence[int], progress: Callable[[int], None]
) -> list[Run]:
    """`progress` hears of the steps taken since it was last called, summed over the seeds."""
    driver = CompiledDriver(env, settings, seeds)
    histories = [History() for _ in seeds]
    step = 0
    for evaluation_step in settings.evaluation_steps():
        while step < evaluation_step:
            stop = min(step + CHUNK, evaluation_step)
            for history, rewards, last in zip(histories, *driver.advance(step, stop), strict=True):
                history.add_steps(rewards, last)
            progress((stop - step) * len(seeds))
            step = stop
        evaluations = jax.device_get(driver.evaluate(step))
        for index, history in enumerate(histories):
            history.add_evaluation(_of_seed(evaluations, index))

    weights = weights_of(driver.agents.learner.online)
    return [Run(seed, histories[index], _of_seed(weights, index)) for index, seed in enumerate(seeds)]


def _of_seed(group: Any, index: int) -> Any:
    return jax.tree.map(lambda array: array[index, ...], group)
