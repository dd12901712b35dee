"""From what a user names or passes as an environment to something that can train."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from steadyq.envs.adapters import Gymnax, to_gymnasium
from steadyq.envs.atari import find_atari, make_atari
from steadyq.envs.base import JaxEnv, look, move
from steadyq.envs.catalogue import MINATAR, OWN, TWINS
from steadyq.envs.exact import Model, optimal_values
from steadyq.envs.host import HostEnv, info_number, seeded_globals
from steadyq.envs.published import published_model
from steadyq.envs.spaces import Interface
from steadyq.envs.table import Table
from steadyq.errors import InputError, describe, unknown, with_traceback_of
from steadyq.imports import import_from_user
from steadyq.settings import Settings

Source = str | JaxEnv | Callable[..., Any]
Maker = Callable[[], Any]  # of a `gymnasium.Env` or a `JaxEnv`; it can be sent to another process
STEPS_TO_FIND_KEYS = 2_000


class Task(NamedTuple):
    """An environment to train on and one to evaluate on: each a `JaxEnv`, or each a `Maker`."""

    interface: Interface
    training: Any
    evaluation: Any
    model: Model | None  # of the one to evaluate on, where it is known exactly
    ceiling: float | None = None

    @classmethod
    def compiled(cls, training: JaxEnv, evaluation: JaxEnv | None = None) -> "Task":
        evaluation = evaluation or training
        return cls(training.interface(), training, evaluation, evaluation.model(), evaluation.ceiling())

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.training, JaxEnv)

    def optimal_values(self, settings: Settings) -> np.ndarray | None:
        return (
            optimal_values(self.model, settings.gamma)
            if self.model and settings.bias and not settings.clip_rewards
            else None
        )


def name_of(source: Source) -> str:
    named = source.func if isinstance(source, partial) else source
    name = source if isinstance(source, str) else getattr(named, "__name__", type(named).__name__)
    return "custom" if name == "<lambda>" else name


def game_of(source: Source) -> tuple[str | None, dict[str, Any]]:
    """Whether it is a game of MinAtar or Atari, and the arguments that define the task as it is played."""
    name = source.rpartition(":")[2] if isinstance(source, str) else ""
    if name in MINATAR:
        parameters = inspect.signature(MINATAR[name].maker()).parameters
        return "minatar", {name: parameter.default for name, parameter in parameters.items()}
    arguments = find_atari(name)
    return ("atari", arguments) if arguments else (None, {})


def open_task(source: Source, settings: Settings) -> Task:
    """Make the environment once, so that whatever is wrong with it shows before training starts."""
    variants = [settings.env_kwargs]
    if settings.eval_env_kwargs:
        variants.append(settings.env_kwargs | settings.eval_env_kwargs)
    with blame(name_of(source)), seeded_globals(0):
        tasks = [_open(source, kwargs, settings) for kwargs in variants]
        if tasks[0].is_compiled != tasks[-1].is_compiled:
            return open_task(source, settings.model_copy(update={"env_backend": "gymnasium"}))
        tasks[0].interface.refuse_misfit(tasks[-1].interface, settings.is_tabular)
    return tasks[-1]._replace(interface=tasks[0].interface, training=tasks[0].training)


def open_host(maker: Maker) -> HostEnv:
    env = maker()
    return HostEnv(to_gymnasium(env) if isinstance(env, JaxEnv) else env)


def maker_of(source: Source, kwargs: Mapping[str, Any], filming: bool = False) -> Maker:
    if isinstance(source, gym.Env):
        raise InputError("each run needs an environment of its own: pass a function that makes one")
    if isinstance(source, JaxEnv):
        if kwargs:
            raise InputError("env_kwargs need an id or a function, not an environment that is already made")
        return lambda: source
    function = _find(source) if isinstance(source, str) else source
    accepted = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    for name in [] if takes_any else sorted(kwargs.keys() - accepted.keys()):
        raise unknown("argument", name, accepted)
    if filming and (takes_any or "render_mode" in accepted):
        kwargs = {**kwargs, "render_mode": "rgb_array"}
    return partial(function, **kwargs)


@contextmanager
def blame(name: str) -> Iterator[None]:
    """An environment that fails as it is made is bad input. The error says where in the user's code."""
    try:
        yield
    except Exception as error:
        raise with_traceback_of(error, InputError(f"{name}: {describe(error)}")) from error


