"""From Gymnasium's spaces to arrays, and back.

An `EnvSpec` is all that an agent knows of its environment. It is plain data, so that a stored
policy takes the environment's own observations without the environment being there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, reduce
from itertools import zip_longest
from operator import getitem
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from steadyq.config.settings import ACTION_BINS
from steadyq.errors import InputError, shortened

MAX_ACTIONS = 10_000  # combinations, with a Q-value for each
MAX_JOINT_BY_DEFAULT = 256  # more combinations get a Q-value for each choice
MAX_CHOICES = 100_000  # branches × the choices of the largest
LARGEST_ACTION = 1e9  # of a continuous action; a larger bound stands for none
MAX_FEATURES = 1_000_000
MAX_TABLE_ENTRIES = 10_000_000
SMALLEST_IMAGE = 5
LARGE_IMAGE = 36  # the smallest side that the three convolutions of Mnih et al. fit
LARGEST_PIXEL = 2**16 - 1
MASK_KEYS = ("action_mask", "action_masks")  # in `info` or in a Dict observation
Path = tuple[str | int, ...]


class Observation(NamedTuple):
    parts: tuple[Any, ...]  # an array for each leaf of the observation space
    mask: Any = None  # which actions are legal, if the environment says

    def as_batch(self) -> Observation:
        return Observation(tuple(x[None] for x in self.parts), None if self.mask is None else self.mask[None])


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space. Its entries are continuous, or categories counted from `starts`."""

    path: Path  # "observation" or "action", then the keys that lead to it
    shape: tuple[int, ...]
    dtype: str  # as the agent holds it
    counts: tuple[int, ...] = ()  # how many categories each entry has
    starts: tuple[int, ...] = ()
    ranges: tuple[tuple[int, int], ...] = ()  # each entry's first value and count, if they can be listed
    offsets: tuple[int | float, ...] = ()  # subtracted first, where `dtype` would lose digits
    pixel_max: float = 0  # above 0 if the shape suits convolutions, which divide by it
    is_image: bool = False  # whether convolutions read it
    channels_first: bool = False
    frames: int = 1  # how many consecutive frames the first axis holds, where that is known
    bounds: tuple[
        tuple[float, float], ...
    ] = ()  # of each entry of a continuous action; `counts` are its bins

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def features(self) -> int:
        return sum(self.counts) or math.prod(self.shape)

    @property
    def size(self) -> tuple[int, int, int]:
        """An image's height, width and channels. Four axes are frames, height, width and colours."""
        first = 1 if self.channels_first or len(self.shape) == 4 else 0
        height, width = self.shape[first : first + 2]
        return height, width, self.features // (height * width)

    @property
    def given_ranges(self) -> list[tuple[float, int]]:
        """`ranges` in the environment's own values."""
        offsets = self.offsets or (0,) * len(self.ranges)
        return [(low + offset, count) for (low, count), offset in zip(self.ranges, offsets, strict=False)]

    def __str__(self) -> str:
        if self.bounds:
            return f"{self.name} of shape {self.shape} within {shortened(list(self.bounds), 200)}"
        if not self.counts:
            return f"{self.name} of shape {self.shape} ({self.dtype})"
        counts, first = "×".join(map(str, self.counts)), min(self.given_ranges)[0]
        return f"{self.name} of shape {self.shape} ({counts} categories from {first})"

    def within(self, whole: Any) -> Any:
        return reduce(getitem, self.path[1:], whole)

    def offset_by(self, offsets: np.ndarray) -> Part:
        flat = offsets.ravel().tolist()
        ranges = tuple((int(low - x), count) for (low, count), x in zip(self.ranges, flat, strict=False))
        starts = tuple(low for low, _ in ranges) if self.counts else ()
        return replace(self, offsets=tuple(flat), ranges=ranges, starts=starts, frames=1)

    def with_bins(self, bins: int) -> Part:
        """An entry of whole numbers, or one that is fixed, may have fewer."""
        is_whole = np.dtype(self.dtype).kind != "f"
        counts = (
            min(bins, int(high - low) + 1) if is_whole or low == high else bins for low, high in self.bounds
        )
        return replace(self, counts=tuple(counts)) if self.bounds else self


