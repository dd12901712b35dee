"""Several copies of a Gymnasium environment, in this process or shared out over child processes.

Gymnasium's vector environments start the processes and carry the calls. Each of their sub-environments is a
group of copies, so that there are no more processes than cores. Nothing resets by itself: with autoreset, a
step's observation could belong to the next episode.
"""

import pickle
import random
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from numpy.random import mtrand

from steadyq.envs.gym_env import GymEnv, Maker, open_gym_env
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.errors import USER_FAILURES, RunError, describe, with_traceback_of

# Plays in one copy. It yields whenever it needs an answer from the policy, and returns its result.
Program = Callable[[GymEnv], Generator[Any, Any, Any]]


class EnvFailure(RunError):
    """The user's environment raised, or returned something invalid."""


class Copy:
    """One environment. `VectorEnv.call` names these methods, and each takes one argument."""

    def __init__(self, maker: Maker, spec: EnvSpec, resources: ExitStack):
        self._open = lambda seed: resources.enter_context(open_gym_env(maker, spec, seed))

    def open(self, seed: int) -> None:
        self.env = self._open(seed)

    def reset(self, seed: int | None) -> Observation:
        return self.env.reset(seed)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool]:
        return self.env.step(action)[:4]

    def start(self, program: Program) -> Any:
        self._program = program(self.env)
        return self.send(None)

    def send(self, answer: Any) -> Any:
        """What the program yields next, or a `StopIteration` with its result."""
        try:
            return self._program.send(answer)
        except StopIteration as end:
            return end


class GlobalGenerators:
    """One copy's own state of the global generators, so that its draws don't depend on its neighbours."""

    def __init__(self, seed: int, with_random: bool):
        self._numpy = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate() if with_random else None

    def call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        outer = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy)
        if self._python:
            random.setstate(self._python)
        try:
            return function(argument)
        finally:
            mtrand.set_bit_generator(outer)
            self._python = self._python and random.getstate()


class Group(gym.Env):
    """The copies in one process."""

    observation_space = action_space = gym.spaces.Discrete(1)  # unused, but a vector environment needs them

    def __init__(
        self, maker: Maker | bytes, spec: EnvSpec, generators: Mapping[int, GlobalGenerators | None]
    ):
        self._resources = ExitStack()
        make = partial(_unpickle_and_make, maker) if isinstance(maker, bytes) else maker
        self._copies = {index: Copy(make, spec, self._resources) for index in generators}
        self._generators = generators

    def run(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any] | EnvFailure:
        """A failure is returned, because a child process would log it and exit."""
        results = {}
        try:
            for index, argument in arguments.items():
                if copy := self._copies.get(index):
                    function = getattr(copy, method)
                    generators = self._generators[index]
                    results[index] = generators.call(function, argument) if generators else function(argument)
        except USER_FAILURES as error:
            failure = with_traceback_of(error, EnvFailure(describe(error)))
            failure.__cause__ = error
            return failure
        return results

    def close(self) -> None:
        self._resources.close()


class VectorEnv:
    """Results depend on the seeds alone, and never on `processes`. With 0, the copies are in this process.

    A copy without `generators` of its own shares the global ones with the others.
    """

    def __init__(
        self, maker: Maker, spec: EnvSpec, generators: Sequence[GlobalGenerators | None], processes: int
    ):
        self.spec, self.size, own = spec, len(generators), list(enumerate(generators))
        if processes:
            from steadyq.pickling import dumps  # it loads JAX, which the child processes don't need

            groups = [partial(Group, dumps(maker), spec, dict(own[n::processes])) for n in range(processes)]
            # loky starts clean processes; forking after JAX has started can hang.
            self._groups: Any = AsyncVectorEnv(groups, shared_memory=False, context="loky", daemon=False)
        else:
            self._groups = SyncVectorEnv([partial(Group, maker, spec, dict(own))])

    def close(self) -> None:
        self._groups.close()

    def call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        """Call a method of `Copy` on the copies that have an argument. Results are in the same order."""
        try:
            answers = self._groups.call("run", method, arguments)
        except BaseException as error:
            if not isinstance(self._groups, AsyncVectorEnv):
                raise
            for process in self._groups.processes:  # closing them would wait for an answer
                process.terminate()
                process.join()
            self._groups.closed = True
            if isinstance(error, EOFError | ConnectionError):
                raise EnvFailure("its process died: it crashed, or memory ran out") from None
            raise
        for answer in answers:
            if isinstance(answer, EnvFailure):
                raise answer
        if len(answers) == 1:
            return answers[0]
        return dict(sorted(pair for answer in answers for pair in answer.items()))


def _unpickle_and_make(maker: bytes) -> Any:
    return pickle.loads(maker)()
