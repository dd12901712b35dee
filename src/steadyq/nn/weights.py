"""A network's arrays by name, as they are stored."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax

from steadyq.nn.network import QFunction

Weights = Mapping[str, Any]
Q = TypeVar("Q", bound=QFunction)


def weights_of(network: QFunction) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(network)}


def with_weights(network: Q, weights: Weights) -> Q:
    """The network with those of its arrays replaced that `weights` names."""
    return jax.tree.map_with_path(lambda path, own: weights.get(name_of(path), own), network)


def name_of(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
