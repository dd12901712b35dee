"""The parts that adapt to what training has seen: consistency, novelty and adaptive dropout."""

from collections import Counter
from functools import partial
from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyq.agent.build import build_agent
from steadyq.agent.novelty import NoveltyBonus, RewardRecord, Visits
from steadyq.agent.replay import Batch, Replay, Transition
from steadyq.config.methods import GIVE_WAY, SettingLayers
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.errors import InputError
from steadyq.nn.dropout import kl_divergence
from steadyq.nn.layers import Network
from steadyq.nn.network import QNetwork
from steadyq.streams import Stream

from probes import box_spec, planned, resolve, small

KEY = Stream.WEIGHTS.key(0)
STATES = EnvSpec.of(gym.spaces.Discrete(100), gym.spaces.Discrete(2), False)


class Linear(Network):
    """Never built."""


def observed(x):
    return Observation((jnp.asarray(x),))


def visits_of(spec, x):
    network, slots = QNetwork.init(small(), spec, KEY), jnp.arange(len(x))
    visits = Visits.init(network, Replay.init(len(x), spec, 1), KEY)
    return network, jax.jit(Visits.add)(visits, network, observed(x), slots, jnp.zeros(len(x)))


def replay_of(settings, states, actions, last_terminates=False):
    """One episode through `states` with a reward of 1 a step, and the agent that stored it."""
    agent = build_agent(settings, STATES)
    state, add = agent.init(jnp.uint32(0), {}), jax.jit(agent.add)
    for time, action in enumerate(actions):
        ends = np.array([last_terminates and time == len(actions) - 1])
        before, after = (observed(np.int32([x])) for x in states[time : time + 2])
        step = Transition(before, np.int32([action]), np.float32([1]), after, ends, ends, np.array([False]))
        state = add(state, step, time)
    return agent, state


def test_listed_states_are_counted_exactly():
    states = np.random.default_rng(0).geometric(0.1, 500).clip(0, 99).astype(np.int32)
    _, visits = visits_of(STATES, states)
    counts = Counter(states.tolist())
    assert visits.first_visits == pytest.approx(len(counts))
    np.testing.assert_allclose(visits.rarity(jnp.arange(500)), [counts[x] ** -0.5 for x in states], 1e-6)


def test_observations_with_many_random_features_are_new_and_repeated_ones_are_not():
    x = np.random.default_rng(0).normal(size=(500, 20)).astype(np.float32)
    network, visits = visits_of(box_spec((20,), 2), x)
    assert visits.new_share(500) > 0.97
    again = visits.add(network, observed(x), jnp.arange(500), jnp.zeros(500))
    assert again.first_visits == visits.first_visits


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([-1, -1, -1, -1], 10),  # nothing but a step cost
        ([-2, 0, -2, 0], 10),  # doing nothing is free
        ([-3, -2, -2, -1], 5),  # the best reward came last, and once
        ([0, 0, 0, 0], 10 * 4e-4),
        ([1, 1, 1, 1], 10 * 4e-4 / np.e),
        ([-1, 1, 1, -1], 5 / np.sqrt(np.e)),
    ],
)
def test_the_bonus_outweighs_step_costs_until_rewards_are_found(rewards, expected):
    record = RewardRecord.init().add(jnp.float32(rewards[:2])).add(jnp.float32(rewards[2:]))
    weights = [NoveltyBonus(10, horizon).weight(record, 1, 4) for horizon in (10**9, 4 / 0.3, 4 / 0.6, 5)]
    assert weights == pytest.approx([expected, expected / 2, 0, 0], rel=1e-4, abs=1e-6)


def test_the_bonus_favours_rare_states_has_no_mean_and_leaves_terminal_steps_alone():
    agent, state = replay_of(small(novelty_bonus=1e4), [0, 0, 0, 0, 1, 2], [0] * 5, last_terminates=True)
    bonus = partial(agent.novelty_bonus, state.visits, state.replay, 1, 5)
    weight = agent.novelty_bonus.weight(state.visits.rewards, 1, 5).item()
    np.testing.assert_allclose(bonus(jnp.arange(2, 5)) / weight, [-0.25, 0.25, 0], atol=1e-6)

    # The rarities of the states that the window reaches are 0.5, 1 and none.
    window = state.replay.windows(jnp.array([2]), 3, 0.5, bonus=bonus)
    assert window.reward.item() == pytest.approx(1.75 + weight * (-0.25 + 0.5 * 0.25), rel=1e-5)