def _open(source: Source, kwargs: Mapping[str, Any], settings: Settings) -> Task:
    may_compile = settings.env_backend == "auto" and not settings.info_keys
    if may_compile and isinstance(source, str) and source in TWINS and not kwargs:
        return Task.compiled(TWINS[source].maker()())
    maker = maker_of(source, kwargs)
    env = maker()
    if not isinstance(env, JaxEnv | gym.Env):
        raise InputError(f"expected a gymnasium.Env or a steadyq.JaxEnv, but got a {type(env).__name__}")
    if may_compile and isinstance(env, JaxEnv):
        jax.eval_shape(_try_compiling, env)
        return Task.compiled(env)

    with closing(open_host(lambda: env)) as host:
        _try_out(host, settings.info_keys)
        if isinstance(env, JaxEnv):
            discrete = isinstance(env.observation_space, gym.spaces.Discrete)
            return Task(host.interface, maker, maker, env.model() if discrete else None, env.ceiling())
        model, core = published_model(host), host.env.unwrapped
    if not isinstance(source, str):
        with closing(maker()) as second:
            if second.unwrapped is core:
                raise InputError(
                    "the function returns the same environment each time; it must make a new one"
                )
    if core.spec and core.spec.id in gym.registry:  # a function may call `gym.make` on an id of its own
        maker = partial(_make_registered, _portable_spec(core.spec.id), maker)
    if may_compile and model is not None and type(core).__module__.startswith("gymnasium.envs.toy_text"):
        starts, limit = core.get_wrapper_attr("initial_state_distrib"), host.max_episode_steps
        return Task.compiled(Table(table=model, start_probability=starts, max_episode_steps=limit))
    return Task(host.interface, maker, maker, model)


def _try_compiling(env: JaxEnv) -> None:
    if not isinstance(env.max_episode_steps, int | None):
        raise InputError("max_episode_steps must be declared with equinox.field(static=True)")
    interface, key = env.interface(), jax.random.key(0)
    state = jax.lax.fori_loop(
        0, 1, lambda action, state: move(env, interface, state, action, key)[0], env.reset(key)
    )
    look(env, interface, state)


def _try_out(host: HostEnv, info_keys: tuple[str, ...]) -> None:
    """Take a step, and more until each of the keys has shown up."""
    seen: set[str] = set()
    for _, _, step in host.random_play(STEPS_TO_FIND_KEYS):
        seen |= set(map(str, step.info))
        for key in step.info.keys() & info_keys:
            info_number(key, step.info[key])
        if seen.issuperset(info_keys):
            return
    raise unknown(f"key of info (in {STEPS_TO_FIND_KEYS:,} random steps)", min(set(info_keys) - seen), seen)


def _find(text: str) -> Callable[..., Any]:
    """An id, `module:Id`, `module:function` or `gymnax/Name`."""
    module_name, _, name = text.rpartition(":")
    module = import_from_user(module_name) if module_name else None
    if entry := (OWN | MINATAR).get(name):
        return entry.maker()
    if find_atari(name):
        return partial(make_atari, name)
    if name.startswith("gymnax/"):
        return partial(Gymnax, name.removeprefix("gymnax/"))
    if name in gym.registry:
        return partial(gym.make, _portable_spec(name), disable_env_checker=True)
    if callable(function := getattr(module, name, None)):
        return function
    raise unknown("environment", name, [*gym.registry, *MINATAR])


def _portable_spec(env_id: str) -> EnvSpec:
    """Workers have a registry of their own, and no notebook to import from."""
    spec = gym.registry[env_id]
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        creator = load_env_creator(creator)
    return dataclasses.replace(spec, entry_point=creator)


def _make_registered(spec: EnvSpec, maker: Maker) -> gym.Env:
    gym.registry.setdefault(spec.id, spec)
    return maker()
