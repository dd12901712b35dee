"""From Gymnasium's spaces to arrays, and back.

An `Interface` is all that an agent knows of its environment. It is plain data, so that a stored
policy takes the environment's own observations without the environment being there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import zip_longest
from operator import getitem
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from steadyq.errors import InputError

MAX_ACTIONS = 10_000
MAX_FEATURES = 1_000_000
MAX_TABLE_ENTRIES = 10_000_000
SMALLEST_IMAGE = 5


class Observation(NamedTuple):
    parts: tuple[Any, ...]  # an array for each leaf of the observation space
    mask: Any = None  # which actions are legal, if the environment says

    def as_batch(self) -> "Observation":
        return Observation(tuple(x[None] for x in self.parts), None if self.mask is None else self.mask[None])


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space. Its entries are quantities, or categories counted from `starts`."""

    path: tuple[str | int, ...]  # "observation" or "action", then the keys that lead to it
    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...] = ()  # how many categories each entry has
    starts: tuple[int, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ()  # each entry's first value and count, if they can be listed
    brightest: float = 0  # above 0 only in an image, whose pixels are divided by it
    frames: int = 1  # how many consecutive frames the first axis holds, where that is known

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def features(self) -> int:
        return sum(self.counts) or math.prod(self.shape)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and (self.frames > 1 or self.shape[0] < self.shape[2])

    @property
    def size(self) -> tuple[int, int, int]:
        """An image's height, width and channels. Four axes are frames, height, width and colours."""
        first = 1 if self.channels_first or len(self.shape) == 4 else 0
        height, width = self.shape[first : first + 2]
        return height, width, self.features // (height * width)

    def __str__(self) -> str:
        kind = (
            f"{'×'.join(map(str, self.counts))} categories from {min(self.starts)}"
            if self.counts
            else self.dtype
        )
        return f"{self.name} of shape {self.shape} ({kind})"

    def within(self, whole: Any) -> Any:
        return reduce(getitem, self.path[1:], whole)


@dataclass(frozen=True)
class Interface:
    """The agent numbers its actions from 0; those of a MultiDiscrete space are its combinations."""

    parts: tuple[Part, ...]
    action: Part
    masked: bool = False

    @classmethod
    def of(cls, observation_space: gym.Space, action_space: gym.Space, masked: bool = False) -> "Interface":
        if not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete):
            name = type(action_space).__name__
            raise InputError(f"the action space is a {name}, but DQN needs Discrete or MultiDiscrete")
        interface = cls(
            tuple(_leaves(observation_space, ("observation",))),
            next(_leaves(action_space, ("action",))),
            masked,
        )
        if interface.actions > MAX_ACTIONS:
            raise InputError(
                f"the action space has {interface.actions:,} actions; the limit is {MAX_ACTIONS:,}"
            )
        if not 1 <= interface.features <= MAX_FEATURES:
            raise InputError(
                f"observations have {interface.features:,} features; the limit is 1 to {MAX_FEATURES:,}"
            )
        return interface

    @property
    def actions(self) -> int:
        return math.prod(self.action.counts)

    @property
    def features(self) -> int:
        return sum(part.features for part in self.parts)

    @property
    def images(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.brightest)

    @property
    def besides_images(self) -> "Interface":
        return replace(self, parts=tuple(part for part in self.parts if not part.brightest))

    @property
    def states(self) -> int:
        """How many observations there are, or 0 if too many for a table."""
        count = math.prod(
            math.prod(count for _, count in part.ranges) if part.ranges else 0 for part in self.parts
        )
        return count if count * self.actions <= MAX_TABLE_ENTRIES else 0

    def action_table(self) -> np.ndarray:
        """The environment's own action for each of the agent's."""
        combinations = np.indices(self.action.counts).reshape(len(self.action.counts), -1).T
        return (combinations + self.action.starts).reshape(-1, *self.action.shape)

    def refuse_misfit(self, other: "Interface", tabular: bool) -> None:
        """A policy trained with this interface needs the same observations, actions and masks."""
        for own, theirs in zip_longest((self.action, *self.parts), (other.action, *other.parts)):
            if str(own) != str(theirs):
                raise InputError(f"the policy was trained with {own}, but this environment has {theirs}")
        if tabular and self.parts != other.parts:
            raise InputError(
                "a table has rows only for the observations that it was trained on, and these differ"
            )
        if self.masked and not other.masked:
            raise InputError("the policy was trained with an action mask, but this environment has none")

    def blank(self, *batch: int) -> Observation:
        parts = tuple(np.zeros(batch + part.shape, part.dtype) for part in self.parts)
        return Observation(parts, np.ones((*batch, self.actions), bool) if self.masked else None)


def _leaves(space: gym.Space, path: tuple[str | int, ...]) -> Iterator[Part]:
    match space:
        case spaces.Dict():
            for key, subspace in space.items():
                yield from _leaves(subspace, (*path, key))
        case spaces.Tuple():
            for index, subspace in enumerate(space):
                yield from _leaves(subspace, (*path, index))
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            counts, starts = (tuple(np.ravel(each).tolist()) for each in (sizes, space.start))
            yield Part(
                path, np.shape(sizes), "int32", counts, starts, tuple(zip(starts, counts, strict=True))
            )
        case spaces.MultiBinary():
            yield from _leaves(spaces.Box(0, 1, space.shape, np.int8), path)
        case spaces.Box():
            dtype = np.dtype(space.dtype)  # narrow types stay narrow, so a pixel takes a byte
            listable = dtype.kind in "biu" and space.low.size < math.log2(MAX_TABLE_ENTRIES)
            bounds = (
                zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True) if listable else ()
            )
            ranges = tuple((int(low), high - low + 1) for low, high in bounds)
            part = Part(path, space.shape, dtype.name if dtype.itemsize < 4 else "float32", ranges=ranges)
            # Two axes of floats are more often a table or a time series than a picture.
            if (
                len(part.shape) in ((2, 3, 4) if dtype == np.uint8 else (3, 4))
                and min(part.size[:2]) >= SMALLEST_IMAGE
            ):
                bound = float(np.abs(np.array([space.low, space.high], float)).max())
                part = replace(part, brightest=bound if 0 < bound < 2**16 else 1)
            yield part
        case _:
            raise InputError(
                f"{Part(path, (), '').name} is a {type(space).__name__} space, whose size is not fixed; "
                "use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
            )
