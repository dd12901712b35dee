import jax
import numpy as np
import pandas as pd
import pytest

from steadyq.envs.cartpole import CartPole
from steadyq.envs.gridworld import Gridworld
from steadyq.methods import resolve
from steadyq.training import compiled
from steadyq.training.compiled import CompiledDriver
from steadyq.training.loop import train_seeds

from probes import Treadmill, metrics, run, small

QUICK = {"steps": 2_000, "gamma": 0.9, "learning_rate": 0.01, "target_rate": 0.2, "eval_every": 2_000}


@pytest.mark.parametrize(("env", "value"), [(Treadmill(5), 10), (Treadmill(5, length=1), 1)])
def test_a_time_limit_is_not_terminal(env, value):
    final = metrics(env, small(**QUICK)).iloc[-1]
    assert final.q_mean == pytest.approx(value, abs=0.05)
    assert final.bias == pytest.approx(0, abs=0.05)


def test_successors_are_final_observations_and_never_reset_ones():
    driver = CompiledDriver(Treadmill(3, shows_time=True), small(buffer_size=10), [0])
    driver.advance(0, 100)
    replay = jax.tree.map(lambda x: x[0], driver.agents.replay)
    batch = replay.windows(np.arange(replay.oldest_step, replay.next_step), 1, 0.9)
    np.testing.assert_array_equal(batch.successor, batch.observation + 1)
    assert set(batch.successor.ravel().tolist()) == {1, 2, 3}
    np.testing.assert_allclose(batch.discount, 0.9)


def test_episode_statistics_across_chunks():
    history = run(Treadmill(5, length=3), small(eval_every=100)).history
    episodes = pd.DataFrame(history.episodes)
    assert set(episodes.total) == set(episodes.length) == {3}
    assert episodes[episodes.kind == "train"].step.tolist() == list(range(3, 301, 3))
    assert [(row["step"], row["train_return"], row["eval_return"]) for row in history.metrics] == [
        (step, 3, 3) for step in (100, 200, 300)
    ]


def test_periods_count_environment_steps():
    settings = small(steps=505, train_every=7, target_every=100, target_rate=1, learning_starts=20)
    driver, syncs = CompiledDriver(CartPole(200), settings, [0]), []
    for step in range(505):
        before = np.array(driver.agents.learner.target.layers[0].bias)
        driver.advance(step, step + 1)
        online, target = (network.layers[0].bias for network in driver.agents.learner[:2])
        if (before != target).any():
            syncs.append(step + 1)
            np.testing.assert_array_equal(online, target)
    assert syncs == [105, 203, 301, 406, 504]
    assert driver.agents.learner.optimizer.updates[0] == len(range(21, 506, 7))


def test_seeds_in_a_group_differ_in_everything_and_match_their_lone_runs():
    env, settings = CartPole(200), small("gaussian", steps=60)
    runs = train_seeds(env, settings, range(8), lambda steps: None)
    assert len({run.weights["layers.0.stored"].tobytes() for run in runs}) == 8
    assert len({tuple(run.history.episodes) for run in runs}) == 8
    for name, alone in run(env, settings, seed=5).weights.items():
        np.testing.assert_allclose(runs[5].weights[name], alone, atol=1e-5)


@pytest.mark.parametrize("method", ["standard", "gaussian", "variational"])
def test_rate_zero_is_plain_dqn(method):
    without_noise = metrics(CartPole(200), small(method, dropout_rate=0, input_dropout_rate=0))
    pd.testing.assert_frame_equal(without_noise, metrics(CartPole(200), small()), check_exact=True)


def test_dropout_stays_on_and_evaluation_disturbs_nothing():
    def weights(method, eval_every):
        return run(CartPole(200), small(method, eval_every=eval_every)).weights["layers.1.stored"]

    np.testing.assert_array_equal(weights("gaussian", 20), weights("gaussian", 300))
    assert (weights("gaussian", 20) != weights("dqn", None)).any()


def test_runs_that_differ_only_in_numbers_share_a_compilation():
    first = metrics(CartPole(200), small("gaussian"))
    compilations = compiled._advance._cache_size()
    second = metrics(CartPole(200), small("gaussian", dropout_rate=0.3, learning_rate=1e-3, gamma=0.9))
    assert compiled._advance._cache_size() == compilations
    assert first.loss.iloc[-1] != second.loss.iloc[-1]


def test_dqn_finds_the_optimal_values_of_the_grid():
    final = metrics(Gridworld(), resolve("dqn", {"steps": 10_000, "gamma": 0.9})).iloc[-1]
    assert final.eval_return == -6
    assert final.start_q - final.start_bias == pytest.approx(-4.738734, abs=1e-5)
    assert final.abs_error < 0.1


def test_variational_dropout_learns_its_rates_and_cartpole():
    table = metrics(CartPole(200), resolve("variational", {"steps": 15_000}))
    assert table.eval_return.tail(10).mean() > 150
    assert abs(table.rate_1.iloc[-1] - 0.1) > 0.005
