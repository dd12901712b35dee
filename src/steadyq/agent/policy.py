"""A trained agent, ready to act."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from steadyq.envs.spaces import Interface
from steadyq.errors import InputError
from steadyq.nn.network import QNetwork
from steadyq.settings import Settings


class Policy:
    """The greedy policy of a mean network. Each method takes one observation or a batch."""

    def __init__(self, settings: Settings, interface: Interface, weights: Mapping[str, np.ndarray]):
        self.settings, self.interface = settings, interface
        skeleton = jax.eval_shape(lambda: QNetwork(settings, interface, jax.random.key(0)))
        self.network = jax.tree.map_with_path(lambda path, _: jax.device_put(weights[_name(path)]), skeleton)

    def q_values(self, observation: ArrayLike) -> np.ndarray:
        observations = np.asarray(observation, self.interface.dtype)
        single = observations.shape == self.interface.shape
        if not single and observations.shape[1:] != self.interface.shape:
            raise InputError(
                f"expected observations of shape {self.interface.shape}, not {observations.shape}"
            )
        q = np.asarray(_q_values(self.network, observations[None] if single else observations))
        return q[0] if single else q

    def predict(self, observation: ArrayLike) -> Any:
        return self.q_values(observation).argmax(-1)


def weights_of(network: QNetwork) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(network)}


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


_q_values = jax.jit(QNetwork.__call__)
