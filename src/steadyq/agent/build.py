"""The one place where settings become the parts of an agent."""

from functools import partial
from typing import Any, Protocol

import jax.numpy as jnp
import optax
from jax import Array

from steadyq.agent.anchor import anchor_share
from steadyq.agent.count_bonus import CountBonus
from steadyq.agent.dqn import DqnAgent
from steadyq.agent.exploration import ActingState, EpsilonGreedy
from steadyq.agent.gradients import Svrg, whole_batch
from steadyq.agent.imitation import imitation_weight
from steadyq.agent.learner import Learner
from steadyq.agent.novelty import NoveltyBonus
from steadyq.agent.optimizers import make_optimizer
from steadyq.agent.precision import in_32_bits
from steadyq.agent.priorities import PrioritizedSampler
from steadyq.agent.replay import Replay, Transition
from steadyq.agent.rollout import Rollout
from steadyq.agent.sequences import Sequences
from steadyq.agent.tabular import TabularAgent
from steadyq.agent.target_network import TargetNetwork
from steadyq.agent.tightening import Tightening
from steadyq.config.settings import Settings
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.nn.network import QNetwork
from steadyq.nn.tracing import is_off
from steadyq.nn.weights import Weights

AgentState = Any  # a pytree with `seed`, `network`, `actor` and `end_episodes()`


class Agent(Protocol):
    """A driver calls `act`, steps its environments, and then calls `add` and `update`."""

    def init(self, seed: Array, weights: Weights, demonstrations: Transition | None = None) -> AgentState: ...

    def act(
        self, actor: Any, state: ActingState, observations: Observation, step: Array, /
    ) -> tuple[Array, Array, ActingState]: ...

    def add(self, state: AgentState, transitions: Transition, step: Array) -> AgentState: ...

    def update(self, state: AgentState, start: Array, stop: Array) -> AgentState: ...

    def metrics(self, state: AgentState, key: Array) -> dict[str, Array]: ...

    def policy_arrays(self, state: AgentState) -> Weights:
        """What is stored of a finished run's agent."""


@in_32_bits
def build_agent(settings: Settings, spec: EnvSpec) -> Agent:
    """Called while tracing, so a part that is switched off is left out of the compiled program.

    The agent does not know where its run ends. Its schedules keep their final values after the horizon.
    """
    horizon = settings.steps
    exploration = EpsilonGreedy(
        settings.epsilon_start,
        settings.epsilon_end,
        decay_steps=settings.exploration_fraction * horizon,
        learning_starts=settings.learning_starts,
        hold=settings.exploration_hold,
        num_envs=settings.num_envs,
    )
    if settings.is_tabular:
        rates = settings.learning_rate, settings.rate_decay, settings.epsilon_decay
        return TabularAgent(settings.learner, spec, exploration, settings.gamma, *rates)

    # Without a replay, the targets come from the network as it was when it played the rollout.
    following = (settings.target_rate, settings.target_every) if settings.replay else (1.0, 1)
    learner = Learner(
        optimizer=partial(make_optimizer, settings.optimizer, settings.max_grad_norm, settings.weight_decay),
        learning_rate=partial(_learning_rate, settings),
        target_network=TargetNetwork(*following, settings.train_every, settings.snapshots),
        penalty=lambda network: network.penalty(settings),
        penalty_adapts=settings.dropout == "adaptive",
        estimator=Svrg(settings.svrg_steps, settings.svrg_rate) if settings.svrg_steps else whole_batch,
        noisy_targets=settings.noisy_targets,
        learning_starts=settings.learning_starts,
    )
    correction = optax.linear_schedule(settings.priority_correction, 1, horizon)
    sampler = PrioritizedSampler(settings.priority_exponent, correction)
    tightening = Tightening(settings.tightening, settings.tightening_steps, settings.gamma)
    rollout = Rollout(
        -(-settings.train_every // settings.num_envs),
        settings.td_lambda,
        settings.gamma,
        settings.batch_size,
        settings.gradient_steps,
    )
    bonus_network = partial(QNetwork.init, settings.with_plain_head(), spec)
    # A step takes at most two slots, so a short run, or a rollout, needs no more than this.
    kept = horizon if settings.replay else rollout.length * settings.num_envs
    read_together = settings.n_step + settings.window - 1 + settings.burn_in_steps
    most_slots = 2 * kept + read_together * settings.num_envs + 3 * (settings.num_envs - 1)
    parts = settings.svrg_steps or 1
    memory = settings.window, settings.gru_size, settings.burn_in_steps
    consistent = settings.consistent and not spec.branched
    return DqnAgent(
        make_network=partial(QNetwork.init, settings, spec),
        make_replay=lambda size, envs: Replay.init(size, spec, envs, *memory, consistent),
        capacity=min(settings.buffer_size, most_slots) if settings.replay else most_slots,
        num_envs=settings.num_envs,
        learner=learner,
        exploration=exploration,
        sampler=None if is_off(settings.priority_exponent) else sampler,
        sequences=Sequences(settings.sequence_length) if settings.gru_size else None,
        rollout=None if settings.replay else rollout,
        imitation=partial(imitation_weight, settings.imitation_fraction * horizon),
        margin=settings.imitation_margin,
        anchor_weight=None
        if is_off(settings.anchor_weight)
        else lambda step: settings.anchor_weight * anchor_share(step / horizon),
        tightening=None if is_off(settings.tightening) else tightening,
        count_bonus=None
        if is_off(settings.count_bonus)
        else CountBonus(settings.count_bonus, learner, bonus_network),
        novelty_bonus=None
        if is_off(settings.novelty_bonus)
        else NoveltyBonus(settings.novelty_bonus, horizon),
        counts_visits=learner.penalty_adapts or not is_off(settings.novelty_bonus),
        batch_size=settings.batch_size,
        demonstrated_rows=-(-settings.batch_size // (2 * parts)) * parts,
        n_step=settings.n_step,
        gamma=settings.gamma,
        train_every=settings.train_every,
        gradient_steps=settings.gradient_steps,
        clip_rewards=settings.clip_rewards,
        cut_returns=settings.cut_returns,
        noisy_acting=settings.noisy_acting,
        variance_sources=settings.variance_sources,
    )


def _learning_rate(settings: Settings, step: Any) -> Any:
    rate = optax.linear_schedule(settings.learning_rate, 0, settings.steps)(step)
    rate = rate if settings.anneal else settings.learning_rate
    if is_off(settings.warmup_fraction):
        return rate
    warmup_steps = settings.warmup_fraction * settings.steps
    return rate * jnp.clip((step + 1 - settings.learning_starts) / warmup_steps, 0, 1)