@dataclass(frozen=True)
class EnvSpec:
    parts: tuple[Part, ...]
    action: Part
    masked: bool = False  # whether a mask comes beside each observation
    mask_parts: tuple[int, ...] = ()  # the parts of the observation that are a mask themselves
    masks_combinations: bool = False  # whether its mask has a flag for each combination of choices
    branched: bool = False  # whether the agent has a Q-value for each choice, not for each combination
    constants: tuple[tuple[Path, str], ...] = ()  # entries that cannot be read, and the text they always hold

    @classmethod
    def of(cls, observation_space: gym.Space, action_space: gym.Space, masked: bool = False) -> EnvSpec:
        """Build the spec from the spaces. `calibration` then corrects it from sample observations."""
        parts = tuple(_leaves(observation_space, ("observation",)))
        masks = (n for n, part in enumerate(parts) if any(str(key).lower() in MASK_KEYS for key in part.path))
        spec = cls(parts, _action_part(action_space), masked, tuple(masks))
        spec = spec.with_head(spec.prefers_branches)
        if not 1 <= spec.features <= MAX_FEATURES:
            raise InputError(f"observations need 1 to {MAX_FEATURES:,} features, but have {spec.features:,}")
        return spec

    @property
    def actions(self) -> int:
        """The number of combinations."""
        return math.prod(self.action.counts)

    @property
    def q_shape(self) -> tuple[int, ...]:
        """Of one observation's Q-values, and of its mask."""
        return (len(self.action.counts), max(self.action.counts)) if self.branched else (self.actions,)

    @property
    def choices(self) -> np.ndarray:
        return choice_flags(self.action.counts)

    @property
    def features(self) -> int:
        return sum(part.features for part in self.parts)

    @property
    def has_mask(self) -> bool:
        return self.masked or bool(self.mask_parts)

    @property
    def images(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.is_image)

    @property
    def without_images(self) -> EnvSpec:
        return EnvSpec(tuple(part for part in self.parts if not part.is_image), self.action)

    @property
    def states(self) -> int:
        """How many observations there are, or 0 if too many for a table."""
        if not all(part.ranges for part in self.parts):
            return 0
        count = math.prod(count for part in self.parts for _, count in part.ranges)
        return count if count * self.actions <= MAX_TABLE_ENTRIES else 0

    @property
    def mask_shapes(self) -> set[tuple[int, ...]]:
        return {(self.actions,), self.action.counts, (sum(self.action.counts),), self.choices.shape}

    def with_mask_of(self, shape: tuple[int, ...]) -> EnvSpec:
        """A mask of combinations needs a Q-value for each."""
        counts = self.action.counts
        if shape == counts == (2, 2) and self.action.dtype == "int8":
            raise InputError(
                "a 2 × 2 mask for MultiBinary(2) could have a row for each entry, or flag the combinations; "
                "give a tuple with an array for each entry"
            )
        if len(counts) == 1 or not {shape, shape[1:]} & {(self.actions,), counts}:  # or a stack of masks
            return self
        return replace(self, masks_combinations=True).with_head(branched=False)

    def with_head(self, branched: bool) -> EnvSpec:
        spec = replace(self, branched=branched)
        if not branched and self.actions > MAX_ACTIONS:
            raise InputError(
                f"the action space has {Decimal(self.actions):.3g} combinations, and only up to "
                f"{MAX_ACTIONS:,} can each have a Q-value and a flag in the mask"
            )
        if spec.choices.size > MAX_CHOICES:
            raise InputError(
                f"the action has {len(spec.choices):,} entries of up to {max(self.action.counts):,} choices; "
                f"the limit of their product is {MAX_CHOICES:,}"
            )
        return spec

    @property
    def prefers_branches(self) -> bool:
        many = len(self.action.counts) > 1 and self.actions > MAX_JOINT_BY_DEFAULT
        return many and not self.masks_combinations

    def with_checked_mask(self) -> EnvSpec:
        """If an observation entry is named like a mask but has another shape, use the separate mask."""
        shapes = [self.parts[index].shape for index in self.mask_parts]
        if len(shapes) != 1:
            return self
        if {shapes[0], shapes[0][1:]} & self.mask_shapes:  # or a stack of masks
            return self.with_mask_of(shapes[0])
        if not self.masked:
            raise InputError(
                f"{self.parts[self.mask_parts[0]].name} has shape {shapes[0]}, but a mask needs "
                f"{self.q_shape}; rename the entry if it is not an action mask"
            )
        return replace(self, mask_parts=())

    def for_convolutions(self) -> EnvSpec:
        """If no part is an image, mark those with an image's shape, since the user asked for convolutions."""
        parts = tuple(replace(part, is_image=part.pixel_max > 0) for part in self.parts)
        return self if self.images else replace(self, parts=parts)

    def read_like(self, trained: EnvSpec) -> EnvSpec:
        """Return a spec that converts observations as they were converted for a trained network."""
        parts = (
            replace(theirs, frames=1 if theirs.offsets else own.frames)
            for own, theirs in zip(self.parts, trained.parts, strict=True)
        )
        return replace(self, parts=tuple(parts))

    def check_compatible(self, other: EnvSpec, tabular: bool = False) -> None:
        """A policy trained with this spec needs the same observations, actions and masks."""
        for own, theirs in zip_longest((self.action, *self.parts), (other.action, *other.parts)):
            if (
                str(own) != str(theirs)
                or own.bounds != theirs.bounds
                or (own.counts and own.given_ranges != theirs.given_ranges)
            ):
                raise InputError(f"the policy was trained with {own}, but this environment has {theirs}")
            if tabular and own.given_ranges != theirs.given_ranges:
                raise InputError("a table has rows only for its training observations, and these differ")
        if self.branched and other.masks_combinations:
            raise InputError("the policy needs a mask with a flag for each choice, not for each combination")
        if self.masked and not other.masked:
            raise InputError("the policy was trained with an action mask, but this environment has none")

    def blank(self, *batch: int) -> Observation:
        parts = tuple(np.zeros(batch + part.shape, part.dtype) for part in self.parts)
        legal = np.broadcast_to(self.choices if self.branched else True, batch + self.q_shape)
        return Observation(parts, legal.copy() if self.has_mask else None)


