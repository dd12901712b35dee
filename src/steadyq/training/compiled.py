"""The driver for JAX environments: acting, stepping and learning in one compiled loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.agent import Agent
from steadyq.agent.replay import Transition
from steadyq.envs.base import JaxEnv
from steadyq.envs.exact import optimal_q
from steadyq.envs.spaces import Interface
from steadyq.nn.network import QNetwork
from steadyq.nn.random import Stream
from steadyq.settings import Settings
from steadyq.training.evaluation import Evaluation, Rollouts, earned_values, horizon, measure

CHUNK = 1_000  # the most steps per call; progress and interrupts come between calls


class State(NamedTuple):
    agent: Agent
    env_state: Any
    episode_step: Array


class CompiledDriver:
    """Trains a group of seeds in lockstep. Every array that it returns has the seeds on its first axis."""

    def __init__(self, env: JaxEnv, settings: Settings, seeds: Sequence[int]):
        self.env, self.settings = env, settings
        self.state = _start(env, settings, np.array(seeds, np.uint32))
        model = env.model()
        q = None if model is None else optimal_q(model, settings.gamma)
        self.optimal_values = None if q is None else jnp.float32(q.max(-1))

    @property
    def agents(self) -> Agent:
        return self.state.agent

    def advance(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Train from step `start` to `stop`. Returns each step's reward, and whether it ended an episode."""
        self.state, log = _advance(self.env, self.settings, self.state, start, stop)
        rewards, last = np.asarray(log)[:, : stop - start].transpose(2, 0, 1)
        return rewards, last.astype(bool)

    def evaluate(self, step: int) -> Evaluation:
        overtime = horizon(self.settings.gamma) if self.optimal_values is None else 0
        return _evaluate(self.env, self.settings, self.agents, step, self.optimal_values, overtime)


def over_seeds(function: Callable[[Any], Any], group: Any) -> Any:
    """`vmap`, except that a lone seed runs unbatched: XLA's CPU kernels are faster that way."""
    if len(jax.tree.leaves(group)[0]) > 1:
        return jax.vmap(function)(group)
    return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], group)))


@jax.jit
def _start(env: JaxEnv, settings: Settings, seeds: Array) -> State:
    interface = Interface.of(env.observation_space, env.action_space)

    def start(seed: Array) -> State:
        return State(Agent.start(settings, interface, seed), env.reset(Stream.RESET.key(seed)), jnp.int32(0))

    return over_seeds(start, seeds)


@partial(jax.jit, donate_argnames="states")
def _advance(
    env: JaxEnv, settings: Settings, states: State, start: Array, stop: Array
) -> tuple[State, Array]:
    def one_step(step: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (agent, env_state, episode_step), log = carry
        observation = env.observe(env_state)
        action = agent.act(settings, observation, step)
        env_state, reward, terminated = env.step(env_state, action, Stream.DYNAMICS.key(agent.seed, step))
        last = terminated | (episode_step + 1 >= env.max_episode_steps)
        transition = Transition(observation, action, reward, env.observe(env_state), terminated, last)
        agent = agent.observe(settings, transition, step + 1)

        fresh = env.reset(Stream.RESET.key(agent.seed, step + 1))
        env_state = jax.tree.map(partial(jnp.where, last), fresh, env_state)
        log = jax.lax.dynamic_update_index_in_dim(log, jnp.array([reward, last], log.dtype), step - start, 0)
        return State(agent, env_state, jnp.where(last, 0, episode_step + 1)), log

    empty_log = jnp.zeros((CHUNK, 2), jnp.float32)
    return over_seeds(lambda state: jax.lax.fori_loop(start, stop, one_step, (state, empty_log)), states)


@partial(jax.jit, static_argnames="overtime")
def _evaluate(
    env: JaxEnv, settings: Settings, agents: Agent, step: Array, optimal_values: Array | None, overtime: int
) -> Evaluation:
    def evaluate(agent: Agent) -> Evaluation:
        play_key, agent_key = jax.random.split(Stream.EVALUATION.key(agent.seed, step))
        network = agent.learner.online
        rollouts, truth = _play(env, network, settings.eval_episodes, overtime, optimal_values, play_key)
        if optimal_values is None:
            truth = earned_values(rollouts, settings.gamma)
        return Evaluation.of(rollouts, measure(rollouts, truth) | agent.metrics(settings, agent_key))

    return over_seeds(evaluate, agents)


def _play(
    env: JaxEnv, network: QNetwork, episodes: int, overtime: int, optimal_values: Array | None, key: Array
) -> tuple[Rollouts, Array]:
    """Greedy episodes side by side, `overtime` steps past the limit, and V* of their states if known."""
    length = env.max_episode_steps + overtime
    reset_key, step_key = jax.random.split(key)

    def unfinished(carry: tuple[Array, Any, Array, Array]) -> Array:
        time, _, playing, _ = carry
        return (time < length) & playing.any()

    def one_step(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        time, states, playing, log = carry
        q = network(jax.vmap(env.observe)(states))
        optimal = jnp.zeros(episodes) if optimal_values is None else optimal_values[states]
        keys = jax.random.split(jax.random.fold_in(step_key, time), episodes)
        states, reward, terminated = jax.vmap(env.step)(states, q.argmax(-1), keys)
        log = log.at[time].set(jnp.array([q.max(-1), reward, playing, optimal], log.dtype))
        return time + 1, states, playing & ~terminated, log

    states = jax.vmap(env.reset)(jax.random.split(reset_key, episodes))
    first = jnp.int32(0), states, jnp.ones(episodes, bool), jnp.zeros((length, 4, episodes), jnp.float32)
    _, _, playing, log = jax.lax.while_loop(unfinished, one_step, first)
    value, reward, played, optimal = log.swapaxes(0, 1)
    scored = (played > 0) & (jnp.arange(length) < env.max_episode_steps)[:, None]
    return Rollouts(value, reward, played > 0, scored, ~playing), optimal
