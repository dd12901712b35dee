"""`study.json`: what a run folder's study is, and what it ran on."""

import platform
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from steadyq.envs.spaces import Interface
from steadyq.settings import Criteria, Settings

LIBRARIES = ("steadyq", "jax", "jaxlib", "equinox", "gymnasium", "numpy")


class Arm(BaseModel):
    """One method on one environment. With each of its seeds it makes a run."""

    model_config = ConfigDict(frozen=True)

    env: str
    source: str | None  # how to make the environment; None if it was given as a Python object
    compiled: bool
    method: str
    seeds: tuple[int, ...]
    settings: Settings
    interface: Interface
    ceiling: float | None
    init_from: str | None = None


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    versions: dict[str, str] = Field(default_factory=_versions)
    device: str
    layout: Literal["report", "paper"] = "report"
    criteria: Criteria
    arms: list[Arm]
