"""A test for hidden state: do earlier steps help to predict what follows an observation and an action?

Two kernel regressions, one with the earlier steps and one without, are fitted to the older half of the
latest steps and scored on the newer half. If the observation is a Markov state, they score the same.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from steadyq.agent.build import AgentState
from steadyq.agent.replay import NO_STEP, NON_GREEDY, TERMINAL_STEP
from steadyq.config.settings import Settings
from steadyq.training.driver import batch_map
from steadyq.training.evaluation import unstack
from steadyq.training.history import History

SLOTS, FEWEST_OF_A_COPY = 2_048, 32
LAGS, MAX_FEATURES = 4, 32  # more features than this are projected at random
RIDGE = 0.3


class Steps(NamedTuple):
    """Consecutive slots of a replay, of shape (time, environments, ...)."""

    features: Any
    actions: Any
    rewards: Any
    kinds: Any


def add_history_gains(settings: Settings, states: AgentState, histories: Sequence[History]) -> None:
    """Add `history_gain` to the last evaluation of each run that is not known to be solved."""
    can_tell = settings.uses("buffer_size") and settings.window == 1 and settings.convolutions == "none"
    if not can_tell or min(settings.steps - histories[0].offset, settings.buffer_size) < 2 * SLOTS:
        return
    target = np.inf if settings.solved_at is None else settings.solved_at
    unsolved = [x.metrics[-1]["eval_return"] < target and not x.metrics[-1]["diverged"] for x in histories]
    if any(unsolved) and settings.num_envs * FEWEST_OF_A_COPY <= SLOTS:
        for history, steps, wanted in zip(histories, unstack(_latest_steps(states)), unsolved, strict=True):
            if wanted:
                history.metrics[-1]["history_gain"] = history_gain(steps)


@jax.jit
def _latest_steps(states: AgentState) -> Steps:
    def of_seed(state: AgentState) -> Steps:
        replay, spec = state.replay, state.network.spec
        slots = replay.later(replay.next_slots[None], jnp.arange(-SLOTS // replay.num_envs, 0)[:, None])
        _, actions, rewards, kinds = jax.tree.map(lambda x: x[slots.ravel() % replay.capacity], replay.slots)
        features = state.network.flat_inputs(replay.observations(slots.ravel()))
        choices = jax.nn.one_hot(actions, spec.q_shape[-1]).reshape(slots.size, -1)
        rows = Steps(_projected(features), _projected(choices), rewards, kinds)
        return jax.tree.map(lambda x: x.reshape(*slots.shape, *x.shape[1:]), rows)

    return batch_map(of_seed, states)


def _projected(x: jax.Array) -> jax.Array:
    if x.shape[1] <= MAX_FEATURES:
        return x
    return x @ jax.random.normal(jax.random.key(0), (x.shape[1], MAX_FEATURES), x.dtype)


def history_gain(steps: Steps) -> float:
    """The share of variance that earlier steps explain, of the reward or else of the features' changes."""
    x, has_step = np.float64(steps.features), steps.kinds != NO_STEP
    time, env = np.nonzero(has_step[:-1])
    # A slot without a step is an episode's last, so the next slot is the first of another.
    starts = np.maximum.accumulate(np.where(has_step, 0, np.arange(1, len(x) + 1)[:, None]))[time, env]
    lagged = [np.maximum(time - lag, starts) for lag in range(1, LAGS + 1)]
    last_action = steps.actions[lagged[0], env] * (time > starts)[:, None]
    past = np.hstack([*(x[time, env] - x[earlier, env] for earlier in lagged), x[starts, env], last_action])
    goes_on = steps.kinds[time, env] % NON_GREEDY != TERMINAL_STEP
    changes = (x[time + 1, env] - x[time, env]) * goes_on[:, None]
    targets = _standardized(np.column_stack([steps.rewards[time, env], changes]))

    half, now = len(time) // 2, np.hstack([_unit_rows(x[time, env]), _unit_rows(steps.actions[time, env])])
    squares, past = np.square(now).sum(1), _unit_rows(past)
    products = now @ now[:half].T
    nearness = np.exp(products - (squares[:, None] + squares[None, :half]) / 2)
    present = nearness + (1 + products) ** 2  # the polynomial reaches states that the older half lacks
    with_past = present + (1 + nearness) * (past @ past[:half].T)
    errors = [_held_out_errors(kernel, targets) for kernel in (present, with_past)]
    gains = (errors[0] - errors[1]) / np.maximum(errors[0], 1)
    return float(max(gains[0], gains[1:].mean(), 0))


def _held_out_errors(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    half = kernel.shape[1]
    weights = scipy.linalg.solve(kernel[:half] + RIDGE * np.eye(half), targets[:half], assume_a="pos")
    return np.square(kernel[half:] @ weights - targets[half:]).mean(0)


def _standardized(x: np.ndarray) -> np.ndarray:
    centered = x - x.mean(0)
    return centered / np.where(np.ptp(x, axis=0) > 0, centered.std(0), 1)


def _unit_rows(x: np.ndarray) -> np.ndarray:
    """Standardized columns, scaled so that the rows have a mean square length of about 1."""
    return _standardized(x) / np.sqrt(x.shape[1])
