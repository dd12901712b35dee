"""A task of any size that costs next to nothing to step, named as FEATURESxACTIONS."""

import jax.numpy as jnp

EPISODE_STEPS = 200


def sizes(name):
    features, actions = map(int, name.split("x"))
    return features, actions


def observation(position, features):
    return (position * jnp.arange(1, features + 1) / 97) % 1


def move(position, action):
    return (position + action + 1) % 97, jnp.float32(action == position % 2)
