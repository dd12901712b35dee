"""A trained agent, ready to act on its environment's own observations."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from steadyq.agent.blocks import in_blocks
from steadyq.agent.last_layer import MOMENTS, without_moments
from steadyq.agent.uncertainty import Source, Sources
from steadyq.config.settings import Settings
from steadyq.envs.actions import action_table, agent_action, env_actions, for_step
from steadyq.envs.reading import ObservationReader
from steadyq.envs.spaces import EnvSpec, Observation
from steadyq.errors import InputError
from steadyq.nn.calls import jit_with
from steadyq.nn.joint_view import as_deployed
from steadyq.nn.network import QNetwork, abstract_q_function
from steadyq.nn.q_function import QFunction
from steadyq.nn.weights import Weights, with_weights

LEVELS = (np.arange(100) + 0.5) / 100


class Score(NamedTuple):
    """The mean return on test episodes, which were used neither for training nor to pick the seed."""

    mean: float
    standard_error: float
    episodes: int


class Cuts(NamedTuple):
    step_limit: int  # where `evaluate` cuts an episode that has no time limit
    episodes: int  # how many of the test episodes were cut


class Origin(NamedTuple):
    env: str
    source: str | None  # how to make the environment again; None if it was a Python object
    method: str
    seed: int
    recipe: str  # the method's names, where `method` is a label


class Uncertainty(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray


class Policy:
    """The greedy policy of a trained network, without dropout. Each method takes one observation or a batch.

    `mask` flags the legal actions, in any form that the environment may give it. It is required
    if training had one beside the observation.
    """

    def __init__(
        self,
        settings: Settings,
        spec: EnvSpec,
        weights: Weights,
        origin: Origin,
        score: Score,
        all_seeds: Callable[[], Sequence[Weights]],
        cuts: Cuts,
        td_error: float = 1.0,  # the root of the last `loss`
        random_return: float = np.nan,
    ):
        self.random_return = random_return
        self.settings, self.origin, self.score, self.cuts = settings, origin, score, cuts
        self.network = _on_cpu(settings, spec, weights)
        self.q_function = as_deployed(self.network)
        self.spec, self._reader = self.q_function.spec, ObservationReader(self.q_function.spec)
        self.has_memory = not settings.is_tabular and settings.window > 1
        self._q_values = jit_with(type(self.q_function).__call__, self.q_function)
        self._greedy_step = jit_with(type(self.q_function).greedy_step, self.q_function)
        self._stored = weights, all_seeds, td_error
        self._uncertainty = Sources(
            self.network,
            self.q_function,
            cache(lambda: [as_deployed(_on_cpu(settings, spec, each)) for each in all_seeds()]),
            weights.get(MOMENTS),
            td_error,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled policy needs no run folder, so it includes the other seeds' weights."""
        weights, all_seeds, td_error = self._stored
        seeds: Callable[[], Sequence[Weights]] = partial(list, all_seeds())
        described = self.settings, self.network.spec, weights, self.origin, self.score
        return Policy, (*described, seeds, self.cuts, td_error, self.random_return)

    def __repr__(self) -> str:
        env, _, method, seed, _ = self.origin
        mean, error, episodes = self.score
        score = f"{mean:.4g} ± {error:.2g} on {episodes} fresh episodes"
        score += f", {self.cuts.episodes} of them cut before they ended" if self.cuts.episodes else ""
        return f"<Policy of {method} on {env}, seed {seed}: {score}>"

    def predict(self, observation: Any, mask: Any = None) -> Any:
        """The best legal action, as the environment's `step` takes it."""
        return self._own_actions(self.q_values(observation, mask))

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """The value of each action, in the environment's reward units. Illegal actions get −inf."""
        self._check_no_memory()
        batch, rows = self._read(observation, mask)
        return _legal(in_blocks(self._q_values, batch), batch)[rows]

    def episode(self) -> Episode:
        """`predict` and `q_values` with the memory of one episode. Make a new one after each reset."""
        return Episode(self)

    def quantiles(self, observation: Any, mask: Any = None, levels: ArrayLike = LEVELS) -> np.ndarray:
        """Each action's discounted return at these probabilities, which are on the last axis.

        By default they are 0.005, 0.015, ..., 0.995, so the results are 100 equally likely returns.
        """
        self._check_no_memory()
        batch, rows = self._read(observation, mask)
        return self._quantiles(None, batch, levels)[rows]

    def uncertainty(self, observation: Any, mask: Any = None, source: Source | None = None) -> Uncertainty:
        """The mean and SD of each Q-value, by default from the best source that the policy has."""
        self._check_no_memory()
        batch, rows = self._read(observation, mask)
        mean, sd = self._uncertainty(batch, source)
        return Uncertainty(_legal(mean, batch)[rows], sd[rows])

    def known_uncertainty(self, batch: Observation) -> np.ndarray | None:
        """The SDs of `uncertainty` for converted observations, or None if the policy cannot give any."""
        return None if self.has_memory or not self._uncertainty.exist else self._uncertainty(batch, None)[1]

    def _quantiles(self, memory: Any, batch: Observation, levels: ArrayLike) -> np.ndarray:
        if self.settings.is_tabular or self.settings.distribution == "none":
            raise InputError("quantiles need a method that learns them: c51, quantile, iqn or rainbow")
        if not all(0 <= level <= 1 for level in np.ravel(levels)):
            raise InputError("levels are probabilities from 0 to 1, such as [0.05, 0.5, 0.95]")
        both = in_blocks(partial(_distribution, self.network), (memory, batch))
        found = inverse_cdf(both[:, 0], both[:, 1], np.ravel(levels))
        found = found if batch.mask is None else np.where(batch.mask[..., None], found, -np.inf)
        return found.reshape(*found.shape[:2], *np.shape(levels))

    def _check_no_memory(self) -> None:
        if self.has_memory:
            raise InputError(
                "this policy remembers its episode, so one observation does not decide its values; "
                "make episode = policy.episode() after each reset, and call episode.predict at each step"
            )

    def _own_actions(self, q: np.ndarray) -> Any:
        actions = q.argmax(-1)
        if not self.spec.branched:
            return for_step(self._action_table[actions])
        own = env_actions(self.spec, actions.reshape(-1, q.shape[-2])).astype(self.spec.action.dtype)
        return own if actions.ndim > 1 else own[0]

    @cached_property
    def _action_table(self) -> np.ndarray:
        return action_table(self.spec)

    def _read(self, observation: Any, mask: Any) -> tuple[Observation, int | slice]:
        """Return a batch, and the index that gives its results the shape of the input."""
        if self.spec.masked and mask is None:
            raise InputError("this policy was trained with an action mask; pass the current one as mask=")
        batch, size = self._reader.any_form(observation, mask)
        self._check_in_table(batch)
        if batch.mask is not None and not batch.mask.any(-1).all():
            raise InputError("the action mask allows no action")
        return batch, 0 if size is None else slice(size)

    def _check_in_table(self, seen: Observation) -> None:
        """A network accepts observations outside their space, but a table has no row for them."""
        if self.settings.is_tabular:
            for reader, array in zip(self._reader.readers, seen.parts, strict=True):
                reader.check_in_space(array)


