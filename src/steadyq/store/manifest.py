"""`study.json`: what a run folder's study is, and what it ran on."""

import platform
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from steadyq.envs.spaces import Interface
from steadyq.settings import Criteria, Settings, SweepPoint

FORMAT_VERSION = 1
LIBRARIES = ("steadyq", "jax", "jaxlib", "equinox", "gymnasium", "numpy")
Layout = Literal["report", "paper"]


class Arm(BaseModel):
    """One method on one environment. With each of its seeds it makes a run."""

    model_config = ConfigDict(frozen=True)

    env: str
    source: str | None  # how to make the environment; None if it was given as a Python object
    compiled: bool
    method: str  # its label
    recipe: str | None = None  # the names that make up the method, where the label is the user's
    seeds: tuple[int, ...]
    settings: Settings
    explicit: dict[str, JsonValue] = {}  # the settings that the user gave, which an added method gets too
    own: dict[str, JsonValue] = {}  # those given for this method alone
    sweep: SweepPoint | None = None
    fingerprint: str | None = None  # of what the user's own pieces compute
    interface: Interface
    ceiling: float | None
    score_range: tuple[float, float] | None = None  # the returns that count as 0 and 1 across environments
    init_from: str | None = None

    @property
    def names(self) -> str:
        return self.recipe or self.method


def installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    versions: dict[str, str] = Field(default_factory=installed_versions)
    device: str
    layout: Layout = "report"
    partial: bool = False  # until every run has finished and is in the tables
    criteria: Criteria
    arms: list[Arm]
