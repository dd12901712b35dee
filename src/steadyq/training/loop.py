"""The training loop: train for a chunk of steps, evaluate, report progress, save a checkpoint."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from steadyq.config.settings import Settings
from steadyq.envs.tasks import Task
from steadyq.nn.weights import Weights
from steadyq.training.budget import evaluation_steps
from steadyq.training.checkpointing import Checkpointer, Storage, stored_weights
from steadyq.training.compiled_driver import CompiledDriver
from steadyq.training.continuing import for_remaining_steps
from steadyq.training.driver import Driver, chunk_steps, round_up
from steadyq.training.evaluation import Evaluator, Snapshot, policy_arrays
from steadyq.training.gym_driver import open_gym_driver
from steadyq.training.hidden_state import add_history_gains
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
    step, offset, end = histories[0].step, histories[0].offset, settings.steps
    checkpointer = storage and Checkpointer(storage, seeds, histories)
    weights = stored_weights(storage, seeds[0]) if storage and step and step == offset else initial_weights
    chunk, runs = chunk_steps(settings.num_envs, settings.train_every), dict[int, Run]()

    with open_driver(task, for_remaining_steps(settings, offset), seeds, weights or {}, cores) as driver:
        evaluator = Evaluator(task, settings, driver, histories)
        due = deque(x for x in evaluation_steps(settings, driver.default_evaluations) if x > step)
        waiting: dict[int, Snapshot] = {}  # evaluations that are due, by step

        def finish(indices: Sequence[int]) -> None:
            evaluator.test(indices)
            arrays = policy_arrays(settings, driver.state.agent)
            runs.update({index: Run(seeds[index], histories[index], arrays[index]) for index in indices})

        if checkpointer and step > offset:
            state, waiting = checkpointer.restore(driver.state, evaluator.snapshot)
            driver.restore(state, histories)

        while len(runs) < len(seeds):
            stop = min(step + chunk, round_up(due[0], settings.num_envs), end)
            rewards, dones = driver.train(step - offset, stop - offset, bool(waiting))
            step += rewards.shape[1]
            for index in range(len(seeds)) - runs.keys():
                histories[index].add_steps(rewards[index], dones[index])
            while due and due[0] <= step:
                evaluated = due.popleft()
                waiting[evaluated] = evaluator.snapshot(evaluated)
            if waiting and (driver.can_evaluate or step == end):
                for evaluated in sorted(waiting):
                    evaluator.evaluate(waiting.pop(evaluated), evaluated)
                if settings.stop_when_solved and (solved := evaluator.confirm_solved()):
                    finish(solved)
            progress(histories)
            if step == end and (others := sorted(range(len(seeds)) - runs.keys())):
                add_history_gains(settings, driver.state.agent, histories)
                finish(others)
                if checkpointer:
                    checkpointer.save_final(driver.state)
            elif checkpointer:
                checkpointer.save_if_due(driver.state, waiting)
    return [runs[index] for index in range(len(seeds))]


def open_driver(
    task: Task, settings: Settings, seeds: Sequence[int], weights: Weights, cores: int
) -> AbstractContextManager[Driver]:
    if task.is_compiled:
        return nullcontext(CompiledDriver(task, settings, seeds, weights))
    (seed,) = seeds
    return open_gym_driver(task, settings, seed, weights, cores)
