"""Train a group of seeds from start to finish, in chunks."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import jax

from steadyq.envs.sources import Task
from steadyq.nn.weights import Weights, weights_of
from steadyq.settings import Settings
from steadyq.training.compiled import CHUNK, CompiledDriver
from steadyq.training.history import History
from steadyq.training.host import HostDriver


class Job(NamedTuple):
    task: Task
    settings: Settings
    first_weights: Weights  # to start from, in place of random ones; usually empty


class Run(NamedTuple):
    seed: int
    history: History
    weights: Weights


def train_seeds(job: Job, seeds: Sequence[int], progress: Callable[[int], None]) -> list[Run]:
    """`progress` hears of the steps taken since it was last called, summed over the seeds."""
    task, settings, first_weights = job
    histories = [History() for _ in seeds]
    driver = (CompiledDriver if task.is_compiled else HostDriver)(task, settings, seeds, first_weights)
    with closing(driver):
        step = 0
        for evaluation_step in settings.evaluation_steps(driver.evaluations):
            while step < evaluation_step:
                stop = min(step + CHUNK, evaluation_step)
                for history, rewards, last in zip(histories, *driver.advance(step, stop), strict=True):
                    history.add_steps(rewards, last)
                progress((stop - step) * len(seeds))
                step = stop
            for history, evaluation in zip(histories, _by_seed(driver.evaluate(step)), strict=True):
                history.add_evaluation(evaluation)

        # The last evaluation picks the best seed, so the score to quote needs episodes of its own.
        for history, evaluation in zip(
            histories, _by_seed(driver.evaluate(step + 1, bias=False)), strict=True
        ):
            history.add_test(evaluation)
        return list(map(Run, seeds, histories, _by_seed(weights_of(driver.networks))))


def _by_seed(group: Any) -> list[Any]:
    arrays, layout = jax.tree.flatten(jax.device_get(group))
    return [
        jax.tree.unflatten(layout, [array[index, ...] for array in arrays]) for index in range(len(arrays[0]))
    ]
