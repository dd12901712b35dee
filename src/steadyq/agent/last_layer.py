"""How unusual a state is, judged by what the network's last layer reads (as in Riquelme et al. 2018).

A linear model's variance at features φ grows with their leverage, φᵀ M⁻¹ φ, where M is the mean of φφᵀ over
the training data. M is stored with the weights, so this needs neither dropout nor other seeds.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.replay import Replay
from steadyq.nn.convolutions import ConvNet
from steadyq.nn.layers import MLP
from steadyq.nn.memory import Seen
from steadyq.nn.network import QNetwork
from steadyq.nn.weights import Weights

MOMENTS = "last_layer_moments"  # its name among the stored arrays
MAX_FEATURES = 256
BLOCKS, BLOCK = 64, 64  # of sampled states
RIDGE = 1e-4  # as a share of the mean squared feature


def last_layer_moments(network: QNetwork, replay: Replay, key: Array) -> dict[str, Array]:
    """Nothing for a network of the user's own, whose layers are unknown, or for one with memory."""
    if network.window > 1 or not isinstance(network.structure.torso, MLP | ConvNet):
        return {}

    def sampled(key: Array) -> Array:
        return features(network, replay.observations(replay.sample(BLOCK, key)))

    x = jax.lax.collapse(jax.lax.map(sampled, jax.random.split(key, BLOCKS)), 0, 2)
    return {MOMENTS: x.T @ x / len(x)}


def without_moments(stored: Weights) -> Weights:
    return {name: x for name, x in stored.items() if name != MOMENTS}


def features(network: QNetwork, observations: Seen) -> Array:
    return jnp.pad(network.last_hidden(observations)[:, :MAX_FEATURES], [(0, 0), (0, 1)], constant_values=1)


class Leverage:
    def __init__(self, moments: np.ndarray):
        variances, axes = np.linalg.eigh(moments)
        padded = variances + RIDGE * variances.mean()
        self._whitening = axes / np.sqrt(padded * (variances / padded).sum())

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Of each row, relative to the mean over the training data."""
        return np.square(features @ self._whitening).sum(-1)
