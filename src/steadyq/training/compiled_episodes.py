"""Greedy evaluation episodes in a JAX environment."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from steadyq.agent.dqn import clipped
from steadyq.config.settings import Settings
from steadyq.envs.base import JaxEnv, observe, step_env
from steadyq.envs.spaces import Observation
from steadyq.nn.memory import Memory
from steadyq.nn.q_function import QFunction
from steadyq.training.budget import EPISODES, MAX_EPISODES, SHORTEST_CUT, Budget
from steadyq.training.driver import Rollouts
from steadyq.training.history import Evaluation


class Round(NamedTuple):
    """Episodes that are played side by side."""

    time: Array
    states: Any
    memory: Memory | None
    playing: Array
    total: Array
    compensation: Array  # of Kahan's summation, for the digits that `total` has lost
    steps: Array  # those past the limit included
    log: Array  # of shape (time, 4, episodes): max Q, reward, state, whether played


class Rounds(NamedTuple):
    number: Array
    key: Array
    played: Evaluation  # with a row for each round
    log: Array  # of the first round
    terminated: Array  # the same


def greedy_play(
    env: JaxEnv, network: QFunction, settings: Settings, budget: Budget, has_model: bool, key: Array
) -> tuple[Evaluation, Rollouts]:
    """Play rounds of episodes until the budget is spent. Only the first round is logged, for Q and bias.

    Steps beyond the log's length are summed into its last row, so that no shape depends on the budget.
    """
    episodes = settings.eval_episodes or EPISODES
    max_rounds = 1 if settings.eval_episodes else MAX_EPISODES // EPISODES
    limit = env.max_episode_steps or budget.step_limit
    logged = min(env.max_episode_steps or settings.eval_max_steps or SHORTEST_CUT, SHORTEST_CUT)
    zeros = jnp.zeros(episodes, jnp.float32)

    def random_actions(observations: Observation, key: Array) -> Array:
        draws = jax.random.uniform(jax.random.fold_in(key, episodes), (episodes, *network.spec.q_shape))
        return jnp.int32(network.head.greedy(draws, observations.mask))

    def one_step(is_first: Array, key: Array, now: Round) -> Round:
        observations = jax.vmap(partial(observe, env, network.spec))(now.states)
        actions, q, memory = network.greedy_step(now.memory, observations)
        key = jax.random.fold_in(key, now.time)
        actions = jax.lax.cond(
            budget.random, partial(random_actions, observations, key), lambda: jnp.int32(actions)
        )
        keys = jax.random.split(key, episodes)
        states, reward, terminated = jax.vmap(partial(step_env, env, network.spec))(now.states, actions, keys)
        reward = jax.vmap(nan_if_not_finite)(reward, observations)

        row, value = jnp.minimum(now.time, logged), network.head.best_value(q, observations.mask)
        discounted = settings.gamma ** (now.time - row) * clipped(reward, settings.clip_rewards)
        entries = jnp.array(
            [value, discounted, now.states if has_model else zeros, now.playing], now.log.dtype
        )
        log = now.log.at[row].add(jnp.where(now.playing[None] & is_first, entries, 0))

        gain = jnp.where(now.playing & (now.time < limit), reward, 0) + now.compensation
        total, playing = now.total + gain, now.playing & ~terminated
        compensation = gain - (total - now.total)
        return Round(now.time + 1, states, memory, playing, total, compensation, now.steps + now.playing, log)

    def one_round(rounds: Rounds) -> Rounds:
        (reset_key, step_key) = jax.random.split(rounds.key)
        is_first = rounds.number == 0
        played = rounds.played
        states = jax.vmap(env.reset)(jax.random.split(reset_key, episodes))
        memory = network.initial_memory(episodes)
        end = jax.lax.while_loop(
            lambda now: (now.time < limit + is_first * budget.past_limit) & now.playing.any(),
            partial(one_step, is_first, step_key),
            Round(jnp.int32(0), states, memory, zeros == 0, zeros, zeros, jnp.int32(zeros), rounds.log),
        )
        cut = (end.playing | (end.steps > limit)) & (env.max_episode_steps is None)
        played = played._replace(
            returns=played.returns.at[rounds.number].set(end.total),
            lengths=played.lengths.at[rounds.number].set(jnp.minimum(end.steps, limit)),
            cut=played.cut.at[rounds.number].set(cut),
            steps=played.steps + end.steps.sum(dtype=jnp.int32),
        )
        terminated = jnp.where(is_first, ~end.playing, rounds.terminated)
        return Rounds(rounds.number + 1, jax.random.fold_in(rounds.key, 1), played, end.log, terminated)

    def needs_another(rounds: Rounds) -> Array:
        too_few_steps = rounds.played.lengths.sum() < budget.min_steps
        return (rounds.number == 0) | ((rounds.number < max_rounds) & too_few_steps)

    table = jnp.zeros((max_rounds, episodes), jnp.float32)
    log = jnp.zeros((logged + 1, 4, episodes), jnp.float32)
    played = Evaluation(table, jnp.int32(table), table > 0, jnp.int32(0), {})
    rounds = jax.lax.while_loop(needs_another, one_round, Rounds(jnp.int32(0), key, played, log, zeros > 0))
    value, reward, state, count = rounds.log.swapaxes(0, 1)
    scored = (count > 0) & (jnp.arange(len(count)) < logged)[:, None]
    return rounds.played, Rollouts(
        value, reward, jnp.int32(state), jnp.int32(count), scored, rounds.terminated
    )


def nan_if_not_finite(reward: Array, *observations: Observation) -> Array:
    """A NaN reward reports a broken observation to the driver. It would otherwise look like divergence."""
    for x in jax.tree.leaves(observations):
        if jnp.issubdtype(x.dtype, jnp.floating):
            reward = jnp.where(jnp.isfinite(x).all(), reward, jnp.nan)
    return reward
