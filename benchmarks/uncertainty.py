"""Does each kind of uncertainty rise on states that training never met?"""

import gymnasium as gym
import numpy as np

import steadyq
from steadyq.analysis.statistics import probability_of_improvement


def visited(policy, steps=2_000):
    env = gym.make("CartPole-v1")
    observations = [env.reset(seed=0)[0]]
    for _ in range(steps - 1):
        observation, _, terminated, truncated, _ = env.step(policy.predict(observations[-1]))
        observations.append(env.reset()[0] if terminated or truncated else observation)
    return np.array(observations)


def unfamiliar(count=2_000):
    """Positions and angles within an episode's limits, at speeds beyond those of any episode."""
    rng = np.random.default_rng(0)
    return rng.uniform([0, 4, 0, 4], [2.4, 6, 0.2, 6], (count, 4)) * rng.choice([-1, 1], (count, 4))


if __name__ == "__main__":
    seeds = range(100, 106)
    results = steadyq.train(
        "CartPole-v1",
        "steady+gaussian",
        dropout_rate=0.1,
        input_dropout_rate=0.01,
        seeds=seeds,
        steps=20_000,
        quiet=True,
    )
    policies = [results.policy(seed=seed) for seed in seeds]
    states = [(visited(policy), unfamiliar()) for policy in policies]
    print(
        "| Source | Median SD, visited | Median SD, unfamiliar | Chance that the unfamiliar state has more |"
    )
    print("|---|---|---|---|")
    for source in "seeds", "dropout":
        sds = [
            [policy.uncertainty(each, source=source).sd.mean(1) for each in both]
            for policy, both in zip(policies, states, strict=True)
        ]
        chances = [probability_of_improvement(strange, known) for known, strange in sds]
        known, strange = np.median(sds, axis=(0, 2))
        chance = f"{np.mean(chances):.2f} ({min(chances):.2f} to {max(chances):.2f} by seed)"
        print(f"| {source} | {known:.2f} | {strange:.2f} | {chance} |")
