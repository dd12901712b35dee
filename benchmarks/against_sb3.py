"""The Gymnasium driver beside Stable-Baselines3. Needs `make peers` and the extra box2d."""

import json
import time

import gymnasium as gym

import steadyq

from timing import cpu_seconds, run_parts, updates_per_second

ON_GYMNASIUM = "--settings", json.dumps({"env_backend": "gymnasium"})


def driver():
    """Plain DQN, with the same network and updates in both."""
    print("| Task | Seeds | steadyq | Stable-Baselines3 | Lead |\n|---|---|---|---|---|")
    for env in "CartPole-v1", "LunarLander-v3":
        for seeds, our_steps, their_steps in (10, 11_000, 2_000), (1, 31_000, 3_000):
            ours = updates_per_second("steadyq_dqn", our_steps, "--env", env, *ON_GYMNASIUM, seeds=seeds)
            theirs = updates_per_second("sb3_dqn", their_steps, "--env", env, seeds=seeds, pinned=True)
            print(f"| {env} | {seeds} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f}× |", flush=True)


def slow_environment():
    def busy_for_a_millisecond(reward):
        end = time.thread_time() + 1e-3
        while time.thread_time() < end:
            pass
        return reward

    def make():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), busy_for_a_millisecond)

    train, cpu, clock = steadyq.train, cpu_seconds(), time.perf_counter()
    train(make, seeds=2, steps=10_000, eval_every=10_000, eval_episodes=1, bias=False, quiet=True)
    print(f"\nAt 1 ms a step, {(cpu_seconds() - cpu) / (time.perf_counter() - clock):.2f} cores are busy.")


if __name__ == "__main__":
    run_parts(__doc__, driver, slow_environment)
