"""What trying an environment out finds, and what crosses the boundary to it."""

import contextlib
import dataclasses
import itertools
import os
import random
import sys
import types

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

from steadyq import InputError
from steadyq.config.settings import Settings
from steadyq.envs.calibration import calibrated
from steadyq.envs.gym_env import GymEnv, open_gym_env
from steadyq.envs.probing import Sharing
from steadyq.envs.sources import changed_kwargs, is_named, maker_of
from steadyq.envs.spaces import EnvSpec
from steadyq.envs.tasks import open_task

from probes import Clock, Treadmill, metrics, planned, read, run, small, tabular


class Signal(gym.Env):
    """Shows one of two values in its last entry, and pays for naming it."""

    action_space = spaces.Discrete(2)

    def __init__(self, values=(0, 1), space=None, glitch_every=0):
        self.values, self.glitch_every, self.shown = values, glitch_every, 0
        self.observation_space = space or spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, self.shown = self.np_random.integers(2), self.shown + 1
        seen = np.full(self.observation_space.shape, self.values[0], self.observation_space.dtype)
        seen.flat[-1] = -999_999 if self.shown == self.glitch_every else self.values[self.answer]
        return seen, {}

    def step(self, action):
        return None, float(action == self.answer), True, False, {}


def task(source, **settings):
    return open_task(source, Settings(**settings))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((1.7e9, 1.7e9 + 30), np.float64),
        ((65_000, 65_000.001), np.float64),
        ((2**60 + 5, 2**60 + 6), np.int64),
        ((2**32 - 2, 2**32 - 1), np.uint32),
    ],
)
def test_values_that_float32_cannot_tell_apart_stay_apart(values, dtype):
    space = spaces.Box(0, max(values), (1,), dtype)
    spec = task(lambda: Signal(values, space)).spec
    low, high = (read(spec, np.array([value], dtype)).parts[0].item() for value in values)
    assert high - low == pytest.approx(values[1] - values[0], rel=1e-6)


def test_fine_prices_stay_apart_where_most_are_missing():
    seen = np.random.default_rng(0).choice([0, 65_000, 65_000.001], (200, 1), p=[0.6, 0.2, 0.2])
    declared = EnvSpec.of(Signal().observation_space, Signal.action_space)
    assert calibrated(declared, [seen]).parts[0].offsets == (65_000,)


def test_of_a_stacked_mask_the_newest_counts_and_an_entry_that_is_no_mask_gives_way():
    stacked = EnvSpec.of(spaces.Dict(action_mask=spaces.MultiBinary((3, 2))), spaces.Discrete(2))
    assert read(stacked, {"action_mask": [[1, 0], [1, 0], [0, 1]]}).mask.tolist() == [False, True]
    other = EnvSpec.of(spaces.Dict(action_mask=spaces.MultiBinary(5)), spaces.Discrete(2), masked=True)
    assert not other.with_checked_mask().mask_parts
    with pytest.raises(InputError, match="rename the entry"):
        dataclasses.replace(other, masked=False).with_checked_mask()


def test_functions_of_two_modules_are_not_one_environment():
    assert not is_named("other:make", "mine:make")
    assert is_named("mine.py:make", "mine:make")
    assert is_named("Shop-v0", "mine:Shop-v0")


@pytest.mark.parametrize("values", [(0.1, 0.7), (65_000, 65_001), (0.1, 0.1)])
def test_other_values_are_read_as_they_are(values):
    assert not task(lambda: Signal(values)).spec.parts[0].offsets


@pytest.mark.parametrize("form", [{"glitch_every": 3}, {"values": (0, 1e30)}])
@pytest.mark.long
def test_steady_learns_through_a_bad_reading_and_in_any_units(form):
    settings = small("steady", steps=1_200, eval_every=1_200, eval_episodes=20)
    assert metrics(lambda: Signal(**form), settings).eval_return.item() == 1


