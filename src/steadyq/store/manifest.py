"""`study.json`: a study's experiments, and the device and versions that trained them."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from steadyq.config.options import Criteria, SweepPoint
from steadyq.config.settings import COMPONENTS, Settings
from steadyq.envs.identity import Identity
from steadyq.envs.spaces import EnvSpec

FORMAT_VERSION = 2
LIBRARIES = ("steadyq", "jax", "jaxlib", "equinox", "gymnasium", "numpy")
TRAINING_CODE = ("agent/*.py", "envs/*.py", "nn/*.py", "training/*.py", "streams.py")
Layout = Literal["report", "paper"]


class Build(BaseModel):
    """An earlier set of versions, and the runs of an experiment that were trained with it."""

    versions: dict[str, str]
    finished: tuple[int, ...]
    begun: tuple[int, ...]  # unfinished runs with a checkpoint


class Experiment(BaseModel):
    """One method on one environment, with resolved settings. Each of its seeds is a run."""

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
    fingerprint: str | None = None  # a hash of what the user's own components compute
    method_code: dict[str, str] = {}  # digests of their source
    spec: EnvSpec
    identity: Identity | None = None
    exclusive: bool = False  # its environment can run only once on a machine
    episodes_per_step: float = 0  # in random play, for the estimate of memory
    slow_step: float | None = None  # the seconds of an environment's step, if they dominate training
    extended: bool = False  # whether `resume` has changed its steps
    earlier_builds: tuple[Build, ...] = ()
    ceiling: float | None
    score_range: tuple[float, float] | None = None  # the returns that count as 0 and 1 across environments
    init_from: str | None = None
    demonstrations_file: str | None = None

    # `plan` fills these in for training. They are not stored.
    task: Any = Field(None, exclude=True)
    initial_weights: Any = Field({}, exclude=True)
    demonstrations: Any = Field({}, exclude=True)  # as named arrays

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def resolved_settings(self) -> dict[str, Any]:
        """For the report, which shows where methods differ."""
        return self.settings.model_dump() | {"action_head": "branched" if self.spec.branched else "joint"}

    def given_settings(self) -> dict[str, Any]:
        """What `train` must be given to repeat it alone. The folder of `init_from` is not recorded."""
        given = {name: x for name, x in (self.explicit | self.own).items() if self.settings.uses(name)}
        steps = {"steps": self.settings.steps} if self.extended else {}
        return given | steps | ({"init_from": "EARLIER_DIR"} if self.init_from else {})

    @property
    def key(self) -> tuple[str, str]:
        return self.env, self.method

    @property
    def custom_components(self) -> dict[str, str]:
        """The stored names of the user's own components, by setting."""
        return {name: x for name, x in self.settings.model_dump(include={*COMPONENTS}).items() if ":" in x}

    @property
    def names(self) -> str:
        return self.recipe or self.method


@cache
def installed_versions() -> dict[str, str]:
    """Library versions, and a hash of the training code, which can change within one version number."""
    files = sorted(path for pattern in TRAINING_CODE for path in Path(__file__).parents[1].glob(pattern))
    digest = hashlib.sha256("".join(path.read_text("utf-8") for path in files).encode()).hexdigest()[:12]
    libraries = {name: version(name) for name in LIBRARIES}
    return {"python": platform.python_version(), **libraries, "training code": digest}


class Manifest(BaseModel):
    format_version: Literal[2] = 2
    versions: dict[str, str] = Field(default_factory=installed_versions)
    device: str
    layout: Layout = "report"
    partial: bool = False  # until every run has finished and is in the tables
    criteria: Criteria
    experiments: list[Experiment]
