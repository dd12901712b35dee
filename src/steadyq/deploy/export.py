"""Export a policy as an ONNX file that needs neither Python nor steadyq."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from steadyq.agent.policy import Policy
from steadyq.envs.actions import env_actions
from steadyq.envs.reading import Reader, legal_actions
from steadyq.envs.spaces import EnvSpec, Observation, Part
from steadyq.errors import InputError, needs_extra, shortened
from steadyq.nn.heads import masked
from steadyq.nn.memory import Memory
from steadyq.printing import plain_console
from steadyq.store.folder import new_file
from steadyq.store.results import Trained, policy_of

MASK, STATE, NEXT_STATE = "action_mask", "state", "next_state"
NOT_EXPORTABLE = "the network cannot be exported"
CHECKED_BATCHES, CHECKED_STEPS = (1, 2, 32), 4
TOLERANCE = 1e-3  # of the largest Q-value


def export(
    trained: Trained,
    method: str | None = None,
    *,
    seed: int | None = None,
    trained_on: str | None = None,
    out: str | os.PathLike[str] = "policy.onnx",
    quiet: bool = False,
) -> Path:
    """Write a graph from a batch of raw observations, and masks if training had them, to actions and Q.

    The graph is checked against `predict` before it is written. Like `predict`, it fails on invalid input.
    """
    with needs_extra("onnx"):
        from steadyq.deploy.onnx import Input, to_onnx

    path, policy = new_file(out), policy_of(trained, method, seed, trained_on)
    spec = policy.spec
    last_choices = [
        start + count - 1 for start, count in zip(spec.action.starts, spec.action.counts, strict=False)
    ]
    if max(map(abs, [*spec.action.starts, *last_choices]), default=0) >= 2**31:
        raise InputError("the graph's action is an int32, which cannot hold this environment's actions")
    inputs = {part.name: Input(part.shape, part.dtype, _offsets(part)) for part in spec.parts}
    if spec.masked:
        inputs[MASK] = Input(spec.q_shape, "bool")
    if policy.has_memory:
        inputs[STATE] = Input((_state_size(policy),), "float32")
    outputs = ["action", "q_values", *[NEXT_STATE] * policy.has_memory]

    def decide(*arrays: Array) -> list[Array]:
        parts, others = arrays[: len(spec.parts)], dict(zip(inputs, arrays, strict=True))
        beside = others[MASK] & spec.blank(1).mask if spec.masked else None
        observation = Observation(parts, legal_actions(spec, parts, beside, arrays[0].shape[:1]))
        memory = _unpacked(policy, others[STATE]) if policy.has_memory else None
        actions, q, memory = policy.q_function.greedy_step(memory, observation)
        own = env_actions(spec, actions)
        results = [own.astype(np.int32 if own.dtype.kind == "i" else np.float32), masked(q, observation.mask)]
        return [*results, *([_packed(memory)] if memory else []), _faults(policy, observation)]

    described = list(_described(spec, inputs))
    graph = to_onnx(decide, inputs, outputs, _metadata(policy) | {"inputs": "\n".join(described)})
    _check_agreement(graph, policy)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(graph)
    lines = [*(f"input {x}" for x in described), f"outputs {', '.join(outputs[:-1])} and {outputs[-1]}"]
    plain_console(quiet).print(f"Wrote {out}: {policy!r}", *lines, sep="\n  ")
    return Path(out).expanduser()


def _described(spec: EnvSpec, inputs: Mapping[str, Any]) -> Iterator[str]:
    meanings = {STATE: f", zeros at the start of an episode and then the last {NEXT_STATE}"}
    if len(spec.action.counts) > 1:
        meanings[MASK] = (
            ", a row of flags for each entry" if spec.branched else ", a flag for each combination"
        )
    for name, each in inputs.items():
        axes = ", ".join(map(str, ["batch", *each.shape]))
        yield f"{name}: {each.given_dtype} [{axes}]{meanings.get(name, '')}"


def _metadata(policy: Policy) -> dict[str, str]:
    """The file may be handed on, so it has no env_kwargs, which can hold paths and passwords."""
    origin, score = policy.origin, policy.score
    return {
        "environment": origin.env,
        "method": origin.method,
        "seed": str(origin.seed),
        "score": f"{score.mean:.6g}",
        "score_standard_error": f"{score.standard_error:.2g}",
        "score_episodes": str(score.episodes),
        "steadyq": version("steadyq"),
    }


def _offsets(part: Part) -> np.ndarray | None:
    return np.reshape(part.offsets, part.shape) if part.offsets else None


def _packed(memory: Memory) -> Array:
    """The graph's state is one row of floats for each episode."""
    leaves = jax.tree.leaves(memory)
    return jnp.concatenate(
        [jnp.float32(x).reshape(x.shape[0], math.prod(x.shape[1:])) for x in leaves], axis=1
    )


