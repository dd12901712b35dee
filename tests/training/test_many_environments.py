"""`num_envs` and `gradient_steps`."""

import os
import random
import time

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import steadyq
from steadyq.envs.probing import Sharing
from steadyq.envs.tasks import open_task
from steadyq.executors.memory import ENV_PROCESS_BYTES, run_bytes
from steadyq.training.history import History

from probes import TABULAR, Clock, agent_of, metrics, planned, resolve, run, small, tabular

on_both_drivers = pytest.mark.parametrize("backend", ["auto", "gymnasium"])


class Numbered(steadyq.JaxEnv):
    """Shows a number that is new in each episode, and the time. Episodes terminate after 3 steps, or are
    truncated after 5. Each step pays 1, and only the action that matches the time's parity is legal."""

    max_episode_steps: int = eqx.field(static=True, default=5)
    observation_space = property(lambda self: gym.spaces.Box(0, 1e6, (2,)))
    action_space = property(lambda self: gym.spaces.Discrete(2))

    def reset(self, key):
        return jnp.array([jax.random.randint(key, (), 0, 10**6), 0], jnp.float32)

    def step(self, state, action, key):
        reward = jnp.where(action == state[1] % 2, 1, -100)
        return state.at[1].add(1), reward, (state[1] == 2) & (state[0] % 2 == 0)

    def action_mask(self, state):
        return jnp.arange(2) == state[1] % 2


@on_both_drivers
def test_no_transition_crosses_a_reset_or_a_copy(backend, driver_for):
    driver = driver_for(Numbered(), small(num_envs=3, buffer_size=60, env_backend=backend))
    rewards, _ = driver.train(0, 300)
    replay = agent_of(driver).replay
    batch = replay.windows(replay.slot_of_step[jnp.arange(replay.oldest_step, 297) % 60], 2, 1.0)
    (episode, t), (next_episode, next_t) = (
        np.asarray(x.parts[0]).T for x in (batch.observation, batch.next_observation)
    )
    terminates = (episode % 2 == 0) & (t >= 1)
    assert (rewards == 1).all()
    assert replay.next_step == 300
    np.testing.assert_array_equal(next_episode, episode)
    np.testing.assert_array_equal(batch.reward, np.minimum(2, np.where(episode % 2, 5, 3) - t))
    np.testing.assert_array_equal(batch.discount, ~terminates)
    np.testing.assert_array_equal((next_t - t)[~terminates], batch.reward[~terminates])
    np.testing.assert_array_equal(batch.next_observation.mask[:, 1], next_t % 2)
    assert len({*np.asarray(replay.observations(replay.next_slots % 3).parts[0][:, 0])}) == 3


@on_both_drivers
def test_episodes_and_evaluations_are_counted_in_the_steps_of_all_copies(backend):
    history = run(Numbered(), small(num_envs=7, eval_episodes=9, env_backend=backend)).history
    episodes = history.episodes
    assert [(row["step"], row["eval_episodes"]) for row in history.metrics] == [(100, 9), (200, 9), (300, 9)]
    assert set(zip(episodes.total, episodes.length, strict=True)) == {(3, 3), (5, 5)}
    for env in range(7):
        own = episodes[(episodes.kind == "train") & ((episodes.step - 1) % 7 == env)]
        assert own.step.tolist() == (7 * (own.length.cumsum() - 1) + env + 1).tolist()
        assert 300 - 5 * 7 < own.step[-1] <= 300


@given(
    st.integers(1, 4),
    st.lists(st.lists(st.tuples(st.integers(-9, 9), st.booleans()), min_size=1), max_size=3),
)
def test_episode_statistics_equal_a_plain_loop(num_envs, chunks):
    history, open_episodes, expected = History(num_envs), [[] for _ in range(num_envs)], []
    chunks = [chunk * num_envs for chunk in chunks[:-1]] + chunks[-1:]  # only the last may end within a step
    for step, (reward, done) in enumerate(pair for chunk in chunks for pair in chunk):
        (rewards := open_episodes[step % num_envs]).append(reward)
        if done:
            expected.append(("train", step + 1, sum(rewards), len(rewards), False))
            rewards.clear()
    for chunk in chunks:
        history.add_steps(*np.array(chunk).T)
        history = History.from_arrays(history.to_arrays())
    assert history.episodes.tolist() == expected


