"""Which settings are compiled in, and which are traced.

`Settings` is a pytree whose leaves are its non-zero floats, so runs that differ only in such
numbers share one compilation. Shapes, counts, the names of components and floats marked `Static`
are not. Nor is a float of zero, which lets a component that is switched off be left out of the program.
"""

from typing import Any

import jax

from steadyq.config.settings import TRACED, Settings

Structure = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


def is_off(number: float) -> bool:
    """Whether a setting is zero. Unlike `==`, this can be asked while tracing."""
    return isinstance(number, float) and number == 0


def _flatten(settings: Settings) -> tuple[list[Any], Structure]:
    values = {name: value for name, value in settings if not isinstance(value, dict)}
    traced = tuple(name for name in values if name in TRACED and not is_off(values[name]))
    return [values.pop(name) for name in traced], (traced, tuple(values.items()))


def _unflatten(structure: Structure, numbers: list[Any]) -> Settings:
    traced, static = structure
    return Settings.model_construct(**dict(zip(traced, numbers, strict=True)), **dict(static))


jax.tree_util.register_pytree_node(Settings, _flatten, _unflatten)
