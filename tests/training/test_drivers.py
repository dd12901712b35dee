import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from steadyq.envs.cartpole import CartPole
from steadyq.envs.gridworld import Gridworld
from steadyq.envs.tasks import Task
from steadyq.training import compiled_driver
from steadyq.training.loop import train_seeds

from probes import Treadmill, agent_of, metrics, resolve, run, small

QUICK = {
    "steps": 2_000,
    "gamma": 0.9,
    "learning_rate": 0.01,
    "anneal": True,
    "target_rate": 0.2,
    "eval_every": 2_000,
}
on_both_drivers = pytest.mark.parametrize("backend", ["auto", "gymnasium"])


@on_both_drivers
@pytest.mark.parametrize(("env", "value"), [(Treadmill(5), 10), (Treadmill(5, length=1), 1)])
def test_a_time_limit_is_not_terminal(env, value, backend):
    final = metrics(env, small(**QUICK, env_backend=backend)).iloc[-1]
    assert final.q_mean == pytest.approx(value, abs=0.05)
    assert final.bias == pytest.approx(0, abs=0.05)


@on_both_drivers
def test_acting_starts_each_episode_with_an_empty_memory(backend, driver_for):
    driver = driver_for(Treadmill(3), small(history=5, env_backend=backend))
    driver.train(0, 7)
    memory, _ = driver.state.envs.acting if backend == "auto" else driver._acting
    assert (memory.actions > 0).ravel().tolist() == [False, False, False, True]


@on_both_drivers
def test_successors_are_final_observations_and_never_reset_ones(backend, driver_for):
    driver = driver_for(Treadmill(3, shows_time=True), small(buffer_size=10, env_backend=backend))
    driver.train(0, 100)
    replay = agent_of(driver).replay
    batch = replay.windows(replay.sample(100, jax.random.key(0)), 1, 0.9)
    (before,), (after,) = batch.observation.parts, batch.next_observation.parts
    np.testing.assert_array_equal(after, before + 1)
    assert set(after.ravel().tolist()) == {1, 2, 3}
    assert replay.next_step == 100
    np.testing.assert_allclose(batch.discount, 0.9)


@on_both_drivers
def test_episode_statistics_across_chunks(backend):
    history = run(Treadmill(5, length=3), small(eval_every=100, env_backend=backend)).history
    episodes = pd.DataFrame(history.episodes)
    assert set(episodes.total) == set(episodes.length) == {3}
    assert episodes[episodes.kind == "train"].step.tolist() == list(range(3, 301, 3))
    assert [(row["step"], row["train_return"], row["eval_return"]) for row in history.metrics] == [
        (step, 3, 3) for step in (100, 200, 300)
    ]


@on_both_drivers
@pytest.mark.long
def test_periods_count_environment_steps(backend, driver_for):
    periods = {"train_every": 7, "target_every": 100, "target_rate": 1, "learning_starts": 20}
    driver, syncs = driver_for("CartPole-v1", small(steps=505, env_backend=backend, **periods)), []
    for step in range(505):
        before = np.array(agent_of(driver).learner.target.params.torso.layers[0].bias)
        driver.train(step, step + 1)
        online, target = (
            np.array(network.params.torso.layers[0].bias) for network in agent_of(driver).learner[:2]
        )
        if (before != target).any():
            syncs.append(step + 1)
            np.testing.assert_array_equal(online, target)
    assert syncs == [105, 203, 301, 406, 504]
    assert agent_of(driver).learner.optimizer[0].count == len(range(21, 506, 7))


@pytest.mark.long
def test_both_drivers_learn_the_same_weights_in_a_deterministic_environment():
    compiled_weights, gym_weights = (
        run(Gridworld(3), small("steady+gaussian", env_backend=backend, sync_every=1)).weights
        for backend in ("auto", "gymnasium")
    )
    for name, expected in compiled_weights.items():
        np.testing.assert_allclose(gym_weights[name], expected, atol=1e-3)


