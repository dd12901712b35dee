"""What a run records for the report's diagnoses, and the anchor of `init_from`."""

import jax.numpy as jnp
import numpy as np
import pytest

from steadyq.agent.anchor import Anchor
from steadyq.agent.replay import NO_STEP, STEP
from steadyq.envs.tasks import open_task
from steadyq.nn.heads import Prediction, ScalarHead
from steadyq.training.hidden_state import Steps, history_gain
from steadyq.training.loop import train_seeds

from probes import metrics, planned, tabular


@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
def test_random_play_and_the_start_are_scored(backend):
    """Random play wins 28% and draws 4% of Blackjack's hands. A table of zeros takes the first action."""
    settings = tabular(steps=10_000, eval_every=5_000, eval_episodes=None, env_backend=backend)
    table = metrics("FrozenLake-v1" if backend == "auto" else "Blackjack-v1", settings)
    first, (random, lowest) = table.iloc[0], (0.014, 0) if backend == "auto" else (-0.395, -1)
    assert first.random_return == pytest.approx(random, abs=max(3 * first.random_return_se, 0.02))
    assert first.start_return == pytest.approx(0 if backend == "auto" else -0.18, abs=0.15)
    assert (table.reward_min.iloc[-1], table.reward_max.iloc[-1]) == (lowest, 1)
    assert table.random_return.nunique() == 1


def test_the_solved_return_is_the_registered_one_unless_given():
    for env, given, expected in (
        ("CartPole-v1", {}, 475),
        ("FrozenLake-v1", {}, 0.7),
        ("Blackjack-v1", {}, None),
    ):
        assert planned(env, "dqn", 1, given)[0].settings.solved_at == expected
    for kwargs in {"max_episode_steps": 100}, {"sutton_barto_reward": True}:
        assert planned("CartPole-v1", "dqn", 1, {"env_kwargs": kwargs})[0].settings.solved_at is None
    assert planned("CartPole-v1", "dqn", 1, {"solved_at": 0})[0].settings.solved_at == 0


@pytest.mark.parametrize(("shown", "low", "high"), [(2, 0, 0.1), (1, 0.6, 1)])
def test_earlier_steps_help_only_if_the_velocity_is_hidden(shown, low, high):
    rng, state = np.random.default_rng(0), np.zeros((256, 8, 2))
    actions, kinds = rng.integers(2, size=(256, 8)), np.full((256, 8), STEP)
    kinds[49::50] = NO_STEP
    for time in range(1, 256):
        position, velocity = state[time - 1].T
        velocity = velocity + 0.1 * (actions[time - 1] - 0.5 - np.sin(position))
        state[time] = (
            np.column_stack([position + 0.2 * velocity, velocity]) if time % 50 else rng.normal(size=(8, 2))
        )
    steps = Steps(state[..., :shown], np.eye(2)[actions], rng.normal(size=(256, 8)), kinds)
    assert low <= history_gain(steps) <= high


def test_seeds_in_one_batch_stop_at_their_own_steps():
    settings = tabular(steps=3_000, eval_every=100, solved_at=-6, stop_when_solved=True)
    task = open_task("steadyq/Gridworld-v0", settings)
    together = train_seeds(task, settings, [0, 1, 2])
    assert len({run.history.step for run in together}) > 1
    for run in together:
        (alone,) = train_seeds(task, settings, [run.seed])
        assert run.history.solved and run.history.step == alone.history.step
        np.testing.assert_allclose(run.weights["tables"], alone.weights["tables"], rtol=1e-5)


def test_the_anchor_holds_the_gaps_between_legal_actions_and_not_their_level():
    anchor, mask = Anchor(jnp.float32([[1, 3, 0], [1, 3, 0]]), 3.0), jnp.array([[True, True, False]] * 2)
    now = Prediction(jnp.float32([[11, 13, 99], [1, 7, 99]]))
    losses = anchor.loss(ScalarHead(3), now, jnp.zeros(2, int), mask, 2.0)
    np.testing.assert_allclose(losses, [0, 3 * np.var([0, 4 / 2])])
