"""Each task's `score_range` in the study files: the score of random play, and a reference.

In the repository's root: python -m benchmarks.suite.references
"""

import gymnasium as gym
import numpy as np
from scipy.stats import poisson

from benchmarks.suite import tasks
from benchmarks.suite.studies import HALVES, read_study
from examples import inventory, stores

STEPS = 100_000  # for each estimate
KNOWN = {
    # The highest possible.
    "CartPole": 500,
    "DeepSea": 0.99,
    # The best of RL Zoo's tuned DQN, PPO and SAC agents.
    "Acrobot": -73.5,
    "MountainCar": -100.8,
    "LunarLander": 242.1,
    "Pendulum": -157.0,
    "MountainCarContinuous": 94.7,
    "DoorKey": 0.96,
    "Unlock": 0.96,
    "EmptyRandom": 0.96,
}


def score_of(env, choose):
    env.action_space.seed(0)
    returns, steps, (observation, info) = [0.0], 0, env.reset(seed=0)
    while True:
        observation, reward, terminated, truncated, info = env.step(choose(observation, info))
        returns[-1], steps = returns[-1] + reward, steps + 1
        if terminated or truncated:
            if steps >= STEPS:
                return np.mean(returns)
            returns.append(0.0)
            observation, info = env.reset()


def random_score(env):
    """Of legal actions."""

    def choose(observation, info):
        mask = info.get("action_mask", getattr(env.unwrapped, "action_masks", lambda: None)())
        if mask is None:
            return env.action_space.sample()
        return (env.action_space.np_random.random(mask.shape) * mask).argmax(-1)

    return score_of(env, choose)


def best_in_table(env):
    """By backward induction over the time limit."""
    values = np.zeros(env.observation_space.n)

    def expected(outcomes):
        return sum(chance * (reward + (not ends) * values[to]) for chance, to, reward, ends in outcomes)

    for _ in range(env.spec.max_episode_steps):
        values = [max(map(expected, row.values())) for row in env.unwrapped.P.values()]
    return env.unwrapped.initial_state_distrib @ values


def blackjack_rule(observation):
    """The optimal policy in Sutton and Barto's figure 5.2."""
    total, dealer, usable_ace = observation
    if usable_ace:
        return int(total < (19 if dealer in (1, 9, 10) else 18))
    return int(total < {2: 13, 3: 13, 4: 12, 5: 12, 6: 12}.get(dealer, 17))


def inventory_rule(gamma=0.99):
    """The optimal orders, by value iteration. Only the weekday and stock plus deliveries matter."""
    units, crates = np.arange(inventory.CAPACITY + 1), np.arange(inventory.MAX_CRATES + 1)
    demand, values = np.arange(60), np.zeros((7, len(units)))
    left = np.maximum(units[:, None] - demand, 0)
    profit = inventory.MARGIN * (units[:, None] - left) - inventory.STORAGE_FEE * left
    following = np.minimum(left[:, None] + inventory.CRATE * crates[:, None], inventory.CAPACITY)
    fits = units[:, None] + inventory.CRATE * crates <= inventory.CAPACITY
    chances = poisson.pmf(demand, np.roll(inventory.DEMAND_BY_WEEKDAY, -1)[:, None])
    for _ in range(300):
        outcomes = profit[:, None] + gamma * np.roll(values, -1, 0)[:, following]
        q = np.einsum("wsad,wd->wsa", outcomes, chances) - inventory.DELIVERY_FEE * (crates > 0)
        values = (q := np.where(fits, q, -np.inf)).max(-1)
    return lambda seen: q[seen["weekday"], int(seen["stock"][0] + seen["arriving"][0])].argmax()


def reference(label, env):
    match label:
        case _ if label in KNOWN:
            return KNOWN[label]
        case "FrozenLake" | "Taxi":
            return best_in_table(env)
        case "Blackjack":
            rule = blackjack_rule
        case "Inventory":
            rule = inventory_rule()
        case "Stores":
            rule = stores.base_stock_rule(env.unwrapped.demand)
        case _:
            rule = getattr(tasks, label).rule
    return score_of(env, lambda observation, info: rule(observation))


if __name__ == "__main__":
    for half in HALVES:
        for label, task in read_study(half)["envs"].items():
            env = gym.make(task["env"], **task.get("eval_env_kwargs", {}))
            print(
                f"{label}: score_range = [{random_score(env):.4g}, {reference(label, env):.4g}]", flush=True
            )