@pytest.mark.parametrize(("backend", "num_envs"), [("auto", 1), ("auto", 16), ("gymnasium", 3)])
def test_the_number_of_updates_does_not_depend_on_the_copies(backend, num_envs, driver_for):
    settings = small(num_envs=num_envs, train_every=7, gradient_steps=3, env_backend=backend)
    driver = driver_for("CartPole-v1", settings)
    driver.train(0, 96)
    driver.train(96, 293)
    assert agent_of(driver).learner.optimizer[0].count == 3 * len(range(56, 294, 7))


def test_both_drivers_learn_the_same_weights_in_a_deterministic_environment():
    compiled, gymnasium = (
        run(
            "steadyq/Lock-v0",
            small("steady", num_envs=4, gradient_steps=2, train_every=3, sync_every=1, env_backend=x),
        )
        for x in ("auto", "gymnasium")
    )
    for name, expected in compiled.weights.items():
        np.testing.assert_allclose(gymnasium.weights[name], expected, atol=1e-3)


def test_sarsa_solves_the_grid_with_several_copies():
    settings = resolve("sarsa", {"steps": 10_000, "gamma": 0.9, "num_envs": 4, "epsilon_end": 0})
    assert metrics("steadyq/Gridworld-v0", settings).eval_return.iloc[-1] == -6


@pytest.mark.long
def test_steady_solves_cartpole_with_eight_copies():
    settings = resolve("steady", {"num_envs": 8, "eval_every": 50_000, "eval_episodes": 50})
    assert metrics("CartPole-v1", settings).eval_return.item() >= 475


class Slow(Clock):
    """Its rewards come from the global generators."""

    def step(self, action):
        time.sleep(3e-4)
        seen, _, *ends, _ = super().step(action)
        return seen, np.random.normal(action) + random.random(), *ends, {"process": os.getpid()}


class RarelyRandom(Clock):
    def step(self, action):
        if action > 99:
            random.random()
        return super().step(action)


class WithDefaultGenerator(Clock):
    def __init__(self, rng=None):
        super().__init__()
        self.draw = lambda: rng or random


@pytest.mark.parametrize(
    ("env", "uses"), [(RarelyRandom, True), (WithDefaultGenerator, True), (Clock, False)]
)
def test_copies_get_their_own_random_module_if_the_code_names_it(env, uses):
    task = open_task(env, tabular())
    assert task.uses_global_generators and task.uses_random_module == uses


def children():
    return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


@pytest.mark.long
def test_learning_on_a_spare_core_changes_nothing():
    settings = small("steady", num_envs=4, sync_every=30, env_backend="gymnasium")
    in_turn, overlapping = (
        run("CartPole-v1", settings.model_copy(update={"eval_every": every}), cores=cores)
        for cores, every in ((1, 300), (2, 70))
    )
    np.testing.assert_equal(in_turn.weights, overlapping.weights)


def test_the_result_does_not_depend_on_the_number_of_processes():
    settings = tabular(num_envs=5, steps=200, gamma=0.5, eval_episodes=None, info_keys=["process"])
    here, shared_out = (run(lambda: Slow(3), settings, cores=cores) for cores in (1, 2))
    assert here.history.metrics[0]["info_process_last"] == os.getpid()
    assert shared_out.history.metrics[0]["info_process_last"] != os.getpid()
    assert here.history.episodes.tolist() == shared_out.history.episodes.tolist()
    np.testing.assert_equal(here.weights, shared_out.weights)
    assert len({*here.history.episodes.total}) == len(here.history.episodes)
    assert not children()


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: 1 / 0, "ZeroDivisionError.*test_many_environments.py"), (lambda: os._exit(1), "died")],
)
def test_a_failure_in_a_child_process_is_named_and_leaves_no_process(fault, message):
    class Failing(Slow):
        def step(self, action):
            return fault() if self.time == 3 and os.getpid() != parent else super().step(action)

    parent = os.getpid()
    with pytest.raises(steadyq.RunError, match=f"seed 0 at step 13: .*{message}"):
        run(Failing, tabular(num_envs=4, eval_episodes=1), cores=2)
    assert not children()