def test_a_step_that_changes_nothing_is_valued_as_if_it_were_repeated():
    settings = small(consistent=True, n_step=3, gamma=0.5)
    agent, state = replay_of(settings, [0, 1, 2, 2, 2, 3, 3], [0, 0, 0, 1, 0, 0], last_terminates=True)
    batch = state.replay.windows(jnp.arange(6), 3, 0.5)
    q = np.asarray(state.network(observed(np.arange(4, dtype=np.int32))))
    expected = [1.75 + q[2].max() / 8, 1.5 + q[2].max() / 4, 1 + q[2, 0] / 2, 1 + q[2, 1] / 2, 1.5, 1]
    assert abs(q[2, 0] - q[2, 1]) > 1e-3
    np.testing.assert_allclose(agent.learner.targets(state.learner, batch, None), expected, rtol=1e-5)


def test_steps_that_change_nothing_by_chance_leave_the_targets_unbiased():
    """A step moves on with probability 1/2, and pays 1 if it does. So each state is worth 1/2 / (1 − γ)."""
    moves, never = np.random.default_rng(0).random((8, 4_000)) < 0.5, np.zeros(4_000, bool)
    states = np.int32(np.cumsum([never, *moves], axis=0))
    replay = Replay.init(40_000, STATES, 4_000, marks_unchanged=True)
    for before, after in pairwise(states):
        step = Transition(observed(before), 0 * before, after - before, observed(after), never, never, never)
        replay = jax.jit(Replay.add)(replay, step)
    batch = replay.windows(jnp.arange(4_000), 5, 0.9)
    assert (batch.reward + 5 * batch.discount).mean() == pytest.approx(5, abs=0.04)


def test_the_adaptive_penalty_is_a_share_of_the_loss_and_only_on_the_input():
    settings, spec = small("adaptive", dropout_rate=0.3), box_spec((128,), 2)
    learner, network = build_agent(settings, spec).learner, QNetwork.init(settings, spec, KEY)
    first, *others = network.params.torso.layers
    assert [layer.dropout for layer in others] == [None, None]

    x = observed(np.ones((4, 128), np.float32))
    batch = Batch(x, jnp.zeros(4, int), jnp.ones(4), jnp.zeros(4), x)

    @jax.jit
    def loss(new_share):
        minibatch = learner.minibatch(learner.init(network), batch._replace(new_share=new_share), KEY)
        return learner.loss(network.params, [minibatch], KEY, network)[0]

    penalty = 0.006 * 64 * kl_divergence(1 / 99) + 0.004 * np.square(first.weight).sum()
    assert loss(0.5) / loss(0.0) == pytest.approx(1 + 0.5 * float(penalty), rel=1e-4)


@pytest.mark.parametrize(
    ("part", "off"),
    [
        ("tightening", {"consistent", "novelty_bonus"}),
        ("munchausen", {"consistent"}),
        ("recurrent", {"consistent"}),
    ],
)
def test_steady_leaves_out_what_does_not_fit_a_modifier(part, off):
    settings = resolve(f"steady+{part}", {})
    assert {name for name in GIVE_WAY if not getattr(settings, name)} == off
    for name in off:
        with pytest.raises(InputError, match=f"{name} would have no effect"):
            planned("CartPole-v1", f"steady+{part}", 1, {name: 1})


def test_pqn_counts_no_visits_for_a_bonus_that_it_cannot_have():
    agent = build_agent(resolve("pqn", {"novelty_bonus": 1}), STATES)
    assert not agent.counts_visits


def test_adaptive_dropout_is_refused_where_there_are_only_pixels():
    with pytest.raises(InputError, match="adaptive dropout leaves pixels alone"):
        planned("ALE/Pong-v5", "adaptive+thompson", 1, {})


def test_steady_has_no_dropout_where_there_may_be_no_layer_for_it():
    (pixels,) = planned("ALE/Pong-v5", "steady+spatial", 1, {})
    assert (pixels.settings.dropout, pixels.settings.convolutions) == ("none", "nature")
    assert resolve("steady", {"network": Linear}).dropout == "none"
    assert SettingLayers.of("steady", {}, inherited={"network": Linear}).merged().dropout == "none"
    assert resolve("steady+adaptive", {"network": Linear}).dropout == "adaptive"
