"""A shop that orders crates of one product each evening. They arrive two mornings later."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CAPACITY, CRATE, MAX_CRATES = 60, 5, 8
MARGIN, DELIVERY_FEE, STORAGE_FEE = 3.0, 12.0, 0.3
DEMAND_BY_WEEKDAY = (3, 3, 4, 5, 9, 14, 2)


class Inventory(gym.Env):
    def __init__(self, demand_scale=1.0):
        self.demand_scale = demand_scale
        self.action_space = spaces.Discrete(MAX_CRATES + 1)
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, CAPACITY, (1,)),
            arriving=spaces.Box(0, CAPACITY, (1,)),
            weekday=spaces.Discrete(7),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.arriving, self.weekday = self.np_random.integers(20), 0, self.np_random.integers(7)
        return self.observe(), {}

    def action_masks(self):
        """An order must fit on the shelves even if nothing sells."""
        return self.stock + self.arriving + CRATE * np.arange(MAX_CRATES + 1) <= CAPACITY

    def step(self, crates):
        self.stock, self.arriving = self.stock + self.arriving, CRATE * crates
        self.weekday = (self.weekday + 1) % 7
        demand = self.np_random.poisson(self.demand_scale * DEMAND_BY_WEEKDAY[self.weekday])
        sold = min(demand, self.stock)
        self.stock -= sold
        profit = MARGIN * sold - STORAGE_FEE * self.stock - DELIVERY_FEE * (crates > 0)
        return self.observe(), profit, False, False, {"lost_sales": demand - sold}

    def observe(self):
        return {
            "stock": np.float32([self.stock]),
            "arriving": np.float32([self.arriving]),
            "weekday": self.weekday,
        }


def present_rule(observation):
    """What the shop does today: order five crates when stock and deliveries fall below 15."""
    return 5 if observation["stock"] + observation["arriving"] < 15 else 0


gym.register("Inventory-v0", Inventory, max_episode_steps=56)
