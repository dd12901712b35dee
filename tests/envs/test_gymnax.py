"""gymnax holds JAX and Gymnasium back, so `make test-gymnax` runs these in an environment of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyq import InputError
from steadyq.envs.minatar import MinAtar
from steadyq.training.loop import train_seeds

from probes import metrics, planned, resolve, small

pytest.importorskip("gymnax")


def test_a_gymnax_task_is_learned():
    table = metrics("gymnax/Catch-bsuite", resolve("steady", {"steps": 6_000, "hidden": (64,)}))
    assert table.eval_return.iloc[-1] > 0.7


def test_its_time_limit_is_a_parameter_and_is_not_terminal():
    settings = small(
        steps=2_000, gamma=0.9, target_rate=0.2, learning_rate=0.01, env_kwargs={"max_steps_in_episode": 5}
    )
    final = metrics("gymnax/MountainCar-v0", settings).iloc[-1]
    assert final.eval_return == -5
    assert final.q_mean == pytest.approx(-10, abs=0.5)


def test_an_unknown_parameter_names_the_nearest():
    with pytest.raises(InputError, match="the nearest is 'gravity'"):
        metrics("gymnax/CartPole-v1", small(env_kwargs={"gravty": 1}))


@pytest.mark.parametrize(
    ("game", "channels", "minimal"),
    [("Asterix", 4, 5), ("Breakout", 4, 3), ("Freeway", 7, 3), ("Seaquest", 10, 6), ("SpaceInvaders", 6, 4)],
)
def test_minatar_is_the_published_task_and_says_so(game, channels, minimal):
    (experiment,) = planned(f"{game}-MinAtar", "dqn", 1, {})
    assert (experiment.compiled, experiment.spec.actions) == (True, 6)
    assert (experiment.spec.parts[0].shape, experiment.spec.parts[0].dtype) == ((10, 10, channels), "uint8")
    assert experiment.settings.env_kwargs == {
        "sticky": 0.1,
        "minimal_actions": False,
        "max_episode_steps": None,
    }
    assert (experiment.settings.steps, experiment.settings.target_every, experiment.settings.batch_size) == (
        5_000_000,
        1_000,
        32,
    )
    assert experiment.task.training.max_episode_steps is None
    assert MinAtar(f"{game}-MinAtar", minimal_actions=True).action_space.n == minimal


def test_a_tenth_of_the_actions_stick():
    env = MinAtar("Breakout-MinAtar")
    state = env.reset(jax.random.key(0))
    step = jax.jit(jax.vmap(lambda key: env.step(state, jnp.int32(3), key)[0][0][1].pos))
    paddles = step(jax.random.split(jax.random.key(1), 5_000))
    assert np.mean(paddles == state[0][1].pos) == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("free_rows", [[], [5]])
def test_asterix_spawns_into_the_last_free_row_and_erases_nothing(free_rows):
    env = MinAtar("Asterix-MinAtar")
    (seen, game), *rest = env.reset(jax.random.key(0))
    entities = np.array([[2, row + 1, 1, 0, 1] for row in range(8)])
    entities[free_rows] = 0
    state = (seen, game.replace(entities=jnp.array(entities), spawn_timer=0)), *rest
    step = jax.jit(jax.vmap(lambda key: env.step(state, jnp.int32(0), key)[0][0][1]))
    after = step(jax.random.split(jax.random.key(1), 600))
    assert after.entities[..., 4].all()
    assert (after.spawn_timer == 9).all()
    assert after.entities[:, 5, 3].mean() == pytest.approx(len(free_rows) / 3, abs=0.06)


def test_freeway_lasts_its_2500_steps_and_breakout_trains():
    for game, lengths in ("Freeway", {2_500}), ("Breakout", range(5, 100)):
        (experiment,) = planned(f"{game}-MinAtar", "spatial", 1, {"steps": 200, "eval_episodes": 1})
        (run,) = train_seeds(experiment.task, experiment.settings, [0], lambda _: None)
        assert all(episode.length in lengths for episode in run.history.episodes)
        assert np.isfinite(run.history.metrics[-1]["bias"])
