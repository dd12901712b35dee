"""Small tasks with known optimal values, which reveal overestimation or poor exploration."""

import numpy as np

from steadyq.envs.exact import Model
from steadyq.envs.gridworld import moves_on_grid, whole_number
from steadyq.envs.table import Table


def maximization_bias(actions: int = 10) -> Table:
    """Sutton and Barto's example 6.7. In state 0, action 0 ends the episode and action 1 leads to state 1.

    There every action ends it with a reward from N(−0.1, 1), so action 1 is worse but gets overestimated.
    """
    shape = 2, whole_number("actions", actions, 2, 1_000), 1
    reward, terminated, legal = np.zeros(shape), np.ones(shape, bool), np.ones(shape[:2], bool)
    reward[1], terminated[0, 1], legal[0, 2:] = -0.1, False, False
    model = Model(np.ones(shape), np.ones(shape, int), reward, terminated, legal)
    starts, noise = np.array([1.0, 0]), np.array([0, 1.0])
    return Table(table=model, start_probability=starts, max_episode_steps=2, reward_noise=noise)


def noisy_grid() -> Table:
    """van Hasselt's 3 × 3 grid. A move pays −12 or +10; any action in the far corner pays +5 and ends."""
    shape = 9, 4, 2
    reward, terminated = np.broadcast_to([-12.0, 10.0], shape).copy(), np.zeros(shape, bool)
    reward[-1], terminated[-1] = 5, True
    model = Model(np.full(shape, 0.5), np.repeat(moves_on_grid(3)[..., None], 2, -1), reward, terminated)
    return Table(table=model, start_probability=np.eye(9)[0], max_episode_steps=100)


def lock(length: int = 20) -> Table:
    """A combination lock. Of two actions, one moves on and one goes back to the start. Only opening it pays.

    The right action follows the Thue-Morse sequence, so that repeating one action never opens it.
    """
    states = np.arange(whole_number("length", length, 2, 1_000))
    right = (np.bitwise_count(states)[:, None] % 2 == np.arange(2))[..., None]
    opened = right & (states == length - 1)[:, None, None]
    model = Model(np.ones(right.shape), right * ((states + 1) % length)[:, None, None], 1.0 * opened, opened)
    return Table(table=model, start_probability=np.eye(length)[0], max_episode_steps=5 * length)


def deep_sea(size: int = 10) -> Table:
    """Osband et al. 2018. Each step goes down a row, and left or right. Only going right every time pays 1.

    A step to the right costs 0.01 / size. Which action goes right differs from cell to cell.
    """
    size = whole_number("size", size, 2, 50)
    row, column = np.indices((size, size)).reshape(2, -1, 1, 1)
    right = np.random.default_rng(0).integers(2, size=row.shape) == np.arange(2)[:, None]
    successor = (row + 1) % size * size + np.clip(column + np.where(right, 1, -1), 0, size - 1)
    reward = right * ((column == size - 1) - 0.01 / size)
    model = Model(np.ones(right.shape), successor, reward, np.broadcast_to(row == size - 1, right.shape))
    return Table(table=model, start_probability=1.0 * (np.arange(size**2) == 0), max_episode_steps=size)