@cache
def choice_flags(counts: tuple[int, ...]) -> np.ndarray:
    """A row for each branch, which flags the choices that it has."""
    return np.arange(max(counts)) < np.array(counts)[:, None]


def _action_part(space: gym.Space) -> Part:
    _check_space_type(space, "the action space")
    match space:
        case spaces.Discrete() | spaces.MultiDiscrete():
            return replace(_discrete_part(space, ("action",)), dtype=np.dtype(space.dtype).name)
        case spaces.MultiBinary():
            return _action_part(spaces.MultiDiscrete(np.full(space.shape, 2), np.int8))
        case spaces.Box():
            low, high = np.array([space.low, space.high], float).reshape(2, -1)
            if not (space.is_bounded() and np.abs([low, high]).max() <= LARGEST_ACTION):
                raise InputError(
                    f"the action space {shortened(space, 200)} is divided into bins, so it needs bounds "
                    f"within ±{LARGEST_ACTION:g}; give the range in which the actions make sense"
                )
            bounds = tuple(zip(low.tolist(), high.tolist(), strict=True))
            return Part(("action",), space.shape, np.dtype(space.dtype).name, bounds=bounds).with_bins(
                ACTION_BINS
            )
    raise InputError(
        f"the action space is a {type(space).__name__}; use Discrete, MultiDiscrete, MultiBinary or Box"
    )


def unreadable_entries(space: gym.Space, path: Path = ("observation",)) -> Iterator[Path]:
    """The leaves whose size is not fixed, such as a text."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from unreadable_entries(subspace, (*path, key))
    elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path


def _leaves(space: gym.Space, path: Path) -> Iterator[Part]:
    name = Part(path, (), "").name
    _check_space_type(space, f"the space of {name}")
    match space:
        case spaces.Dict():
            for key, subspace in space.items():
                yield from _leaves(subspace, (*path, key))
        case spaces.Tuple():
            for index, subspace in enumerate(space):
                yield from _leaves(subspace, (*path, index))
        case spaces.Discrete() | spaces.MultiDiscrete():
            part = _discrete_part(space, path)
            fits = max(map(abs, part.starts)) < 2**30
            yield part if fits else part.offset_by(np.array(part.starts))
        case spaces.MultiBinary():
            yield from _leaves(spaces.Box(0, 1, space.shape, np.int8), path)
        case spaces.Box():
            yield _box_part(space, path)
        case _ if len(path) == 1:  # an entry is left out, and `GymEnv` checks that it never varies
            raise InputError(
                f"{name} is a {type(space).__name__} space, whose size is not fixed; use Box, Discrete, "
                "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
            )


def _discrete_part(space: spaces.Discrete | spaces.MultiDiscrete, path: Path) -> Part:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    counts, starts = (tuple(np.ravel(each).tolist()) for each in (sizes, space.start))
    return Part(path, np.shape(sizes), "int32", counts, starts, tuple(zip(starts, counts, strict=True)))


def _box_part(space: spaces.Box, path: Path) -> Part:
    dtype, shape = np.dtype(space.dtype), space.shape
    listable = dtype.kind in "biu" and space.low.size < math.log2(MAX_TABLE_ENTRIES)
    bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True) if listable else ()
    ranges = tuple((int(low), int(high - low) + 1) for low, high in bounds)
    # Narrow types stay narrow, so a pixel takes a byte.
    part = Part(path, shape, dtype.name if dtype.itemsize < 4 else "float32", ranges=ranges)
    # Two axes of floats are more often a table or a time series than an image.
    if len(shape) not in ((2, 3, 4) if dtype == np.uint8 else (3, 4)):
        return part
    grid = replace(part, channels_first=_has_channels_first(shape))
    if min(grid.size[:2]) < SMALLEST_IMAGE:
        return part
    bound = float(np.abs(np.array([space.low, space.high], float)).max())
    bounded = 0 < bound <= LARGEST_PIXEL
    return replace(grid, pixel_max=bound if bounded else 1, is_image=bounded)


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Two equal neighbouring axes are height and width. Otherwise the shorter end is the channels."""
    if len(shape) != 3 or shape[0] == shape[1]:
        return False
    return shape[1] == shape[2] or shape[0] < shape[2]


def _check_space_type(space: object, name: str) -> None:
    if isinstance(space, gym.Space):
        return
    if type(space).__module__.partition(".")[0] == "gym":
        raise InputError(f"{name} is from the old package gym; import spaces from gymnasium instead")
    raise InputError(f"{name} must be one of gymnasium.spaces, but is a {type(space).__name__}")
