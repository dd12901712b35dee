"""Compiled calls that are cheap enough to make at every step."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax

# XLA orders a CPU's operations for many threads. For one, the order that keeps to the cache is faster.
ONE_THREAD = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@lru_cache(maxsize=64)
def jit_on_leaves(
    function: Callable[..., Any], *layouts: Any, donate: int | None = None
) -> Callable[..., Any]:
    """`jit`, with the first arguments given as their leaves. Flattening them would cost more than acting."""

    def call(*arguments: Any) -> Any:
        return function(
            *map(jax.tree.unflatten, layouts, arguments, strict=False), *arguments[len(layouts) :]
        )

    return jax.jit(call, donate_argnums=donate, compiler_options=ONE_THREAD)


def jit_with(function: Callable[..., Any], network: Any) -> Callable[..., Any]:
    """`function` with its first argument fixed. Networks of one architecture share the compilation."""
    leaves, layout = jax.tree.flatten(network)
    return partial(jit_on_leaves(function, layout), leaves)
