"""Opens and tests an environment once, so that its faults are reported before training."""

import json
import math
import random
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import numpy as np

from steadyq.config.settings import Settings, TaskSettings
from steadyq.envs.base import JaxEnv, WithStandardKeys, observe, step_env
from steadyq.envs.calibration import calibrated
from steadyq.envs.catalogue import PORTS
from steadyq.envs.exact import Model, optimal_values
from steadyq.envs.gym_env import GymEnv, as_gym_env, as_number, open_env, seeded_globals
from steadyq.envs.identity import Identity
from steadyq.envs.probing import Sharing, probe
from steadyq.envs.published import published_model
from steadyq.envs.reading import varying_entry
from steadyq.envs.sources import Source, changed_kwargs, find_function, maker_of, name_of, with_registration
from steadyq.envs.spaces import EnvSpec
from steadyq.envs.table import Table
from steadyq.envs.wrappers import layers
from steadyq.errors import InputError, blame, unknown
from steadyq.source_code import Digests, digest, digests, mentions
from steadyq.streams import Stream

STEPS_TO_FIND_KEYS = 2_000
SHORT_EPISODE = 100  # steps


class Task(NamedTuple):
    """An environment to train on and one to evaluate on: each a `JaxEnv`, or each a `Maker`."""

    spec: EnvSpec
    training: Any
    evaluation: Any  # the very same object, unless `eval_env_kwargs` make it another
    evaluation_spec: EnvSpec
    model: Model | None  # the evaluation environment's transition table, if it is known
    time_limit: int | None  # the evaluation environment's
    ceiling: float | None = None
    reward_threshold: float | None = None  # the registered return that counts as solved
    sharing: Sharing = Sharing.NONE
    identity: Identity | None = None  # None for the built-in environments, which the user cannot edit
    episodes_per_step: float = 0  # measured in random play
    seconds_per_step: float = 0
    seeded_at_creation: bool = False  # so each copy is created under another seed
    uses_global_generators: bool = False  # True also if that cannot be ruled out
    uses_random_module: bool = False  # a state of it for each copy costs as much as a fast step
    copyable_episode: float | None = None  # an episode's steps (inf if unknown), if copies do no harm
    demonstrations: Any = None  # transitions that the agent starts from

    @classmethod
    def compiled(cls, env: JaxEnv) -> Task:
        spec = env.spec()
        limit = env.max_episode_steps
        return cls(
            spec, env, env, spec, env.model(), limit, env.ceiling(), copyable_episode=limit or math.inf
        )

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.training, JaxEnv)

    def optimal_values(self, settings: Settings) -> np.ndarray | None:
        if self.model and settings.bias and not settings.clip_rewards:
            return optimal_values(self.model, settings.gamma)
        return None


def open_task(source: Source, settings: TaskSettings) -> Task:
    with blame(name_of(source)), seeded_globals(0):
        task = _open(source, settings.env_kwargs, settings)
        if not settings.eval_env_kwargs:
            return task
        other = _open(source, changed_kwargs(source, settings.env_kwargs, settings.eval_env_kwargs), settings)
        task.spec.check_compatible(other.spec)
        for (path, text), (_, held_out) in zip(task.spec.constants, other.spec.constants, strict=False):
            if text != held_out:
                raise varying_entry(task.spec, path, text, held_out)
    if task.is_compiled != other.is_compiled:
        return open_task(source, settings.model_copy(update={"env_backend": "gymnasium"}))
    return task._replace(
        evaluation=other.evaluation,
        evaluation_spec=other.spec,
        model=other.model,
        time_limit=other.time_limit,
        ceiling=other.ceiling,
        reward_threshold=other.reward_threshold,
        sharing=max(task.sharing, other.sharing),
        copyable_episode=other.copyable_episode and task.copyable_episode,
        uses_global_generators=task.uses_global_generators or other.uses_global_generators,
        uses_random_module=task.uses_random_module or other.uses_random_module,
        identity=task.identity and other.identity and other.identity.with_training(task.identity),
    )