@pytest.mark.parametrize(
    ("space", "values", "pixel_max"),
    [
        (spaces.Box(-np.inf, np.inf, (6, 8, 5)), (100, 101), None),
        (spaces.Box(0, 200, (6, 8, 5)), (100, 101), None),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), (1, 10), None),
        (spaces.Box(0, 10, (7, 7, 3), np.uint8), (1, 10), None),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), (1, 200), 255),
        (spaces.Box(0, 1, (8, 8, 12)), (0, 1), 1),
        (spaces.Box(0, 255, (40, 40, 1), np.uint8), (1, 10), 10),
        (spaces.Box(0, np.inf, (40, 40, 1)), (0, 30), 30),
        (spaces.Box(0, np.inf, (40, 40, 5)), (100, 101), None),
    ],
)
def test_an_image_is_told_from_a_table_by_what_it_shows(space, values, pixel_max):
    (experiment,) = planned(lambda: Signal(values, space), (), 1, {})
    assert [part.pixel_max for part in experiment.spec.images] == [pixel_max] * bool(pixel_max)
    assert experiment.method == "steady"
    assert (experiment.settings.convolutions != "none") == bool(pixel_max)


def test_convolutions_that_are_asked_for_read_a_grid_of_codes():
    space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    (experiment,) = planned(lambda: Signal((1, 10), space), "spatial", 1, {})
    assert (experiment.settings.convolutions, experiment.spec.images[0].pixel_max) == ("minatar", 10)


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(3), spaces.MultiDiscrete([2, 3], np.uint8), spaces.MultiDiscrete([2, 3], np.int32)],
)
def test_seeds_and_actions_fit_the_simulator(space):
    class Strict(Clock):
        action_space = space

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int(np.int32(seed)))

        def step(self, action):
            assert action.dtype == space.dtype if space.shape else type(action) is int
            return super().step(action)

    gym_env = GymEnv(Strict())
    gym_env.reset(2**32 - 1)
    assert gym_env.step(2).reward == 1


def test_only_a_truncated_episodes_final_observation_must_fit_its_space():
    class Overflowing(Clock):
        def step(self, action):
            return 7, 1.0, action == 1, action == 0, {}

    gym_env = GymEnv(Overflowing())
    gym_env.reset()
    assert gym_env.step(1).terminated
    with pytest.raises(InputError, match=r"outside its space.*report the episode as terminated"):
        gym_env.step(0)


def test_a_compiled_terminal_observation_may_be_nan_and_any_distribution_may_be_drawn():
    class Demand(Treadmill):
        def step(self, state, action, key):
            return state + 1, jax.random.poisson(key, 3.0), state == 4

        def observe(self, state):
            return jax.numpy.where(state == 5, np.nan, 0)[None]

    final = metrics(
        Demand(10), small(eval_episodes=None, steps=4_000, train_every=50, eval_every=4_000)
    ).iloc[-1]
    assert final.eval_return == pytest.approx(15, abs=1)
    assert (final.eval_episodes, final.diverged) == (200, False)


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeReward, gym.wrappers.NormalizeObservation])
def test_running_statistics_in_a_wrapper_are_refused(wrapper):
    with pytest.raises(InputError, match=f"drop the wrapper {wrapper.__name__}"):
        task(lambda: wrapper(gym.make("CartPole-v1")))


def test_a_layout_drawn_as_it_is_made_is_the_same_in_every_copy_or_refused():
    with pytest.raises(InputError, match="each copy is another task"):
        task(lambda: Clock(reward=random.Random().random()))
    first, second = (task("FrozenLake-v1", env_kwargs={"map_name": None}).model for _ in range(2))
    np.testing.assert_array_equal(first.terminated, second.terminated)
    maker = task(lambda: Clock(reward=np.random.normal())).training
    with open_gym_env(maker) as first, open_gym_env(maker) as second:
        assert first.env.reward == second.env.reward


def test_an_id_that_the_user_registered_anew_gets_no_jax_port(monkeypatch):
    shorter = dataclasses.replace(gym.registry["CartPole-v1"], max_episode_steps=50)
    monkeypatch.setitem(gym.registry, "CartPole-v1", shorter)
    assert task("CartPole-v1").time_limit == 50


def shared_clock(length):
    class Shared(Clock):
        now = 0
        time = property(lambda self: Shared.now, lambda self, value: setattr(Shared, "now", value))

    return lambda: Shared(length)


