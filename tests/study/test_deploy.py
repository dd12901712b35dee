"""From an awkward environment to an ONNX file that takes the same actions."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import steadyq

from probes import SMALL


def awkward(action_space):
    class Awkward(gym.Env):
        """Pays the sum of the action's entries. The best action is illegal when the lamp is off."""

        observation_space = spaces.Dict(
            lamp=spaces.Discrete(2, start=5),
            board=spaces.MultiDiscrete([[3, 3], [3, 2]]),
            sensors=spaces.Tuple(
                [spaces.Box(0, 1e4, (2,), np.float64), spaces.Box(0, 255, (2, 2), np.uint8)]
            ),
        )

        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.observation_space.seed(seed)
            self.seen = self.observation_space.sample()
            return self.seen, {}

        def action_masks(self):
            legal = np.ones(getattr(action_space, "nvec", 3), bool)
            legal.flat[-1] = self.seen["lamp"] == 6
            return legal

        def step(self, action):
            assert action in action_space
            assert self.action_masks()[tuple(np.atleast_1d(action - action_space.start))]
            return self.reset()[0], np.sum(action), True, False, {}

    Awkward.action_space = action_space
    return Awkward()


@pytest.mark.parametrize(
    ("action_space", "method", "best"),
    [
        (spaces.Discrete(3, start=-1), "steady+dueling+maxmin", 1),
        (spaces.MultiDiscrete([2, 3], start=[4, -1]), "variational", [5, 1]),
    ],
)
def test_actions_are_legal_in_training_predict_and_export(action_space, method, best, tmp_path, monkeypatch):
    entry = gym.envs.registration.EnvSpec("Awkward-v0", lambda: awkward(action_space))
    monkeypatch.setitem(gym.registry, entry.id, entry)  # as in a notebook, where workers can't see it
    results = steadyq.train(
        lambda: gym.make("Awkward-v0", disable_env_checker=True),
        method,
        seeds=1,
        normalize=True,
        **SMALL | {"steps": 1_500},
    )
    policy, env = results.policy(), awkward(action_space)
    seen, masks = zip(*((env.reset(seed=seed)[0], env.action_masks()) for seed in range(50)), strict=True)
    actions = policy.predict(list(seen), np.array(masks))
    np.testing.assert_array_equal(actions, [policy.predict(*each) for each in zip(seen, masks, strict=True)])
    assert [np.array_equal(action, best) for action in actions] == [each["lamp"] == 6 for each in seen]
    with pytest.raises(steadyq.InputError, match="mask="):
        policy.predict(seen[0])

    session = onnxruntime.InferenceSession(steadyq.export(policy, out=tmp_path / "policy.onnx"))
    feed = {
        "observation.lamp": np.int32([each["lamp"] for each in seen]),
        "observation.board": np.int32([each["board"] for each in seen]),
        "observation.sensors.0": np.float32([each["sensors"][0] for each in seen]),
        "observation.sensors.1": np.uint8([each["sensors"][1] for each in seen]),
        "action_mask": np.reshape(masks, (50, -1)),
    }
    exported_actions, q = session.run(["action", "q_values"], feed)
    np.testing.assert_array_equal(exported_actions, actions)
    np.testing.assert_allclose(q, policy.q_values(list(seen), np.array(masks)), atol=1e-4)

    with pytest.raises(steadyq.InputError, match="give it again"):
        steadyq.evaluate(results)