def _open(source: Source, kwargs: Mapping[str, Any], settings: TaskSettings) -> Task:
    may_compile = settings.env_backend == "auto" and not (settings.info_keys or settings.wrappers)
    if may_compile and not kwargs and (port := _port_of(source)):
        return Task.compiled(port)._replace(reward_threshold=gym.spec(str(source)).reward_threshold)
    maker = maker_of(source, kwargs, wrappers=settings.wrappers)
    definition = source if isinstance(source, JaxEnv) else find_function(source)
    with open_env(maker) as (env, drew), ExitStack() as copies:
        compiled = _traceable(env) if may_compile and isinstance(env, JaxEnv) else None
        if compiled and type(env).__module__.startswith("steadyq."):
            code = digests([definition])
            return Task.compiled(compiled)._replace(identity=Identity(code=code) if code else None)
        gym_env = as_gym_env(env, None, drew)
        rollout, sharing, repeatable, seeded_at_creation, copies_freely = probe(gym_env, maker, copies)
        _check_info_keys(gym_env, settings.info_keys)
        if isinstance(env, JaxEnv):
            has_states = compiled or isinstance(env.observation_space, gym.spaces.Discrete)
            model, ceiling, sharing = env.model() if has_states else None, env.ceiling(), Sharing.NONE
        else:
            model, ceiling = published_model(gym_env), None
        roots = _roots(definition, env, gym_env)
        limit, code = gym_env.time_limits.steps or 0, _code_of(roots, gym_env.env.unwrapped.spec)
    identity = Identity((repeatable.checksums() if repeatable else {}) | {"time limit": (limit, limit)}, code)
    episodes_per_step = float(np.count_nonzero(rollout.ends) / len(rollout.ends))
    episode = limit or (SHORT_EPISODE if episodes_per_step * SHORT_EPISODE >= 1 else math.inf)

    core: Any = gym_env.env.unwrapped
    threshold = _reward_threshold(gym_env, kwargs)
    if may_compile and model is not None and type(core).__module__.startswith("gymnasium.envs.toy_text"):
        starts = core.initial_state_distrib
        table = Table(table=model, start_probability=starts, max_episode_steps=limit or None)
        return Task.compiled(table)._replace(
            identity=identity, episodes_per_step=episodes_per_step, reward_threshold=threshold
        )
    if core.spec and core.spec.id in gym.registry:
        maker = with_registration(core.spec.id, maker)
    spec = calibrated(gym_env.declared, rollout.samples)
    return Task(
        spec=spec,
        training=compiled or maker,
        evaluation=compiled or maker,
        evaluation_spec=spec,
        model=model,
        time_limit=limit or None,
        ceiling=ceiling,
        reward_threshold=threshold,
        sharing=sharing,
        identity=identity,
        episodes_per_step=episodes_per_step,
        seconds_per_step=rollout.seconds_per_step,
        seeded_at_creation=seeded_at_creation,
        copyable_episode=episode if compiled or copies_freely else None,
        # The user's own code may use them in a rare event, which the probe would miss.
        uses_global_generators=rollout.uses_global_generators or bool(code),
        uses_random_module=rollout.uses_global_generators
        or mentions([*roots, *filter(callable, kwargs.values())], random),
    )


def _reward_threshold(gym_env: GymEnv, kwargs: Mapping[str, Any]) -> float | None:
    """The registered one, unless the time limit or the rewards have been changed."""
    spec = gym_env.env.unwrapped.spec
    if spec is None or any("reward" in name for name in kwargs):
        return None
    registered = gym.registry.get(spec.id, spec)
    changes_rewards = any(isinstance(layer, gym.RewardWrapper) for layer in layers(gym_env.env))
    same_limit = (gym_env.time_limits.steps or None) == registered.max_episode_steps
    return registered.reward_threshold if same_limit and not changes_rewards else None


def _port_of(source: Source) -> JaxEnv | None:
    """Return the JAX port of a Gymnasium id, unless the user has registered something else under it."""
    if not (isinstance(source, str) and source in PORTS):
        return None
    port, spec = PORTS[source].maker()(), gym.registry[source]
    is_changed = spec.kwargs or spec.additional_wrappers or spec.max_episode_steps != port.max_episode_steps
    return port if str(spec.entry_point).startswith("gymnasium.envs.") and not is_changed else None


def _traceable(env: JaxEnv) -> JaxEnv:
    """Check that `env` traces. Wrap it if it needs JAX's standard keys, as `jax.random.poisson` does."""
    if not isinstance(env.max_episode_steps, int | None):
        raise InputError("max_episode_steps must be declared with equinox.field(static=True)")
    with suppress(Exception):
        jax.eval_shape(_one_step, env)
        return env
    jax.eval_shape(_one_step, standard := WithStandardKeys(env))
    return standard


def _one_step(env: JaxEnv) -> None:
    spec, key = env.spec(), Stream.RESET.key(0)
    # A loop also checks that `step` keeps the shapes and dtypes of the state.
    action = jax.numpy.zeros(spec.q_shape[:-1], np.int32)
    state = jax.lax.fori_loop(0, 1, lambda _, x: step_env(env, spec, x, action, key)[0], env.reset(key))
    observe(env, spec, state)


def _roots(definition: object, env: gym.Env | JaxEnv, gym_env: GymEnv) -> list[Any]:
    """The objects whose code makes the task."""
    core = gym_env.env.unwrapped
    return [definition, env, core, *layers(gym_env.env), core.spec and core.spec.entry_point]


def _code_of(roots: list[Any], spec: gym.envs.registration.EnvSpec | None) -> Digests:
    code = digests(roots)
    if code and spec and spec.id in gym.registry:
        arguments = json.dumps(
            gym.registry[spec.id].kwargs, skipkeys=True, default=lambda x: type(x).__name__
        )
        code[f"the registration of {spec.id}"] = digest(arguments)
    return code


def _check_info_keys(gym_env: GymEnv, info_keys: tuple[str, ...]) -> None:
    """Take random actions until each key has appeared in `info` with a number."""
    if not info_keys:
        return
    seen: set[str] = set()
    for _, _, step in gym_env.random_play(STEPS_TO_FIND_KEYS):
        seen |= set(map(str, step.info))
        for key in step.info.keys() & info_keys:
            as_number(f"info[{key!r}]", step.info[key])
        if seen.issuperset(info_keys):
            return
    raise unknown(f"key of info (in {STEPS_TO_FIND_KEYS:,} random steps)", min(set(info_keys) - seen), seen)
