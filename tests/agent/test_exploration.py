import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyq.agent.build import build_agent
from steadyq.agent.exploration import maybe_random
from steadyq.nn.heads import ScalarHead
from steadyq.streams import Stream

from probes import box_spec, resolve

SPEC = box_spec((1,), 2)


@pytest.mark.parametrize(
    ("step", "expected"), [(0, 1), (999, 1), (5_000, 0.525), (10_000, 0.05), (49_999, 0.05), (10**6, 0.05)]
)
def test_epsilon_decays_linearly(step, expected):
    exploration = build_agent(resolve("dqn", {}), SPEC).exploration
    assert exploration.epsilon(jnp.int32(step)) == pytest.approx(expected, rel=1e-5)


def test_the_other_schedules_keep_their_final_values_past_the_horizon():
    agent, steps = (
        build_agent(resolve("steady+prioritized", {"steps": 10_000, "learning_rate": 2e-3}), SPEC),
        [0, 5_000, 10_000, 30_000],
    )
    assert [agent.learner.learning_rate(step) for step in steps] == pytest.approx([2e-3, 1e-3, 0, 0])
    assert [agent.sampler.correction(step) for step in steps] == pytest.approx([0.4, 0.7, 1, 1])


@pytest.mark.parametrize(
    ("mask", "frequencies"),
    [(None, [0.05, 0.85, 0.05, 0.05]), (jnp.array([[1, 0, 0, 1]], bool), [0.1, 0, 0, 0.9])],
)
def test_actions_have_the_epsilon_greedy_frequencies(mask, frequencies):
    keys = jax.random.split(Stream.EXPLORATION.key(0), 40_000)
    values = jax.vmap(lambda key: maybe_random(jnp.array([0, 1e6, -1, 2]), 0.2, key))(keys)
    np.testing.assert_allclose(
        np.bincount(ScalarHead(4).greedy(values, mask)) / len(keys), frequencies, rtol=0.08
    )


@pytest.mark.parametrize(("hold", "num_envs"), [(1, 1), (32, 1), (32, 5)])
def test_each_environment_repeats_its_own_random_actions_at_the_same_overall_rate(hold, num_envs):
    settings = resolve(
        "dqn", {"exploration_hold": hold, "num_envs": num_envs, "epsilon_start": 0.3, "epsilon_end": 0.3}
    )
    perturb = jax.vmap(build_agent(settings, SPEC).exploration.perturb, (None, None, 0))
    by_env = (
        np.asarray(jax.jit(perturb)(jnp.eye(10)[0], 0, jnp.arange(400_000)).argmax(1)).reshape(-1, num_envs).T
    )
    assert (by_env != 0).mean() == pytest.approx(0.27, abs=0.005)
    blocks = by_env.reshape(-1, 32)
    assert ((blocks != 0) & (blocks == blocks[:, :1])).all(1).any() == (hold == 32)
    assert (abs(np.corrcoef(by_env != 0) - np.eye(num_envs)) < 0.05).all()
