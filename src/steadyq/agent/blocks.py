"""Calling a compiled function on a batch of any size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

BLOCK = 2_048  # rows at a time


def in_blocks(function: Callable[[Any], Array], batch: Any) -> np.ndarray:
    """Each batch size needs a compilation, so batches are padded to powers of two."""
    if (size := len(jax.tree.leaves(batch)[0])) == 1:
        return np.asarray(function(batch))
    block = min(1 << (size - 1).bit_length(), BLOCK)

    def rows_from(first: int) -> Any:
        return jax.tree.map(lambda x: np.resize(x[first : first + block], (block, *x.shape[1:])), batch)

    return np.concatenate([function(rows_from(first)) for first in range(0, max(size, 1), block)])[:size]
