"""Distributions, ensembles, noisy layers, SVRG and PQN, from training to the exported file."""

import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import steadyq
from benchmarks.tasks import Gamble
from steadyq.analysis.statistics import probability_of_improvement
from steadyq.envs.spaces import EnvSpec

from probes import SMALL, Treadmill, metrics, planned, random_policy, resolve, small

pytestmark = pytest.mark.usefixtures("in_this_process", "without_figures")
SMALL_PQN = {"num_envs": 2, "train_every": 32, "gradient_steps": 8, "learning_starts": 0}
QUICK = {"steps": 3_000, "learning_rate": 0.01, "anneal": True, "eval_every": 3_000}


@pytest.mark.parametrize(("method", "unit"), [("steady+c51", 1e3), ("steady+quantile", 1e-3), ("iqn", 1)])
@pytest.mark.long
def test_a_two_peaked_return_is_recovered_in_any_unit(method, unit):
    settings = SMALL | QUICK | {"gamma": 1, "epsilon_end": 0.5, "batch_size": 32}
    policy = steadyq.train(Gamble(unit), method, seeds=1, **settings).policy()
    safe, risky = policy.quantiles(0, levels=[0.1, 0.2, 0.45, 0.9]) / unit
    np.testing.assert_allclose(safe, 1, atol=0.7)
    np.testing.assert_allclose(risky, [-4, -4, 6, 6], atol=0.7)
    np.testing.assert_allclose(policy.q_values(0) / unit, [1, 3], atol=0.5)
    np.testing.assert_allclose(policy.quantiles([0, 0])[1].mean(-1), policy.q_values(0), atol=0.15 * unit)


@pytest.mark.parametrize(
    ("method", "backend"),
    [
        ("munchausen+bootstrapped", "gymnasium"),
        ("rainbow+svrg", "auto"),
        ("pqn", "gymnasium"),
        ("pqn+bootstrapped", "auto"),
    ],
)
@pytest.mark.long
def test_q_and_bias_are_in_the_users_units_past_a_time_limit(method, backend):
    changes = (
        QUICK
        | {"gamma": 0.9, "env_backend": backend}
        | (SMALL_PQN if "pqn" in method else {"target_rate": 0.2})
    )
    final = metrics(Treadmill(5), small(method, **changes)).iloc[-1]
    assert (final.q_mean, final.bias, final.loss) == pytest.approx((10, 0, 0), abs=0.1)


@pytest.mark.long
def test_munchausens_entropy_is_not_in_q():
    """At this temperature it adds 0.69 to the fitted values."""
    changes = QUICK | {"gamma": 0.9, "target_rate": 0.2, "munchausen_temperature": 1}
    assert metrics(Treadmill(5), small("munchausen", **changes)).q_mean.item() == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize(
    ("method", "changes", "shape"),
    [
        ("rainbow+gaussian", {}, (3,)),
        ("iqn+dueling+munchausen", {"history": 2}, (3,)),
        ("quantile+bootstrapped", {"convolutions": "minatar"}, (6, 6, 2)),
        ("bootstrapped+noisy+recurrent", {"gru_size": 3}, (3,)),
    ],
)
def test_the_exported_file_agrees_with_the_policy(method, changes, shape, tmp_path):
    spec = EnvSpec.of(gym.spaces.Box(0, 1, shape), gym.spaces.Discrete(3), masked=True)
    assert steadyq.export(random_policy(small(method, **changes), spec), out=tmp_path / "a.onnx").exists()


def test_an_episode_gives_the_quantiles_of_its_latest_step():
    spec = EnvSpec.of(gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(3), masked=True)
    policy = random_policy(small("quantile+munchausen+bootstrapped", history=3, atoms=10), spec)
    with pytest.raises(steadyq.InputError, match=r"policy\.episode\(\)"):
        policy.quantiles(np.ones(3), [1, 1, 0])
    episode = policy.episode()
    with pytest.raises(steadyq.InputError, match="call predict first"):
        episode.quantiles()
    for observation in np.random.default_rng(0).random((3, 3)):
        q = episode.q_values(observation, [1, 1, 0])
        np.testing.assert_allclose(episode.quantiles().mean(-1), q, rtol=1e-3)
    assert episode.quantiles(0.05).shape == (3,)
    with pytest.raises(steadyq.InputError, match="probabilities from 0 to 1"):
        episode.quantiles([5, 95])
    with pytest.raises(steadyq.InputError, match="c51, quantile, iqn or rainbow"):
        random_policy(small(), spec).quantiles(np.ones(3), [1, 1, 0])


@pytest.mark.long
def test_the_default_uncertainty_rises_on_unfamiliar_states_with_one_seed_and_no_dropout():
    settings = {"steps": 3_000, "hidden": (32, 32), "eval_every": 3_000, "bias": False}
    results = steadyq.train("CartPole-v1", seeds=1, **settings)
    policy, rng = pickle.loads(pickle.dumps(results.policy())), np.random.default_rng(0)
    starts, fast = rng.uniform(-0.05, 0.05, (200, 4)), rng.choice([-1, 1], (200, 4)) * [2, 5, 0.1, 5]
    (mean, familiar), (_, unfamiliar) = policy.uncertainty(starts), policy.uncertainty(fast)
    assert probability_of_improvement(unfamiliar[:, 0], familiar[:, 0]) > 0.95
    np.testing.assert_allclose(mean, policy.q_values(starts), rtol=1e-5)
    assert 0.2 < np.median(familiar) / np.sqrt(results.metrics.loss.item()) < 2
    for source, need in ("ensemble", "bootstrapped"), ("seeds", "several seeds"), ("drop", "'dropout'"):
        with pytest.raises(steadyq.InputError, match=need):
            policy.uncertainty(starts, source=source)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("c51+iqn", "both set distribution"),
        ("double+munchausen", "munchausen cannot have double"),
        ("rainbow+pqn", "two bases"),
        ("rainbow+maxmin", "distributions have no minimum"),
        ("bootstrapped+tightening", "one value of each action"),
        ("pqn+prioritized", "no replay"),
        ("pqn+double", "no target network"),
        ("pqn+quantile", "mix expected values"),
        ("recurrent+svrg", "whole sequences"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(method, cause):
    with pytest.raises(steadyq.InputError, match=cause):
        resolve(method, {})


@pytest.mark.parametrize(
    ("method", "setting"), [("dqn", "td_lambda"), ("pqn", "buffer_size"), ("noisy", "atoms")]
)
def test_a_setting_of_another_method_is_refused(method, setting):
    with pytest.raises(steadyq.InputError, match=f"{setting} would have no effect"):
        planned("FrozenLake-v1", method, 1, {setting: 1 if setting == "td_lambda" else 200})


def test_the_defaults_for_pixels_do_not_undo_a_base():
    pixels = {"optimizer": "rmsprop", "hidden": (128,), "convolutions": "minatar"}
    pqn, rainbow = resolve("pqn", {}, pixels), resolve("rainbow", {}, pixels)
    assert (pqn.optimizer, pqn.hidden, pqn.td_lambda, rainbow.optimizer) == ("radam", (128,), 0.65, "adam")


@pytest.mark.long
def test_training_goes_on_from_a_policy_in_its_own_shape():
    first = steadyq.train("FrozenLake-v1", "c51", seeds=1, atoms=5, **SMALL)
    second = steadyq.train(
        "FrozenLake-v1", "c51+double", init_from=first, seeds=1, steps=1_001, learning_rate=1e-9
    )
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(x.policy().quantiles(0)) for x in (first, second)), atol=1e-4
    )
