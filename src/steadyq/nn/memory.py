"""What a network remembers of its episode: a window of the latest steps, and a GRU's hidden state."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.config.settings import NetworkSettings
from steadyq.envs.spaces import EnvSpec, Observation, Part
from steadyq.nn.layers import Dense, remaining_layers


class Memory(NamedTuple):
    """What acting carries from step to step, with a row for each environment. All zeros start an episode."""

    parts: tuple[Array, ...]  # the earlier observations, with the oldest first on axis 1
    actions: Array  # as in `Window`
    hidden: Array | None


class Unroll(NamedTuple):
    """Says that a batch of windows is sequences, with time as the slower index."""

    hidden: Array  # before the first step of each sequence
    rows: Array | None = None  # those to predict for, if not all


class Window(NamedTuple):
    """A batch of observations with their past. It is padded with the first observation of the episode."""

    parts: tuple[Array, ...]  # with the newest last on axis 1
    mask: Array | None  # of the newest, and only for the rows to predict for
    actions: Array  # those between the observations, plus 1; 0 before the episode began
    unroll: Unroll | None = None

    @property
    def starts(self) -> Array:
        """Whether the newest observation is the first of its episode."""
        return _starts(self.actions)


Seen = Observation | Window  # what a network reads: the latter if it has memory


def predicted_rows(seen: Seen, x: Array) -> Array:
    """Of an array with a row for each observation."""
    unroll = seen.unroll if isinstance(seen, Window) else None
    return x if unroll is None or unroll.rows is None else x[unroll.rows]


def blank_memory(spec: EnvSpec, length: int, hidden_size: int, batch: int) -> Memory:
    parts = tuple(jnp.zeros((batch, length - 1, *part.shape), part.dtype) for part in spec.parts)
    hidden = jnp.zeros((batch, hidden_size), jnp.float32) if hidden_size else None
    return Memory(parts, jnp.zeros((batch, length - 1, *spec.q_shape[:-1]), jnp.int32), hidden)


def window_of(memory: Memory, observations: Observation) -> Window:
    def extended(past: Array, newest: Any) -> Array:
        padded = _where_rows(_starts(memory.actions), newest[:, None], past)
        return jnp.concatenate([padded, newest[:, None]], axis=1)

    parts = tuple(map(extended, memory.parts, observations.parts, strict=True))
    return Window(
        parts, observations.mask, memory.actions, None if memory.hidden is None else Unroll(memory.hidden)
    )


def advanced(window: Window, hidden: Array | None) -> Memory:
    """The memory for the next step, which still needs `with_action`."""
    actions = jnp.concatenate([window.actions, jnp.ones_like(window.actions[:, :1])], axis=1)
    return Memory(tuple(x[:, 1:] for x in window.parts), actions[:, 1:], hidden)


def with_action(memory: Memory | None, actions: Array) -> Memory | None:
    """Record the actions that were taken on the latest observations."""
    if memory is None:
        return None
    newest = jnp.int32(actions)[:, None] + 1
    return memory._replace(actions=jnp.concatenate([memory.actions[:, :-1], newest], axis=1))


@jax.jit
def reset_memory[Rows](memory: Rows, starts: Array) -> Rows:
    return jax.tree.map(lambda x: _where_rows(starts, jnp.zeros_like(x), x), memory)


def stacked_spec(spec: EnvSpec, length: int) -> EnvSpec:
    """Describes `stacked` windows as observations, so that any torso can read them."""

    def stack(part: Part) -> Part:
        if part.is_image:
            joins_channels = part.channels_first or len(part.shape) == 4
            first, *rest = part.shape if joins_channels else (1, *part.shape)
            return replace(part, shape=(length * first, *rest), channels_first=len(rest) == 2)
        return Part(part.path, (length, *part.shape), part.dtype, part.counts * length, part.starts * length)

    choices = spec.action.counts if spec.branched else (spec.actions,)
    counts = tuple(count + 1 for count in choices) * (length - 1)
    actions = Part(("action",), (len(counts),), "int32", counts, (0,) * len(counts))
    return spec if length == 1 else replace(spec, parts=(*map(stack, spec.parts), actions))


def stacked(spec: EnvSpec, window: Window) -> Observation:
    """Earlier continuous features become changes from step to step, which are then normalised on their own.

    Otherwise a velocity would be a tiny difference between two inputs.
    """
    parts = []
    layout = stacked_spec(spec, window.actions.shape[1] + 1)
    for part, x in zip(layout.parts, (*window.parts, window.actions), strict=True):
        if not (part.is_image or part.counts):
            halves = x.astype(jnp.float32) / 2  # whose differences cannot overflow
            x = jnp.concatenate([halves[:, 1:] - halves[:, :-1], x[:, -1:].astype(jnp.float32)], axis=1)
        parts.append(x.reshape(x.shape[0], *part.shape))
    return Observation(tuple(parts), window.mask)


class GRU(eqx.Module):
    """Cho et al. 2014. The torso's last layer gives the input to its gates, and features that bypass it."""

    gates: Dense
    readout: Dense
    output: Dense
    layer_norm: bool = eqx.field(static=True)

    def __init__(self, settings: NetworkSettings, outputs: int, key: Array):
        size, keys = settings.gru_size, jax.random.split(key, 3)
        self.gates = Dense(settings, size, 3 * size, keys[0])
        self.readout = Dense(settings, size, size, keys[1], settings.dropout_rate)
        self.output, self.layer_norm = Dense(settings, size, outputs, keys[2]), settings.layer_norm

    @property
    def size(self) -> int:
        return self.readout.bias.shape[-1]

    def __call__(self, x: Array, window: Window, key: Array | None) -> tuple[Array, Array]:
        """From 4 × `size` features a row. Returns the outputs, and each sequence's last hidden state."""
        assert window.unroll
        size, (first, rows) = self.size, window.unroll
        # The units keep their state for 2 to 64 steps at first, so gradients reach far back.
        keep_bias = np.log(2 ** np.linspace(1, 6, size, dtype=np.float32) - 1)[None]

        def step(hidden: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            given, starts = inputs
            hidden = jnp.where(starts[:, None], 0, hidden)
            own = hidden @ self.gates.weight + self.gates.bias
            reset = jax.nn.sigmoid(given[:, :size] + own[:, :size])
            keep = jax.nn.sigmoid(given[:, size : 2 * size] + own[:, size : 2 * size] + keep_bias)
            new = jnp.tanh(given[:, 2 * size :] + reset * own[:, 2 * size :])
            hidden = keep * hidden + (1 - keep) * new
            return hidden, hidden

        given, bypass = x[:, : 3 * size], x[:, 3 * size :]
        if rows is None:
            last, hidden = step(first, (given, window.starts))
        else:
            by_time = given.reshape(-1, len(first), 3 * size), window.starts.reshape(-1, len(first))
            last, hidden = jax.lax.scan(step, first, by_time)
            hidden, bypass = hidden.reshape(-1, size)[rows], bypass[rows]
        features = bypass + self.readout(hidden, key)
        return remaining_layers([self.output], features, None, self.layer_norm), last


def _starts(actions: Array) -> Array:
    return actions[:, -1].reshape(actions.shape[0], -1).max(-1) == 0


def _where_rows(condition: Array, x: Array, y: Array) -> Array:
    return jnp.where(condition.reshape(-1, *[1] * (y.ndim - 1)), x, y)
