"""Observations and masks as environments and users give them, checked and turned into arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadyq.envs.spaces import Interface, Observation, Part
from steadyq.errors import InputError


def read(interface: Interface, given: Any, mask: Any = None, batch: tuple[int, ...] = ()) -> Observation:
    """A copy, since environments reuse their arrays."""
    parts = tuple([_checked(part, _array(part, given), batch) for part in interface.parts])
    return Observation(parts, _read_mask(interface, mask, batch))


def read_any(interface: Interface, given: Any, mask: Any) -> tuple[Observation, int | None]:
    """A batch and its size, which is None for a single observation.

    A batch is stacked as Gymnasium's vector environments do it, or is a list of observations.
    """
    first = interface.parts[0]
    if len(first.path) > 1 and _is_list_of_observations(interface, given):
        parts = zip(*(read(interface, observation).parts for observation in given), strict=True)
        return Observation(tuple(map(np.stack, parts)), _read_mask(interface, mask, (len(given),))), len(
            given
        )
    shape = _array(first, given).shape
    if len(shape) > len(first.shape):
        return read(interface, given, mask, shape[:1]), shape[0]
    return read(interface, given, mask).as_batch(), None


def action_number(interface: Interface, own: Any) -> int:
    choices = _checked(interface.action, _array(interface.action, own), ()).ravel() - interface.action.starts
    return int(np.ravel_multi_index(tuple(choices), interface.action.counts))


def flag_per_action(interface: Interface, legal: Any, batch: tuple[int, ...] = ()) -> Any:
    """From a NumPy or JAX array of flags, which for MultiDiscrete actions may be one for each choice."""
    counts = interface.action.counts
    if len(counts) > 1 and legal.shape == (*batch, sum(counts)):
        choices = np.indices(counts).reshape(len(counts), -1).T + np.cumsum((0, *counts[:-1]))
        return legal[..., choices].all(-1)
    if legal.shape not in ((*batch, interface.actions), batch + counts):
        raise InputError(f"the action mask has shape {legal.shape}, not {(*batch, interface.actions)}")
    return legal.reshape(*batch, interface.actions)


def refuse_outside(part: Part, array: np.ndarray) -> None:
    starts, counts = np.array(part.ranges).T
    places = array.reshape(-1, len(counts)) - starts
    if ((places < 0) | (places >= counts)).any():
        raise InputError(f"{part.name} is outside its space: {array}")


def _array(part: Part, whole: Any) -> np.ndarray:
    try:
        given = np.asarray(part.within(whole))
        array = given.astype(part.dtype)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {part.name} from {whole!r:.200}: {error}") from None
    if array.dtype.kind != "f" and array.dtype != given.dtype and (array != given).any():
        raise InputError(f"{part.name} does not fit the whole numbers of its space: {given}")
    return array


def _checked(part: Part, array: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    if array.shape != batch + part.shape:
        raise InputError(f"{part.name} has shape {array.shape}, but its space has shape {part.shape}")
    if part.counts:
        refuse_outside(part, array)
    elif np.count_nonzero(np.isfinite(array)) < array.size:  # cheaper than all(), at every step
        raise InputError(f"{part.name} is not finite: {array}")
    return array


def _is_list_of_observations(interface: Interface, given: Any) -> bool:
    """A list may also be one observation of a Tuple space, and then it reads as one."""
    if not isinstance(given, list | np.ndarray) or not len(given):
        return False
    try:
        read(interface, given)
    except InputError:
        return isinstance(given[0], Mapping | tuple | list | np.ndarray)
    return False


def _read_mask(interface: Interface, mask: Any, batch: tuple[int, ...]) -> np.ndarray | None:
    if mask is None:
        return None
    if batch and isinstance(mask, list) and len(mask) == batch[0]:
        return np.stack([np.asarray(_read_mask(interface, each, ())) for each in mask])
    per_entry = isinstance(mask, tuple | list) and len(mask) == len(interface.action.counts)
    flags = np.concatenate(mask, axis=-1) if per_entry and np.ndim(mask[0]) > len(batch) else np.asarray(mask)
    legal = flags.astype(bool)
    if (legal != flags).any():
        raise InputError(f"the action mask must hold a 1 or a 0 for each action, not {flags}")
    return flag_per_action(interface, legal, batch)
