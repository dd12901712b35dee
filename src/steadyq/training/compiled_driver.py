"""The driver for JAX environments: acting, stepping and learning in one compiled loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.build import build_agent
from steadyq.agent.exploration import ActingState
from steadyq.agent.replay import Transition
from steadyq.config.settings import Settings
from steadyq.envs.base import JaxEnv, observe, step_env
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.envs.tasks import Task
from steadyq.errors import RunError
from steadyq.nn.calls import ONE_THREAD
from steadyq.nn.memory import reset_memory
from steadyq.nn.q_function import QFunction
from steadyq.nn.weights import Weights
from steadyq.streams import Stream
from steadyq.training.budget import Budget
from steadyq.training.compiled_episodes import greedy_play, nan_if_not_finite
from steadyq.training.driver import Rollouts, TrainState, batch_map, chunk_steps
from steadyq.training.history import Evaluation, History


class Envs(NamedTuple):
    """One seed's environments, which are on the first axis."""

    states: Any
    episode_steps: Array
    acting: ActingState


class CompiledDriver:
    """Trains several seeds in lockstep."""

    default_evaluations, can_evaluate = 50, True

    def __init__(self, task: Task, settings: Settings, seeds: Sequence[int], weights: Weights):
        self._env, self._evaluation_env = jax.device_put((task.training, task.evaluation))
        self._settings, self._seeds, self._has_model = settings, np.array(seeds, np.uint32), bool(task.model)
        self.state = _init(self._env, settings, task.spec, self._seeds, weights, task.demonstrations)

    def train(self, start: int, stop: int, evaluation_waits: bool = False) -> tuple[np.ndarray, np.ndarray]:
        self.state, log = _train(self._env, self._settings, self.state, start, stop)
        rewards, dones = np.asarray(log)[:, : stop - start].transpose(2, 0, 1)
        if len(broken := np.argwhere(~np.isfinite(rewards))):
            raise self._failure(broken.item(0), f"at step {start + broken[0, 1] + 1}")
        return rewards, dones > 0

    def play(self, networks: QFunction, step: int, budget: Budget) -> tuple[Evaluation, Rollouts]:
        evaluation, rollouts = _play(
            self._evaluation_env, self._settings, networks, self._seeds, step, budget, self._has_model
        )
        if len(broken := np.argwhere(~np.isfinite(np.asarray(evaluation.returns)))):
            raise self._failure(
                broken.item(0), f"in the evaluation at step {min(step, self._settings.steps)}"
            )
        return evaluation, rollouts

    def restore(self, state: TrainState, histories: Sequence[History]) -> None:
        self.state = state

    def _failure(self, index: int, when: str) -> RunError:
        cause = "a reward or an observation is not a finite number"
        return RunError(f"the environment failed on seed {self._seeds[index]} {when}: {cause}")


@partial(jax.jit, static_argnames="spec")
def _init(
    env: JaxEnv,
    settings: Settings,
    spec: EnvSpec,
    seeds: Array,
    weights: Weights,
    demonstrations: Transition | None,
) -> TrainState:
    def init(seed: Array) -> TrainState:
        agent, num_envs = build_agent(settings, spec).init(seed, weights, demonstrations), settings.num_envs
        # Later resets use the number of the step before them, so the first ones count down from 0.
        states = batch_map(lambda index: env.reset(Stream.RESET.key(seed, -index)), jnp.arange(num_envs))
        states = jax.tree.map(lambda x: jnp.array(x, jnp.result_type(x)), states)
        acting = ActingState.init(agent.network, num_envs)
        return TrainState(agent, Envs(states, jnp.zeros(num_envs, jnp.int32), acting))

    return batch_map(init, seeds)


@partial(jax.jit, donate_argnames="states", compiler_options=ONE_THREAD)
def _train(
    env: JaxEnv, settings: Settings, states: TrainState, start: Array, stop: Array
) -> tuple[TrainState, Array]:
    spec, num_envs = states.agent.network.spec, settings.num_envs
    agent = build_agent(settings, spec)

    def one_step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        (state, envs), log = carry
        step = start + index * num_envs
        observations = batch_map(partial(observe, env, spec), envs.states)
        actions, non_greedy, acting = agent.act(state.actor, envs.acting, observations, step)
        steps, choices = step + jnp.arange(num_envs), (observations, actions, non_greedy)
        transitions, envs = batch_map(partial(_step_and_reset, env, spec, state.seed), steps, envs, choices)
        state = agent.update(agent.add(state, transitions, step), step, jnp.minimum(step + num_envs, stop))

        rewards = batch_map(nan_if_not_finite, transitions.reward, observations, transitions.next_observation)
        rows = jnp.stack([rewards, transitions.done], axis=1, dtype=log.dtype)
        envs = envs._replace(acting=reset_memory(acting, transitions.done))
        return TrainState(state, envs), jax.lax.dynamic_update_slice_in_dim(log, rows, index * num_envs, 0)

    count = (stop - start + num_envs - 1) // num_envs
    log = jnp.zeros((chunk_steps(num_envs, settings.train_every), 2), jnp.float32)
    return batch_map(lambda state: jax.lax.fori_loop(0, count, one_step, (state, log)), states)


def _step_and_reset(
    env: JaxEnv, spec: EnvSpec, seed: Array, step: Array, row: Envs, choice: tuple[Observation, Array, Array]
) -> tuple[Transition, Envs]:
    """One step of one environment. If its episode ends, the returned state is the next episode's first."""
    (observation, action, non_greedy), length = choice, row.episode_steps + 1
    state, reward, terminated = step_env(env, spec, row.states, action, Stream.DYNAMICS.key(seed, step))
    done = terminated | (length == (env.max_episode_steps or -1))
    # A terminal observation may hold anything, so it is never read.
    next_observation = jax.tree.map(partial(jnp.where, terminated), observation, observe(env, spec, state))
    state = jax.tree.map(partial(jnp.where, done), env.reset(Stream.RESET.key(seed, step + 1)), state)
    transition = Transition(observation, action, reward, next_observation, terminated, done, non_greedy)
    return transition, Envs(state, jnp.where(done, 0, length), row.acting)


@partial(jax.jit, static_argnames="has_model")
def _play(
    env: JaxEnv,
    settings: Settings,
    networks: QFunction,
    seeds: Array,
    step: Array,
    budget: Budget,
    has_model: bool,
) -> tuple[Evaluation, Rollouts]:
    def play(network: QFunction, seed: Array, step_limit: Array) -> tuple[Evaluation, Rollouts]:
        key, _ = jax.random.split(Stream.EVALUATION.key(seed, step))
        return greedy_play(env, network, settings, budget._replace(step_limit=step_limit), has_model, key)

    return batch_map(play, networks, seeds, budget.step_limit)
