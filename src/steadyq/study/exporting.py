"""A policy as an ONNX file that needs neither Python nor steadyq."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steadyq.agent.actions import legal_only
from steadyq.envs.spaces import Observation, Part
from steadyq.errors import needs_extra
from steadyq.store.folder import new_file
from steadyq.study.results import Trained, policy_of


def export(
    trained: Trained,
    method: str | None = None,
    *,
    seed: int | None = None,
    trained_on: str | None = None,
    out: str | os.PathLike[str] = "policy.onnx",
    quiet: bool = False,
) -> Path:
    """Write a graph from a batch of raw observations, and masks if training had them, to actions and Q."""
    with needs_extra("onnx"):
        from steadyq.store.onnx import to_onnx

    policy = policy_of(trained, method, seed, trained_on)
    interface, path = policy.interface, new_file(out)
    example = interface.blank()
    inputs = {part.name: array for part, array in zip(interface.parts, example.parts, strict=True)}
    if interface.masked:
        inputs["action_mask"] = example.mask

    def decide(*arrays: Array) -> tuple[Array, Array]:
        observation = Observation(arrays[: len(interface.parts)], arrays[-1] if interface.masked else None)
        q = legal_only(policy.network(observation), observation.mask)
        return _own_actions(q.argmax(-1), interface.action), q

    path.write_bytes(to_onnx(decide, inputs, ["action", "q_values"]))
    if not quiet:
        print(f"Wrote {path}: {policy!r}")
        for name, array in inputs.items():
            print(f"  input {name}: {array.dtype} [{', '.join(map(str, ['batch', *array.shape]))}]")
        print("  outputs action and q_values")
    return path


def _own_actions(numbers: Array, action: Part) -> Array:
    """`Interface.action_table` as arithmetic."""
    counts = np.array([action.counts], np.int32)
    strides = (counts.prod() // counts.cumprod(1)).astype(np.int32)
    digits = lax.rem(lax.div(jnp.int32(numbers)[:, None], strides), counts)
    return (digits + np.array([action.starts], np.int32)).reshape(numbers.shape + action.shape)
