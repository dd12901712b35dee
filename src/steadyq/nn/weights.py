"""A network's arrays by name, as they are stored."""

from collections.abc import Mapping
from typing import Any

import jax

from steadyq.errors import InputError
from steadyq.nn.q_function import QFunction

Weights = Mapping[str, Any]


def weights_of(network: QFunction) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(network)}


def with_weights[Q: QFunction](network: Q, weights: Weights) -> Q:
    """The network with all of its arrays replaced."""
    wanted, given = ({name: x.shape for name, x in each.items()} for each in (weights_of(network), weights))
    if differing := {name for name, _ in wanted.items() ^ given.items()}:
        name = min(differing)
        stored, needed = (f"shape {each[name]}" if name in each else "none" for each in (given, wanted))
        raise InputError(
            f"the stored weights don't fit the network, whose code may have changed: "
            f"for {name} they have {stored}, and it has {needed}"
        )
    return jax.tree.map_with_path(lambda path, _: weights[name_of(path)], network)


def starting_from[Q: QFunction](network: Q, weights: Weights) -> Q:
    """Load the weights of `init_from`, if any. Dropout layers keep their new initial rates."""
    own = {name: x for name, x in weights_of(network).items() if is_dropout(name)}
    return with_weights(network, {**weights, **own}) if weights else network


def is_dropout(name: str) -> bool:
    return ".dropout." in name


def name_of(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
