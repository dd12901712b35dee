"""A finite task, played from its transition table."""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.envs.base import JaxEnv
from steadyq.envs.exact import Model


class Table(JaxEnv):
    """The state is a row of the table, and so is the observation unless a subclass says otherwise."""

    table: Model
    start_probability: np.ndarray
    max_episode_steps: int | None = eqx.field(static=True)
    reward_noise: np.ndarray | float = 0.0  # an SD, for all states or for each

    @property
    def observation_space(self) -> gym.Space:
        return gym.spaces.Discrete(len(self.start_probability))

    @property
    def action_space(self) -> gym.Space:
        return gym.spaces.Discrete(self.table.reward.shape[1])

    def model(self) -> Model:
        return self.table

    def reset(self, key: Array) -> Array:
        return _draw(jnp.asarray(self.start_probability), key)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        outcome_key, noise_key = jax.random.split(key)
        probability, successor, reward, terminated = (jnp.asarray(x)[state, action] for x in self.table[:4])
        outcome = _draw(probability, outcome_key)
        sd = jnp.broadcast_to(self.reward_noise, self.start_probability.shape)[state]
        noise = sd * jax.random.normal(noise_key)
        return jnp.int32(successor[outcome]), reward[outcome] + noise, terminated[outcome]

    def action_mask(self, state: Array) -> Array | None:
        return None if self.table.legal is None else jnp.asarray(self.table.legal)[state]


def _draw(probability: Array, key: Array) -> Array:
    return jax.random.categorical(key, jnp.log(probability)).astype(jnp.int32)
