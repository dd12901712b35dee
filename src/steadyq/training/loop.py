"""Train a group of seeds in chunks, from their start or their checkpoints to the finish."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import jax

from steadyq.envs.sources import Task
from steadyq.nn.weights import Weights, weights_of
from steadyq.settings import Settings
from steadyq.training.checkpointing import Checkpointer, Storage
from steadyq.training.compiled import CHUNK, CompiledDriver
from steadyq.training.history import History, Run
from steadyq.training.host import HostDriver


class Job(NamedTuple):
    task: Task
    settings: Settings
    first_weights: Weights  # to start from, in place of random ones; usually empty


def train_seeds(
    job: Job,
    seeds: Sequence[int],
    progress: Callable[[Sequence[History]], None],
    storage: Storage | None = None,
) -> list[Run]:
    """`progress` is shown the histories after each chunk.

    The seeds move in lockstep, so their checkpoints must be from the same step.
    """
    task, settings, first_weights = job
    histories = [storage.history(seed) if storage else History() for seed in seeds]
    driver = (CompiledDriver if task.is_compiled else HostDriver)(task, settings, seeds, first_weights)
    with closing(driver):
        checkpointer = storage and Checkpointer(storage, driver, seeds, histories)
        step = histories[0].step
        if checkpointer and step:
            checkpointer.restore()

        for evaluation_step in settings.evaluation_steps(driver.evaluations):
            while step < evaluation_step:
                stop = min(step + CHUNK, evaluation_step)
                for history, rewards, last in zip(histories, *driver.advance(step, stop), strict=True):
                    history.add_steps(rewards, last)
                if stop == evaluation_step:
                    for history, evaluation in zip(histories, _by_seed(driver.evaluate(stop)), strict=True):
                        history.add_evaluation(evaluation)
                progress(histories)
                step = stop
                if checkpointer and step < settings.steps:
                    checkpointer.save_if_due()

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
