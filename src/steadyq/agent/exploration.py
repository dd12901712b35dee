"""ε-greedy action choice."""

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.settings import Settings


def epsilon(settings: Settings, step: Array) -> Array:
    """1 until learning starts; otherwise a straight line that falls from step 0 and then stays flat."""
    progress = jnp.minimum(step / jnp.maximum(settings.exploration_fraction * settings.steps, 1), 1)
    scheduled = settings.epsilon_start + progress * (settings.epsilon_end - settings.epsilon_start)
    return jnp.where(step < settings.learning_starts, 1, scheduled)


def epsilon_greedy(q: Array, epsilon: Array, key: Array) -> Array:
    coin_key, action_key = jax.random.split(key)
    explore = jax.random.uniform(coin_key) < epsilon
    return jnp.where(explore, jax.random.uniform(action_key, q.shape), q).argmax()
