"""Methods in whole runs: neutral settings, free combinations, and the jobs that they are for."""

import functools
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from steadyq import InputError
from steadyq.config.methods import FOR_IMAGES, MODIFIERS
from steadyq.envs.exact import Model
from steadyq.envs.table import Table

from probes import Treadmill, metrics, resolve, small

DROPOUTS = sorted(name for name, method in MODIFIERS.items() if "dropout" in method.changes)


@functools.cache
def plain():
    return metrics("CartPole-v1", small())


@pytest.mark.parametrize("method", ["standard", "variational-b", "concrete"])
def test_dropout_at_rate_0_is_plain_dqn(method):
    settings = small(method, dropout_rate=0, input_dropout_rate=0)
    assert settings != small()
    pd.testing.assert_frame_equal(metrics("CartPole-v1", settings), plain(), check_exact=True)


def test_pieces_that_are_compiled_in_but_vanishingly_weak_are_plain_dqn_too():
    weak = dict.fromkeys(["tightening", "count_bonus", "dropout_rate", "input_dropout_rate"], 1e-12)
    table = metrics("CartPole-v1", small("gaussian+tightening+counts", **weak))
    np.testing.assert_allclose(table[["q_mean", "loss"]], plain()[["q_mean", "loss"]], rtol=1e-3)


def random_method(seed):
    """A base, a kind of dropout, and the first four other modifiers that can be combined with them."""
    rng = np.random.default_rng(seed)
    names = [["dqn", "steady", "rainbow", "pqn"][seed % 4], DROPOUTS[seed % len(DROPOUTS)]]
    for name in rng.permutation(sorted(MODIFIERS.keys() - DROPOUTS - FOR_IMAGES)):
        with suppress(InputError):
            resolve("+".join([*names, name]), {})
            names.append(name)
    return "+".join(names[:6])


@pytest.mark.parametrize(
    ("method", "backend"), [(random_method(seed), ["auto", "gymnasium"][seed // 4 % 2]) for seed in range(12)]
)
@pytest.mark.long
def test_random_combinations_learn_the_value_of_a_masked_task(method, backend):
    # State 0 leads to state 1, where the legal actions pay 2 and 1, and the illegal one would pay 50.
    reward, shape = np.array([[1.0, 0, 0], [2, 1, 50]])[..., None], (2, 3, 1)
    ends, legal = np.array([[False] * 3, [True] * 3])[..., None], np.array([[True] * 3, [True, True, False]])
    model = Model(np.ones(shape), np.ones(shape, int), reward, ends, legal)
    env = Table(table=model, start_probability=np.array([1.0, 0]), max_episode_steps=2)
    quick = {"steps": 3_000, "learning_rate": 0.01, "target_rate": 0.8, "env_backend": backend}
    # pqn's unit of 10 suits a far lower learning rate, and without a replay it must keep trying each action.
    quick |= {"reward_unit": 1, "epsilon_end": 0.2}
    table = metrics(env, small(method, **quick, num_envs=2, train_every=16, gradient_steps=16))
    assert np.isfinite(table.to_numpy(float)).all()
    assert table.eval_return.iloc[-1] == 3
    assert table.start_q.iloc[-1] == pytest.approx(1 + 0.99 * 2, abs=0.5)


def test_steady_solves_cartpole():
    settings = resolve("steady", {"steps": 20_000, "eval_every": 20_000, "eval_episodes": 50})
    assert metrics("CartPole-v0", settings).eval_return.item() >= 195


@pytest.mark.long
def test_counts_open_a_lock_that_epsilon_greedy_does_not():
    def final(method):
        settings = resolve(method, {"steps": 6_000, "gamma": 0.95, "hidden": (64,), "eval_every": 6_000})
        return metrics("steadyq/Lock-v0", settings).iloc[-1]

    curious = final("counts")
    assert (final("dqn").eval_return, curious.eval_return) == (0, 1)
    assert curious.abs_error < 0.1  # the bonus is in neither the return nor Q


@pytest.mark.long
def test_bootstrapped_finds_the_treasure_that_epsilon_greedy_does_not():
    def final(method):
        task = {"env_kwargs": {"size": 14}, "steps": 12_000, "eval_every": 12_000}
        return metrics("steadyq/DeepSea-v0", resolve(method, task | {"hidden": (64,)})).eval_return.item()

    assert (final("dqn"), final("bootstrapped")) == pytest.approx((0, 0.99), abs=0.01)


@pytest.mark.long
def test_svrg_lowers_the_gradients_variance():
    def variance(method, batch_size):
        settings = small(method, variance_sources=True, batch_size=batch_size)
        return metrics("steadyq/NoisyGrid-v0", settings).method_gradient_variance.mean()

    assert variance("svrg", 64) < 0.5 * variance("dqn", 16)


@pytest.mark.long
def test_learned_rates_and_the_sources_of_variance_are_logged():
    def final(batch_size):
        changes = {"variance_sources": True, "batch_size": batch_size, "learning_rate": 1e-5}
        return metrics("steadyq/NoisyGrid-v0", small("concrete", **changes)).iloc[-1]

    few, many = final(4), final(64)
    assert few.method_rate_1 != np.float32(0.1)
    assert few.method_gradient_variance / many.method_gradient_variance == pytest.approx(16, rel=0.6)
    assert many.method_target_error_sd == pytest.approx(11, abs=0.5)  # the SD of the rewards


def test_the_error_against_the_targets_is_the_value_still_to_learn():
    untrained = small(variance_sources=True, learning_rate=1e-9, epsilon_start=0, epsilon_end=0)
    final = metrics(Treadmill(5, length=1), untrained).iloc[-1]  # every target is 1
    assert final.method_target_error_mean == pytest.approx(final.start_q - 1, abs=1e-5)
    assert final.loss == pytest.approx((final.start_q - 1) ** 2, abs=1e-5)
