"""What goes wrong while a study runs."""

import os

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import steadyq
from steadyq.envs.tasks import open_task
from steadyq.executors.local import LocalExecutor
from steadyq.executors.memory import WORKER_BYTES, run_bytes
from steadyq.training.loop import train_seeds

from probes import SMALL, Treadmill, planned, run, small

ONE_SEEDS_RESET = (
    int(np.random.SeedSequence([1, 5, 0]).generate_state(1)[0]) % 2**31
)  # what seed 1 first resets with


def cartpole_that(fault, at=120):
    class Faulty(gym.Wrapper):
        steps = None

        def reset(self, *, seed=None, options=None):
            self.steps = 0 if seed == ONE_SEEDS_RESET else self.steps
            return super().reset(seed=seed)

        def step(self, action):
            observation, reward, *rest = super().step(action)
            self.steps = self.steps if self.steps is None else self.steps + 1
            return *(fault(observation, reward) if self.steps == at else (observation, reward)), *rest

    return lambda: Faulty(gym.make("CartPole-v1"))


@pytest.mark.usefixtures("without_figures")
@pytest.mark.long
def test_a_raising_environment_costs_no_other_run_and_can_be_mended(tmp_path):
    with pytest.raises(steadyq.RunError, match=r"custom, dqn: .* seed 1 at step 120: ZeroDivision") as caught:
        steadyq.train(cartpole_that(lambda *_: 1 / 0), "dqn", seeds=4, out=tmp_path, **SMALL)
    traceback, way_on = caught.value.__notes__
    assert "in step" in traceback
    assert "1 / 0" in traceback
    assert "steadyq resume" in way_on
    assert caught.value.results.metrics.seed.unique().tolist() == [0, 2, 3]

    with pytest.raises(steadyq.InputError, match="give it again"):
        steadyq.resume(tmp_path)
    with pytest.raises(steadyq.InputError, match="changed its spaces"):
        steadyq.resume(tmp_path, lambda: gym.make("MountainCar-v0"))
    assert steadyq.resume(tmp_path, lambda: gym.make("CartPole-v1")).summary.seeds[0] == 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda seen, reward: (seen * np.nan, reward), "observation is not finite"),
        (lambda seen, reward: (seen, np.nan), "the reward is not a finite number"),
        (lambda seen, reward: (seen[:3], reward), r"observation has shape \(3,\)"),
    ],
)
def test_a_bad_return_value_is_named_with_seed_and_step(fault, message):
    with pytest.raises(steadyq.RunError, match=f"seed 1 at step 120: {message}"):
        run(cartpole_that(fault), small(), seed=1)


class Blinding(Treadmill):
    def observe(self, state):
        return jnp.where(state == 30, jnp.nan, 0)[None]


def test_a_compiled_environment_that_gives_nan_does_not_pass_for_divergence():
    with pytest.raises(steadyq.RunError, match="seed 4 at step 30: a reward or an observation is not"):
        run(Blinding(50), small(), seed=4)


class Exploding(steadyq.Network):
    """On about half of the seeds, the first update gives NaN."""

    layer: steadyq.Dense

    def __init__(self, settings, inputs, outputs, key):
        self.layer = steadyq.Dense(settings, inputs, outputs, key)

    def __call__(self, x, key):
        return self.layer(x) + jnp.where(False, jnp.sqrt(self.layer.bias[0, 0] + 0.1), 0)


def test_a_diverged_seed_is_marked_and_leaves_its_neighbours_alone():
    settings = small(network=Exploding, learning_rate=1e-5)
    task = open_task("CartPole-v1", settings)
    runs = train_seeds(task, settings, range(6), lambda _: None)
    sound = [each for each in runs if not each.history.metrics[-1]["diverged"]]
    assert 2 <= len(sound) < 6
    assert all(np.isfinite(each.history.metrics[-1]["eval_return"]) for each in runs)
    among_the_sound = train_seeds(task, settings, [sound[0].seed] * 6, lambda _: None)[0]
    np.testing.assert_equal(sound[0].history.metrics, among_the_sound.history.metrics)


def test_a_dead_worker_is_a_named_error_and_leaves_no_children(tmp_path):
    with pytest.raises(steadyq.RunError, match="worker process died"):
        steadyq.train(cartpole_that(lambda *_: os._exit(1), at=1), "dqn", seeds=2, out=tmp_path, **SMALL)
    assert not [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]
    assert (tmp_path / "study.json").exists()


def test_fewer_runs_go_at_once_where_memory_is_short(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    (experiment,) = planned("CartPole-v1", "dqn", 8, {"steps": 10**7, "buffer_size": 10**7})
    assert run_bytes(experiment) == pytest.approx(10**7 * (4 * 4 + 4 + 4 + 1 + 4), rel=0.05)
    assert LocalExecutor(3.5 * (run_bytes(experiment) + WORKER_BYTES)).capacity(experiment) == 3
