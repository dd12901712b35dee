"""Does each source of uncertainty rise on states that training never met?"""

import gymnasium as gym
import numpy as np

import steadyq
from steadyq.analysis.statistics import probability_of_improvement

SEEDS, STATES = range(1_000, 1_004), 2_000
SOURCES = [
    ("steady", {}, ["last-layer", "seeds"]),
    ("steady+gaussian", {"dropout_rate": 0.1, "input_dropout_rate": 0.01}, ["last-layer", "dropout"]),
    ("steady+bootstrapped", {}, ["last-layer", "ensemble"]),
]


def visited(env, choose):
    observations = [env.reset(seed=0)[0]]
    for _ in range(STATES - 1):
        observation, _, terminated, truncated, _ = env.step(choose(observations[-1]))
        observations.append(env.reset()[0] if terminated or truncated else observation)
    return np.array(observations)


def familiar_and_unfamiliar(task, policy):
    """The policy's states, and the same with one reading outside the range of its and of random play.

    That reading is beyond the range by a half to the whole of its width.
    """
    env, rng = gym.make(task), np.random.default_rng(0)
    env.action_space.seed(0)
    familiar, random = visited(env, policy.predict), visited(env, lambda _: env.action_space.sample())
    low, high = np.percentile([*familiar, *random], [0, 100], axis=0)
    beyond = (low + high) / 2 + (high - low) * rng.uniform(1, 1.5, (STATES, 1)) * rng.choice(
        [-1, 1], (STATES, 1)
    )
    changed = np.eye(len(low), dtype=bool)[rng.integers(len(low), size=STATES)]
    return familiar, np.where(changed, beyond, familiar).astype(np.float32)


def chance(policy, source, familiar, unfamiliar):
    sds = (policy.uncertainty(states, source=source).sd.mean(1) for states in (unfamiliar, familiar))
    return probability_of_improvement(*sds)


if __name__ == "__main__":
    tasks = "CartPole-v1", "Acrobot-v1", "Pendulum-v1"
    print(f"| Method | Source | {' | '.join(tasks)} |\n{'|---' * 5}|")
    for method, settings, sources in SOURCES:
        cells = {source: [] for source in sources}
        for task in tasks:
            results = steadyq.train(
                task, method, seeds=SEEDS, steps=20_000, eval_every=20_000, quiet=True, **settings
            )
            policies = [results.policy(seed=seed) for seed in SEEDS]
            states = [familiar_and_unfamiliar(task, policy) for policy in policies]
            for source in sources:
                chances = [
                    chance(policy, source, *both) for policy, both in zip(policies, states, strict=True)
                ]
                cells[source].append(f"{np.mean(chances):.2f} ({min(chances):.2f})")
        for source in sources:
            print(f"| `{method}` | `{source}` | {' | '.join(cells[source])} |", flush=True)