def test_noise_that_is_seeded_as_it_is_made_differs_between_seeds_and_from_evaluation():
    def make():
        rng = np.random.default_rng(np.random.randint(10**6))
        return gym.wrappers.TransformReward(Clock(), lambda _: rng.normal())

    totals = [total for seed in (0, 1) for total in run(make, tabular(), seed).history.episodes.total]
    assert len(set(totals)) == len(totals)


@pytest.mark.parametrize("length", [9, 11, 33, 50, 101])
def test_a_shared_clock_shows_whatever_its_period(length, monkeypatch):
    monkeypatch.setattr("steadyq.envs.probing._extent_of_sharing", lambda *_: Sharing.PROCESS)
    assert task(shared_clock(length)).sharing == Sharing.PROCESS


def test_copies_count_as_independent_only_where_that_shows():
    unseeded = itertools.count()
    assert task("Blackjack-v1").sharing == Sharing.NONE
    assert task(shared_clock(1_000)).sharing == Sharing.PROCESS
    noisy = task(lambda: gym.wrappers.TransformReward(Clock(), lambda _: next(unseeded)))
    assert (noisy.sharing, noisy.identity.repeats) == (Sharing.PROCESS, False)


def test_a_simulator_that_opens_once_on_a_machine_gets_one_run_at_a_time(tmp_path):
    class Licensed(gym.Wrapper):
        def __init__(self):
            (tmp_path / "licence").touch(exist_ok=False)
            super().__init__(gym.make("Blackjack-v1"))

        def close(self):
            (tmp_path / "licence").unlink()

    (experiment,) = planned(Licensed, "q-learning", 2, {})
    assert experiment.exclusive


def test_the_current_folder_is_put_back_and_a_failure_to_close_loses_nothing(tmp_path, capsys):
    class Messy(Clock):
        def __init__(self):
            super().__init__()
            os.chdir(tmp_path)

        def close(self):
            sys.exit(3)

    with contextlib.chdir(tmp_path.parent):
        task(Messy)
        assert tmp_path.parent.samefile(".")
    assert "failed to close: SystemExit" in capsys.readouterr().err


@pytest.mark.long
def test_atari_has_the_same_defaults_for_every_method_and_no_ops_unless_actions_stick():
    first, second = (
        experiment.settings for experiment in planned("ale_py:Pong-v4", ["dqn", "double"], 1, {})
    )
    assert first.steps == second.steps == 10**7
    assert first.env_kwargs["noop_max"] == 30

    plain = {"repeat_action_probability": 0}
    assert changed_kwargs("ALE/Pong-v5", {"noop_max": 0}, plain)["noop_max"] == 30
    assert changed_kwargs("ALE/Pong-v5", {}, plain | {"noop_max": 2})["noop_max"] == 2
    with open_gym_env(maker_of("ALE/Pong-v5", plain | {"obs_type": "ram"})) as gym_env:
        assert len({gym_env.reset(seed).parts[0].tobytes() for seed in range(4)}) > 1


def test_a_refusal_names_the_cause_and_the_way_out(monkeypatch):
    old = Clock()
    old.action_space = type("Discrete", (), {"__module__": "gym.spaces.discrete"})()
    monkeypatch.setitem(sys.modules, "empty", types.ModuleType("empty"))
    for source, message in [
        ("MiniGrid-Empty-5x5-v0", "write minigrid:MiniGrid-Empty-5x5-v0"),
        ("Warehouse-v0", "unknown environment 'Warehouse-v0'. .* MODULE:Warehouse-v0"),
        ("empty:make", "unknown environment 'make'"),
        (lambda: old, "old package gym; import spaces from gymnasium"),
        (gym.make_vec("CartPole-v1", 2), "vector environment; give a function that makes one of its copies"),
        (lambda: gym.make_vec("CartPole-v1", 2), "vector environment"),
        (lambda: sys.exit("no licence"), r"sys.exit\(no licence\)"),
    ]:
        with pytest.raises(InputError, match=message):
            task(source)


def test_data_in_env_kwargs_are_not_printed():
    with pytest.raises(InputError, match=r"holds a ndarray.*as a function") as caught:
        planned(Clock, "q-learning", 1, {"env_kwargs": {"length": np.zeros((100, 100))}})
    assert len(str(caught.value)) < 300
