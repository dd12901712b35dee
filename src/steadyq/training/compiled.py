"""The driver for JAX environments: acting, stepping and learning in one compiled loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.actions import best_value, greedy
from steadyq.agent.agent import Agent, learned_reward, start_agent
from steadyq.agent.replay import Transition
from steadyq.envs.base import JaxEnv, look, move
from steadyq.envs.sources import Task
from steadyq.envs.spaces import Interface, Observation
from steadyq.errors import InputError, environment_failure
from steadyq.nn.network import QFunction
from steadyq.nn.random import Stream
from steadyq.nn.weights import Weights
from steadyq.settings import Settings
from steadyq.training.evaluation import Rollouts, horizon, measure
from steadyq.training.history import Evaluation, History

CHUNK = 1_000  # the most steps per call; progress and interrupts come between calls
NOT_FINITE = InputError("a reward or an observation is not a finite number")


class State(NamedTuple):
    agent: Agent
    env_state: Any
    episode_step: Array


class CompiledDriver:
    """Trains a group of seeds in lockstep. Every array that it returns has the seeds on its first axis."""

    evaluations = 50

    def __init__(self, task: Task, settings: Settings, seeds: Sequence[int], weights: Weights):
        self.env, self.evaluation_env = jax.device_put((task.training, task.evaluation))
        self.settings, self.seeds = settings, seeds
        self.optimal_values = jax.device_put(task.optimal_values(settings))
        self.state = _start(self.env, settings, task.interface, np.array(seeds, np.uint32), weights)

    @property
    def networks(self) -> QFunction:
        return self.state.agent.network

    def advance(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Train from step `start` to `stop`. Returns each step's reward, and whether it ended an episode."""
        self.state, log = _advance(self.env, self.settings, self.state, start, stop)
        rewards, last = np.asarray(log)[:, : stop - start].transpose(2, 0, 1)
        for index, offset in np.argwhere(~np.isfinite(rewards)):
            raise environment_failure(self.seeds[index], f"at step {start + offset + 1}", NOT_FINITE)
        return rewards, last.astype(bool)

    def carry_on(self, state: State, histories: Sequence[History]) -> None:
        self.state = state

    def evaluate(self, step: int, bias: bool = True) -> Evaluation:
        settings, optimal = self.settings, self.optimal_values
        overtime = horizon(settings.gamma) if bias and settings.bias and optimal is None else 0
        evaluation = _evaluate(self.evaluation_env, settings, self.state.agent, step, optimal, overtime)
        for index, _ in np.argwhere(~np.isfinite(evaluation.returns)):
            when = f"in the evaluation at step {min(step, settings.steps)}"
            raise environment_failure(self.seeds[index], when, NOT_FINITE)
        return evaluation

    def close(self) -> None:
        pass


def over_seeds(function: Callable[[Any], Any], group: Any) -> Any:
    """`vmap`, except that a lone seed runs unbatched: XLA's CPU kernels are faster that way."""
    if len(jax.tree.leaves(group)[0]) > 1:
        return jax.vmap(function)(group)
    return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], group)))


@partial(jax.jit, static_argnames="interface")
def _start(env: JaxEnv, settings: Settings, interface: Interface, seeds: Array, weights: Weights) -> State:
    def start(seed: Array) -> State:
        agent = start_agent(settings, interface, seed, weights)
        env_state = jax.tree.map(
            lambda x: jnp.array(x, jnp.result_type(x)), env.reset(Stream.RESET.key(seed))
        )
        return State(agent, env_state, jnp.int32(0))

    return over_seeds(start, seeds)