class SharedClock(Clock):
    """All copies in a process have one clock."""

    now = 0
    time = property(lambda self: SharedClock.now, lambda self, value: setattr(SharedClock, "now", value))


@pytest.mark.long
def test_copies_that_share_a_simulator_get_a_process_each_or_are_refused(monkeypatch):
    monkeypatch.setattr("steadyq.envs.probing._extent_of_sharing", lambda *_: Sharing.PROCESS)
    settings = tabular(num_envs=2, steps=100, eval_every=33, eval_episodes=1)
    assert open_task(SharedClock, settings).sharing == Sharing.PROCESS
    assert set(run(SharedClock, settings).history.episodes.length) == {10}
    one, three = (planned(SharedClock, "sarsa", 1, TABULAR | {"num_envs": n})[0] for n in (1, 3))
    assert run_bytes(three) - run_bytes(one) == pytest.approx(5 * ENV_PROCESS_BYTES, rel=0.01)

    monkeypatch.setattr("steadyq.envs.probing._extent_of_sharing", lambda *_: Sharing.MACHINE)
    with pytest.raises(steadyq.InputError, match="num_envs must be 1"):
        planned(SharedClock, "sarsa", 1, {"num_envs": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 64, "buffer_size": 100}, "too small for n_step=1 in each of 64 copies"),
        ({"num_envs": 2_000, "steps": 2_000}, "counts all copies"),
        ({"num_envs": 0}, "num_envs=0"),
    ],
)
def test_copies_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(steadyq.InputError, match=message):
        planned("CartPole-v1", "dqn", 1, settings)


@pytest.mark.parametrize(
    ("given", "copies"),
    [
        ({}, 8),
        ({"steps": 5_000}, 1),
        ({"steps": 10**7}, 16),
        ({"steps": 10**7, "env_backend": "gymnasium"}, 8),
        ({"buffer_size": 1_000}, 8),
        ({"buffer_size": 250}, 2),
        ({"num_envs": 1}, 1),
    ],
)
def test_steady_runs_as_many_copies_as_can_play_whole_episodes(given, copies):
    experiments = planned("CartPole-v1", ["steady", "dqn"], 1, given)
    assert [each.settings.num_envs for each in experiments] == [copies, 1]


def test_a_game_gets_copies_in_a_long_run_but_other_episodes_of_unknown_length_do_not():
    (game,) = planned("ALE/Pong-v5", "steady", 1, {"steps": 120_000})
    (year,) = planned(Days, "steady", 1, {"steps": 10**6, "env_kwargs": {"length": 10**6}})
    assert (game.settings.num_envs, year.settings.num_envs) == (4, 1)


class Days(gym.Env):
    """An episode is one day of its data: a random one, or the next."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self, length=24, megabytes=0, in_order=False, seeded=True):
        self.length, self.in_order, self.seeded = length, in_order, seeded
        self.data, self.day = np.ones(megabytes * 10**6, np.uint8), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.day, self.hour = self.day + 1 if self.in_order else self.np_random.integers(365), 0
        return np.float32([self.day]), {}

    def step(self, action):
        self.hour += 1
        return np.float32([self.day]), 0.0, self.hour == self.length, False, {}


@pytest.mark.parametrize(
    ("kwargs", "copies"),
    [
        ({}, 8),
        ({"length": 8_760}, 1),
        ({"megabytes": 100}, 1),
        ({"in_order": True}, 1),
        ({"seeded": False}, 1),
    ],
)
def test_steady_makes_no_copies_where_they_could_do_harm(kwargs, copies):
    (experiment,) = planned(Days, "steady", 1, {"env_kwargs": kwargs})
    assert experiment.settings.num_envs == copies
