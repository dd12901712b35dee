"""The synthetic task as steadyq takes it."""

import equinox as eqx
import gymnasium as gym
import jax.numpy as jnp

import steadyq

import synthetic


class Synthetic(steadyq.JaxEnv):
    name: str = eqx.field(static=True)
    max_episode_steps: int = eqx.field(static=True, default=synthetic.EPISODE_STEPS)
    observation_space = property(lambda self: gym.spaces.Box(0, 1, synthetic.sizes(self.name)[:1]))
    action_space = property(lambda self: gym.spaces.Discrete(synthetic.sizes(self.name)[1]))

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return *synthetic.move(state, action), False

    def observe(self, state):
        return synthetic.observation(state, synthetic.sizes(self.name)[0])
