"""A real Ray cluster of two nodes on loopback, in a process of its own."""

import os
import socket
import subprocess
import sys

import pytest

import steadyq

MODULE = """
from steadyq.envs.cartpole import CartPole

def make():
    return Pole(50)

class Pole(CartPole):
    pass
"""
DRIVER = """
import os, pathlib, psutil, steadyq
from ray.cluster_utils import Cluster
from steadyq.study.places import cluster as place, connecting

study = dict(env="far_away:make", methods="dqn", seeds=3, steps=12_000, eval_every=1_000, quiet=True)
local = steadyq.train(**study, out="local")

node = dict(num_cpus=1, object_store_memory=10**8)
with connecting.kept_to_this_machine():
    cluster = Cluster(initialize_head=True, head_node_args=node)
    cluster.add_node(**node)

execute = place.Cluster.execute
def without_the_module(*arguments):
    os.remove("far_away.py")  # the nodes of a real cluster don't have it
    return execute(*arguments)
place.Cluster.execute = without_the_module

seen, killed = [], []
def kill_a_worker(row):
    seen.append((row["seed"], row["step"]))
    if not killed and row["step"] < 8_000 and any(pathlib.Path("ray").glob("checkpoints/*/seed-*")):
        family = psutil.Process().children(recursive=True)
        listening = [c.laddr.ip for each in family for c in each.net_connections() if c.status == "LISTEN"]
        assert listening and all(address.endswith("127.0.0.1") for address in listening), listening
        killed.append(next(each for each in family if each.name().startswith("ray::_train")))
        killed[0].kill()

try:
    steadyq.train(**study, out="ray", ray=cluster.address, callback=kill_a_worker)
finally:
    cluster.shutdown()
assert killed
assert sorted(seen) == list(zip(local.metrics.seed, local.metrics.step))
"""


def test_a_study_that_loses_a_worker_gives_the_results_of_a_local_run(tmp_path):
    (tmp_path / "far_away.py").write_text(MODULE)
    done = subprocess.run(
        [sys.executable, "-B", "-c", DRIVER],
        cwd=tmp_path,
        env=os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    for name in "metrics.csv", "episodes.csv", "policies/0-dqn/seed-0.safetensors":
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()


def test_an_address_where_nobody_answers_is_refused_at_once(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(steadyq.InputError, match="no Ray cluster answers"):
            steadyq.train("CartPole-v1", ray=f"127.0.0.1:{silent.getsockname()[1]}", out=tmp_path / "a")
    assert not (tmp_path / "a").exists()
