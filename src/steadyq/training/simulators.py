"""The copies of a Gymnasium environment that one run holds, and the processes that they run in."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Self

import numpy as np

from steadyq.envs.gym_env import Maker
from steadyq.envs.probing import Sharing
from steadyq.envs.tasks import Task
from steadyq.envs.vector import GlobalGenerators, VectorEnv

ROUND_TRIP_SECONDS = 3e-4  # about what a step in child processes costs beyond the environments' own time


class Simulators:
    """Copies to train in, and others to evaluate in.

    If copies may disturb each other, each gets a process of its own. With `num_envs=1` there is then only
    one copy, which training and evaluation share.
    """

    def __init__(self, task: Task, num_envs: int, episodes: int, cores: int, seed: int):
        self._task, self._sizes, self._cores = task, (num_envs, min(num_envs, episodes)), cores
        self.is_shared = task.sharing > Sharing.NONE and num_envs == 1
        self._seeds, self._open = count(seed % 2**31), ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.training = self._evaluation = self._vector(stack, self._task.training, self._sizes[0])
            if not self.is_shared:
                self._evaluation = self._vector(stack, self._task.evaluation, self._sizes[1])
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @contextmanager
    def evaluation(self) -> Iterator[VectorEnv]:
        """If the simulator is shared, the training episode must have ended."""
        if not self.is_shared or self._task.evaluation is self._task.training:
            yield self._evaluation
            return
        self._open.close()
        with ExitStack() as stack:
            yield self._vector(stack, self._task.evaluation, 1)
        self.__enter__()

    def _vector(self, stack: ExitStack, maker: Maker, size: int) -> VectorEnv:
        task, seeds = self._task, [next(self._seeds) for _ in range(size)]
        generators: Sequence[GlobalGenerators | None] = [None] * size
        with_random = task.uses_random_module or task.sharing > Sharing.NONE
        if self._sizes[0] > 1 and (task.uses_global_generators or with_random):
            global_seeds = np.random.SeedSequence(seeds[0]).generate_state(size).tolist()
            generators = [GlobalGenerators(seed, with_random) for seed in global_seeds]
        vector = VectorEnv(maker, task.spec, generators, self._processes(size))
        stack.callback(vector.close)
        vector.call(
            "open", {index: seed if task.seeded_at_creation else 0 for index, seed in enumerate(seeds)}
        )
        return vector

    def _processes(self, size: int) -> int:
        if self._task.sharing > Sharing.NONE:
            return 0 if self.is_shared else size
        processes = min(self._cores, size)
        steps_saved = size - math.ceil(size / processes)
        return processes if steps_saved * self._task.seconds_per_step > ROUND_TRIP_SECONDS else 0
