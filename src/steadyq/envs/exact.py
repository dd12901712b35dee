"""Exact optimal values of a finite Markov decision process."""

from typing import NamedTuple

import numpy as np

MAX_SWEEPS = 100_000


class Model(NamedTuple):
    """The outcomes of every action, as arrays of shape (states, actions, outcomes)."""

    probability: np.ndarray
    successor: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


def optimal_q(model: Model, gamma: float) -> np.ndarray | None:
    """Q* by value iteration in float64, or None where the values do not settle (possible at γ = 1)."""
    expected_reward = (model.probability * model.reward).sum(-1)
    weight = gamma * model.probability * ~model.terminated
    values = np.zeros(len(expected_reward))
    for _ in range(MAX_SWEEPS):
        q = expected_reward + (weight * values[model.successor]).sum(-1)
        previous, values = values, q.max(-1)
        if np.abs(values - previous).max() <= 1e-13 * np.abs(values).max():
            return q
    return None
