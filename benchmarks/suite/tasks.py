"""The suite's own tasks, as plain Gymnasium environments, each with its best rule.

With `noisy=False` a reward is replaced by its expectation. The suite evaluates that way, which leaves each
policy's true score as it is and needs far fewer episodes.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Task(gym.Env):
    def __init__(self, noisy=True):
        self.noisy = noisy

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start()
        return self.observe(), {}

    def step(self, action):
        expected, noise, terminated = self.move(action)
        return self.observe(), float(expected + self.noisy * noise), terminated, False, {}

    def observe(self):
        return np.float32(self.state)


class Bandit(Task):
    """One choice of four offers. Three of a customer's 20 features matter, and noise has an SD of 2."""

    action_space = spaces.Discrete(4)
    EFFECTS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-0.6, -0.6, -0.6]])

    def __init__(self, noisy=True, features=20):
        super().__init__(noisy)
        self.observation_space = spaces.Box(-np.inf, np.inf, (features,))

    def start(self):
        self.state = self.np_random.normal(size=self.observation_space.shape)

    def move(self, action):
        return self.EFFECTS[action] @ self.state[:3], self.np_random.normal(0, 2), True

    @classmethod
    def rule(cls, observation):
        return (cls.EFFECTS @ observation[:3]).argmax()


class Prices(Task):
    """Be short, flat or long, seeing the last 16 price changes. The newest two explain 5% of the next."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (16,)), spaces.Discrete(3)
    MOMENTUM, SD = np.array([0.1, 0.18]), 0.01

    def start(self):
        self.state = self.np_random.normal(0, self.SD, 16)

    def move(self, action):
        trend, surprise = self.MOMENTUM @ self.state[-2:], self.np_random.normal(0, self.SD)
        self.state = np.append(self.state[1:], trend + surprise)
        return (action - 1) * trend, (action - 1) * surprise, False

    @classmethod
    def rule(cls, observation):
        return 2 * int(cls.MOMENTUM @ observation[-2:] > 0)


class Umbrella(Task):
    """bsuite's umbrella chain (Osband et al. 2020), of length 10 with 20 distractors.

    The first action takes the umbrella or not. The last step pays ±1 for that, and the others ±1 at random.
    """

    observation_space, action_space = spaces.Box(0, 1, (23,)), spaces.Discrete(2)

    def start(self):
        (self.needs, self.has), self.time = self.np_random.integers(2, size=2), 0

    def observe(self):
        return np.float32([self.needs, self.has, 1 - self.time / 10, *(self.np_random.random(20) < 0.5)])

    def move(self, action):
        self.has, self.time = action if self.time == 0 else self.has, self.time + 1
        if self.time == 10:
            return 1 if self.has == self.needs else -1, 0, True
        return 0, 1 if self.np_random.random() < 0.5 else -1, False

    @staticmethod
    def rule(observation):
        return int(observation[0])


class Maintenance(Task):
    """Running earns 1 and wears a machine. It breaks, for −100, with a probability of 0.05 × wear².

    A service costs 3. It makes the machine new, as a breakdown does. Two of the three gauges mean nothing.
    """

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(2)

    def start(self):
        self.wear = self.np_random.random()

    def observe(self):
        return np.float32([self.wear, *self.np_random.random(2)])

    def move(self, service):
        risk = 0 if service else 0.05 * self.wear**2
        breaks = self.np_random.random() < risk
        self.wear = 0 if service or breaks else min(self.wear + self.np_random.uniform(0, 0.04), 1)
        return -3 if service else 1 - 100 * risk, -100 * (breaks - risk), False

    @staticmethod
    def rule(observation):
        """Serve it once the expected loss of a step is more than the average cost of running it."""
        return int(observation[0] > 0.28)


class Delivery(Task):
    """Walk to an address in a town of 10 × 10 blocks. A step costs 0.1, and arriving pays 100."""

    observation_space, action_space = spaces.Box(0, 9, (4,)), spaces.Discrete(4)
    MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    def start(self):
        self.state = np.ravel(np.divmod(self.np_random.choice(100, 2, replace=False), 10), "F")

    def move(self, action):
        self.state[:2] = (self.state[:2] + self.MOVES[action]).clip(0, 9)
        arrived = bool((self.state[:2] == self.state[2:]).all())
        return 100 * arrived - 0.1, 0, arrived

    @classmethod
    def rule(cls, observation):
        return (cls.MOVES @ (observation[2:] - observation[:2])).argmax()


class Catch(Task):
    """bsuite's Catch. A ball falls through 10 rows of 5 columns, and the paddle earns ±1 at the bottom."""

    observation_space, action_space = spaces.Box(0, 1, (10, 5)), spaces.Discrete(3)

    def start(self):
        self.row, self.column, self.paddle = 0, self.np_random.integers(5), 2

    def observe(self):
        board = np.zeros((10, 5), np.float32)
        board[self.row, self.column] = board[-1, self.paddle] = 1
        return board

    def move(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), 4)
        return (self.row == 9) * (1 if self.paddle == self.column else -1), 0, self.row == 9

    @staticmethod
    def rule(board):
        return 1 + np.sign(board[:-1].sum(0).argmax() - board[-1].argmax())


TIME_LIMITS = {Bandit: None, Prices: 100, Umbrella: None, Maintenance: 200, Delivery: 40, Catch: None}
for task, time_limit in TIME_LIMITS.items():
    gym.register(f"{task.__name__}-v0", task, max_episode_steps=time_limit)
