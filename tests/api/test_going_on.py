"""More steps, stopping when solved, and as many seeds as a verdict needs."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import steadyq
from steadyq.cli import main
from steadyq.executors.runner import Runner

from probes import SMALL, TABULAR, Clock, Treadmill

pytestmark = pytest.mark.usefixtures("in_this_process", "without_figures")
FORMAT_1 = Path(__file__).parents[1] / "store/format-1"
GRID = "steadyq/Gridworld-v0"
STEADY_SCHEDULES = {"exploration_fraction": 0, "eval_every": 100, "quiet": True}  # they ignore the steps


class Lever(gym.Env):
    """One step, which pays the action."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


class Belt(Treadmill):
    observation_space = property(lambda self: gym.spaces.Discrete(1))

    def observe(self, state):
        return 0 * state


def weights(results, seed=0):
    return results.records.weights(results.records.experiments[0], seed)


def test_a_continued_run_is_the_longer_run(tmp_path):
    """The replay grows from 601 slots to 1,401."""
    settings = SMALL | STEADY_SCHEDULES | {"seeds": 1}
    whole = steadyq.train(GRID, "dqn", **settings | {"steps": 700})
    steadyq.train(GRID, "dqn", out=tmp_path, **settings)
    continued = steadyq.resume(tmp_path, steps=700, quiet=True)

    for name, array in weights(whole).items():
        np.testing.assert_allclose(weights(continued)[name], array, rtol=1e-4, atol=1e-6)
    assert continued.metrics.step.tolist() == whole.metrics.step.tolist()
    assert continued.episodes.query("kind == 'test'").step.unique().tolist() == [700]


@pytest.mark.long
def test_priorities_and_returns_survive_a_deeper_sum_tree(tmp_path):
    settings = SMALL | STEADY_SCHEDULES | {"seeds": 1, "steps": 500}
    steadyq.train(GRID, "prioritized+tightening", out=tmp_path, **settings)
    steadyq.resume(tmp_path, steps=520, quiet=True)
    state = load_file(next(tmp_path.glob("final-states/*/*")))
    leaves, _, root = (state[f"state.agent.priorities.levels.{level}"] for level in range(3))
    assert np.count_nonzero(leaves) == 520 and root.sum() == pytest.approx(leaves.sum())


@pytest.mark.parametrize("max_disk", [1, 0])
@pytest.mark.parametrize("env", [Belt(10), Clock], ids=["compiled", "gymnasium"])
def test_no_episode_is_recorded_wrongly_across_the_seam(env, max_disk, tmp_path):
    settings = TABULAR | {"steps": 203, "num_envs": 4, "eval_every": 100, "seeds": 1, "quiet": True}
    steadyq.train(env, "q-learning", out=tmp_path, max_disk=max_disk, **settings)
    assert (tmp_path / "final-states").exists() == bool(max_disk)
    results = steadyq.resume(tmp_path, env, steps=400, max_disk=0, quiet=True)

    assert results.metrics.step.tolist() == [100, 200, 203, 300, 400]
    assert (
        set(results.episodes["return"]) == {10} and results.episodes.query("kind == 'train'").step.max() > 350
    )
    assert results.metrics.q_mean.is_monotonic_increasing  # nothing that it had learned was lost
    assert not list(tmp_path.glob("final-states/*/*"))


def test_the_final_states_keep_to_their_budget(tmp_path):
    steadyq.train(Lever, "q-learning", out=tmp_path, seeds=2, quiet=True, **TABULAR)
    kept = sum(path.stat().st_size for path in tmp_path.glob("final-states/*/*"))
    steadyq.resume(tmp_path, Lever, seeds=4, max_disk=1.5 * kept / 1e9, quiet=True)
    assert len(list(tmp_path.glob("final-states/*/*"))) == 2


def test_an_interrupted_continuation_keeps_its_policies_and_can_be_changed(tmp_path):
    def interrupt(row):
        raise KeyboardInterrupt

    before = steadyq.train(GRID, "q-learning", out=tmp_path, seeds=2, quiet=True, **TABULAR)
    score, metrics = before.policy().score, before.metrics
    with pytest.raises(KeyboardInterrupt):
        steadyq.resume(tmp_path, steps=40_000, callback=interrupt, quiet=True)
    assert steadyq.load(tmp_path).policy().score == score
    assert "0 of 2 runs have finished" in steadyq.load(tmp_path).caveats()[0]
    with pytest.raises(steadyq.InputError, match=r"must be a total.*400 already"):
        steadyq.resume(tmp_path, steps=300)

    pd.testing.assert_frame_equal(steadyq.resume(tmp_path, steps=400, quiet=True).metrics, metrics)
    assert main(["resume", str(tmp_path), "--steps", "800", "--seeds", "3", "--add", "sarsa", "--quiet"]) == 0
    assert steadyq.load(tmp_path).metrics.groupby(["method", "seed"]).step.max().tolist() == [800] * 6


