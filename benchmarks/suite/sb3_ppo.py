"""Stable-Baselines3's PPO on the suite, with normalisation, and with action masks where a task has them.

In the repository's root, after `make peers`: .peers/sb3/bin/python -m benchmarks.suite.sb3_ppo
It adds the scores that results/sb3-ppo.csv lacks. The settings are the defaults, except that the 2,048 steps
of a rollout come from 8 copies of the environment, which is faster.
"""

import csv
from itertools import product

import gymnasium as gym
import numpy as np
import torch
from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_masked
from sb3_contrib.common.maskable.utils import is_masking_supported
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from benchmarks.suite.studies import HALVES, RESULTS, read_study

SEEDS, COPIES = range(1_000, 1_003), 8


def make(name, **kwargs):
    env = gym.make(name, **kwargs)
    if "MiniGrid" in name:  # one-hot, as RL Zoo gives it
        env = ImgObsWrapper(OneHotPartialObsWrapper(env))
    if "Taxi" in name:
        env = ActionMasker(env, lambda env: env.unwrapped.action_mask(env.unwrapped.s))
    if isinstance(env.observation_space, gym.spaces.Discrete):
        return env
    # Its buffer has the observations' type, and integers would truncate them once they are normalised.
    return gym.wrappers.DtypeObservation(gym.wrappers.FlattenObservation(env), np.float32)


def normalized(name, seed, training, **kwargs):
    envs = make_vec_env(lambda: make(name, **kwargs), COPIES, seed)
    return VecNormalize(envs, training, norm_obs=isinstance(envs.observation_space, gym.spaces.Box))


def score(task, seed):
    envs = normalized(task["env"], 100 * seed, True)
    tests = normalized(task["env"], 100 * seed + COPIES, False, **task.get("eval_env_kwargs", {}))
    kind, evaluate = (MaskablePPO, evaluate_masked) if is_masking_supported(envs) else (PPO, evaluate_policy)
    model = kind("MlpPolicy", envs, n_steps=2_048 // COPIES, seed=100 * seed, device="cpu")
    model.learn(task["steps"])
    sync_envs_normalization(envs, tests)
    samples = "MiniGrid" in task["env"]  # as RL Zoo scores it, since the likeliest action can get stuck
    return evaluate(model, tests, 2 * task["eval_episodes"], deterministic=not samples)[0]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with (RESULTS / "sb3-ppo.csv").open("r+", buffering=1) as file:
        done = {(row["env"], int(row["seed"])) for row in csv.DictReader(file)}
        for seed, study in product(SEEDS, map(read_study, HALVES)):
            for label, task in study["envs"].items():
                if (label, seed) not in done:
                    print(f"{label},{seed},{score(task, seed):.5g}", file=file)
