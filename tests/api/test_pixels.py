"""Tasks that are seen as images, from training to export."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import steadyq
from steadyq.envs.gym_env import GymEnv
from steadyq.envs.sources import maker_of
from steadyq.executors.memory import run_bytes
from steadyq.store.checkpoints import Checkpoints
from steadyq.training import checkpointing

from probes import planned, run


class Lamps(gym.Env):
    """Name the third of the picture in which a lamp is lit, counted from the side that `side` says."""

    observation_space = spaces.Dict(picture=spaces.Box(0, 255, (7, 9, 3), np.uint8), side=spaces.Discrete(2))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        picture, (row, third, side) = np.zeros((7, 9, 3), np.uint8), self.np_random.integers([4, 3, 2])
        picture[row : row + 3, 3 * third : 3 * third + 2] = 255, 128, 0
        self.answer = 2 - third if side else third
        return {"picture": picture, "side": side}, {}

    def step(self, action):
        reward = 10.0 * (action == self.answer)
        return self.reset()[0], reward, True, False, {}


QUICK = {"steps": 1_500, "hidden": [32], "learning_rate": 0.005, "eval_every": 1_500, "eval_episodes": 50}


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.long
def test_a_tiny_pixel_task_is_solved_and_exported(tmp_path):
    methods = ["spatial+gaussian", "steady+maxpool+prioritized+double+dueling"]
    results = steadyq.train(Lamps, methods, seeds=1, **QUICK)
    assert results.metrics.eval_return.tolist() == [10, 10]

    seen = [Lamps().reset(seed=seed)[0] for seed in range(20)]
    feed = {
        "observation.picture": np.uint8([each["picture"] for each in seen]),
        "observation.side": np.int32([each["side"] for each in seen]),
    }
    for number, method in enumerate(methods):
        policy = results.policy(method)
        session = onnxruntime.InferenceSession(steadyq.export(policy, out=tmp_path / f"{number}.onnx"))
        np.testing.assert_allclose(session.run(["q_values"], feed)[0], policy.q_values(seen), atol=1e-4)
        assert (policy.uncertainty(seen).sd > 0).all()


@pytest.mark.usefixtures("in_this_process", "without_figures")
@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("rainbow+spatial", {}),
        ("iqn+bootstrapped+svrg", {"batch_size": 32, "atoms": 8, "ensemble_size": 2}),
        ("quantile+munchausen+concrete", {}),
        ("pqn+cutout", {"num_envs": 4, "train_every": 32, "gradient_steps": 32, "batch_size": 16}),
    ],
)
@pytest.mark.long
def test_the_value_methods_learn_from_pixels(method, changes):
    assert steadyq.train(Lamps, method, seeds=1, **QUICK, **changes).metrics.eval_return.item() > 9


@pytest.mark.long
def test_bias_is_in_clipped_rewards_and_the_score_is_not():
    (experiment,) = planned(
        Lamps, "cutout+maxmin+averaged+tightening+counts", 1, QUICK | {"clip_rewards": True, "batch_size": 16}
    )
    (final,) = run(Lamps, experiment.settings).history.metrics
    assert final["eval_return"] > 9
    assert final["q_mean"] == pytest.approx(1, abs=0.25)
    assert final["bias"] == pytest.approx(final["q_mean"] - final["eval_return"] / 10, abs=1e-4)


def test_atari_has_the_standard_settings_and_a_byte_for_each_pixel():
    (experiment,) = planned("ALE/Pong-v5", "dqn", 1, {})
    s = experiment.settings
    assert (s.buffer_size, s.learning_starts, s.target_every) == (10**6, 50_000, 10_000)
    assert (s.batch_size, s.train_every, s.loss, s.clip_rewards) == (32, 4, "huber", True)
    assert s.exploration_fraction * s.steps == pytest.approx(10**6)
    assert s.env_kwargs["repeat_action_probability"] == 0.25
    assert 7.056e9 < run_bytes(experiment) < 7.5e9


def test_an_episode_is_a_whole_game_with_its_own_score_and_gymnasiums_frames():
    gym_env = GymEnv(maker_of("ALE/SpaceInvaders-v5", {})())
    plain = gym.make("ALE/SpaceInvaders-v5", frameskip=1)
    plain = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(plain, noop_max=0), 4)
    plain.reset(seed=0)
    rewards, lives = [], []
    for _, action, step in gym_env.random_play(5_000):
        frames, reward, *_ = plain.step(action)
        assert step.terminated or np.array_equal(step.observation.parts[0], frames)
        assert step.reward == reward
        rewards.append(step.reward)
        lives.append(step.info["lives"])
        if step.done:
            break
    assert sorted(set(lives)) == [0, 1, 2, 3]
    assert max(rewards) >= 5


@pytest.mark.usefixtures("without_figures")
@pytest.mark.long
def test_pong_runs_through_evaluation_resume_and_export(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    def stop_after_a_checkpoint(self, jobs, *_):
        (job,) = jobs
        save = Checkpoints.save
        monkeypatch.setattr(Checkpoints, "save", lambda *given: stop(save(*given)))
        monkeypatch.setattr(checkpointing, "SHORTEST_WAIT", 0)
        monkeypatch.setattr(checkpointing, "TIME_SHARE", np.inf)
        job.run(lambda event: None)

    monkeypatch.setattr("steadyq.executors.local.LocalExecutor.execute", stop_after_a_checkpoint)
    brief = {"steps": 2_200, "train_every": 50, "batch_size": 8, "eval_episodes": 1, "eval_every": 2_200}
    with pytest.raises(KeyboardInterrupt):
        steadyq.train("ALE/Pong-v5", "gaussian", seeds=1, out=tmp_path, **brief)
    monkeypatch.undo()
    (checkpoint,) = tmp_path.glob("checkpoints/*/seed-0.safetensors")
    assert 1_000 * 84 * 84 < checkpoint.stat().st_size < 3_400 * 84 * 84 + 4.01 * 4 * 1_690_000

    results = steadyq.resume(tmp_path)
    assert results.episodes.query("kind == 'eval'")["return"].between(-21, -15).all()
    assert results.episodes.query("kind == 'train'").step.max() > 1_700
    assert np.isfinite(results.metrics[["bias", "loss"]]).all(axis=None)

    frames = np.random.default_rng(0).integers(0, 255, (2, 4, 84, 84), np.uint8)
    session = onnxruntime.InferenceSession(steadyq.export(results, out=tmp_path / "pong.onnx"))
    (q,) = session.run(["q_values"], {"observation": frames})
    np.testing.assert_allclose(q, results.policy().q_values(frames), atol=1e-4)
