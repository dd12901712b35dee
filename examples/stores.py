"""A chain of stores, each of which orders up to four units for the next morning."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.stats import poisson

CAPACITY, CHOICES = 15, 5
MARGIN, STORAGE_FEE = 2.0, 0.3


class Stores(gym.Env):
    def __init__(self, stores=6):
        self.demand = np.resize([1.0, 1.5, 2.0, 2.5, 3.0, 2.0], stores)
        self.action_space = spaces.MultiDiscrete([CHOICES] * stores)
        self.observation_space = spaces.Box(0, CAPACITY, (stores,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.np_random.integers(6, size=len(self.demand))
        return np.float32(self.stock), {}

    def action_masks(self):
        """A row for each store: its order must fit on its shelves."""
        return self.stock[:, None] + np.arange(CHOICES) <= CAPACITY

    def step(self, orders):
        sold = np.minimum(self.np_random.poisson(self.demand), self.stock + orders)
        self.stock = self.stock + orders - sold
        profit = MARGIN * sold.sum() - STORAGE_FEE * self.stock.sum()
        return np.float32(self.stock), profit, False, False, {}


def base_stock_rule(demand):
    """Order up to the level in each store at which one more unit would cost as much as it earns."""
    levels = poisson.ppf(MARGIN / (MARGIN + STORAGE_FEE), demand)
    return lambda stock: np.clip(levels - stock, 0, CHOICES - 1).astype(int)


gym.register("Stores-v0", Stores, max_episode_steps=50)
