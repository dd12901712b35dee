"""rejax's DQN, with its seeds under `vmap` as its documentation shows, and no evaluation."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from rejax import DQN
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

import work

request = work.arguments()
algorithm = DQN.create(
    env=request.env,
    total_timesteps=request.steps,
    eval_freq=request.steps,
    learning_rate=work.LEARNING_RATE,
    gamma=work.GAMMA,
    batch_size=request.batch_size,
    buffer_size=work.BUFFER_SIZE,
    fill_buffer=work.LEARNING_STARTS,
    polyak=1 - work.TARGET_RATE,
    eps_end=work.EPSILON_END,
    exploration_fraction=work.EXPLORATION_FRACTION,
    ddqn=False,
)
# `create` fixes the widths at 64.
agent = EpsilonGreedyPolicy(DiscreteQNetwork)(tuple(request.hidden), nn.relu, algorithm.action_dim)
algorithm = algorithm.replace(agent=agent, eval_callback=lambda *_: ())

seeds = jnp.array(request.seeds)
train = jax.vmap(lambda seed: algorithm.train(jax.random.PRNGKey(seed))[0].q_ts.params)
program = jax.jit(train).lower(seeds).compile()
with work.timed(request):
    jax.block_until_ready(program(seeds))
