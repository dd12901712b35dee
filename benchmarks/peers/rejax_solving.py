"""rejax's PPO and PQN at the settings that it ships for CartPole and Acrobot, without evaluations on the way.

`pqn-authors` has the settings of PQN's authors instead.
"""

import flax.linen as nn
import jax
from rejax import PPO, PQN
from rejax.evaluate import evaluate
from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

import work

request = work.arguments()
SETTINGS = {
    "ppo": {
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
        "normalize_observations": request.env == "Acrobot-v1",
    },
    "pqn": {
        "num_envs": 16,
        "num_steps": 128,
        "num_epochs": 5,
        "num_minibatches": 16,
        "td_lambda": 0.9,
        "learning_rate": 3e-4,
        "max_grad_norm": 10,
        "eps_end": 0.05,
        "exploration_fraction": 0.5,
    },
    "pqn-authors": {
        "num_envs": 32,
        "num_steps": 64,
        "num_epochs": 4,
        "num_minibatches": 16,
        "td_lambda": 0.95,
        "learning_rate": 1e-4,
        "max_grad_norm": 10,
        "eps_end": 0.2,
        "exploration_fraction": 0.2,
    },
}
algorithm = (PPO if request.method == "ppo" else PQN).create(
    env=request.env, total_timesteps=request.steps, eval_freq=request.steps, **SETTINGS[request.method]
)
algorithm = algorithm.replace(eval_callback=lambda *_: ())
if request.method == "pqn-authors":  # `create` fixes the widths at 64
    network = (256, 256), lambda x: nn.relu(nn.LayerNorm()(x)), algorithm.action_dim
    algorithm = algorithm.replace(agent=EpsilonGreedyPolicy(DiscreteQNetwork)(*network))


def train(seed):
    """Only the arrays that acting reads, since the whole state has a class that each call makes anew."""
    state = algorithm.train(jax.random.PRNGKey(seed))[0]
    return (state.actor_ts if request.method == "ppo" else state.q_ts).params, state.obs_rms_state


@jax.jit
def score(trained):
    weights, statistics = trained

    def greedy(observation, key):
        if algorithm.normalize_observations:
            observation = algorithm.normalize_obs(statistics, observation)
        if request.method == "ppo":
            return algorithm.actor.apply(weights, observation[None], method="_action_dist").mode()[0]
        return algorithm.agent.apply(weights, observation[None]).argmax()

    limit = algorithm.env_params.max_steps_in_episode
    return evaluate(greedy, jax.random.PRNGKey(0), algorithm.env, algorithm.env_params, 100, limit)[1].mean()


work.report_solving(request, work.compiled_for_seeds(request, train), score)
