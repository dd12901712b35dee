"""The description of a study: a `Request` for each method on each environment.

`train`, `run`, `tune` and `resume` all build these, and `plan` turns them into experiments.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from steadyq.config.methods import parts
from steadyq.config.options import SweepPoint
from steadyq.config.settings import IMITATION_SOURCES, Settings, TaskSettings
from steadyq.envs.sources import UNNAMED, Source, name_of
from steadyq.envs.spaces import EnvSpec
from steadyq.envs.tasks import Task, open_task
from steadyq.errors import InputError
from steadyq.planning.demonstrations import Arrays, gather, source_key
from steadyq.planning.initial_policy import InitialPolicy
from steadyq.store.manifest import Experiment
from steadyq.store.records import Records

Envs = Source | Mapping[str, Source] | None  # as they are given again, to resume


@dataclass(eq=False)
class Environment:
    """What the methods on one environment share."""

    source: Source
    label: str
    settings: Mapping[str, Any]  # those that the user gave
    initial_policy: InitialPolicy | None = None
    score_range: tuple[float, float] | None = None
    stored: Sequence[Experiment] = ()  # its experiments, if the study has already begun
    components: Mapping[str, Any] = field(default_factory=dict)  # objects for those that were stored by name
    _gathered: dict[str, Arrays] = field(default_factory=dict)  # demonstrations, by their source
    _tasks: dict[str, Task] = field(default_factory=dict)

    def task(self, settings: TaskSettings) -> Task:
        """Opening a task plays in it, so each is opened only once."""
        key = settings.model_dump_json(include={*TaskSettings.model_fields})
        if key not in self._tasks:
            self._tasks[key] = open_task(self.source, settings)
        return self._tasks[key]

    def demonstrations(
        self, settings: Settings, task: Task, spec: EnvSpec, stored: Experiment | None
    ) -> Arrays:
        """A teacher plays once, and a log is read once, for all the methods and seeds."""
        if not (key := source_key(settings, spec)):
            return {}
        shared = (x for x in self.stored if x.own.keys().isdisjoint(IMITATION_SOURCES))
        earlier = stored or next((x for x in shared if source_key(x.settings, x.spec) == key), None)
        if earlier and earlier.demonstrations_file:
            return self._gathered[earlier.demonstrations_file]
        key += str([id(x) for name in IMITATION_SOURCES if not isinstance(x := getattr(settings, name), str)])
        if key not in self._gathered:
            self._gathered[key] = gather(settings, task, spec)
        return self._gathered[key]

    def reuse_demonstrations(self, records: Records) -> None:
        """A study goes on with those that it stored, even if the teacher or the log has changed since."""
        for name in {x.demonstrations_file for x in self.stored if x.demonstrations_file}:
            self._gathered[name] = records.read_arrays(name)


class Request(NamedTuple):
    env: Environment
    seeds: tuple[int, ...]
    method: str | None = None  # names joined by +; None asks for the default
    label: str | None = None  # in place of those names
    settings: Mapping[str, Any] = {}  # for this method alone
    swept: Mapping[str, Any] = {}  # the same, but left out if they would have no effect
    sweep: SweepPoint | None = None  # the labels before sweeping, and any swept arguments of the environment
    given: Mapping[str, str] = {}  # the settings that some method must use, with their places in a study file
    key: str = ""  # its own place there
    stored: Experiment | None = None  # if it has already begun

    @classmethod
    def to_resume(cls, env: Environment, stored: Experiment) -> Request:
        return cls(env, stored.seeds, stored.names, settings=stored.own, stored=stored)


def compare(
    source: Source,
    methods: str | Sequence[str],
    seeds: tuple[int, ...],
    settings: Mapping[str, Any],
    initial_policy: InitialPolicy | None = None,
) -> list[Request]:
    """The study that `train` runs: some methods on one environment, with the same settings."""
    inherited = initial_policy.task_settings(source) if initial_policy else {}
    env = Environment(source, name_of(source), {**inherited, **settings}, initial_policy)
    request = Request(env, seeds, given=dict.fromkeys(settings, ""))
    return [request._replace(method=name) for name in method_names(methods)] or [request]


def method_names(methods: str | Sequence[str]) -> list[str]:
    names = [methods] if isinstance(methods, str) else list(methods or [])
    if not all(isinstance(name, str) for name in names):
        raise InputError("methods are names, such as 'double+gaussian' or 'module:name'")
    if len({parts(name) for name in names}) < len(names):
        raise InputError(f"the same method is named twice in {' '.join(names)}")
    return names


def resumed_source(label: str, stored: str | None, given: Source | None, labelled: bool = False) -> Source:
    """The environment to resume on: the stored id, or the object that the user has given again."""
    if given is None:
        if stored is None:
            raise InputError(
                f"{label} was a Python object; give it again, as in steadyq.resume(DIR, env) "
                "or --env module:function"
            )
        return stored
    names = {name_of(given).rpartition(":")[2], (stored or label).rpartition(":")[2]}
    if len(names) > 1 and (stored or not (labelled or UNNAMED in names)):  # a lambda has no name to compare
        raise InputError(f"the study trained on {label}, not on {name_of(given)}")
    return given
