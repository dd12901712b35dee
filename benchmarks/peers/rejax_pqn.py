"""rejax's PQN at its authors' settings for CartPole, with its seeds one after another and no evaluation."""

import json
import time

import flax.linen as nn
import jax
from rejax import PQN
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

import work

request = work.arguments()
algorithm = PQN.create(
    env=request.env,
    total_timesteps=request.steps,
    eval_freq=request.steps,
    num_envs=32,
    num_steps=64,
    num_epochs=4,
    num_minibatches=16,
    td_lambda=0.95,
    learning_rate=1e-4,
    max_grad_norm=10,
    eps_end=0.2,
    exploration_fraction=0.2,
)
# `create` fixes the widths at 64.
agent = EpsilonGreedyPolicy(DiscreteQNetwork)(
    (256, 256), lambda x: nn.relu(nn.LayerNorm()(x)), algorithm.action_dim
)
algorithm = algorithm.replace(agent=agent, eval_callback=lambda *_: ())
program = jax.jit(lambda seed: algorithm.train(jax.random.PRNGKey(seed))[0].q_ts.params).lower(0).compile()
start = time.perf_counter()
for seed in request.seeds:
    jax.block_until_ready(program(seed))
print(json.dumps({"seconds": time.perf_counter() - start}))
