"""The replay buffer: a ring of consecutive observations, each stored once and in its own dtype.

A slot holds an observation and the step taken from it, so the next observation is in that environment's next
slot. The final observation of an episode and the newest one have no step, which ends an n-step window there.
Of a stack of frames only the newest is stored, and a slot without a step also ends the search for the others.

The environments' slots are interleaved: environment e has the slots e, e + num_envs, e + 2 × num_envs, ...
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn.memory import Seen, Window

NO_STEP, STEP, TERMINAL_STEP = range(3)
# Added to the kind of a step that was not greedy, and of one that left the observation as it was.
NON_GREEDY, UNCHANGED = 4, 8
Bonus = Callable[[Array], Array]  # from slots, to what is added to their rewards


class Transition(NamedTuple):
    """One step of each environment, with the environments on the first axis."""

    observation: Observation
    action: Any
    reward: Any
    next_observation: Observation  # the final observation if the episode ends here, never the reset one
    terminated: Any
    done: Any  # terminated or truncated
    non_greedy: Any  # according to the network that acted; such a step ends an earlier n-step window

    @property
    def unchanged(self) -> Array:
        pairs = zip(*map(jax.tree.leaves, (self.observation, self.next_observation)), strict=True)
        same = [(before == after).reshape(len(before), -1).all(1) for before, after in pairs]
        return jnp.stack(same).all(0) & ~self.terminated


class Batch(NamedTuple):
    """Windows of up to n steps. The target of each is `reward + discount × value(next_observation)`."""

    observation: Seen
    action: Array
    reward: Array
    discount: Array
    next_observation: Seen
    weight: Any = 1.0  # of each window in the loss
    neighbours: Any = None  # for optimality tightening
    non_greedy: Any = False  # whether its first action was
    unchanged: Any = None  # whether its one step left the observation as it was, if the replay marks that
    imitation: Any = None  # a further loss: the `Margin` of demonstrations, or an `Anchor`
    new_share: Any = 1.0  # of the observations in the replay, for adaptive dropout


class Slot(NamedTuple):
    observation: Observation
    action: Array
    reward: Array
    kind: Array


class Replay(eqx.Module):
    """Slots and steps are numbered from the start of training, and wrapped only to index the arrays."""

    slots: Slot
    slot_of_step: Array  # lets sampling skip the slots without a step
    next_slots: Array  # one for each environment
    oldest_step: Array  # from here on, every step of every environment is still stored
    next_step: Array
    hidden: Array | None  # a GRU's state before each slot's observation
    frames: int = eqx.field(static=True)
    window: int = eqx.field(static=True)  # how many observations the network sees at once
    burn_in: int = eqx.field(static=True)  # how many a GRU sees before the step that it is fitted to
    marks_unchanged: bool = eqx.field(static=True)

    @classmethod
    def init(
        cls,
        capacity: int,
        spec: EnvSpec,
        num_envs: int,
        window: int = 1,
        gru_size: int = 0,
        burn_in: int = 0,
        marks_unchanged: bool = False,
    ) -> Replay:
        capacity, frames = capacity // num_envs * num_envs, spec.parts[0].frames
        observation = _newest_frame(spec.blank(1), frames)
        slots = Slot(
            jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), observation),
            jnp.zeros((capacity, *spec.q_shape[:-1]), jnp.int32),
            jnp.zeros(capacity, jnp.float32),
            jnp.full(capacity, NO_STEP, jnp.int8),
        )
        positions = jnp.zeros(capacity, jnp.int32), jnp.arange(num_envs, dtype=jnp.int32)
        hidden = jnp.zeros((capacity, gru_size), jnp.float32) if gru_size else None
        steps = jnp.int32(0), jnp.int32(0)
        return cls(slots, *positions, *steps, hidden, frames, window, burn_in, marks_unchanged)

    @property
    def capacity(self) -> int:
        return len(self.slot_of_step)

    @property
    def num_envs(self) -> int:
        return len(self.next_slots)

    @property
    def depth(self) -> int:
        """How many slots are read to fit one step."""
        return self.frames + self.window - 1 + self.burn_in

    def later(self, slots: Array, steps: Any) -> Array:
        """The slots of the same environments, so many steps later."""
        return slots + steps * self.num_envs

    def add(self, step: Transition) -> Replay:
        envs, kind = jnp.arange(self.num_envs), jnp.where(step.terminated, TERMINAL_STEP, STEP)
        if self.marks_unchanged:
            kind += UNCHANGED * step.unchanged
        taken = Slot(
            _newest_frame(step.observation, self.frames),
            step.action,
            step.reward,
            kind + NON_GREEDY * step.non_greedy,
        )
        empty = jnp.full(self.num_envs, NO_STEP)
        reached = Slot(
            _newest_frame(step.next_observation, self.frames), jnp.zeros_like(step.action), empty, empty
        )
        written, numbers = jax.tree.map(
            lambda *both: jnp.concatenate(both),
            (taken, self.next_slots),
            (reached, self.later(self.next_slots, 1)),
        )
        slots = jax.tree.map(partial(self._write, numbers), self.slots, written)
        slot_of_step = self._write(self.next_step + envs, self.slot_of_step, self.next_slots)

        # Each environment wrote two slots, so up to two of its oldest steps have lost a frame.
        overwritten, oldest = self.later(self.next_slots, self.depth) - self.capacity, self.oldest_step
        for _ in range(2):
            oldest += self.num_envs * (self._read(slot_of_step, oldest + envs) <= overwritten).any()
        next_slots = self.later(self.next_slots, 1 + step.done)
        return replace(
            self,
            slots=slots,
            slot_of_step=slot_of_step,
            next_slots=next_slots,
            oldest_step=oldest,
            next_step=self.next_step + self.num_envs,
        )

    def end_episodes(self) -> Replay:
        """Keep each environment's newest observation as a final one, as after a truncation."""
        return replace(self, next_slots=self.later(self.newest(1)[0], 2))

    def newest(self, count: int) -> Array:
        """The slots of each environment's latest steps, of shape (count, envs)."""
        steps = self.next_step + jnp.arange(-count * self.num_envs, 0)
        return self._read(self.slot_of_step, steps).reshape(count, self.num_envs)

    def sample(self, size: int, key: Array, first: Array | None = None) -> Array:
        """The slots of `size` stored steps, or of those from step `first`, uniformly and with replacement."""
        first = self.oldest_step if first is None else jnp.maximum(first, self.oldest_step)
        steps = jax.random.randint(key, (size,), first, self.next_step, jnp.int32)
        return self._read(self.slot_of_step, steps)

    def has_step(self, slots: Array) -> Array:
        return self._read(self.slots.kind, slots) != NO_STEP

    def windows(
        self, start: Array, n_step: int, gamma: float, length: Array | None = None, bonus: Bonus | None = None
    ) -> Batch:
        return self.n_step(start, n_step, gamma, length, bonus)[0]

    def n_step(
        self, start: Array, n_step: int, gamma: float, length: Array | None = None, bonus: Bonus | None = None
    ) -> tuple[Batch, Array]:
        """Up to `n_step` steps from each slot, ending before a slot without a step or a non-greedy step.

        It also ends after a step that is marked as unchanged; ending before it would select by its outcome.
        Given a `length`, that is the limit, and marks end nothing. Also returns where the windows end.
        """
        offsets = jnp.arange(n_step)[:, None]
        slots = self.later(start[None], offsets)
        kinds, rewards = self._read((self.slots.kind, self.slots.reward), slots)
        rewards += bonus(slots) if bonus else 0
        non_greedy, unchanged = kinds & NON_GREEDY > 0, kinds >= UNCHANGED
        marked = non_greedy | jnp.roll(unchanged, 1, axis=0) if self.marks_unchanged else non_greedy
        ends = marked & (offsets > 0) if length is None else offsets >= length
        inside = jnp.cumsum((kinds == NO_STEP) | ends, axis=0) == 0
        terminated = (inside & (kinds % NON_GREEDY == TERMINAL_STEP)).any(0)
        reached = self.later(start, inside.sum(0))
        batch = Batch(
            observation=self.observations(start),
            action=self._read(self.slots.action, start),
            reward=jnp.where(inside, gamma**offsets * rewards, 0).sum(0),
            discount=jnp.where(terminated, 0, jnp.where(inside, gamma, 1).prod(0)),
            next_observation=self.observations(reached),
            non_greedy=non_greedy[0],
            unchanged=unchanged[0] if self.marks_unchanged else None,
        )
        return batch, reached

    def observations(self, slots: Array) -> Seen:
        return self._with_frames(slots) if self.window == 1 else self.past(slots)

    def past(self, slots: Array) -> Window:
        earlier = self._latest(slots, self.window)
        actions = self._read(self.slots.action, earlier[:, :-1]) + 1
        is_padding = (earlier[:, :-1] == earlier[:, 1:]).reshape(
            *actions.shape[:2], *[1] * (actions.ndim - 2)
        )
        parts = tuple(
            x.reshape(earlier.shape + x.shape[1:]) for x in self._with_frames(earlier.ravel()).parts
        )
        return Window(
            parts, self._read(self.slots.observation.mask, slots), jnp.where(is_padding, 0, actions)
        )

    def _with_frames(self, slots: Array) -> Observation:
        if self.frames == 1:
            return self._read(self.slots.observation, slots)
        parts, mask = self.slots.observation
        return Observation(self._read(parts, self._latest(slots, self.frames)), self._read(mask, slots))

    def _latest(self, slots: Array, count: int) -> Array:
        """For each slot, the `count` slots that end with it, padded with its episode's first."""
        ages = jnp.arange(count)[None]
        earlier = self.has_step(self.later(slots[:, None], -ages[:, 1:]))
        available = (jnp.cumsum(~earlier, axis=1) == 0).sum(1, keepdims=True)
        return self.later(slots[:, None], -jnp.minimum(ages[:, ::-1], available))

    def _write(self, numbers: Array, ring: Array, values: Array) -> Array:
        places = ring.at[numbers % self.capacity]
        return places.set(values.astype(ring.dtype), mode="promise_in_bounds", unique_indices=True)

    def _read(self, rings: Any, numbers: Array) -> Any:
        return jax.tree.map(
            lambda ring: ring.at[numbers % self.capacity].get(mode="promise_in_bounds"), rings
        )


def _newest_frame(observations: Observation, frames: int) -> Observation:
    return observations._replace(parts=(observations.parts[0][:, -1],)) if frames > 1 else observations