def _unpacked(policy: Policy, state: Array) -> Memory:
    blanks, layout = jax.tree.flatten(policy.network.initial_memory(1))
    ends = np.cumsum([x.size for x in blanks]).tolist()
    leaves = (
        state[:, end - x.size : end].reshape(state.shape[0], *x.shape[1:]).astype(x.dtype)
        for end, x in zip(ends, blanks, strict=True)
    )
    return jax.tree.unflatten(layout, leaves)


def _state_size(policy: Policy) -> int:
    return sum(x.size for x in jax.tree.leaves(policy.network.initial_memory(1)))


def _faults(policy: Policy, observations: Observation) -> Array:
    """The number of entries in the input that `predict` would refuse."""
    spec, found = policy.spec, [jnp.zeros(1, bool)]
    for index, (part, x) in enumerate(zip(spec.parts, observations.parts, strict=True)):
        x = x.astype(jnp.float32)
        found.append(~(jnp.abs(x) < jnp.inf))
        if part.counts or policy.settings.is_tabular:
            low, high = (bound.astype(np.float32)[None] for bound in Reader(part).bounds)
            found += x < low, x >= high, x > jnp.floor(x)
        if index in spec.mask_parts:
            found.append(jnp.abs(x * x - x) > 0)
    if observations.mask is not None:
        found.append(observations.mask.astype(jnp.float32).sum(-1) < 1)
    return sum((flags.astype(jnp.float32).sum() for flags in found), jnp.float32(0))


def _check_agreement(graph: bytes, policy: Policy) -> None:
    with needs_extra("onnx"):
        import onnxruntime

    options, rng = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.log_severity_level = 4  # errors are raised, so they need not be logged too
    start = cache(lambda: onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"]))
    spec = policy.spec
    for size in CHECKED_BATCHES:
        episode, last_action = policy.episode(), None
        state = {STATE: np.zeros((size, _state_size(policy)), np.float32)} if policy.has_memory else {}
        for _ in range(CHECKED_STEPS if state else 1):
            feed = _random_input(policy, size, rng)
            mask = feed.get(MASK)
            mask = mask if mask is None or spec.branched else mask.reshape(size, *spec.action.counts)
            expected = episode.q_values(_nested(policy, feed), mask, last_action=last_action)
            try:
                last_action, q, *next_state = start().run(None, feed | state)
            except Exception as error:
                raise InputError(f"{NOT_EXPORTABLE}: its graph fails with {shortened(error)}") from None
            tolerance = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            agrees = q.shape == expected.shape and np.allclose(q, expected, 0, tolerance, equal_nan=True)
            if not (agrees and np.array_equal(last_action, env_actions(spec, q.argmax(-1)))):
                raise InputError(f"{NOT_EXPORTABLE}: its graph gives other values than predict does")
            state = dict(zip(state, next_state, strict=True))


def _random_input(policy: Policy, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Random observations. Continuous features follow the normalizer's statistics, if there is one."""
    spec, feed = policy.spec, dict[str, np.ndarray]()
    normalizer, last = getattr(policy.network, "normalizer", None), 0
    for index, part in enumerate(spec.parts):
        shape = size, *part.shape
        is_continuous = not part.counts and not (part.is_image and policy.settings.convolutions != "none")
        last += policy.settings.window * part.features * is_continuous  # the newest observation comes last
        if index in spec.mask_parts:
            x = np.ones(shape)
        elif part.counts or policy.settings.is_tabular:
            x = rng.integers(*Reader(part).bounds, shape)
        elif np.dtype(part.dtype).kind != "f" or not is_continuous:
            x = rng.random(shape) * min(part.pixel_max or 2, 127)
        elif normalizer:
            columns = slice(last - part.features, last)
            mean, sd = np.asarray(normalizer.mean)[0, columns], np.asarray(normalizer.sd)[0, columns]
            x = rng.normal(mean, sd, (size, part.features)).reshape(shape)
        else:
            x = rng.normal(0, 3, shape)
        x, offsets = x.astype(part.dtype), _offsets(part)
        feed[part.name] = x if offsets is None else x.astype(offsets.dtype) + offsets
    if spec.masked:
        feed[MASK] = (draws := rng.random((size, *spec.q_shape)) * spec.blank(1).mask) >= 0.5 * draws.max(
            -1, keepdims=True
        )
    return feed


def _nested(policy: Policy, feed: Mapping[str, np.ndarray]) -> Any:
    """Nest the graph's flat inputs as in the observation space."""
    whole: dict[Any, Any] = {}
    for part in policy.spec.parts:
        level = whole
        for key in part.path[:-1]:
            level = level.setdefault(key, {})
        level[part.path[-1]] = feed[part.name]
    return whole["observation"]