class Episode:
    """A policy within one episode, or within a batch of episodes that began together.

    Each call is the next step, except that `predict` and `q_values` on the same observation are one step.
    The memory records the greedy action; if another was taken, give `last_action` at the next step.
    """

    def __init__(self, policy: Policy):
        self._policy = policy
        self._memory: Any = None
        self._last_action: Any = None
        self._latest: tuple[str, Observation, np.ndarray] | None = None  # a step that has had one call
        # The latest step, with the memory before it.
        self._seen: tuple[Any, Observation, int | slice] | None = None

    def predict(self, observation: Any, mask: Any = None, *, last_action: Any = None) -> Any:
        """The best legal action, as the environment's `step` takes it."""
        return self._policy._own_actions(self._q_values("predict", observation, mask, last_action))

    def q_values(self, observation: Any, mask: Any = None, *, last_action: Any = None) -> np.ndarray:
        """The value of each action, in the environment's reward units. Illegal actions get −inf."""
        return self._q_values("q_values", observation, mask, last_action)

    def quantiles(self, levels: ArrayLike = LEVELS) -> np.ndarray:
        """As `Policy.quantiles`, at the step that `predict` or `q_values` was last called for."""
        if self._seen is None:
            raise InputError("quantiles are those of the episode's latest step; call predict first")
        memory, batch, rows = self._seen
        return self._policy._quantiles(memory, batch, levels)[rows]

    def choose(self, seen: Observation) -> Any:
        """The agent's greedy action, for an observation that a `GymEnv` has already converted."""
        return self.legal_q(seen).argmax(-1).tolist()

    def legal_q(self, seen: Observation) -> np.ndarray:
        """The Q-values behind `choose`, in place of which it is called."""
        self._policy._check_in_table(seen)
        return self._step(seen.as_batch())[0]

    def _q_values(self, call: str, observation: Any, mask: Any, last_action: Any) -> np.ndarray:
        (batch, rows), latest = self._policy._read(observation, mask), self._latest
        if not self._policy.has_memory:
            self._seen = None, batch, rows
            return self._step(batch)[rows]
        if latest and latest[0] != call and _is_same(latest[1], batch):
            if last_action is not None and not np.array_equal(last_action, self._last_action):
                raise InputError(
                    "give last_action with the first call of a step, and make the same calls at each"
                )
            self._latest = None
            return latest[2][rows].copy()
        if self._memory is not None:
            if (size := len(self._memory.actions)) != len(batch.parts[0]):
                raise InputError(f"this episode began with {size} observations at a time; keep to that")
            if last_action is not None:
                taken = agent_action(self._policy.spec, last_action, () if rows == 0 else (size,))
                self._memory = self._policy.q_function.remember(
                    self._memory, taken[None] if rows == 0 else taken
                )
        self._seen = self._memory or self._policy.network.initial_memory(len(batch.parts[0])), batch, rows
        self._latest, self._last_action = (call, batch, q := self._step(batch)), last_action
        return q[rows].copy()

    def _step(self, batch: Observation) -> np.ndarray:
        if not self._policy.has_memory:
            return _legal(in_blocks(self._policy._q_values, batch), batch)
        if self._memory is None:
            self._memory = self._policy.network.initial_memory(len(batch.parts[0]))
        _, q, self._memory = self._policy._greedy_step(self._memory, batch)
        return _legal(np.asarray(q), batch)


def _on_cpu(settings: Settings, spec: EnvSpec, weights: Weights) -> QFunction:
    network = with_weights(abstract_q_function(settings, spec), without_moments(weights))
    return jax.device_put(network, jax.devices("cpu")[0])


def _is_same(one: Observation, other: Observation) -> bool:
    return all(map(np.array_equal, (*one.parts, one.mask), (*other.parts, other.mask), strict=True))


def _legal(q: np.ndarray, batch: Observation) -> np.ndarray:
    return q if batch.mask is None else np.where(batch.mask, q, -np.inf)


@jax.jit
def _distribution(network: QNetwork, given: tuple[Any, Observation]) -> Array:
    return jnp.stack(network.head.distribution(network.predict_step(*given)[0]), axis=1)


def inverse_cdf(values: np.ndarray, probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Along the last axis. Sorting also mends learned quantiles that cross."""
    order = values.argsort(-1)
    below = np.take_along_axis(probabilities, order, -1).cumsum(-1)[..., :-1]
    places = np.zeros((*values.shape[:-1], len(levels)), int)
    for column, level in enumerate(levels):
        places[..., column] = (below < level).sum(-1)
    return np.take_along_axis(np.take_along_axis(values, order, -1), places, -1)