@partial(jax.jit, donate_argnames="states")
def _advance(
    env: JaxEnv, settings: Settings, states: State, start: Array, stop: Array
) -> tuple[State, Array]:
    def one_step(step: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (agent, env_state, episode_step), log = carry
        interface = agent.network.interface
        observation = look(env, interface, env_state)
        action = agent.act(settings, observation, step)
        env_state, reward, terminated = move(
            env, interface, env_state, action, Stream.DYNAMICS.key(agent.seed, step)
        )
        last = terminated | (episode_step + 1 == (env.max_episode_steps or -1))
        transition = Transition(
            observation, action, reward, look(env, interface, env_state), terminated, last
        )
        agent = agent.observe(settings, transition, step + 1)

        fresh = env.reset(Stream.RESET.key(agent.seed, step + 1))
        env_state = jax.tree.map(partial(jnp.where, last), fresh, env_state)
        reward = _unless_broken(reward, observation, transition.successor)
        log = jax.lax.dynamic_update_index_in_dim(log, jnp.array([reward, last], log.dtype), step - start, 0)
        return State(agent, env_state, jnp.where(last, 0, episode_step + 1)), log

    empty_log = jnp.zeros((CHUNK, 2), jnp.float32)
    return over_seeds(lambda state: jax.lax.fori_loop(start, stop, one_step, (state, empty_log)), states)


def _unless_broken(reward: Array, *observations: Observation) -> Array:
    """NaN in the log tells the host of a broken observation too, which would else pass for divergence."""
    for x in jax.tree.leaves(observations):
        if jnp.issubdtype(x.dtype, jnp.floating):
            reward = jnp.where(jnp.isfinite(x).all(), reward, jnp.nan)
    return reward


@jax.jit
def _evaluate(
    env: JaxEnv, settings: Settings, agents: Agent, step: Array, optimal_values: Array | None, overtime: Array
) -> Evaluation:
    def evaluate(agent: Agent) -> Evaluation:
        play_key, agent_key = jax.random.split(Stream.EVALUATION.key(agent.seed, step))
        returns, rollouts, optimal = _play(env, agent.network, settings, overtime, optimal_values, play_key)
        return Evaluation(
            returns=returns,
            lengths=rollouts.scored.sum(0),
            steps=rollouts.played.sum(),
            metrics=measure(settings, rollouts, optimal) | agent.metrics(settings, agent_key),
        )

    return over_seeds(evaluate, agents)


def _play(
    env: JaxEnv,
    network: QFunction,
    settings: Settings,
    overtime: Array,
    optimal_values: Array | None,
    key: Array,
) -> tuple[Array, Rollouts, Array | None]:
    """The returns of greedy episodes, their course `overtime` steps past the limit, and V* if it is known.

    The overtime is summed into one last row, so that no shape depends on γ.
    """
    episodes, limit = settings.eval_episodes, env.max_episode_steps or settings.eval_max_steps
    reset_key, step_key = jax.random.split(key)

    def unfinished(carry: tuple[Array, Any, Array, Array]) -> Array:
        time, _, playing, _ = carry
        return (time < limit + overtime) & playing.any()

    def one_step(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        time, states, playing, log = carry
        seen = jax.vmap(partial(look, env, network.interface))(states)
        q = network(seen)
        optimal = jnp.zeros(episodes) if optimal_values is None else optimal_values[states]
        keys = jax.random.split(jax.random.fold_in(step_key, time), episodes)
        states, reward, terminated = jax.vmap(partial(move, env, network.interface))(
            states, greedy(q, seen.mask), keys
        )
        reward = jax.vmap(_unless_broken)(reward, seen)
        row = jnp.minimum(time, limit)
        learned = settings.gamma ** (time - row) * learned_reward(settings, reward)
        entries = [best_value(q, seen.mask), learned, playing, optimal, reward]
        log = log.at[row].add(jnp.where(playing[None], jnp.array(entries, log.dtype), 0))
        return time + 1, states, playing & ~terminated, log

    states = jax.vmap(env.reset)(jax.random.split(reset_key, episodes))
    first = (
        jnp.int32(0),
        states,
        jnp.ones(episodes, bool),
        jnp.zeros((limit + 1, 5, episodes), jnp.float32),
    )
    _, _, playing, log = jax.lax.while_loop(unfinished, one_step, first)
    value, learned, played, optimal, reward = log.swapaxes(0, 1)
    scored = (played > 0) & (jnp.arange(len(log)) < limit)[:, None]
    rollouts = Rollouts(value, learned, jnp.int32(played), scored, ~playing)
    return reward.sum(0, where=scored), rollouts, None if optimal_values is None else optimal
