"""Stable-Baselines3 on CartPole with RL Zoo's tuned settings: final scores, and `predict`'s time."""

import json
import time
import timeit

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import work

request = work.arguments()
torch.set_num_threads(1)
scores, seconds = [], 0.0
for seed in request.seeds:
    start = time.process_time()
    model = DQN(
        "MlpPolicy",
        request.env,
        learning_rate=2.3e-3,
        buffer_size=100_000,
        learning_starts=1_000,
        batch_size=64,
        train_freq=256,
        gradient_steps=128,
        target_update_interval=10,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
    ).learn(request.steps)
    seconds += time.process_time() - start
    scores.append(float(evaluate_policy(model, make_vec_env(request.env, 20, seed=seed), 100)[0]))

model = DQN("MlpPolicy", request.env, policy_kwargs={"net_arch": request.hidden}, device="cpu")
observation = model.observation_space.sample()
predict = min(timeit.repeat(lambda: model.predict(observation, deterministic=True), number=1_000)) / 1_000
print(json.dumps({"scores": scores, "cpu_seconds": seconds, "predict_seconds": predict}))
