"""Atari games with the usual preprocessing and sticky actions (Machado et al. 2018)."""

from typing import Any

import gymnasium as gym
import numpy as np

from steadyq.errors import needs_extra

NO_OPS = 30  # at most, at the start of a game that would otherwise be deterministic


def find_atari(env_id: str) -> dict[str, Any] | None:
    """The arguments that define this game as it is played here, or None if the id is no Atari game."""
    if env_id.startswith("ALE/") or "NoFrameskip" in env_id:
        with needs_extra("atari"):
            import ale_py  # noqa: F401 (it registers the games)
    spec = gym.registry.get(env_id)
    if spec is None or spec.entry_point != "ale_py.env:AtariEnv":
        return None
    no_ops = 0 if spec.kwargs.get("repeat_action_probability") else NO_OPS
    return spec.kwargs | {"frameskip": 4, "noop_max": no_ops}


def make_atari(env_id: str, **changes: Any) -> gym.Env:
    """Four grey frames of 84 × 84. An episode is a whole game, and its rewards are the game's score."""
    arguments = (find_atari(env_id) or {}) | changes
    no_ops = arguments.pop("noop_max")
    with needs_extra("atari"):
        import cv2
        from ale_py import ALEInterface, LoggerMode
    ALEInterface.setLoggerMode(LoggerMode.Error)
    if arguments.get("obs_type") == "ram":
        return gym.make(env_id, disable_env_checker=True, **arguments)

    cv2.setNumThreads(0)
    # The wrapper skips frames, and reads the screen itself for the two that it keeps.
    skip = arguments.pop("frameskip")
    arguments |= {"frameskip": 1, "obs_type": "ram"}
    game = gym.make(env_id, disable_env_checker=True, **arguments)
    game.observation_space = gym.spaces.Box(
        0, 255, (*game.get_wrapper_attr("ale").getScreenDims(), 3), np.uint8
    )
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(game, no_ops, skip), 4)
