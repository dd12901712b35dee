"""From a request to checked arms. All bad input is refused here, before anything trains."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from steadyq.agent.policy import Policy
from steadyq.envs.sources import Source, Task, game_of, name_of, open_task
from steadyq.envs.spaces import Interface
from steadyq.errors import InputError
from steadyq.methods import DEFAULT_FOR_PIXELS, DEFAULT_METHOD, parts, refuse_merged, refuse_unused, resolve
from steadyq.nn.weights import Weights, weights_of
from steadyq.pixels import pixel_defaults
from steadyq.settings import Settings
from steadyq.store.manifest import Arm
from steadyq.study.own_pieces import fingerprint
from steadyq.study.seeds import Seeds, seed_numbers
from steadyq.training.loop import Job

ARCHITECTURE = (
    "network",
    "convolutions",
    "pooling",
    "hidden",
    "layer_norm",
    "normalize",
    "dueling",
    "members",
)
TASK_SETTINGS = {"env_kwargs", "eval_env_kwargs", "env_backend", "info_keys", "learner"}


class Planned(NamedTuple):
    arm: Arm
    job: Job


class Start(NamedTuple):
    """A policy to train further."""

    description: str
    method: str
    settings: Settings
    interface: Interface
    weights: Weights

    @classmethod
    def of(cls, policy: Policy) -> "Start":
        # Dropout layers start afresh, at the new run's rates.
        weights = {
            name: np.asarray(x) for name, x in weights_of(policy.network).items() if ".dropout." not in name
        }
        return cls(repr(policy), policy.origin.recipe, policy.settings, policy.interface, weights)

    @property
    def inherited(self) -> dict[str, Any]:
        """What gives the weights their meaning. A policy that already plays needs little exploring."""
        kept = {name: getattr(self.settings, name) for name in (*ARCHITECTURE, "gamma", "clip_rewards")}
        return kept | {"epsilon_start": 0.1}

    def refuse_misfit(self, settings: Settings, interface: Interface) -> None:
        self.interface.refuse_misfit(interface, settings.is_tabular)
        for name in "learner", *ARCHITECTURE:
            if settings.model_dump()[name] != (own := self.settings.model_dump()[name]):
                raise InputError(f"{name} cannot change: the policy to start from has {name}={own}")


class Planner:
    """Makes the arms of one environment."""

    def __init__(self, env: Source, label: str | None, explicit: Mapping[str, Any], start: Start | None):
        self.env, self.label, self.explicit, self.start = env, label or name_of(env), explicit, start
        self._tasks: dict[str, Task] = {}

    def resolve(self, method: str, own: Mapping[str, Any] = {}, pieces: Mapping[str, Any] = {}) -> Settings:
        """`own` are settings for this method alone. `pieces` stand in for those that were stored by name."""
        explicit = {name: pieces.get(name, value) for name, value in {**self.explicit, **own}.items()}
        return resolve(method, explicit, self.start and self.start.inherited, self._task_defaults)

    def arm(self, method: str, settings: Settings, seeds: tuple[int, ...], **details: Any) -> Planned:
        """`details` are further fields of the arm."""
        task = self._task(settings)
        if settings.is_tabular and not task.interface.states:
            raise InputError(
                f"{method} needs a table of all states, but these observations are continuous or too many"
            )
        if settings.convolutions != "none" and not task.interface.images:
            raise InputError(f"convolutions need images, and {self.label} shows none")
        if settings.buffer_size <= settings.n_step + (frames := task.interface.parts[0].frames):
            raise InputError(f"buffer_size={settings.buffer_size} is too small for stacks of {frames} frames")
        if self.start:
            self.start.refuse_misfit(settings, task.interface)
        arm = Arm(
            env=self.label,
            source=self.env if isinstance(self.env, str) else None,
            compiled=task.is_compiled,
            method=method,
            seeds=seeds,
            settings=settings,
            explicit=Settings.as_stored(self.explicit),
            fingerprint=fingerprint(method, settings, task.interface),
            interface=task.interface,
            ceiling=task.ceiling,
            init_from=self.start and self.start.description,
            **details,
        )
        return Planned(arm, Job(task, settings, self.start.weights if self.start else {}))

    def default_method(self) -> str:
        if self.start:
            return self.start.method
        return DEFAULT_FOR_PIXELS if "convolutions" in self._task_defaults(self.explicit) else DEFAULT_METHOD

    def _task_defaults(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        given = Settings.as_stored({name: chosen[name] for name in chosen.keys() & {*TASK_SETTINGS, "steps"}})
        settings, (game, arguments) = Settings.model_construct(**given), game_of(self.env)
        settings = settings.model_copy(
            update={"env_kwargs": arguments | settings.env_kwargs, "info_keys": tuple(settings.info_keys)}
        )
        interface = self._task(settings).interface
        flattens = (
            settings.is_tabular
            or chosen.get("network", "mlp") != "mlp"
            or chosen.get("convolutions") == "none"
        )
        pixels = {} if flattens else pixel_defaults(interface, game, given.get("steps"))
        return pixels | {"env_kwargs": settings.env_kwargs}

    def _task(self, settings: Settings) -> Task:
        key = settings.model_dump_json(include=TASK_SETTINGS)
        if key not in self._tasks:
            self._tasks[key] = open_task(self.env, settings)
        return self._tasks[key]


def plan(
    env: Source,
    methods: str | Sequence[str],
    seeds: Seeds,
    explicit: Mapping[str, Any],
    start: Start | None = None,
) -> list[Planned]:
    planner = Planner(env, None, explicit, start)
    names = method_names(methods) or [planner.default_method()]
    resolved = {method: planner.resolve(method) for method in names}
    refuse_unused(explicit, resolved.values())
    refuse_merged(explicit, resolved)
    numbers = seed_numbers(seeds)
    return [planner.arm(method, settings, numbers) for method, settings in resolved.items()]


def method_names(methods: str | Sequence[str]) -> list[str]:
    names = [methods] if isinstance(methods, str) else list(methods or [])
    if not all(isinstance(name, str) for name in names):
        raise InputError("methods are names, such as 'double+gaussian' or 'module:name'")
    if len({parts(name) for name in names}) < len(names):
        raise InputError(f"the same method is named twice in {' '.join(names)}")
    return names
