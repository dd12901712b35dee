"""PPO as one compiled scan on gymnax, Flax and Optax, at the settings that purejaxrl ships.

Prints each seed's greedy score on 100 episodes, and the CPU seconds of training, compilation apart.
"""

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

import work

ENVS, LENGTH, EPOCHS, BATCHES = 4, 128, 4, 4
LEARNING_RATE, GAE_LAMBDA, CLIP, ENTROPY_WEIGHT, VALUE_WEIGHT, MAX_NORM = 2.5e-4, 0.95, 0.2, 0.01, 0.5, 0.5

request = work.arguments()
env, env_params = gymnax.make(request.env)
reset, step = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))
rollouts = request.steps // (ENVS * LENGTH)
schedule = optax.linear_schedule(LEARNING_RATE, 0, rollouts * EPOCHS * BATCHES)
optimizer = optax.chain(optax.clip_by_global_norm(MAX_NORM), optax.adam(schedule, eps=1e-5))


class Networks(nn.Module):
    @nn.compact
    def __call__(self, observations):
        def network(outputs, gain):
            x = observations
            for _ in range(2):
                x = nn.tanh(nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return nn.log_softmax(network(env.num_actions, 0.01)), network(1, 1)[:, 0]


predict = Networks().apply


def loss(weights, batch):
    log_policy, value = predict(weights, batch["observation"])
    ratio = jnp.exp(jnp.take_along_axis(log_policy, batch["action"][:, None], 1)[:, 0] - batch["log_chance"])
    advantage = (batch["advantage"] - batch["advantage"].mean()) / (batch["advantage"].std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage).mean()
    target, near = (
        batch["value"] + batch["advantage"],
        value.clip(batch["value"] - CLIP, batch["value"] + CLIP),
    )
    value_loss = jnp.maximum(jnp.square(value - target), jnp.square(near - target)).mean() / 2
    entropy = -(jnp.exp(log_policy) * log_policy).sum(-1).mean()
    return VALUE_WEIGHT * value_loss - gain - ENTROPY_WEIGHT * entropy


def fit(learner, batch):
    weights, optimizer_state = learner
    change, optimizer_state = optimizer.update(jax.grad(loss)(weights, batch), optimizer_state)
    return (optax.apply_updates(weights, change), optimizer_state), None


def one_rollout(carry, key):
    learner, playing = carry

    def act(playing, key):
        (observation, state), keys = playing, jax.random.split(key, 1 + ENVS)
        log_policy, value = predict(learner[0], observation)
        action = jax.random.categorical(keys[0], log_policy)
        following, state, reward, terminated, truncated, _ = step(keys[1:], state, action, env_params)
        row = {"observation": observation, "action": action, "value": value}
        row["log_chance"] = jnp.take_along_axis(log_policy, action[:, None], 1)[:, 0]
        return (following, state), (row, reward, work.GAMMA * ~(terminated | truncated))

    def accumulate(later, now):
        error, discount = now
        return (error + discount * GAE_LAMBDA * later,) * 2

    def epoch(learner, key):
        order = jax.random.permutation(key, LENGTH * ENVS).reshape(BATCHES, -1)
        return jax.lax.scan(fit, learner, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[order], rows))

    keys = jax.random.split(key, LENGTH + EPOCHS)
    playing, (rows, rewards, discounts) = jax.lax.scan(act, playing, keys[:LENGTH])
    next_values = jnp.vstack([rows["value"][1:], predict(learner[0], playing[0])[1]])
    errors = rewards + discounts * next_values - rows["value"]
    _, rows["advantage"] = jax.lax.scan(accumulate, jnp.zeros(ENVS), (errors, discounts), reverse=True)
    return (jax.lax.scan(epoch, learner, keys[LENGTH:])[0], playing), None


def train(seed):
    weight_key, reset_key, key = jax.random.split(jax.random.key(seed), 3)
    playing = reset(jax.random.split(reset_key, ENVS), env_params)
    weights = Networks().init(weight_key, playing[0])
    first = (weights, optimizer.init(weights)), playing
    return jax.lax.scan(one_rollout, first, jax.random.split(key, rollouts))[0][0][0]


@jax.jit
def score(weights):
    def act(carry, keys):
        (observation, state), alive = carry
        action = predict(weights, observation)[0].argmax(-1)
        observation, state, reward, terminated, truncated, _ = step(keys, state, action, env_params)
        return ((observation, state), alive & ~(terminated | truncated)), alive * reward

    keys = jax.random.split(jax.random.key(0), (1 + env_params.max_steps_in_episode, 100))
    return jax.lax.scan(act, (reset(keys[0], env_params), jnp.ones(100, bool)), keys[1:])[1].sum(0).mean()


work.report_solving(request, work.compiled_for_seeds(request, train), score)
