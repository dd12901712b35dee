"""Each variant's rule, against values worked by hand."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from steadyq.agent.build import build_agent
from steadyq.agent.count_bonus import Density, novelty, pseudo_count
from steadyq.agent.exploration import ActingState
from steadyq.agent.priorities import FLOOR
from steadyq.agent.replay import Batch, Transition
from steadyq.agent.tightening import Bounds
from steadyq.envs.spaces import Observation
from steadyq.envs.textbook import lock
from steadyq.nn.heads import dueling_q
from steadyq.nn.network import QNetwork
from steadyq.nn.target_rules import Double, Max
from steadyq.streams import Stream

from probes import box_spec, one_step, read, resolve, small

KEY = Stream.REPLAY.key(0)
SPEC = box_spec((1,), 2)
SEEN = SPEC.blank(1)
BOOTSTRAP = Batch(SEEN, jnp.int32([0]), jnp.zeros(1), jnp.ones(1), SEEN)


def constant(settings, *outputs):
    """A network whose members give these outputs everywhere."""
    network = jax.tree.map(jnp.zeros_like, QNetwork.init(settings, SPEC, KEY))
    bias = jnp.float32(outputs).reshape(network.params.torso.layers[-1].bias.shape)
    return eqx.tree_at(lambda net: net.params.torso.layers[-1].bias, network, bias)


def test_double():
    online, target = jnp.array([[1.0, 3.0]]), jnp.array([[5.0, 2.0]])
    assert [1 + 0.9 * rule(online, target).item() for rule in (Double(), Max())] == pytest.approx([2.8, 5.5])


def test_dueling_averages_over_actions_and_not_the_batch():
    assert dueling_q(jnp.array([[1.0, 1, 2, 6], [0, 9, 9, 9]])).tolist() == [[-1, 0, 4], [0, 0, 0]]


def test_maxmin():
    settings = small("maxmin")
    learner = build_agent(settings, SPEC).learner
    state = learner.init(constant(settings, (1, 4), (3, 0)))
    assert state.online(SEEN).tolist() == [[1, 0]]
    assert learner.targets(state, BOOTSTRAP, KEY).item() == 1


def test_averaged_maximises_the_mean_of_the_snapshots_that_exist():
    settings = small("averaged", snapshots=3, target_every=10, target_rate=1, learning_starts=0)
    learner, values = build_agent(settings, SPEC).learner, []
    state = learner.init(constant(settings, (1, 4)))
    for step, outputs in (9, (7, 7)), (10, (3, 0)), (15, (7, 7)), (20, (5, 2)), (30, (1, 1)):
        state = learner.update_target(state._replace(online=constant(settings, outputs)), step)
        values.append(learner.targets(state, BOOTSTRAP, KEY).item())
    assert values == pytest.approx([4, 2, 2, 3, 3])


def test_priorities_by_hand():
    agent = build_agent(resolve("prioritized", {"buffer_size": 300}), SPEC)
    sampler = agent.sampler
    tree = sampler.update(sampler.init(300), jnp.array([0, 17, 299]), jnp.array([1, -2, 4]) * (1 - FLOOR / 2))
    slots, weights = sampler.sample(tree, 60_000, 0, KEY)
    drawn, first, counts = np.unique(slots, return_index=True, return_counts=True)
    assert drawn.tolist() == [0, 17, 299]
    np.testing.assert_allclose(counts / len(slots), [0.2078, 0.3149, 0.4773], atol=0.006)
    np.testing.assert_allclose(weights[first], [1, 0.8467, 0.7170], atol=2e-4)
    np.testing.assert_allclose(
        sampler.sample(tree, 60_000, 50_000, KEY)[1][first], [1, 2**-0.6, 4**-0.6], atol=1e-3
    )
    replay = dataclasses.replace(agent.make_replay(agent.capacity, 1), next_slots=jnp.array([17]))
    assert sampler.add(tree, replay).levels[0].ravel()[17:19].tolist() == pytest.approx([4**0.6, 0], abs=1e-3)


def test_priorities_never_drift_into_empty_slots():
    sampler = build_agent(resolve("dqn", {"priority_exponent": 1}), SPEC).sampler
    update, rng = jax.jit(sampler.update), np.random.default_rng(0)
    tree, used, expected = sampler.init(5_000), rng.choice(5_000, 40, replace=False), np.zeros(5_000)
    for round_ in range(500):
        slots = rng.choice(used, 64)  # with repeats
        errors = 10 ** rng.uniform(*((-6, 3) if round_ < 480 else (-2, -1)), 5_000)
        tree = update(tree, slots, jnp.float32(errors[slots]))
        expected[slots] = errors[slots] + FLOOR
    counts = np.bincount(tree.sample(50_000, KEY)[0], minlength=5_000)
    assert counts[used].sum() == 50_000
    assert stats.chisquare(counts[used], 50_000 * expected[used] / expected.sum()).pvalue > 1e-3


def test_with_several_environments_only_the_slots_that_hold_a_whole_step_have_a_priority():
    settings, seen = small("prioritized", num_envs=3, buffer_size=17), SPEC.blank(3)
    state, rng = build_agent(settings, SPEC).init(jnp.uint32(0), {}), np.random.default_rng(0)
    for done in rng.random((30, 3)) < np.array([[0, 0.3, 1]]):
        state = add(
            settings, state, Transition(seen, np.int32(done), np.float32(done), seen, done, done, done)
        )
        priorities = state.priorities.levels[0].ravel()
        assert (priorities[:15] > 0).tolist() == state.replay.has_step(jnp.arange(15)).tolist()
        assert not priorities[15:].any()


def test_tightening_blends_violated_bounds():
    bounds = Bounds(jnp.array([3, -jnp.inf, 3]), jnp.array([jnp.inf, jnp.inf, 0]), 4)
    blended = bounds.tighten(jnp.full(3, 2.0), jnp.ones(3))
    assert blended.tolist() == pytest.approx([2.8, 2, 14 / 9])
    penalised = jax.value_and_grad(lambda q: (q - 2) ** 2 + 4 * jnp.maximum(3 - q, 0) ** 2)(1.0)
    assert penalised == pytest.approx((17, 5 * 2 * (1 - blended[0].item())))


@jax.jit
def add(settings, state, transitions):
    return build_agent(settings, SPEC).add(state, transitions, 0)


def remembered(settings, episodes):
    """The state after these episodes, each (rewards, whether it terminated). Other environments pay 99."""
    state, seen = build_agent(settings, SPEC).init(jnp.uint32(0), {}), SPEC.blank()
    others = [one_step(seen, 0, 99, seen, True, True)] * (settings.num_envs - 1)
    for rewards, terminated in episodes:
        for time, reward in enumerate(rewards, 1):
            done = time == len(rewards)
            step = one_step(seen, 0, reward, seen, done and terminated, done, settings.cut_returns)
            state = add(settings, state, jax.tree.map(lambda *each: np.concatenate(each), step, *others))
    return state


@jax.jit
def bounds_at(state, settings, slots, q):
    agent, batch = build_agent(settings, SPEC), state.replay.windows(slots, 1, settings.gamma)
    batch = batch._replace(neighbours=agent.tightening.neighbours(state.returns, state.replay, slots))
    return agent.learner.minibatch(agent.learner.init(constant(settings, q)), batch, KEY).target.bounds


def test_tightening_bounds_by_hand():
    settings = small("tightening", gamma=0.5, tightening_steps=1)
    agent = remembered(settings, [([1, 2], False)])
    bounds = bounds_at(agent, settings, jnp.array([0, 1]), (4, 8))
    assert bounds.lower[0] == 4
    assert bounds.upper.tolist() == [np.inf, 6]


@given(
    st.lists(
        st.tuples(st.lists(st.integers(-3, 3), min_size=1, max_size=6), st.booleans()), min_size=1, max_size=4
    )
)
def test_tightening_bounds_stay_within_their_episode(episodes):
    settings = small(
        "tightening", gamma=0.5, tightening_steps=2, num_envs=2, buffer_size=60, cut_returns=True
    )
    bounds, slot = bounds_at(remembered(settings, episodes), settings, 2 * jnp.arange(28), (4, 8)), 0

    def summed(rewards):
        return sum(0.5**age * reward for age, reward in enumerate(rewards))

    for rewards, terminated in episodes:
        for t in range(len(rewards)):
            ahead = [rewards[t : t + n] for n in (2, 3)]
            lower = [
                summed(r) + 0.5 ** len(r) * 8 * (not terminated or t + len(r) < len(rewards)) for r in ahead
            ]
            upper = [(4 - summed(rewards[t - m : t])) / 0.5**m for m in (1, 2) if m <= t]
            assert bounds.lower[slot + t] == max(lower + [summed(rewards[t:])] * terminated)
            assert bounds.upper[slot + t] == min(upper, default=np.inf)
        slot += len(rewards) + 1


def test_pseudo_counts_by_hand():
    visits = pseudo_count(jnp.array([[2.0], [0.0]]), 10)
    assert visits.tolist() == pytest.approx([2, 0], rel=1e-5)
    assert resolve("counts", {}).count_bonus * novelty(visits[0]) == pytest.approx(0.035267, abs=1e-6)
    before, after = 2 / 10 * 5 / 10, 3 / 11 * 6 / 11
    assert pseudo_count(jnp.array([[2.0, 5.0]]), 10).item() == pytest.approx(
        before * (1 - after) / (after - before)
    )


def test_counts_are_exact_where_states_can_be_listed():
    spec = lock(3).spec()
    density = Density.init(spec)
    for state, action in [(0, 1)] * 3 + [(2, 0)]:
        density = density.add(spec, one_step(read(spec, state), action, 0, None))
    visits = density.visits(spec, Observation((jnp.arange(3),)))
    np.testing.assert_allclose(visits, [[0, 3], [0, 0], [1, 0]], rtol=1e-5)


def test_thompson_sampling_acts_on_one_noisy_pass_and_plain_dropout_does_not():
    def share_of_first_action(method, **changes):
        settings = small(method, dropout_rate=0.5, **changes)
        agent, seen = build_agent(settings, SPEC), Observation((jnp.ones((1, 1)),))
        actor = agent.init(jnp.uint32(0), {}).actor
        bias = actor.network.params.torso.layers[-1].bias - actor.network(seen) + jnp.array([[1e-4, 0]])
        actor = eqx.tree_at(lambda each: each.network.params.torso.layers[-1].bias, actor, bias)
        return (
            jax.vmap(lambda step: agent.act(actor, ActingState(), seen, step)[0])(jnp.arange(100, 1_100)) == 0
        ).mean()

    assert share_of_first_action("standard", epsilon_end=0) == 1
    assert 0.2 < share_of_first_action("thompson") < 0.8
