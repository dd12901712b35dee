"""The training loop: train for a chunk of steps, evaluate, report progress, save a checkpoint."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from steadyq.config.settings import Settings
from steadyq.envs.tasks import Task
from steadyq.nn.weights import Weights
from steadyq.training.budget import evaluation_steps
from steadyq.training.checkpointing import Checkpointer, Storage
from steadyq.training.compiled_driver import CompiledDriver
from steadyq.training.driver import Driver, chunk_steps, round_up
from steadyq.training.evaluation import Evaluator, Snapshot, policy_arrays
from steadyq.training.gym_driver import open_gym_driver
from steadyq.training.history import History, Run


def train_seeds(
    task: Task,
    settings: Settings,
    seeds: Sequence[int],
    progress: Callable[[Sequence[History]], None] = lambda histories: None,
    storage: Storage | None = None,
    initial_weights: Weights | None = None,
    cores: int = 1,
) -> list[Run]:
    """Train from the start or from checkpoints. Those must be from one step, as seeds run in lockstep."""
    histories = [(storage and storage.history(seed)) or History(settings.num_envs) for seed in seeds]
    clock = histories[0]
    end = settings.steps
    checkpointer = storage and Checkpointer(storage, seeds, histories)
    chunk = chunk_steps(settings.num_envs, settings.train_every)

    with open_driver(task, settings, seeds, initial_weights or {}, cores) as driver:
        evaluator = Evaluator(task, settings, driver, histories)
        due = evaluation_steps(settings, driver.default_evaluations)
        waiting: dict[int, Snapshot] = {}  # evaluations that are due, by step

        def take_snapshots() -> None:
            for step in due[len(clock.metrics) + len(waiting) : bisect_right(due, clock.step)]:
                waiting[step] = evaluator.snapshot(step)

        if checkpointer and clock.step:
            take_snapshots()  # only for their shapes
            state, waiting = checkpointer.restore(driver.state, waiting)
            driver.restore(state, histories)

        while clock.step < end:
            next_evaluation = round_up(due[bisect_right(due, clock.step)], settings.num_envs)
            log = driver.train(clock.step, min(clock.step + chunk, next_evaluation, end), bool(waiting))
            for history, rewards, dones in zip(histories, *log, strict=True):
                history.add_steps(rewards, dones)
            take_snapshots()
            if driver.can_evaluate or clock.step == end:
                for step in sorted(waiting):
                    evaluator.evaluate(waiting.pop(step), step)
            progress(histories)
            if checkpointer and clock.step < end:
                checkpointer.save_if_due(driver.state, waiting)

        evaluator.test()
        return list(map(Run, seeds, histories, policy_arrays(settings, driver.state.agent), strict=True))


def open_driver(
    task: Task, settings: Settings, seeds: Sequence[int], weights: Weights, cores: int
) -> AbstractContextManager[Driver]:
    if task.is_compiled:
        return nullcontext(CompiledDriver(task, settings, seeds, weights))
    (seed,) = seeds
    return open_gym_driver(task, settings, seed, weights, cores)
