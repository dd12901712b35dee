"""gymnax holds JAX and Gymnasium back, so `make test-gymnax` runs these in an environment of their own."""

import pytest

from steadyq import InputError
from steadyq.methods import resolve

from probes import metrics, small

pytest.importorskip("gymnax")


def test_a_gymnax_task_is_learned():
    table = metrics("gymnax/Catch-bsuite", resolve("steady", {"steps": 6_000, "hidden": (64,)}))
    assert table.eval_return.iloc[-1] > 0.7


def test_its_time_limit_is_a_parameter_and_is_not_terminal():
    settings = small(
        steps=2_000, gamma=0.9, target_rate=0.2, learning_rate=0.01, env_kwargs={"max_steps_in_episode": 5}
    )
    final = metrics("gymnax/MountainCar-v0", settings).iloc[-1]
    assert final.eval_return == -5
    assert final.q_mean == pytest.approx(-10, abs=0.5)


def test_an_unknown_parameter_names_the_nearest():
    with pytest.raises(InputError, match="the nearest is 'gravity'"):
        metrics("gymnax/CartPole-v1", small(env_kwargs={"gravty": 1}))