@pytest.mark.parametrize("name", ["table", pytest.param("compiled", marks=pytest.mark.long)])
def test_a_study_of_format_1_goes_on_from_its_weights(name, tmp_path):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / "old")
    before = steadyq.load(folder).metrics
    after = steadyq.resume(folder, steps=before.step.max() + 16, quiet=True).metrics
    pd.testing.assert_frame_equal(
        after[after.step <= before.step.max()][before.columns].reset_index(drop=True), before
    )
    ends = [x.groupby(["method", "seed"]).start_q.last() for x in (before, after)]
    np.testing.assert_allclose(*ends, rtol=0.3, atol=0.3)


def test_runs_stop_when_solved_and_the_unsolved_count_with_all_their_steps(tmp_path):
    methods = {
        "stuck": {"method": "q-learning", "epsilon_start": 0, "epsilon_end": 0, "learning_rate": 1e-60}
    }
    study = {"envs": {"lever": {"env": Lever}}, "methods": methods | {"q-learning": {}}, "seeds": 4}
    study |= {"steps": 400, "eval_every": 100, "solved_at": 1, "stop_when_solved": True}
    steadyq.run(study, out=tmp_path, quiet=True)
    results = steadyq.load(tmp_path)

    stuck, learner = results.summary.to_dict("records")
    assert results.metrics.groupby("method").step.max().to_dict() == {"q-learning": 100, "stuck": 400}
    assert (stuck["solved_seeds"], stuck["steps_to_solve"], stuck["steps_used"]) == (0, np.inf, 400)
    assert (learner["solved_seeds"], learner["steps_to_solve"], learner["mean"]) == (4, 100, 1)
    assert (learner["speed_verdict"], learner["steps_difference"]) == ("yes", -300)
    assert results.policy("q-learning").score.mean == 1
    longer = steadyq.resume(tmp_path, Lever, steps=500, quiet=True)
    assert longer.metrics.groupby("method").step.max().to_dict() == {"q-learning": 100, "stuck": 500}
    merged = steadyq.report(tmp_path, {"again": tmp_path}, quiet=True)
    assert merged.steps_used.tolist() == [500, 100] * 2


def test_a_lucky_evaluation_stops_no_run():
    class Coin(Lever):
        def step(self, action):
            return 0, float(self.np_random.random() < 0.5), True, False, {}

    settings = {"steps": 1_000, "eval_every": 50, "eval_episodes": 1, "solved_at": 0.9}
    metrics = steadyq.train(
        Coin, "q-learning", seeds=1, stop_when_solved=True, quiet=True, **settings
    ).metrics
    assert metrics.eval_return.max() == 1 and metrics.step.max() == 1_000 and not metrics.solved.any()


def test_seeds_are_added_until_the_verdict_or_the_cap(tmp_path):
    stuck = {"method": "q-learning", "epsilon_start": 0, "epsilon_end": 0, "learning_rate": 1e-60}
    envs = {
        "clear": {"env": Lever, "methods": {"stuck": stuck, "q-learning": {}}},
        "equal": {"env": Lever, "methods": ["sarsa", "q-learning"]},
    }
    study = {"envs": envs, "seeds": "auto", "max_seeds": 10, "steps": 40, "eval_episodes": 1}
    summary = steadyq.run(study, out=tmp_path, quiet=True).summary
    assert summary.seeds.tolist() == [6, 6, 10, 10] and summary.policy_verdict[1] == "yes"

    more = steadyq.resume(tmp_path, dict.fromkeys(envs, Lever), seeds=11, quiet=True).summary
    assert (more.look[0], more.level[0]) == (3, pytest.approx(0.05 * 0.025))


@pytest.mark.parametrize(("seeds", "look"), [({"seeds": 7}, 1), ({"seeds": "auto", "max_seeds": 7}, 3)])
def test_seeds_that_are_taken_back_give_no_higher_level(seeds, look, tmp_path, monkeypatch):
    steadyq.train(Lever, ["sarsa", "q-learning"], steps=40, out=tmp_path, quiet=True, **seeds)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "train", Mock(side_effect=KeyboardInterrupt))
        steadyq.resume(tmp_path, Lever, seeds=9, quiet=True)
    assert steadyq.resume(tmp_path, Lever, seeds=7, quiet=True).summary.look[0] == look


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": "auto"}, "needs two methods"),
        ({"max_seeds": 20}, "cap of seeds=auto"),
        ({"stop_when_solved": True}, "needs solved_at"),
        ({"anchor_weight": 1}, "give init_from"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    with pytest.raises(steadyq.InputError, match=cause):
        steadyq.train(Lever, "dqn", **options)


@pytest.mark.long
def test_a_run_that_lost_its_replay_says_so_and_goes_on_again(tmp_path):
    steadyq.train(GRID, "dqn", out=tmp_path, max_disk=0, novelty_bonus=1, seeds=1, quiet=True, **SMALL)
    steadyq.resume(tmp_path, steps=400, quiet=True)
    results = steadyq.resume(tmp_path, steps=2_400, quiet=True)
    assert results.metrics.step.max() == 2_400 and "without their earlier replay" in results.caveats()[0]
