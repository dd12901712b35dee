"""Short random rollouts before training, to measure what an environment's spaces don't declare."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from enum import IntEnum, auto
from functools import partial
from typing import Any, NamedTuple

import loky
import numpy as np
import psutil

from steadyq.envs.gym_env import GymEnv, Maker, global_generator_states, open_gym_env, seeded_globals
from steadyq.envs.identity import Checksums
from steadyq.envs.reading import VaryingEntry
from steadyq.errors import USER_FAILURES, InputError
from steadyq.pickling import dumps
from steadyq.workers import WORKER_ENVIRONMENT

STEPS = 200
STARTS = 10  # some features vary only between episodes
INTERRUPTIONS = range(99, STEPS, 11)  # the steps after which another copy acts
CONFIRMATIONS = 8  # rollouts that must repeat before a difference between two copies counts as systematic
LIGHT_BYTES = 32e6  # the most that a copy may take for more of them to be made unasked


class Sharing(IntEnum):
    """Which copies of an environment may share one simulator: none, or those in a process or machine."""

    NONE = auto()
    PROCESS = auto()  # also where that cannot be ruled out
    MACHINE = auto()


class Rollout:
    """Fixed random actions from fixed seeds. If the environment fails after a step, it ends early."""

    def __init__(self, gym_env: GymEnv, interrupt: Callable[[], object] = lambda: None):
        self.rewards: list[float] = []
        self.ends: list[int] = []  # 1 for a truncation and 2 for a termination
        self.failed, self.uses_global_generators, seen, times = False, False, [], []

        try:
            with seeded_globals(0):
                generators = global_generator_states()
                for seed in range(1, STARTS):
                    gym_env.reset(seed)
                    seen.append(_readings(gym_env))
                for _, _, step in gym_env.random_play(STEPS):
                    seen.append(_readings(gym_env))
                    times.append(time.perf_counter())
                    self.rewards.append(step.reward)
                    self.ends.append(step.done + step.terminated)
                    if len(self.rewards) in INTERRUPTIONS:
                        with seeded_globals(1):
                            interrupt()
                self.uses_global_generators = global_generator_states() != generators
        except USER_FAILURES as error:
            if not self.rewards or isinstance(error, VaryingEntry):
                raise
            self.failed = True  # training will fail too, and report the seed and the step
        self.seconds_per_step = float(np.median(np.diff(times, prepend=times[0])))
        self.samples = [np.stack(column) for column in zip(*seen, strict=True)]  # one array for each part

    @property
    def varied(self) -> bool:
        """Whether anything changed. If not, interference from another copy could not be detected."""
        return any(self.ends) or any(np.any(x != x[0]) for x in [*self.samples, np.array(self.rewards)])

    def checksums(self) -> Checksums:
        """Weighted sums of the values and of their magnitudes. Unlike a hash, they tolerate rounding."""
        series: dict[str, list[Any]] = {
            "observations": self.samples,
            "rewards": [self.rewards],
            "episode endings": [self.ends],
        }
        sums = {}
        for name, arrays in series.items():
            terms = np.concatenate([np.ravel(x).astype(float) for x in arrays]).clip(-1e100, 1e100)
            terms *= 2 + np.sin(np.arange(len(terms)))
            sums[name] = float(terms.sum()), float(np.abs(terms).sum())
        return sums

    def equals(self, other: Rollout) -> bool:
        if self.failed or other.failed or (self.rewards, self.ends) != (other.rewards, other.ends):
            return False
        return all(map(np.array_equal, self.samples, other.samples, strict=True))

    def repeats(self, gym_env: GymEnv, times: int = 1) -> bool:
        with suppress(*USER_FAILURES):
            return all(Rollout(gym_env).equals(self) for _ in range(times))
        return False

    def starts_again(self, gym_env: GymEnv) -> bool:
        """Not if it goes through its data in order. Its copies would then all play the same episodes."""
        with suppress(*USER_FAILURES), seeded_globals(0):
            gym_env.reset(1)
            return all(np.array_equal(x[0], y) for x, y in zip(self.samples, _readings(gym_env), strict=True))
        return False


def _readings(gym_env: GymEnv) -> list[np.ndarray]:
    return [reader.numbers(gym_env.latest[0]).copy() for reader in gym_env.reader.readers]


class Probe(NamedTuple):
    rollout: Rollout
    sharing: Sharing
    repeatable: Rollout | None = None  # if the seeds and the actions determine all that happens
    seeded_at_creation: bool = False  # it seeds its noise when it is created, and ignores the seed of `reset`
    copies_freely: bool = False  # further copies are independent, and take little memory and no process


def probe(gym_env: GymEnv, maker: Maker, copies: ExitStack) -> Probe:
    """Run a second copy in the middle of the first one's rollout. Independent copies give equal rollouts.

    The second copy stays open in `copies`, since closing it might close the first one's simulator.
    """
    other: GymEnv | None = None
    second: Rollout | None = None

    def interruptions() -> Iterator[object]:
        nonlocal other, second
        with suppress(*USER_FAILURES):
            other = copies.enter_context(open_gym_env(maker))
            second = Rollout(other)
            yield from other.random_play(len(INTERRUPTIONS))

    process = psutil.Process()
    memory, children = process.memory_info().rss, set(process.children())
    first = Rollout(gym_env, partial(next, interruptions(), None))
    is_light = process.memory_info().rss - memory < LIGHT_BYTES and children.issuperset(process.children())
    if other is None:
        return Probe(first, Sharing.PROCESS if first.failed else _extent_of_sharing(gym_env, maker))
    if other.env.unwrapped is gym_env.env.unwrapped:
        raise InputError("the function returns the same environment each time; it must make a new one")
    if second is None or second.failed:
        return Probe(first, Sharing.PROCESS)
    if first.equals(second):
        # If only its creation seeds the noise, a second copy would repeat the noise of training.
        if other.random_at_creation and not first.repeats(gym_env):
            return Probe(first, Sharing.PROCESS, first, seeded_at_creation=True)
        if not first.varied:
            return Probe(first, Sharing.PROCESS, first)
        return Probe(first, Sharing.NONE, first, copies_freely=is_light and first.starts_again(gym_env))
    if second.repeats(gym_env):  # so it was the second copy that disturbed the first
        return Probe(first, _extent_of_sharing(gym_env, maker, second), second)
    if first.repeats(gym_env, CONFIRMATIONS) and second.repeats(other, CONFIRMATIONS):
        raise InputError(
            "each copy is another task: two of them differ on the same seed and actions, as if a layout "
            "were drawn when it is made. Fix the layout through env_kwargs, or draw it in reset"
        )
    # If only the first copy drew random numbers, it imported a module with a generator that all copies share.
    seeded_on_import = gym_env.random_at_creation and not other.random_at_creation
    return Probe(first, Sharing.PROCESS, seeded_at_creation=seeded_on_import)


def _extent_of_sharing(gym_env: GymEnv, maker: Maker, expected: Rollout | None = None) -> Sharing:
    """Test whether a copy in another process interferes too, as with a simulator behind a port or device."""
    with suppress(*USER_FAILURES), loky.ProcessPoolExecutor(1, env=WORKER_ENVIRONMENT) as pool:
        sent = dumps(maker)
        rollout = Rollout(gym_env, lambda: pool.submit(_open_and_step, sent).result())
        if not rollout.failed and (expected is None or rollout.equals(expected)):
            return Sharing.PROCESS
    return Sharing.MACHINE


def _open_and_step(maker: bytes) -> None:
    with open_gym_env(pickle.loads(maker)) as gym_env:
        list(gym_env.random_play(1))
