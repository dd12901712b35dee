"""Whole studies, through worker processes."""

import json
import os
import subprocess
import sys

import gymnasium as gym
import jax
import numpy as np
import pandas as pd
import psutil
import pytest

import steadyq
from steadyq.cli import main

from probes import SMALL

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator needs no workers")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    jax.jit(lambda x: x + 1)(1)  # as in a notebook, JAX is already running
    return steadyq.train(
        "CartPole-v1", ["dqn", "gaussian"], seeds=3, out=tmp_path_factory.mktemp("run"), **SMALL
    )


def test_the_folder_reads_back(results):
    loaded = steadyq.load(results.path)
    pd.testing.assert_frame_equal(loaded.metrics, results.metrics)
    pd.testing.assert_frame_equal(loaded.metrics, pd.read_csv(results.path / "metrics.csv"))
    assert {"env", "method", "seed", "eval_return", "train_return", "loss", "q_mean", "bias"} < {
        *loaded.metrics
    }
    assert loaded.metrics.step.tolist() == [100, 200, 300] * 6
    assert loaded.summary.method.tolist() == ["dqn", "gaussian"]

    manifest = json.loads((results.path / "study.json").read_text())
    assert (manifest["format_version"], manifest["versions"]["jax"]) == (1, jax.__version__)
    assert manifest["arms"][1]["settings"]["dropout"] == "gaussian"


def test_episodes_add_up_to_the_metrics(results):
    evaluated = results.episodes.query("kind == 'eval'").groupby(["method", "seed", "step"])["return"]
    np.testing.assert_allclose(evaluated.mean(), results.metrics.eval_return)
    np.testing.assert_allclose(evaluated.std(), results.metrics.eval_return_sd)


def test_a_loaded_policy_is_the_trained_one(results):
    policy = steadyq.load(results.path).policy("dqn+gaussian", seed=2)
    starts = np.array([gym.make("CartPole-v1").reset(seed=seed)[0] for seed in range(20)])
    q = policy.q_values(starts)
    assert q.max(1).mean() == pytest.approx(results.metrics.start_q.iloc[-1], abs=0.02)
    assert (
        policy.predict(starts).tolist() == [policy.predict(start) for start in starts] == q.argmax(1).tolist()
    )
    with pytest.raises(steadyq.InputError, match="shape"):
        policy.predict([1, 2, 3])
    with pytest.raises(steadyq.InputError, match="say which method: dqn, gaussian"):
        results.policy(seed=0)


def test_the_report_is_rebuilt(results, tmp_path):
    summary = (results.path / "summary.csv").read_bytes()
    (results.path / "summary.csv").unlink()
    assert main(["report", str(results.path)]) == 0
    assert (results.path / "summary.csv").read_bytes() == summary
    assert main(["report", str(results.path), "--out", str(tmp_path), "--score-window", "1"]) == 0
    whole_run = results.metrics.groupby("method").eval_return.mean()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "summary.csv")["mean"], whole_run, rtol=1e-5)


@on_cpu
def test_a_seed_has_the_same_bits_alone_on_one_core_from_an_unguarded_script(results, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import steadyq\nsteadyq.train('CartPole-v1', 'gaussian', seed=2, out='run', **{SMALL})"
    )
    subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=os.environ | {"LOKY_MAX_CPU_COUNT": "1"}, check=True
    )
    alone = steadyq.load(tmp_path / "run")
    pd.testing.assert_frame_equal(
        alone.metrics, results.metrics.tail(3).reset_index(drop=True), check_exact=True
    )
    (weights,) = tmp_path.rglob("seed-2.safetensors")
    assert weights.read_bytes() == (results.path / "policies/1-gaussian/seed-2.safetensors").read_bytes()


def test_an_unknown_keyword_names_the_nearest():
    with pytest.raises(steadyq.InputError, match="'learnig_rate'; the nearest is 'learning_rate'"):
        steadyq.train("CartPole-v1", learnig_rate=0.1)


@on_cpu
def test_a_dead_worker_is_a_named_error_and_leaves_no_children(monkeypatch, tmp_path):
    monkeypatch.setattr("steadyq.study.placement.train_seeds", lambda *_: os._exit(1))
    with pytest.raises(steadyq.RunError, match="worker process died"):
        steadyq.train("CartPole-v1", out=tmp_path)
    assert not [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]
    assert not any(tmp_path.iterdir())
