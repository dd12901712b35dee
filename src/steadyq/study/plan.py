"""From a request to checked arms. All bad input is refused here, before anything trains."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steadyq.agent.agent import start_agent
from steadyq.agent.policy import Policy
from steadyq.agent.replay import Transition
from steadyq.envs.sources import Source, blame, name_of, open_task
from steadyq.envs.spaces import Interface
from steadyq.errors import InputError
from steadyq.methods import DEFAULT_METHOD, parts, refuse_merged, refuse_unused, resolve
from steadyq.nn.weights import Weights, weights_of
from steadyq.settings import PIECES, Settings
from steadyq.store.manifest import Arm
from steadyq.training.loop import Job

MAX_SEEDS = 100_000
ARCHITECTURE = ("network", "hidden", "layer_norm", "normalize", "dueling", "members")
Seeds = int | str | Iterable[int]


class Planned(NamedTuple):
    arm: Arm
    job: Job


def plan(
    env: Source,
    methods: str | Sequence[str],
    seeds: Seeds,
    explicit: Mapping[str, Any],
    label: str | None = None,
    init_from: Policy | None = None,
) -> list[Planned]:
    default = DEFAULT_METHOD if init_from is None else init_from.origin.method
    methods = [methods] if isinstance(methods, str) else list(methods or [default])
    if not all(isinstance(method, str) for method in methods):
        raise InputError("methods are names, such as 'double+gaussian' or 'module:name'")
    inherited = {} if init_from is None else _inherited(init_from)
    resolved = {method: resolve(method, explicit, inherited) for method in methods}
    if len({parts(method) for method in methods}) < len(methods):
        raise InputError(f"the same method is named twice in {' '.join(methods)}")
    refuse_unused(explicit, resolved.values())
    refuse_merged(explicit, resolved)

    numbers, planned = seed_numbers(seeds), []
    task = open_task(env, max(resolved.values(), key=lambda each: each.is_tabular))  # a table asks the most
    for method, settings in resolved.items():
        _try_tracing(method, settings, task.interface)
        arm = Arm(
            env=label or name_of(env),
            source=env if isinstance(env, str) else None,
            compiled=task.is_compiled,
            method=method,
            seeds=numbers,
            settings=settings,
            interface=task.interface,
            ceiling=task.ceiling,
            init_from=None if init_from is None else repr(init_from),
        )
        weights = {} if init_from is None else _first_weights(init_from, settings, task.interface)
        planned.append(Planned(arm, Job(task, settings, weights)))
    return planned


def _try_tracing(method: str, settings: Settings, interface: Interface) -> None:
    """What can't be seen from the settings alone, such as a mistake in the user's own piece."""
    if settings.is_tabular and not interface.states:
        raise InputError(
            f"{method} needs a table of all states, but these observations are continuous or too many"
        )
    if not any(isinstance(getattr(settings, name), type) for name in PIECES):
        return

    def one_step() -> Any:
        seen, step = interface.blank(), jnp.int32(1)
        agent = start_agent(settings, interface, jnp.uint32(0), {})
        if (shape := agent.network(interface.blank(3)).shape) != (3, interface.actions):
            raise InputError(f"for 3 observations and {interface.actions} actions, Q has shape {shape}")
        if settings.dropout != "none" and settings.dropout_rate and not agent.network.is_noisy:
            raise InputError("its network has no steadyq.Dense with a rate, so dropout would have no effect")
        transition = Transition(
            seen, agent.act(settings, seen, step), jnp.float32(0), seen, step > 0, step > 0
        )
        return agent.observe(settings, transition, step).metrics(settings, jax.random.key(0))

    with blame(method):
        jax.eval_shape(one_step)


def _inherited(policy: Policy) -> dict[str, Any]:
    """What gives a policy's weights their meaning. A policy that already plays needs little exploring."""
    return {name: getattr(policy.settings, name) for name in (*ARCHITECTURE, "gamma")} | {
        "epsilon_start": 0.1
    }


def _first_weights(policy: Policy, settings: Settings, interface: Interface) -> Weights:
    policy.interface.refuse_misfit(interface, settings.is_tabular)
    for name in "learner", *ARCHITECTURE:
        if settings.model_dump()[name] != (own := policy.settings.model_dump()[name]):
            raise InputError(f"{name} cannot change: the policy to start from has {name}={own}")
    # Dropout layers start afresh, at the new run's rates.
    return {name: np.asarray(x) for name, x in weights_of(policy.network).items() if ".dropout." not in name}


def seed_numbers(seeds: Seeds) -> tuple[int, ...]:
    """A count stands for the seeds from 0. A list names them, as does a text such as "3,100-129"."""
    if isinstance(seeds, str):
        seeds = int(seeds) if seeds.isdecimal() else _listed(seeds)
    if isinstance(seeds, Integral):
        seeds = range(int(seeds))
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds={seeds!r}: must be a count or a list of seeds")
    numbers = list(islice(seeds, MAX_SEEDS + 1))
    if not 1 <= len(numbers) <= MAX_SEEDS:
        raise InputError(f"seeds: a method takes from 1 to {MAX_SEEDS:,} seeds")
    for number in numbers:
        if not (isinstance(number, Integral) and 0 <= number < 2**32):
            raise InputError(f"seed {number!r}: must be a whole number from 0 to {2**32 - 1}")
    if len(set(numbers)) < len(numbers):
        raise InputError("seeds: a seed is named twice, and would count as two")
    return tuple(map(int, numbers))


def _listed(text: str) -> Iterator[int]:
    for part in text.split(","):
        span = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise InputError(
                f"seeds={text!r}: must be a count, a range such as 100-129, or a list such as 1,5,9"
            )
        yield from range(int(span[1]), int(span[2] or span[1]) + 1)
