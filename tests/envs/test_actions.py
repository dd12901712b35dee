import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from steadyq import InputError
from steadyq.envs.actions import action_table, agent_action, env_actions, is_legal, random_action
from steadyq.envs.gym_env import GymEnv
from steadyq.envs.rules import rule_player
from steadyq.envs.spaces import EnvSpec

from probes import Clock, planned, read

SEEN = spaces.Discrete(1)


class Acts(Clock):
    def __init__(self, space, mask=None):
        super().__init__()
        self.action_space, self.taken = space, []
        if mask is not None:
            self.action_masks = lambda: mask

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.append(action)
        return super().step(action)


def spec_for(space, method="dqn", mask=None, **settings):
    return planned(lambda: Acts(space, mask), method, 1, settings)[0].spec


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_a_continuous_action_without_real_bounds_is_refused(bound):
    with pytest.raises(InputError, match="needs bounds"):
        EnvSpec.of(SEEN, spaces.Box(0, bound, (2,)))


def test_bins_run_from_bound_to_bound():
    spec = spec_for(spaces.Box(np.float32([-2, 0, 5]), np.float32([2, 1, 5])), action_bins=3)
    assert action_table(spec).tolist() == [[a, b, 5] for a in (-2, 0, 2) for b in (0, 0.5, 1)]
    assert agent_action(spec, [0.9, 0.8, 5]) == 5
    whole = EnvSpec.of(SEEN, spaces.Box(np.array([0, 0]), np.array([2, 100]), dtype=int))
    assert whole.action.counts == (3, 7)
    assert action_table(whole)[:7, 1].tolist() == [0, 17, 33, 50, 67, 83, 100]


@given(
    st.sampled_from([np.float32, np.float64]).flatmap(
        lambda dtype: st.builds(
            lambda low, width, shape: spaces.Box(dtype(low), dtype(low + width), shape, dtype),
            st.floats(-1e3, 1e3),
            st.floats(0.1, 1e3),
            st.sampled_from([(), (1,), (2,), (2, 3), (64,)]),
        )
    )
    | st.builds(spaces.MultiBinary, st.sampled_from([3, 64, (4, 4)]))
    | st.lists(st.integers(1, 9), min_size=1, max_size=70).map(
        lambda counts: spaces.MultiDiscrete(counts, start=[-3] * len(counts))
    )
)
def test_every_action_of_the_agent_is_in_the_space_and_converts_back(space):
    env = GymEnv(Acts(space))
    for _, action, _ in env.random_play(12):
        np.testing.assert_array_equal(agent_action(env.spec, env.env.taken[-1]), action)


def test_jax_converts_actions_as_numpy_does():
    for space in spaces.Box(-0.5, 3, (5,)), spaces.MultiDiscrete([3, 4], start=[1, -1]):
        spec, rng = EnvSpec.of(SEEN, space), np.random.default_rng(0)
        actions = np.int32([random_action(spec, None, rng) for _ in range(9)])
        np.testing.assert_array_equal(
            jax.jit(env_actions, static_argnums=0)(spec, actions), env_actions(spec, actions)
        )


def test_every_form_of_a_mask_for_branches_is_read_alike():
    spec = EnvSpec.of(SEEN, spaces.MultiDiscrete([3, 2, 50]), masked=True)
    choices = np.array([1, 0, 1]), np.array([0, 1]), np.arange(50) == 7
    rows = np.array([np.pad(x, (0, 50 - len(x)), constant_values=1) for x in choices])
    for mask in choices, list(choices), np.concatenate(choices), rows:
        legal = read(spec, 0, mask).mask
        assert [np.flatnonzero(row).tolist() for row in legal] == [[0, 2], [1], [7]]
    assert is_legal(legal, np.array([2, 1, 7]))
    assert not is_legal(legal, np.array([2, 0, 7]))
    assert not read(spec, 0, (choices[0], np.zeros(2), choices[2])).mask.any()


def test_the_head_is_joint_where_it_is_small_or_needed():
    small, large, huge = (spaces.MultiDiscrete([4] * count) for count in (4, 5, 20))
    assert spec_for(small).q_shape == (256,)
    assert spec_for(small, action_head="branched").q_shape == (4, 4)
    assert spec_for(large).q_shape == spec_for(large, "steady").q_shape == (5, 4)
    assert spec_for(large, "dueling").q_shape == spec_for(large, action_head="joint").q_shape == (1024,)
    assert spec_for(large, mask=np.ones([4] * 5, bool)).q_shape == (1024,)
    assert spec_for(spaces.Box(-1, 1, (3,)), action_bins=3).q_shape == (27,)
    with pytest.raises(InputError, match=r"with maxmin: .* only up to 10,000"):
        spec_for(huge, "maxmin")
    with pytest.raises(InputError, match="cannot be branched with a mask of combinations"):
        spec_for(large, mask=np.ones(1024, bool), action_head="branched")
    with pytest.raises(InputError, match="action_bins would have no effect"):
        spec_for(small, action_bins=5)


def test_a_baseline_plays_its_own_continuous_action_and_a_teacher_the_nearest_bin():
    env = GymEnv(Acts(spaces.Box(-3, 3, (1,))))
    for binned in False, True:
        env.step(rule_player(env, lambda observation: 1.25, binned)(env.reset()))
    assert np.ravel(env.env.taken).tolist() == [1.25, 1]


def test_pendulum_gets_torques():
    env = GymEnv(gym.make("Pendulum-v1"))
    np.testing.assert_allclose(action_table(env.spec)[:, 0], np.linspace(-2, 2, env.spec.actions), atol=1e-6)
