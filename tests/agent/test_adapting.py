"""The parts that adapt to what training has seen: centering, the discount, novelty and adaptive dropout."""

from collections import Counter
from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadyq.agent.build import build_agent
from steadyq.agent.novelty import NoveltyBonus, RewardRecord, Visits
from steadyq.agent.replay import Batch
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.errors import InputError
from steadyq.nn.centering import Centering
from steadyq.nn.dropout import kl_divergence
from steadyq.nn.network import QNetwork
from steadyq.streams import Stream

from probes import box_spec, planned, resolve, small

KEY = Stream.WEIGHTS.key(0)
STATES = EnvSpec.of(gym.spaces.Discrete(100), gym.spaces.Discrete(2), False)


def observed(x):
    return Observation((jnp.asarray(x),))


def visits_of(spec, x):
    network = QNetwork.init(small(), spec, KEY)
    return network, jax.jit(Visits.add)(Visits.init(network, KEY), network, observed(x), jnp.zeros(len(x)), 0)


@pytest.mark.parametrize(
    ("terminated", "gamma", "expected"),
    [([0, 0, 0, 0], 0.9, 30), ([1, 1, 1, 1], 0.9, 3), ([0, 1, 0, 0], 0.8, 7.5), ([0, 0, 0, 0], 1.0, 600)],
)
def test_the_center_is_the_value_of_the_mean_step(terminated, gamma, expected):
    centering = Centering.init()
    for rewards, ends in zip(jnp.float32([[1, 2], [3, 6]]), np.reshape(terminated, (2, 2)) > 0, strict=True):
        centering = centering.update(rewards, jnp.asarray(ends), gamma)
    assert centering.value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("method", ["dueling+maxmin", "quantile+bootstrapped", "iqn", "munchausen"])
def test_the_center_is_added_to_every_value(method):
    @jax.jit
    def difference(x):
        network = QNetwork.init(small(method, center_values=True), box_spec((3,), 4), KEY)
        moved = replace(network, centering=network.centering._replace(value=jnp.float32(7)))
        return moved(x) - network(x)

    np.testing.assert_allclose(difference(observed(np.eye(3, dtype=np.float32))), 7, rtol=1e-4)


def test_the_discount_warms_up_and_then_stays():
    agent = build_agent(resolve("dqn", {"discount_warmup": 0.4, "steps": 10_000}), STATES)
    found = [agent.discount(jnp.int32(step)) for step in (0, 2_000, 4_000, 10**6)]
    assert found == pytest.approx([0.99**10, 0.99 ** np.sqrt(10), 0.99, 0.99], rel=1e-5)


def test_the_discount_does_not_warm_up_without_a_replay():
    assert build_agent(resolve("pqn", {"discount_warmup": 0.4}), STATES).discount(0) == 0.99


def test_listed_states_are_counted_exactly():
    states = np.random.default_rng(0).geometric(0.1, 500).clip(0, 99).astype(np.int32)
    network, visits = visits_of(STATES, states)
    counts = Counter(states.tolist())
    assert visits.first_visits == pytest.approx(len(counts))
    expected = [max(counts[state], 1) ** -0.5 for state in range(100)]
    np.testing.assert_allclose(
        visits.rarity(network, observed(np.arange(100, dtype=np.int32))), expected, 1e-6
    )


def test_observations_with_many_random_features_are_new_and_repeated_ones_are_not():
    x = np.random.default_rng(0).normal(size=(500, 20)).astype(np.float32)
    network, visits = visits_of(box_spec((20,), 2), x)
    assert visits.new_share(500) > 0.97
    assert visits.add(network, observed(x), jnp.zeros(500), 500).first_visits == visits.first_visits


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([-1, -1, -1, -1], 10),  # nothing but a step cost
        ([-2, 0, -2, 0], 5),  # doing nothing is free
        ([-3, -2, -2, -1], 5),  # the best reward came last, and once
        ([0, 0, 0, 0], 10 * 2e-4),
        ([1, 1, 1, 1], 10 / np.e),
    ],
)
def test_the_bonus_outweighs_step_costs_until_rewards_are_found(rewards, expected):
    record = RewardRecord.init().add(jnp.float32(rewards[:2]), 0).add(jnp.float32(rewards[2:]), 2)
    weights = [NoveltyBonus(10, horizon).weight(record, 1, 4) for horizon in (10**9, 4 / 0.3, 4 / 0.6, 5)]
    assert weights == pytest.approx([expected, expected / 2, 0, 0], rel=1e-4, abs=1e-6)


def test_the_bonus_favours_rare_states_has_no_mean_and_leaves_terminal_steps_alone():
    network, visits = visits_of(STATES, np.int32([0, 0, 0, 0, 1]))
    bonus, reached = NoveltyBonus(1e4, 1_000), observed(np.int32([0, 1, 1]))
    batch = Batch(reached, jnp.zeros(3, int), jnp.ones(3), jnp.float32([1, 1, 0]), reached)
    change = bonus(visits, network, batch, 5).reward - 1
    np.testing.assert_allclose(change / bonus.weight(visits.rewards, 1, 5), [-0.25, 0.25, 0], atol=1e-6)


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

    penalty = 0.006 * (64 * kl_divergence(1 / 99) + 2 / 3 * np.square(first.weight).sum())
    assert loss(0.5) / loss(0.0) == pytest.approx(1 + 0.5 * float(penalty), rel=1e-4)


@pytest.mark.parametrize("setting", ["novelty_bonus", "discount_warmup"])
def test_tightening_refuses_what_would_make_its_bounds_wrong(setting):
    with pytest.raises(InputError, match=f"tightening cannot have {setting}"):
        small("tightening", **{setting: 0.5})


def test_adaptive_dropout_is_refused_where_there_are_only_pixels():
    with pytest.raises(InputError, match="adaptive dropout leaves pixels alone"):
        planned("ALE/Pong-v5", "adaptive+thompson", 1, {})
