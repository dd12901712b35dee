"""Tracing the user's own components before training, to find their mistakes and to notice later edits."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp

from steadyq.agent.build import build_agent
from steadyq.agent.exploration import ActingState
from steadyq.agent.replay import Transition
from steadyq.config.settings import COMPONENTS, Settings
from steadyq.envs.spaces import EnvSpec
from steadyq.errors import InputError, blame
from steadyq.source_code import edited
from steadyq.store.manifest import Experiment, installed_versions


def custom_components(settings: Settings) -> list[Any]:
    return [choice for name in COMPONENTS if not isinstance(choice := getattr(settings, name), str)]


def fingerprint(method: str, settings: Settings, spec: EnvSpec) -> str | None:
    """A digest of one traced step. It follows helpers and constants, and ignores comments and names."""
    if not custom_components(settings):
        return None

    def one_step() -> Any:
        agent, step = build_agent(settings, spec), jnp.int32(1)
        state, observations = agent.init(jnp.uint32(0), {}), spec.blank(settings.num_envs)
        q, _ = state.network.step(state.network.initial_memory(3), spec.blank(3))
        if q.shape != (3, *spec.q_shape):
            raise InputError(f"for 3 observations and {spec.actions} actions, Q has shape {q.shape}")
        has_rate = settings.dropout == "adaptive" or (settings.takes_rates and settings.dropout_rate)
        if has_rate and settings.network != "mlp" and not state.network.is_noisy:
            raise InputError("its network has no steadyq.Dense with a rate, so dropout would have no effect")
        if settings.weight_noise and not state.network.has_weight_noise:
            raise InputError("its network has no steadyq.Dense, so noisy would have no effect")
        acting = ActingState.init(state.network, settings.num_envs)
        actions, flags, _ = agent.act(state.actor, acting, observations, step)
        transitions = Transition(observations, actions, jnp.float32(flags), observations, flags, flags, flags)
        state = agent.update(agent.add(state, transitions, step), step, step + 1)
        return jax.tree.leaves((state, agent.metrics(state, jax.random.key(0))))

    with blame(method), jax.default_matmul_precision("highest"):
        program = jax.jit(one_step).trace().lower(lowering_platforms=("cpu",)).as_text()
    return f"{_tracer()} {hashlib.sha256(program.encode()).hexdigest()}"


def check_unchanged(stored: Experiment, now: Experiment) -> None:
    """Runs of two different methods must not be pooled as seeds of one."""
    before, after = (each.settings.model_dump(exclude={*COMPONENTS}) for each in (stored, now))
    changes = [f"{name} was {x} and is {after[name]}" for name, x in before.items() if x != after[name]]
    # The traced step includes steadyq's and JAX's code, so after an upgrade only the source can be compared.
    if not (stored.fingerprint or "").startswith(f"{_tracer()} "):
        changes += (f"{name} was edited" for name in edited(stored.method_code, now.method_code))
    elif not changes and now.fingerprint != stored.fingerprint:
        changes = ["its code computes something else"]
    if changes:
        raise InputError(
            f"{stored.method} has changed since the study began ({'; '.join(changes)}); "
            "restore it, or start a new study"
        )


def _tracer() -> str:
    return "/".join(installed_versions()[name] for name in ("training code", "jax", "equinox"))
