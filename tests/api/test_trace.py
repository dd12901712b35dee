"""Why a policy took its actions: the random baseline, the trace, and the ONNX file's metadata."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import steadyq
from steadyq.agent.policy import Origin, Score
from steadyq.envs.spaces import EnvSpec

from probes import random_policy, small


class Counter(gym.Env):
    """Three steps, which pay the action. The highest is illegal at first."""

    observation_space = gym.spaces.Dict(
        {"time": gym.spaces.Discrete(4), "=gauge": gym.spaces.Box(0, 9, (2,))}
    )
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def observe(self):
        return {"time": self.time, "=gauge": np.float32([self.time / 2, 7])}

    def action_masks(self):
        return np.array([True, True, self.time > 0])

    def step(self, action):
        assert self.action_masks()[action + 1]
        self.time += 1
        return self.observe(), float(action), self.time == 3, False, {"level": self.time}


@pytest.fixture(scope="module")
def policy():
    spec = EnvSpec.of(Counter.observation_space, Counter.action_space, masked=True)
    return random_policy(small("bootstrapped", info_keys=["level"]), spec)


def evaluate(policy, env=Counter, **options):
    return steadyq.evaluate(policy, env=env, eval_max_steps=20, quiet=True, **options)


def test_the_random_baseline_is_uniform_over_the_legal_actions(policy):
    table = evaluate(policy, baseline="random", episodes=300)
    assert table.query("player == 'baseline'")["return"].mean() == pytest.approx(-0.5, abs=0.25)
    assert set(table.info_level_mean) == {2}


def test_a_trace_has_each_step_as_the_policy_saw_it(policy, tmp_path):
    path = tmp_path / "new/steps.csv"
    table = evaluate(policy, episodes=2, baseline=lambda seen: seen["time"] - 1, trace=path)
    pd.testing.assert_frame_equal(table, evaluate(policy, episodes=2, baseline=lambda seen: seen["time"] - 1))
    trace = pd.read_csv(path)
    assert trace[["episode", "step"]].to_numpy().tolist() == [[e, s] for e in range(2) for s in range(3)]
    assert trace["observation.=gauge_0"].tolist() == [0, 0.5, 1] * 2
    assert trace.baseline_action.tolist() == [-1, 0, 1] * 2 and (trace.reward == trace.action).all()

    seen, mask = {"time": 1, "=gauge": [0.5, 7]}, [True] * 3
    q, action = trace.loc[1, ["q_-1", "q_0", "q_1"]], policy.predict(seen, mask)
    np.testing.assert_allclose(q, policy.q_values(seen, mask), rtol=1e-5)
    assert trace.action[1] == action and np.isnan(trace.q_1[0])
    assert trace.uncertainty[1] == pytest.approx(policy.uncertainty(seen, mask).sd[action + 1], rel=1e-4)
    with pytest.raises(steadyq.InputError, match="already exists"):
        evaluate(policy, trace=path)


def test_a_trace_of_branches_and_memory(tmp_path):
    class Dials(Counter):
        action_space = gym.spaces.Box(-1, 1, (2,))

        def step(self, action):
            return self.observe(), float(action.sum()), True, False, {}

        def action_masks(self):
            return np.ones((2, 7), bool)

    spec = EnvSpec.of(Dials.observation_space, Dials.action_space, masked=True).with_head(branched=True)
    evaluate(
        random_policy(small(history=2), spec), Dials, episodes=1, baseline="random", trace=tmp_path / "t.csv"
    )
    row = pd.read_csv(tmp_path / "t.csv").iloc[0]
    assert row.filter(regex="^q_1_").idxmax() == f"q_1_{row.action_1:g}" and np.isnan(row.uncertainty)
    assert row.reward == pytest.approx(row.action_0 + row.action_1) and -1 <= row.baseline_action_1 <= 1


def test_the_onnx_file_says_what_it_is(policy, tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "origin", Origin("Counter-v0", None, "gaussian", 3, "gaussian"))
    monkeypatch.setattr(policy, "score", Score(1.5, 0.25, 40))
    session = onnxruntime.InferenceSession(steadyq.export(policy, out=tmp_path / "p.onnx", quiet=True))
    metadata = session.get_modelmeta().custom_metadata_map
    assert [metadata[key] for key in ("environment", "method", "score")] == ["Counter-v0", "gaussian", "1.5"]
    assert [line.partition(":")[0] for line in metadata["inputs"].splitlines()] == [
        x.name for x in session.get_inputs()
    ]
