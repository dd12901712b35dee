"""What each hand-written routine gains: a training step's time with the library's version in its place.

`statistics_cost.py` does the same for the statistics.
"""

import time
from contextlib import ExitStack
from itertools import count
from statistics import median
from unittest.mock import patch

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import steadyq
from steadyq.training import compiled_driver

from in_process import planned, use_one_thread

use_one_thread()
ROUNDS = 9


class Screen(steadyq.JaxEnv):
    """Random images, so that the time is the agent's."""

    side: int = eqx.field(static=True)
    max_episode_steps: int = eqx.field(static=True, default=100)
    observation_space = property(lambda self: gym.spaces.Box(0, 255, (self.side, self.side, 4), np.uint8))
    action_space = property(lambda self: gym.spaces.Discrete(6))

    def reset(self, key):
        return jax.random.bits(key, (), jnp.uint8)

    def step(self, state, action, key):
        return self.reset(key), jnp.float32(action == 0), False

    def observe(self, state):
        return state * jnp.arange(self.side**2 * 4, dtype=jnp.uint8).reshape(self.side, self.side, 4)


def lax_convolve(images, weight, bias, kernel, stride):
    filters, layout = weight.reshape(kernel, kernel, images.shape[-1], -1), ("NHWC", "HWIO", "NHWC")
    return (
        jax.lax.conv_general_dilated(images, filters, (stride, stride), "VALID", dimension_numbers=layout)
        + bias
    )


WORK = {  # the environment, the method, the steps in one round, and any settings
    "`dqn`": ("CartPole-v1", "dqn", 1_000, {}),
    "`dqn`, width 64": ("CartPole-v1", "dqn", 2_000, {"hidden": [64, 64]}),
    "`dqn`, width 32": ("CartPole-v1", "dqn", 2_000, {"hidden": [32, 32]}),
    "`dqn`, batch 512": ("CartPole-v1", "dqn", 100, {"batch_size": 512}),
    "`steady`": ("CartPole-v1", "steady", 8_000, {}),
    "`gaussian`": ("CartPole-v1", "gaussian", 1_000, {}),
    "MinAtar's network": (Screen(10), "dqn", 200, {}),
    "Atari's network": (Screen(84), "dqn", 16, {}),
}
MLPS, CONVNETS = (
    [name for name in WORK if name.startswith(("`dqn", "`steady"))],
    ["MinAtar's network", "Atari's network"],
)
REPLACEMENTS = [  # ours, the library's, what to patch, and the work to time
    ("Random keys", "Threefry", {"streams._GENERATOR": "threefry2x32"}, ["`dqn`", "`gaussian`"]),
    ("Random keys", "RBG", {"streams._GENERATOR": "unsafe_rbg"}, ["`dqn`", "`gaussian`"]),
    ("`normal`", "`jax.random.normal`", {"nn.dropout.normal": jax.random.normal}, ["`gaussian`"]),
    ("`product`", "`@`", {"nn.layers.product": jnp.matmul}, MLPS),
    ("`standardize`", "`jax.nn.standardize`", {"nn.layers.standardize": jax.nn.standardize}, ["`steady`"]),
    ("`convolve`", "`lax.conv`", {"nn.convolutions.convolve": lax_convolve}, CONVNETS),
]


def timer(work, patches):
    """A function that trains one round and returns its seconds."""
    env, method, steps, changes = WORK[work]
    experiment = planned(env, method, steps=10**5, learning_starts=0, buffer_size=10**4, **changes)
    task, settings = experiment.task, experiment.settings
    with ExitStack() as stack:
        for name, replacement in patches.items():
            stack.enter_context(patch(f"steadyq.{name}", replacement))
        jax.clear_caches()
        state, env = (
            compiled_driver.CompiledDriver(task, settings, [0], {}).state,
            jax.device_put(task.training),
        )
        train = compiled_driver._train.lower(env, settings, state, 0, 0).compile()
    starts = count(0, steps)

    def seconds():
        nonlocal state
        start, began = next(starts), time.perf_counter()
        state, _ = jax.block_until_ready(train(env, settings, state, start, start + steps))
        return time.perf_counter() - began

    return seconds


def main():
    print("| Ours | The library's | Time with the library's |\n|---|---|---|")
    ours = {work: timer(work, {}) for work in WORK}
    for name, library, patches, works in REPLACEMENTS:
        ratios = []
        for work in works:
            theirs = timer(work, patches)
            ratios.append(f"{median(theirs() / ours[work]() for _ in range(ROUNDS)):.2f}× on {work}")
        print(f"| {name} | {library} | {'; '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
