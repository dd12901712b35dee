"""Stable-Baselines3's DQN or PPO, with the settings of RL Zoo 2.9.2."""

import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import work

SETTINGS = {
    ("dqn", "CartPole-v1"): {
        "learning_rate": 2.3e-3,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "batch_size": 64,
        "train_freq": 256,
        "gradient_steps": 128,
        "target_update_interval": 10,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("dqn", "LunarLander-v3"): {
        "learning_rate": 6.3e-4,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "batch_size": 128,
        "train_freq": 4,
        "gradient_steps": -1,
        "target_update_interval": 250,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("ppo", "CartPole-v1"): {
        "copies": 8,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": lambda remaining: 1e-3 * remaining,
        "clip_range": lambda remaining: 0.2 * remaining,
    },
    ("ppo", "LunarLander-v3"): {
        "copies": 16,
        "n_steps": 1_024,
        "batch_size": 64,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
}
request = work.arguments()
torch.set_num_threads(1)


def train(seed, steps):
    settings = dict(SETTINGS[request.method, request.env])
    envs = make_vec_env(request.env, settings.pop("copies", 1))
    kind = {"dqn": DQN, "ppo": PPO}[request.method]
    return kind("MlpPolicy", envs, seed=100 * seed, device="cpu", **settings).learn(steps)


def score(model):
    return evaluate_policy(model, make_vec_env(request.env, 20, seed=0), 100)[0]


train(0, 1_100)  # PyTorch imports much at its first update
work.report_solving(request, lambda: [train(seed, request.steps) for seed in request.seeds], score)
