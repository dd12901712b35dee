"""Many actions, continuous actions, memory and teachers, from training to the exported file."""

import pickle

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import steadyq
from benchmarks.tasks import Cue, Pairs
from steadyq.cli import main
from steadyq.envs.spaces import EnvSpec

from probes import SMALL, metrics, planned, random_policy, read, resolve, small

pytestmark = pytest.mark.usefixtures("in_this_process", "without_figures")


class Shelves(gym.Env):
    """Twelve branches of uneven sizes, of which one choice each is forbidden in turn."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.MultiDiscrete([3, 4] * 6, start=[1] * 12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(2, np.float32), {}

    def action_masks(self):
        return tuple(np.arange(count) != self.time % 3 for count in self.action_space.nvec)

    def step(self, action):
        assert self.action_space.contains(action)
        assert (action - 1 != self.time % 3).all()
        self.time += 1
        return self.np_random.random(2, np.float32), action.mean(), self.time == 7, False, {}


def highest_legal(observation, mask):
    return np.array([np.flatnonzero(flags)[-1] + 1 for flags in mask])


@pytest.mark.long
def test_branches_masks_memory_dropout_and_a_teacher_together(tmp_path):
    settings = SMALL | {"gru_size": 4, "sequence_length": 4, "burn_in": 2, "train_every": 1, "num_envs": 2}
    settings |= {
        "teacher": highest_legal,
        "teacher_steps": 200,
        "learning_rate": 0.01,
        "imitation_fraction": 1,
        "gamma": 0,  # it hides the time, so later rewards would be noise
    }
    steadyq.train(Shelves, "steady+recurrent+gaussian", seeds=1, out=tmp_path / "a", **settings)
    results = steadyq.resume(tmp_path / "a", Shelves, seeds=2)  # without the teacher
    assert results.metrics.bias.notna().all()
    policy = pickle.loads(pickle.dumps(results.policy()))
    returns = (
        steadyq.evaluate(policy, env=Shelves, episodes=2, baseline=highest_legal)
        .groupby("player")["return"]
        .mean()
    )
    assert returns["policy"] > 0.95 * returns["baseline"]

    env, episode = Shelves(), policy.episode()
    observation, _ = env.reset(seed=0)
    with pytest.raises(steadyq.InputError, match=r"policy\.episode\(\)"):
        policy.predict(observation, env.action_masks())
    session = onnxruntime.InferenceSession(steadyq.export(policy, out=tmp_path / "a.onnx"))
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    for _ in range(7):
        mask = np.array([np.pad(flags, (0, 4 - len(flags))) for flags in env.action_masks()])
        feed = {"observation": observation[None], "action_mask": mask[None], "state": state}
        action, q, state = session.run(["action", "q_values", "next_state"], feed)
        np.testing.assert_allclose(q[0], episode.q_values(observation, mask), rtol=1e-4)
        np.testing.assert_array_equal(action[0], episode.predict(observation, env.action_masks()))
        observation, *_ = env.step(action[0].astype(int))


def test_continuous_actions_and_history_reach_predict_and_the_exported_file(tmp_path):
    policy = steadyq.train("Pendulum-v1", seeds=1, history=3, action_bins=5, bias=False, **SMALL).policy()
    seen = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    session = onnxruntime.InferenceSession(steadyq.export(policy, out=tmp_path / "a.onnx"))
    state, episode = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), policy.episode()
    for observation in seen:
        action, _, state = session.run(None, {"observation": observation[None], "state": state})
        own = episode.predict(observation)
        assert (own.dtype, own.shape, own.tolist()) == (np.float32, (1,), action[0].tolist())
        assert own[0] in (-2, -1, 0, 1, 2)

    def values(calls, **last):
        episode = policy.episode()
        for call in calls:
            getattr(episode, call)(seen[0])
        return episode.q_values(seen[1], **last).tolist()

    one_step = values(["predict"])
    assert (
        one_step == values(["q_values"]) == values(["q_values", "predict"]) == values(["predict", "q_values"])
    )
    assert one_step != values(["predict", "predict"]) == values(["q_values", "predict"] * 2)
    after_each = [values(["predict"], last_action=[torque]) for torque in (-2, -1, 0, 1, 2)]
    assert after_each.count(one_step) == 1


@pytest.mark.long
def test_branches_that_must_agree_find_the_best_action():
    settings = resolve(
        "steady", {"steps": 20_000, "hidden": (32, 32), "eval_every": 20_000, "eval_episodes": 50}
    )
    assert metrics(Pairs(), settings).eval_return.item() > 0.95


@pytest.mark.long
def test_a_recurrent_network_recalls_a_cue():
    sizes = {"hidden": (16,), "gru_size": 8, "sequence_length": 16, "batch_size": 64, "train_every": 4}
    settings = resolve("steady+recurrent", sizes | {"steps": 6_000, "eval_every": 6_000, "eval_episodes": 50})
    last = metrics(Cue(delay=5), settings).iloc[-1]
    assert last.eval_return == 1
    assert abs(last.bias) < 0.1


def test_one_logged_episode_leads_to_a_distant_reward(elsewhere):
    """Along the top and the right side of the lake."""
    cells = [*range(7), *range(7, 63, 8)]
    rows = (f"{cell},{2 if cell < 7 else 1},{int(cell == 55)},{cell == 55}\n" for cell in cells)
    (elsewhere / "walk.csv").write_text("state,action,reward,terminated\n" + "".join(rows))
    task = "train FrozenLake8x8-v1 --env-kwargs is_slippery=False --seeds 1 --out a"
    assert main(f"{task} --demonstrations walk.csv --steps 4000 --eval-every 1000 --hidden 32".split()) == 0
    metrics = steadyq.load("a").metrics
    assert metrics.eval_return.tolist() == [1] * 4
    assert metrics.start_q.iloc[-1] == pytest.approx(0.99**13, abs=0.3)


@pytest.mark.parametrize(
    ("method", "settings", "cause"),
    [
        ("recurrent+prioritized", {}, "replays whole sequences"),
        ("counts", {"history": 2}, "counts single observations"),
        ("dqn", {"burn_in": 2}, "none of the methods has recurrent"),
        ("q-learning", {"teacher": "probes:run"}, "teacher would have no effect"),
        ("dqn", {"teacher": lambda observation: 9}, "the teacher: action is outside its space"),
        ("dqn", {"teacher": lambda observation: 1 / 0}, "the teacher: ZeroDivisionError"),
        ("dqn", {"demonstrations": "absent.csv"}, "absent.csv do not exist"),
    ],
)
def test_what_cannot_work_is_refused(method, settings, cause):
    with pytest.raises(steadyq.InputError, match=cause):
        planned("FrozenLake-v1", method, 1, settings)


def test_each_method_keeps_its_own_teacher_when_it_is_resumed(tmp_path, monkeypatch):
    def always(action):
        return lambda observation: action

    def note_and_stop(self, jobs, *_):
        shown = [job.experiment.task.demonstrations for job in jobs]
        assert [set(x.action[~x.non_greedy].tolist()) for x in shown] == [{1}, {2}]
        raise InterruptedError

    monkeypatch.setattr("steadyq.executors.local.LocalExecutor.execute", note_and_stop)
    methods = {f"always {n}": {"method": "dqn", "teacher": always(n), "teacher_steps": 50} for n in (1, 2)}
    with pytest.raises(InterruptedError):
        steadyq.run({"envs": ["CliffWalking-v1"], "seeds": 1, "methods": methods}, out=tmp_path / "a")
    with pytest.raises(InterruptedError):
        steadyq.resume(tmp_path / "a")


def test_a_recurrent_policy_with_many_branches_is_exported(tmp_path):
    spec = EnvSpec.of(Shelves.observation_space, Shelves.action_space, masked=True)
    path = steadyq.export(random_policy(small(gru_size=3), spec), out=tmp_path / "a.onnx")  # which checks it
    shapes = {x.name: x.shape[1:] for x in onnxruntime.InferenceSession(path).get_outputs()}
    assert shapes == {"action": [12], "q_values": [12, 4], "next_state": [2 + 12 + 3]}


@pytest.mark.long
def test_up_to_10_000_combinations_a_branched_policy_has_a_value_for_each(tmp_path):
    space = spaces.MultiDiscrete([5, 4, 3, 6], start=[1] * 4)
    settings, spec = small(history=2), EnvSpec.of(Shelves.observation_space, space, masked=True)
    rng, policy = np.random.default_rng(0), random_policy(settings, spec)
    assert spec.branched
    steadyq.export(policy, out=tmp_path / "a.onnx")  # which compares it with the policy

    episode, memory = policy.episode(), policy.network.initial_memory(1)
    for observation in rng.random((3, 2), np.float32):
        mask = tuple(np.arange(count) != rng.integers(count) for count in space.nvec)
        as_trained, _, memory = policy.network.greedy_step(memory, read(spec, observation, mask).as_batch())
        best = np.unravel_index(episode.q_values(observation, mask).argmax(), space.nvec)
        assert list(best) == as_trained[0].tolist() == (episode.predict(observation, mask) - 1).tolist()
