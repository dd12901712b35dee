"""The deep agent: DQN with whichever optional parts the method has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from steadyq.agent.anchor import Anchor
from steadyq.agent.count_bonus import BonusState, CountBonus
from steadyq.agent.diagnostics import learner_metrics
from steadyq.agent.exploration import ActingState, EpsilonGreedy
from steadyq.agent.imitation import Margin
from steadyq.agent.last_layer import last_layer_moments
from steadyq.agent.learner import Learner, LearnerState, Minibatch
from steadyq.agent.novelty import NoveltyBonus, Visits
from steadyq.agent.precision import in_32_bits
from steadyq.agent.priorities import PrioritizedSampler, SumTree
from steadyq.agent.replay import Batch, Bonus, Replay, Transition
from steadyq.agent.rollout import Rollout
from steadyq.agent.sequences import Sequences
from steadyq.agent.statistics import PartialReturns, start_statistics, with_normalized
from steadyq.agent.tightening import Returns, Tightening
from steadyq.envs.spaces import Observation
from steadyq.nn.network import QNetwork
from steadyq.nn.weights import Weights, starting_from, weights_of
from steadyq.streams import Stream

NEWEST_SHARE = 0.01  # of the replay; few of those steps have been fitted yet


class Actor(NamedTuple):
    """The part of the state that acting reads."""

    seed: Array
    network: QNetwork
    bonus: BonusState | None


class DqnState(NamedTuple):
    seed: Array
    learner: LearnerState
    replay: Replay
    priorities: SumTree | None
    returns: Returns | None
    bonus: BonusState | None
    demonstrations: Replay | None
    partial_returns: PartialReturns | None
    visits: Visits | None
    anchor: QNetwork | None = None

    @property
    def network(self) -> QNetwork:
        return self.learner.online

    @property
    def actor(self) -> Actor:
        return Actor(self.seed, self.network, self.bonus)

    def with_new_share(self, batch: Batch, step: Array) -> Batch:
        return batch._replace(new_share=self.visits.new_share(step)) if self.visits else batch

    def end_episodes(self) -> DqnState:
        """As if every episode in progress had just been truncated."""
        returns = self.returns and self.returns.end_episodes()
        return self._replace(replay=self.replay.end_episodes(), returns=returns)


# From the number of a gradient step, to its minibatch and their slots.
Draw = Callable[[DqnState, Array], tuple[Minibatch, Array]]


@dataclass(frozen=True)
class DqnAgent:
    """`step` counts the steps of all environments so far.

    All seeds share it, so it is not in the state: under `vmap`, a branch on it then stays a real branch.
    """

    make_network: Callable[[Array], QNetwork]
    make_replay: Callable[[int, int], Replay]  # from its capacity and its number of environments
    capacity: int
    num_envs: int
    learner: Learner
    exploration: EpsilonGreedy
    sampler: PrioritizedSampler | None
    sequences: Sequences | None
    rollout: Rollout | None
    imitation: optax.Schedule  # the weight of demonstrations, by environment step
    margin: float
    anchor_weight: optax.Schedule | None
    tightening: Tightening | None
    count_bonus: CountBonus | None
    novelty_bonus: NoveltyBonus | None
    counts_visits: bool
    batch_size: int
    demonstrated_rows: int  # in a batch of their own
    n_step: int
    gamma: float
    train_every: int
    gradient_steps: int
    clip_rewards: bool
    cut_returns: bool
    noisy_acting: bool
    variance_sources: bool

    @in_32_bits
    def init(self, seed: Array, weights: Weights, demonstrations: Transition | None = None) -> DqnState:
        network = starting_from(self.make_network(Stream.WEIGHTS.key(seed)), weights)
        replay, shown = self.make_replay(self.capacity, self.num_envs), None
        if demonstrations:
            steps = demonstrations._replace(reward=clipped(demonstrations.reward, self.clip_rewards))
            shown = self._replay_of(steps)
            network = start_statistics(network, steps, shown, self.gamma, Stream.DEMONSTRATIONS.key(seed))
        return DqnState(
            seed,
            self.learner.init(network),
            replay,
            self.sampler.init(replay.capacity) if self.sampler else None,
            self.tightening.init(replay) if self.tightening else None,
            self.count_bonus.init(Stream.WEIGHTS.key(seed, 1)) if self.count_bonus else None,
            shown,
            None if network.return_range is None else PartialReturns.init(self.num_envs),
            Visits.init(network, replay, Stream.WEIGHTS.key(seed, 2)) if self.counts_visits else None,
            jax.tree.map(jnp.copy, network) if self.anchor_weight else None,
        )

    @in_32_bits
    def act(
        self, actor: Actor, state: ActingState, observations: Observation, step: Array
    ) -> tuple[Array, Array, ActingState]:
        """An action for each environment, whether it is non-greedy, and the state for the next step."""
        network, head, mask = actor.network, actor.network.head, observations.mask
        state = state.with_members(network, Stream.MEMBERS.key(actor.seed, step))
        noiseless, memory = network.predict_step(state.memory, observations)
        prediction = noiseless
        if self.noisy_acting or network.has_weight_noise:
            key = Stream.ACTING.key(actor.seed, step)
            prediction, _ = network.predict_step(state.memory, observations, key, self.noisy_acting)
        q = head.acting_q(prediction, state.members)
        if self.count_bonus and actor.bonus:
            q += self.count_bonus.values(actor.bonus, network, observations)
        q = jax.vmap(self.exploration.perturb, (0, None, 0))(q, actor.seed, step + jnp.arange(len(q)))
        actions = head.greedy(q, mask)
        non_greedy = ~head.is_greedy(noiseless, actions, mask)
        return (
            actions,
            non_greedy & self.cut_returns,
            state._replace(memory=network.remember(memory, actions)),
        )

    @in_32_bits
    def add(self, state: DqnState, transitions: Transition, step: Array) -> DqnState:
        """Store the transitions that were taken after `step` steps."""
        transitions = transitions._replace(reward=clipped(transitions.reward, self.clip_rewards))
        if self.sampler and state.priorities:
            state = state._replace(priorities=self.sampler.add(state.priorities, state.replay))
        if self.tightening and state.returns:
            state = state._replace(returns=self.tightening.add(state.returns, state.replay, transitions))
        if self.count_bonus and state.bonus:
            state = state._replace(bonus=self.count_bonus.add(state.bonus, transitions))
        slots, replay, network = state.replay.next_slots, state.replay.add(transitions), state.network
        if self.sequences:
            replay = self.sequences.store_hidden(replay, slots, network)
        if state.partial_returns:
            time = step // self.num_envs
            partial_returns, network = state.partial_returns.add(transitions, time, self.gamma, network)
            state = state._replace(partial_returns=partial_returns)
        seen = transitions.observation if replay.window == 1 else replay.past(slots)
        network = with_normalized(network, seen, transitions.reward, replay, state.seed, step)
        if state.visits:
            state = state._replace(visits=state.visits.add(network, seen, slots, transitions.reward))
        return state._replace(replay=replay, learner=state.learner._replace(online=network))

    @in_32_bits
    def update(self, state: DqnState, start: Array, stop: Array) -> DqnState:
        """Make the updates that are due after step `start`, up to and including step `stop`."""
        no_replay: Any = None  # the loops only read the replay, and are faster without it in their carry

        def train(period: Array, rest: DqnState) -> DqnState:
            step = period * self.train_every
            draw: Draw = partial(self._from_replay, state.replay, step)
            if self.rollout:
                draw = self._from_rollout(self.rollout, state.replay, rest, step)
            gradient_step = partial(self._gradient_step, draw, state.demonstrations, step)
            rest = jax.lax.fori_loop(0, self.gradient_steps, gradient_step, rest)
            if self.count_bonus and rest.bonus:
                rest = rest._replace(bonus=self.count_bonus.update_target(rest.bonus, step))
            return rest._replace(learner=self.learner.update_target(rest.learner, step))

        first = jnp.maximum(start, self.learner.learning_starts) // self.train_every + 1
        rest = state._replace(replay=no_replay, demonstrations=None)
        rest = jax.lax.fori_loop(first, stop // self.train_every + 1, train, rest)
        return rest._replace(replay=state.replay, demonstrations=state.demonstrations)

    @in_32_bits
    def metrics(self, state: DqnState, key: Array) -> dict[str, Array]:
        step = state.replay.next_step
        stored = step - state.replay.oldest_step
        newest = jnp.maximum(jnp.int32(NEWEST_SHARE * stored), self.batch_size)

        def sample(key: Array, recent: Any = False) -> Batch:
            slots = state.replay.sample(self.batch_size, key, jnp.where(recent, step - newest, 0))
            return state.with_new_share(self._batch(state.replay, slots), step)

        return learner_metrics(self.learner, state.learner, sample, self.variance_sources, key)

    @in_32_bits
    def policy_arrays(self, state: DqnState) -> Weights:
        key = Stream.SCALING.key(state.seed)
        return weights_of(state.network) | last_layer_moments(state.network, state.replay, key)

    def _batch(self, replay: Replay, slots: Array, bonus: Bonus | None = None) -> Batch:
        if self.sequences:
            return self.sequences.batch(replay, slots, self.n_step, self.gamma, bonus)
        return replay.windows(slots, self.n_step, self.gamma, bonus=bonus)

    def _replay_of(self, demonstrations: Transition) -> Replay:
        def add(replay: Replay, step: Transition) -> tuple[Replay, None]:
            return replay.add(jax.tree.map(lambda x: x[None], step)), None

        size = 2 * len(demonstrations.reward) + self.make_replay(0, 1).depth + 1
        return jax.lax.scan(add, self.make_replay(size, 1), demonstrations)[0]

    def _demonstrated(self, demonstrations: Replay, step: Array, key: Array) -> Batch:
        batch = self._batch(demonstrations, demonstrations.sample(self.demonstrated_rows, key))
        margin = Margin(self.margin, jnp.float32(~batch.non_greedy))
        return batch._replace(weight=batch.weight * self.imitation(step), imitation=margin)

    def _from_replay(
        self, replay: Replay, step: Array, state: DqnState, number: Array
    ) -> tuple[Minibatch, Array]:
        key = Stream.REPLAY.key(state.seed, number)
        if self.sampler and state.priorities:
            slots, weight = self.sampler.sample(state.priorities, self.batch_size, step, key)
        else:
            slots, weight = replay.sample(self.batch_size, key), 1.0
        bonus = None
        if self.novelty_bonus and state.visits:
            bonus = partial(self.novelty_bonus, state.visits, replay, state.network.reward_scale, step)
        batch = self._batch(replay, slots, bonus)
        batch = batch._replace(weight=batch.weight * weight)
        if self.tightening and state.returns:
            batch = batch._replace(neighbours=self.tightening.neighbours(state.returns, replay, slots))
        return self.learner.minibatch(state.learner, batch, Stream.TARGETS.key(state.seed, number)), slots

    def _from_rollout(self, rollout: Rollout, replay: Replay, state: DqnState, step: Array) -> Draw:
        order_key, target_key = jax.random.split(Stream.REPLAY.key(state.seed, step))
        draw = rollout.epochs(replay, partial(self.learner.targets, state.learner, key=target_key), order_key)
        return lambda _, number: draw(number - step * self.gradient_steps)

    def _gradient_step(
        self, draw: Draw, demonstrations: Replay | None, step: Array, index: Array, state: DqnState
    ) -> DqnState:
        number = step * self.gradient_steps + index
        (minibatch, slots), key = draw(state, number), Stream.DROPOUT.key(state.seed, number)
        batch = state.with_new_share(minibatch.batch, step)
        if self.anchor_weight and state.anchor:
            values = state.anchor.head.alternatives(state.anchor.predict(batch.observation), batch.action)
            batch = batch._replace(imitation=Anchor(values, self.anchor_weight(step)))
        minibatches = [minibatch._replace(batch=batch)]
        if demonstrations:
            shown = self._demonstrated(demonstrations, step, Stream.DEMONSTRATIONS.key(state.seed, number))
            minibatches.append(
                self.learner.minibatch(state.learner, shown, Stream.TARGETS.key(state.seed, number))
            )

        learner, priorities = self.learner.update(state.learner, minibatches, step, key)
        if self.sampler and state.priorities:
            state = state._replace(priorities=self.sampler.update(state.priorities, slots, priorities))
        if self.count_bonus and state.bonus:
            bonus = self.count_bonus.update(state.bonus, state.network, minibatch.batch, step, key)
            state = state._replace(bonus=bonus)
        return state._replace(learner=learner)


def clipped(rewards: Any, clip_rewards: bool) -> Any:
    return rewards.clip(-1, 1) if clip_rewards else rewards
