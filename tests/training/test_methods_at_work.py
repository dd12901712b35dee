"""Methods in whole runs: neutral settings, free combinations, and the jobs that they are for."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadyq.methods import FOR_IMAGES, MODIFIERS, resolve

from probes import metrics, small

DROPOUTS = sorted(name for name, method in MODIFIERS.items() if "dropout" in method.changes)
NEUTRAL = {
    **{
        name: {"dropout_rate": 0, "input_dropout_rate": 0}
        for name in ("standard", "variational-b", "concrete")
    },
    "prioritized+nstep+averaged+maxmin+tightening+counts": {
        "priority_exponent": 0,
        "n_step": 1,
        "snapshots": 1,
        "members": 1,
        "tightening": 0,
        "count_bonus": 0,
    },
}


@functools.cache
def plain():
    return metrics("CartPole-v1", small())


@pytest.mark.parametrize("method", NEUTRAL)
def test_the_neutral_setting_is_plain_dqn(method):
    pd.testing.assert_frame_equal(
        metrics("CartPole-v1", small(method, **NEUTRAL[method])), plain(), check_exact=True
    )


def test_pieces_that_are_compiled_in_but_vanishingly_weak_are_plain_dqn_too():
    weak = dict.fromkeys(["tightening", "count_bonus", "dropout_rate", "input_dropout_rate"], 1e-12)
    table = metrics("CartPole-v1", small("gaussian+tightening+counts", **weak))
    np.testing.assert_allclose(table[["q_mean", "loss"]], plain()[["q_mean", "loss"]], rtol=1e-3)


@settings(max_examples=4)
@given(
    st.sampled_from(["dqn", "steady"]),
    st.sampled_from(DROPOUTS),
    st.sets(st.sampled_from(sorted(MODIFIERS.keys() - DROPOUTS - FOR_IMAGES)), min_size=3),
    st.sampled_from(["auto", "gymnasium"]),
)
def test_random_combinations_learn_the_value_of_a_masked_task(base, dropout, others, backend):
    method = "+".join([base, dropout, *sorted(others)])
    table = metrics("steadyq/MaximizationBias-v0", small(method, steps=600, env_backend=backend))
    assert np.isfinite(table.drop(columns="train_return").to_numpy(float)).all()
    assert table.abs_error.iloc[-1] < 1


def test_counts_open_a_lock_that_epsilon_greedy_does_not():
    def final(method):
        settings = resolve(method, {"steps": 6_000, "gamma": 0.95, "hidden": (64,), "eval_every": 6_000})
        return metrics("steadyq/Lock-v0", settings).iloc[-1]

    curious = final("counts")
    assert (final("dqn").eval_return, curious.eval_return) == (0, 1)
    assert curious.abs_error < 0.1  # the bonus is in neither the return nor Q


def test_learned_rates_and_the_sources_of_variance_are_logged():
    def final(batch_size):
        changes = {"variance_sources": True, "batch_size": batch_size, "learning_rate": 1e-5}
        return metrics("steadyq/NoisyGrid-v0", small("concrete", **changes)).iloc[-1]

    few, many = final(4), final(64)
    assert few.method_rate_1 != np.float32(0.1)
    assert few.method_gradient_variance / many.method_gradient_variance == pytest.approx(16, rel=0.6)
    assert many.method_target_error_sd == pytest.approx(11, abs=0.5)  # the SD of the rewards
    assert many.method_target_error_sd**2 + many.method_target_error_mean**2 == pytest.approx(
        many.loss, rel=1e-4
    )
