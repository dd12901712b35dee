"""What a network with memory is fitted to must be what it saw while acting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from steadyq.agent.build import build_agent
from steadyq.agent.replay import Transition
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn.memory import Window, reset_memory, stacked, stacked_spec, with_action

from probes import small

ENVS, STEPS = 2, 60
SPEC = EnvSpec.of(spaces.Tuple([spaces.Box(0, 1e3, (1,)), spaces.Discrete(3)]), spaces.Discrete(3))


def test_a_window_becomes_changes_the_newest_reading_and_the_actions():
    window = Window((jnp.float32([[[1], [5], [11]]]), jnp.int32([[0, 2, 1]])), None, jnp.int32([[0, 3]]))
    readings, categories, actions = stacked(SPEC, window).parts
    assert (readings.ravel().tolist(), categories.tolist(), actions.tolist()) == (
        [2, 3, 11],
        [[0, 2, 1]],
        [[0, 3]],
    )
    assert stacked_spec(SPEC, 3).features == 3 + 3 * 3 + 2 * 4


@pytest.mark.parametrize(
    ("shape", "channels"), [((8, 8), 1), ((8, 8, 3), 3), ((3, 8, 8), 3), ((2, 8, 8, 3), 6)]
)
def test_images_are_stacked_as_channels(shape, channels):
    spec = EnvSpec.of(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    assert stacked_spec(spec, 4).images[0].size == (8, 8, 4 * channels)


@pytest.mark.parametrize("changes", [{"history": 4}, {"gru_size": 4, "sequence_length": 5, "burn_in": 2}])
def test_the_replay_gives_the_q_values_of_acting_after_it_has_wrapped(changes):
    """Each observation has a number of its own, under which its Q-values are noted as it is seen."""
    settings = small(num_envs=ENVS, buffer_size=70, n_step=3, gamma=0.5, **changes)
    agent, rng = build_agent(settings, SPEC), np.random.default_rng(0)
    state, add, noted, reached = agent.init(jnp.uint32(0), {}), jax.jit(agent.add), {}, {}
    network, numbers = state.network, iter(range(1, 10**4))
    step = jax.jit(lambda memory, seen: network.step(memory, seen))

    def observe():
        return Observation(
            (
                np.float32([[next(numbers)] for _ in range(ENVS)]) / 64,
                rng.integers(3, size=ENVS, dtype=np.int32),
            )
        )

    def note(memory, seen):
        q, memory = step(memory, seen)
        noted.update(zip(seen.parts[0][:, 0].tolist(), np.asarray(q), strict=True))
        return memory

    memory, seen = network.initial_memory(ENVS), observe()
    for time in range(STEPS):
        actions, done, following = rng.integers(3, size=ENVS), rng.random(ENVS) < 0.2, observe()
        memory = with_action(note(memory, seen), actions)
        note(memory, following)
        reached |= zip(seen.parts[0][:, 0].tolist(), following.parts[0][:, 0].tolist(), strict=True)
        never = np.zeros(ENVS, bool)
        state = add(
            state, Transition(seen, actions, np.ones(ENVS), following, never, done, never), time * ENVS
        )
        memory = reset_memory(memory, done)
        seen = jax.tree.map(lambda new, old, done=done: np.where(done, new.T, old.T).T, observe(), following)

    batch = jax.jit(agent._batch)(state.replay, state.replay.sample(500, jax.random.key(0)))
    is_step, found = np.broadcast_to(batch.weight, 500) > 0, []
    for window in batch.observation, batch.next_observation:
        newest = window.parts[0][:, -1, 0]
        found.append(np.asarray(newest[window.unroll.rows] if window.unroll else newest)[is_step].tolist())
        np.testing.assert_allclose(
            jax.jit(lambda x: network(x))(window)[is_step], [noted[x] for x in found[-1]], atol=1e-5
        )
    assert len(set(found[0])) > 30
    for first, last, discount in zip(*found, batch.discount[is_step].tolist(), strict=True):
        for _ in range(round(-np.log2(discount))):
            first = reached[first]
        assert first == last