@on_both_drivers
def test_an_endless_episode_is_cut_and_still_gives_bias(backend):
    final = metrics(Treadmill(None), small(**QUICK, eval_max_steps=50, env_backend=backend)).iloc[-1]
    assert final.eval_return == 50
    assert final.bias == pytest.approx(0, abs=0.05)


@on_both_drivers
def test_bias_turned_off_costs_no_steps_beyond_the_limit(backend):
    second = metrics(Treadmill(5), small(bias=False, env_backend=backend)).iloc[1]
    assert np.isnan(second.bias)
    assert second.eval_steps == 2 * 5


@on_both_drivers
def test_held_out_conditions_are_used_for_evaluation_alone(backend):
    settings = small(env_kwargs={"length": 3}, eval_env_kwargs={"length": 7}, env_backend=backend)
    final = metrics(lambda length: Treadmill(10, length), settings).iloc[-1]
    assert (final.train_return, final.eval_return) == (3, 7)


@pytest.mark.long
def test_cut_returns_learn_the_greedy_policys_value_from_random_play():
    """Uncut returns would take in the random actions, and fall far short of V*."""
    random_play = {"epsilon_end": 1, "n_step": 5, "hidden": (32, 32)}
    cut, uncut = (
        metrics(Gridworld(3), small(**QUICK | random_play, cut_returns=cut)).bias.iloc[-1]
        for cut in (True, False)
    )
    assert abs(cut) < 0.2
    assert uncut < -0.5


@pytest.mark.long
def test_seeds_in_a_group_differ_in_everything_and_match_their_lone_runs():
    env, settings = CartPole(200), small("gaussian", steps=60)
    runs = train_seeds(Task.compiled(env), settings, range(8), lambda steps: None)
    assert len({run.weights["params.torso.layers.0.stored"].tobytes() for run in runs}) == 8
    assert len({run.history.episodes.tobytes() for run in runs}) == 8
    for name, alone in run(env, settings, seed=5).weights.items():
        np.testing.assert_allclose(runs[5].weights[name], alone, atol=1e-5)


@on_both_drivers
@pytest.mark.long
def test_dropout_stays_on_and_evaluation_disturbs_nothing(backend):
    def weights(method, eval_every):
        return run(CartPole(200), small(method, eval_every=eval_every, env_backend=backend)).weights[
            "params.torso.layers.1.stored"
        ]

    np.testing.assert_array_equal(weights("gaussian", 20), weights("gaussian", 300))
    assert (weights("gaussian", 20) != weights("dqn", None)).any()


def test_runs_that_differ_only_in_numbers_share_a_compilation():
    first = metrics(CartPole(200), small("gaussian"))
    compilations = compiled_driver._train._cache_size()
    second = metrics(CartPole(200), small("gaussian", dropout_rate=0.3, learning_rate=1e-3, gamma=0.9))
    assert compiled_driver._train._cache_size() == compilations
    assert first.loss.iloc[-1] != second.loss.iloc[-1]


def test_dqn_finds_the_optimal_values_of_the_grid():
    final = metrics(Gridworld(), resolve("dqn", {"steps": 10_000, "gamma": 0.9})).iloc[-1]
    assert final.eval_return == -6
    assert final.start_q - final.start_bias == pytest.approx(-4.738734, abs=1e-5)
    assert final.abs_error < 0.1


@pytest.mark.long
def test_variational_dropout_learns_its_rates_and_cartpole():
    table = metrics(CartPole(200), resolve("variational", {"steps": 15_000}))
    assert table.eval_return.tail(10).mean() > 150
    assert abs(table.method_rate_1.iloc[-1] - 0.1) > 0.005


@on_both_drivers
@pytest.mark.long
def test_an_environment_may_compute_in_64_bits(backend):
    class Precise(Treadmill):
        def step(self, state, action, key):
            return state + 1, (jnp.float64(1e9) + 1) - 1e9, False

    with jax.enable_x64(True):
        result = run(Precise(5), small("steady", env_backend=backend))
    assert result.history.metrics[-1]["eval_return"] == 5
    assert {x.dtype.name for x in result.weights.values()} == {"float32"}
