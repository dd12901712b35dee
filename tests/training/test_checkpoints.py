"""A run that stops halfway and goes on from its checkpoint."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.tasks import Switches
from steadyq.agent.replay import STEP
from steadyq.envs.tasks import open_task
from steadyq.store.checkpoints import Checkpoints
from steadyq.store.folder import Folder
from steadyq.training import checkpointing
from steadyq.training.history import History
from steadyq.training.loop import train_seeds

from probes import Treadmill, small


@pytest.fixture
def storage(tmp_path, monkeypatch):
    for name, value in {
        "SHORTEST_WAIT": 0,
        "USUAL_WAIT": 0,
        "TIME_SHARE": np.inf,
        "BLOCK_BYTES": 1_000,
    }.items():
        monkeypatch.setattr(checkpointing, name, value)
    return Checkpoints(Folder(tmp_path), "checkpoints")


def train(env, settings, seeds, storage=None, stop_after=np.inf):
    """The runs, and the step at which each chunk ended. A chunk is saved after it has been reported."""
    chunks = []

    def progress(histories):
        chunks.append(histories[0].step)
        if len(chunks) > stop_after:
            raise KeyboardInterrupt

    return train_seeds(open_task(env, settings), settings, seeds, progress, storage), chunks


class Drifting(Treadmill):
    """Keeps a random key in its state."""

    def reset(self, key):
        return key

    def step(self, state, action, key):
        return jax.random.fold_in(state, action), jax.random.normal(state), False

    def observe(self, state):
        return jax.random.uniform(state, (1,))


@pytest.mark.parametrize(
    ("env", "settings", "seeds"),
    [
        ("CartPole-v1", small("steady+concrete+prioritized+tightening+counts+averaged", buffer_size=90), [3]),
        ("FrozenLake-v1", small("sarsa"), [3]),
        (Switches(9), small(gru_size=2, sequence_length=4, burn_in=1, buffer_size=90), [3]),
        pytest.param(
            "CartPole-v1",
            small("rainbow+bootstrapped+svrg", atoms=5, ensemble_size=2),
            [3],
            marks=pytest.mark.long,
        ),
        ("CartPole-v1", small("pqn", num_envs=4, train_every=60, gradient_steps=3), [3]),
        (Drifting(70), small(num_envs=4, gradient_steps=2), [1, 2]),
    ],
)
def test_a_compiled_run_goes_on_bit_for_bit(env, settings, seeds, storage):
    with pytest.raises(KeyboardInterrupt):
        train(env, settings, seeds, storage, stop_after=2)
    resumed, chunks = train(env, settings, seeds, storage)
    assert chunks == [300]
    for run, unbroken in zip(resumed, train(env, settings, seeds)[0], strict=True):
        np.testing.assert_equal(run.weights, unbroken.weights)
        np.testing.assert_equal(run.history.metrics, unbroken.history.metrics)
        assert run.history.episodes.tolist() == unbroken.history.episodes.tolist()


class Clock(gym.Env):
    """Shows a number that is new in each episode, and the time."""

    observation_space, action_space = gym.spaces.Box(0, 1e6, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = np.array([self.np_random.integers(1e6), 0], np.float32)
        return self.now, {}

    def step(self, action):
        self.now = self.now + np.float32([0, 1])
        return self.now, 1, self.now[1] == 7, False, {}


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_gymnasium_run_carries_everything_on_but_its_episodes(storage, num_envs):
    settings = small("tightening+gaussian", steps=400, buffer_size=250, normalize=True, num_envs=num_envs)
    with pytest.raises(KeyboardInterrupt):
        train(Clock, settings, [0], storage, stop_after=2)
    (run,), chunks = train(Clock, settings, [0], storage)
    assert chunks == [300, 400]
    trained = [episode for episode in run.history.episodes if episode.kind == "train"]
    ends = [end + env for end in range(6 * num_envs + 1, 200, 7 * num_envs) for env in range(num_envs)]
    assert [episode.step for episode in trained] == [*ends, *(200 + end for end in ends)]
    assert {episode.total for episode in trained} == {7}

    with storage.opened(0) as stored:  # at step 300
        assert stored["state.agent.learner.optimizer.0.count"] == 250
        assert stored["state.agent.learner.online.normalizer.steps"] == 300
        seen, kind = (stored[f"state.agent.replay.slots.{name}"] for name in ("observation.parts.0", "kind"))
    changes = (np.roll(seen, -num_envs, 0) - seen)[kind == STEP]
    assert len(changes) > 180
    assert (changes == [0, 1]).all()


def test_saving_waits_longer_as_the_run_goes_on_and_as_it_costs_more(monkeypatch):
    def saves(cost, seconds):
        now, times = [0.0], []
        monkeypatch.setattr(checkpointing.time, "monotonic", lambda: now[0])

        class Slow:
            def save(self, *_):
                times.append(now[0])
                now[0] += cost

        checkpointer = checkpointing.Checkpointer(Slow(), [0], [History()])
        while now[0] < seconds:
            now[0] += 1
            checkpointer.save_if_due(jnp.zeros(1), {})
        return times

    assert saves(0, 200) == [1, 2, 4, 8, 16, 32, 64, 124, 184]
    assert len(saves(10, 10_000)) * 10 < 0.021 * 10_000
