"""SVRG, Q(λ) returns, the range of returns, and how noise and members enter acting."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyq.agent.build import build_agent
from steadyq.agent.exploration import ActingState
from steadyq.agent.gradients import Svrg, direction
from steadyq.agent.replay import Batch, Transition
from steadyq.envs.spaces import Observation
from steadyq.nn.memory import reset_memory
from steadyq.streams import Stream

from probes import box_spec, one_step, resolve, small

KEY = Stream.REPLAY.key(0)
SPEC = box_spec((1,), 2)
SEEN = Observation((jnp.ones((1, 1)),))


def quadratic(w, rows, key):
    """The gradient of the mean of curvature × (w − centre)² / 2."""
    curvature, centre = rows
    return (curvature * (w - centre)).mean(), centre


def test_svrg_by_hand():
    """The parts' gradients at 0 are −1 and −6. After a step to 0.35, the second has risen by 3 × 0.35."""
    estimate, per_row = Svrg(2, 0.1)(quadratic, 0.0, (jnp.float32([1, 3]), jnp.float32([1, 2])), KEY)
    assert estimate == pytest.approx((-3.5 + (1.05 - 3.5)) / 2)
    assert per_row.tolist() == [1, 2]


def test_svrgs_direction_is_unbiased_and_has_no_variance_at_the_anchor():
    curvature, centre = np.float32([1, 3, 2]), np.float32([1, 2, -1])
    at_anchor = -curvature * centre
    for w in 0, 0.2:
        here = curvature * (w - centre)
        each = np.array([direction(*pair, at_anchor.mean()) for pair in zip(here, at_anchor, strict=True)])
        assert each.mean() == pytest.approx(here.mean())
        assert (np.ptp(each) == 0) == (w == 0)


def test_svrg_cancels_dropouts_noise_and_never_points_uphill():
    def noise(w, rows, key):
        return jax.random.normal(key), rows

    drawn = [noise(0, 0, key)[0] for key in jax.random.split(KEY, 4)]
    assert Svrg(4, 0.1)(noise, 0.0, jnp.zeros(4), KEY)[0] == pytest.approx(np.mean(drawn), rel=1e-5)
    assert Svrg(4, 0.1)(quadratic, 0.0, (jnp.full(4, 1e4), jnp.ones(4)), KEY)[0] < 0


def after(settings, *steps):
    """Each step is (reward, terminated, done, non-greedy)."""
    agent, seen = build_agent(settings, SPEC), SPEC.blank()
    state, add = agent.init(jnp.uint32(0), {}), jax.jit(agent.add)
    for time, (reward, *flags) in enumerate(steps):
        state = add(state, one_step(seen, 0, reward, seen, *map(bool, flags)), time)
    return agent, state


def test_lambda_returns_by_hand():
    """With γ = λ = 1/2 and every value 8, an episode goes on, is cut, terminates, and explores."""
    sizes = {"num_envs": 1, "train_every": 7, "batch_size": 1, "hidden": [2]}
    settings = resolve("pqn", sizes | {"gamma": 0.5, "td_lambda": 0.5})
    steps = [(1, 0, 0, 0), (2, 0, 1, 0), (3, 0, 0, 0), (4, 1, 1, 0), (5, 0, 0, 0), (6, 0, 0, 1), (7, 0, 0, 0)]
    agent, state = after(settings, *[(99, 1, 1, 0)] * 20, *steps)
    returns = agent.rollout.returns(state.replay, state.replay.newest(7), lambda x: x.reward + 8 * x.discount)
    assert returns.ravel().tolist() == [4.5, 6, 6, 4, 9, 10.75, 11]


def test_each_epoch_fits_each_step_of_the_rollout_once_in_a_new_order():
    sizes = {"num_envs": 3, "train_every": 12, "batch_size": 4, "gradient_steps": 6, "hidden": [2]}
    agent, seen = build_agent(resolve("pqn", sizes | {"td_lambda": 0}), SPEC), SPEC.blank(3)
    replay, always = agent.make_replay(agent.capacity, 3), np.ones(3, bool)
    for rewards in np.arange(60, dtype=np.float32).reshape(-1, 3):
        replay = replay.add(Transition(seen, np.zeros(3), rewards, seen, always, always, ~always))
    draw = agent.rollout.epochs(replay, lambda batch: batch.reward, KEY)
    minibatches = [draw(number)[0] for number in range(6)]
    assert all((batch.reward == target.value).all() for batch, target in minibatches)
    first, second = np.reshape([batch.reward for batch, _ in minibatches], (2, 12)).tolist()
    assert sorted(first) == sorted(second) == list(range(48, 60))
    assert first != second


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(1, 0, 1, 0)] * 4, [0, 1.875]),  # a time limit does not end a return
        ([(1, 1, 1, 0)] * 4, [0, 1]),
        ([(-1, 0, 0, 0), (-1, 0, 0, 0), (100, 1, 1, 0)], [-1.5, 100]),
        ([(-1, 0, 0, 0), (1, 0, 0, 0), (1, 1, 1, 0)], [-1, 1.5]),
    ],
)
def test_the_range_of_returns(steps, expected):
    assert after(small("c51", gamma=0.5), *steps)[1].network.return_range.tolist() == expected


def test_one_member_acts_until_the_episode_ends():
    agent, seen = build_agent(small("bootstrapped"), SPEC), Observation((jnp.ones((200, 1)),))
    actor, act = agent.init(jnp.uint32(0), {}).actor, jax.jit(agent.act)
    actions, _, first = act(actor, ActingState.init(actor.network, 200), seen, 100)
    each = actor.network.head.members_q(actor.network.predict(SEEN))[:, 0].argmax(-1)
    assert (actions == each[first.members - 1]).all()
    assert set(first.members.tolist()) == set(range(1, 11))
    same = act(actor, reset_memory(first, jnp.arange(200) < 100), seen, 300)[2].members == first.members
    assert same[100:].all()
    assert same[:100].mean() < 0.3


def test_weight_noise_is_on_in_acting_and_targets_where_dropout_is_not():
    @jax.jit
    def with_noise(settings):
        agent, seen = build_agent(settings, SPEC), SPEC.blank(1)
        state, batch = (
            agent.init(jnp.uint32(0), {}),
            Batch(seen, jnp.int32([0]), jnp.zeros(1), jnp.ones(1), seen),
        )
        actions = jax.vmap(lambda step: agent.act(state.actor, ActingState(), SEEN, step)[0])(
            jnp.arange(100, 400)
        )
        return actions, jax.vmap(partial(agent.learner.targets, state.learner, batch))(
            jax.random.split(KEY, 9)
        )

    def drawn(method, **changes):
        return tuple(x.ravel().tolist() for x in with_noise(small(method, **changes)))

    actions, targets = drawn("noisy", weight_noise=2)
    assert (len(set(actions)), len(set(targets))) == (2, 9)
    assert drawn("noisy+standard", weight_noise=2, dropout_rate=0.5) == (actions, targets)
