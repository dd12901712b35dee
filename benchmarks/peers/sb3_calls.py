"""The seconds that Stable-Baselines3 takes to load, ask and score a policy for CartPole."""

import json
import tempfile

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

import work

request = work.arguments()
torch.set_num_threads(1)
one, many = np.zeros(4, np.float32), np.zeros((work.MANY, 4), np.float32)
with tempfile.TemporaryDirectory() as scratch:
    DQN("MlpPolicy", request.env, policy_kwargs={"net_arch": request.hidden}, seed=0).save(f"{scratch}/model")
    model = DQN.load(f"{scratch}/model", device="cpu")

    def evaluate():
        return sum(evaluate_policy(model, gym.make(request.env), 100, return_episode_rewards=True)[1])

    seconds = {
        "load": work.fastest(lambda: DQN.load(f"{scratch}/model", device="cpu").predict(one)),
        "predict one": work.fastest(lambda: model.predict(one, deterministic=True), 500),
        "predict many": work.fastest(lambda: model.predict(many, deterministic=True)),
        "evaluate": work.per_step(evaluate),
    }
print(json.dumps(seconds))
