"""Classes of a script or a notebook, which a worker cannot import."""

import subprocess
import sys

import equinox as eqx

import steadyq
from steadyq.pickling import dumps

from probes import Treadmill, small

WORKER = """
import pickle, sys, jax
env, network, settings = pickle.load(sys.stdin.buffer)
env = jax.tree.map(lambda x: 2 * x, env)
print(env.max_episode_steps, env.pay, network(settings, 3, 2, jax.random.key(0)).layer.weight.shape)
"""


def test_they_keep_their_fields_and_their_own_constructors():
    class Paying(Treadmill):
        max_episode_steps: int = eqx.field(static=True, default=5)
        pay: float = 1.0

    class Linear(steadyq.Network):
        layer: steadyq.Dense

        def __init__(self, settings, inputs, outputs, key):
            self.layer = steadyq.Dense(settings, inputs, outputs, key)

        def __call__(self, x, key):
            return self.layer(x)

    sent = dumps((Paying(max_episode_steps=7, pay=10.0), Linear, small()))
    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}\n{WORKER}"]
    assert subprocess.check_output(command, input=sent).split() == b"7 20.0 (3, 2)".split()
