"""From requests to experiments. Settings are resolved only here, and bad input is refused here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from steadyq.config.combinations import needing_joint_head
from steadyq.config.methods import DEFAULT_METHOD, SettingLayers, with_imports
from steadyq.config.options import MAX_ENVS, MAX_METHODS, labelled
from steadyq.config.settings import IMITATION_SOURCES, NEEDS, EvaluationSettings, Settings
from steadyq.envs.probing import Sharing
from steadyq.envs.sources import changed_kwargs, game_of
from steadyq.envs.spaces import MAX_FEATURES, EnvSpec
from steadyq.envs.tasks import SHORT_EPISODE, Task
from steadyq.errors import InputError, located
from steadyq.planning.demonstrations import as_transitions
from steadyq.planning.fingerprint import check_unchanged, custom_components, fingerprint
from steadyq.planning.pixels import pixel_defaults
from steadyq.planning.study import Environment, Request
from steadyq.source_code import digests
from steadyq.store.manifest import Experiment

MAX_EXPERIMENTS, MAX_RUNS = 2_000, 1_000_000
EPISODES_OF_A_COPY, GYMNASIUM_COPIES = 12, 8
GAME_EPISODE = 2_500  # steps of a long episode of MinAtar or Atari
SLOW_SECONDS = 1e-3  # of an environment's step
AGENT_SECONDS = {"none": 5e-4, "minatar": 5e-3, "compact": 2e-2, "nature": 1e-1}  # roughly, of an update


def plan(requests: Iterable[Request]) -> list[Experiment]:
    """The experiments of a study, ready to be stored and sent to an executor."""
    by_env: dict[Environment, list[Experiment]] = defaultdict(list)
    applied_to: dict[tuple[str, str], list[Experiment]] = defaultdict(list)  # by given setting and its place
    for request in requests:
        method = request.method or default_method(request.env)
        with located(request.key):
            experiment, others = _experiment(request, method), by_env[request.env]
        # Points of a sweep become equal when the settings without effect are left out.
        if not (request.swept and any(_is_same_point(experiment, other) for other in others)):
            others.append(experiment)
        for setting, key in request.given.items():
            applied_to[setting, key].append(experiment)
        if len(others) > MAX_METHODS or sum(map(len, by_env.values())) > MAX_EXPERIMENTS:
            raise InputError(
                f"a study takes up to {MAX_METHODS} methods an environment, and {MAX_EXPERIMENTS:,} in all"
            )

    for (setting, key), resolved in sorted(applied_to.items()):
        with located(key):
            check_used(setting, [experiment.settings for experiment in resolved])
            if setting == "action_bins" and not any(experiment.spec.action.bounds for experiment in resolved):
                raise InputError("action_bins would have no effect: the actions are not continuous")
    for env, experiments in by_env.items():
        check_distinct(env.settings, list({x.key: x for x in [*env.stored, *experiments]}.values()))
    experiments = [experiment for each in by_env.values() for experiment in each]
    if len({experiment.key for experiment in experiments}) < len(experiments):
        raise InputError("a label is the same as one that a sweep makes; change it")
    if len(by_env) > MAX_ENVS or sum(len(experiment.seeds) for experiment in experiments) > MAX_RUNS:
        raise InputError(f"a study takes up to {MAX_ENVS} environments and {MAX_RUNS:,} runs")
    return experiments


def with_steps(experiment: Experiment, steps: int) -> Experiment:
    """A planned experiment with a new length. Its other settings stay as they were resolved."""
    settings = experiment.settings.model_copy(update={"steps": steps}).checked()
    digest = fingerprint(experiment.names, settings, experiment.spec)
    return experiment.replace(settings=settings, fingerprint=digest, extended=True)


def default_method(env: Environment) -> str:
    return env.initial_policy.method if env.initial_policy else DEFAULT_METHOD


def check_used(setting: str, resolved: Iterable[Settings]) -> None:
    """A setting that no method uses is a mistake, and must not pass for an experiment."""
    if not any(settings.uses(setting) for settings in resolved):
        needs = NEEDS[setting].description
        raise InputError(f"{setting} would have no effect: none of the methods has {needs}")


def check_distinct(explicit: Iterable[str], experiments: Sequence[Experiment]) -> None:
    """`dqn maxmin --members 4` would train maxmin twice, and call one of them dqn."""
    for first, second in combinations([each for each in experiments if not each.own], 2):
        if (values := first.settings.model_dump()) == second.settings.model_dump():
            usual = [SettingLayers.of(each.names, {}).merged().model_dump() for each in (first, second)]
            if merging := [name for name in explicit if usual[0][name] not in (usual[1][name], values[name])]:
                raise InputError(
                    f"{merging[0]}={values[merging[0]]} applies to every method, and would make "
                    f"{first.names!r} the same as {second.names!r}; "
                    "to change one alone, name a steadyq.Method"
                )


def _experiment(request: Request, method: str) -> Experiment:
    env, stored, policy = request.env, request.stored, request.env.initial_policy
    if stored and ":" not in method:  # a built-in method keeps its stored settings, whatever today's defaults
        custom = {name: env.components.get(name, x) for name, x in stored.custom_components.items()}
        settings = stored.settings.model_copy(update=with_imports(custom))
        task, swept = env.task(settings), dict[str, Any]()
    else:
        settings, task, swept = _resolve_request(request, method)
        if stored and stored.extended:
            settings = settings.model_copy(update={"steps": stored.settings.steps})
    spec = stored.spec if stored else _spec(env, task, settings)
    _check_fit(env, method, settings.checked(), task, spec)
    arrays = env.demonstrations(settings, task, spec, stored)
    task = task._replace(spec=spec, demonstrations=as_transitions(arrays, spec) if arrays else None)
    settings = settings.model_copy(update=settings.model_dump(include={*IMITATION_SOURCES}))

    observed: dict[str, Any] = {
        "settings": settings,
        "fingerprint": fingerprint(method, settings, spec),
        "method_code": digests(custom_components(settings)),
        "identity": task.identity,
        "exclusive": task.sharing is Sharing.MACHINE,
        "episodes_per_step": task.episodes_per_step,
        "slow_step": _slow_step(task, settings),
        "task": task,
        "demonstrations": arrays,
        "initial_weights": policy.weights if policy else {},
    }
    if stored:
        check_unchanged(stored, experiment := stored.model_copy(update=observed))
        return experiment
    sweep = request.sweep and request.sweep.model_copy(update={"values": request.sweep.values | swept})
    return Experiment(
        env=env.label,
        source=env.source if isinstance(env.source, str) else None,
        compiled=task.is_compiled,
        method=labelled(request.label or method, swept),
        recipe=method if request.label else None,
        seeds=request.seeds,
        explicit=Settings.as_stored(env.settings),
        own=Settings.as_stored(request.settings) | swept,
        sweep=sweep if sweep and sweep.values else None,
        spec=spec,
        ceiling=task.ceiling,
        score_range=env.score_range,
        init_from=policy and policy.description,
        **observed,
    )


def _resolve_request(request: Request, method: str) -> tuple[Settings, Task, dict[str, Any]]:
    """Also returns those of the swept values that have an effect."""
    env, inherited, kept = request.env, dict[str, Any](), dict[str, Any]()
    if "wrappers" in {**request.settings, **request.swept}:
        raise InputError("wrappers make the task, on which methods are compared; give them to an environment")
    if env.initial_policy:
        inherited |= env.initial_policy.inherited
        kept = env.initial_policy.kept_by(method)
    if earlier := request.stored or next(iter(env.stored), None):  # all runs of a study are evaluated alike
        evaluation = earlier.settings.values(EvaluationSettings)
        inherited |= {name: x for name, x in evaluation.items() if name not in {*earlier.own, *NEEDS}}

    def layers(swept: Mapping[str, Any]) -> SettingLayers:
        return SettingLayers.of(method, kept | _given(env, {**request.settings, **swept}), inherited)

    settings, task = _resolve(env, layers(request.swept))
    used = {name: x for name, x in request.swept.items() if settings.uses(name)}
    if unused := request.swept.keys() - used.keys():
        usual = layers(used).merged()
        settings = settings.model_copy(update={name: getattr(usual, name) for name in unused})
    return settings, task, Settings.as_stored(used)


def _resolve(env: Environment, layers: SettingLayers) -> tuple[Settings, Task]:
    """The requested settings say which task to open, and the task supplies defaults for the others."""
    requested, (game, standard_kwargs) = layers.merged(), game_of(env.source)
    # Completed with a game's standard arguments, so that the record shows the whole task.
    kwargs = {"env_kwargs": changed_kwargs(env.source, standard_kwargs, requested.env_kwargs)}
    task, defaults = env.task(requested.model_copy(update=kwargs)), {}
    flattens = requested.convolutions == "none" and "convolutions" in requested.model_fields_set
    if not (requested.is_tabular or requested.network != "mlp" or flattens):
        steps = requested.steps if "steps" in layers.chosen else None
        defaults = pixel_defaults(_spec(env, task, requested), game, steps)
    settings = (layers.merged(defaults) if defaults else requested).model_copy(update=kwargs)
    if settings.solved_at is None and task.reward_threshold is not None and not env.stored:
        settings = settings.model_copy(update={"solved_at": float(task.reward_threshold)})
    if settings.consistent and _spec(env, task, settings).branched:
        if "consistent" in layers.chosen:
            raise InputError("consistent needs the joint action_head: it repeats a whole action")
        settings = settings.model_copy(update={"consistent": False})
    if "num_envs" not in layers.fixed:
        settings = settings.model_copy(update={"num_envs": _copies(settings, task, game, layers.base.copies)})
    return settings, task


def _copies(settings: Settings, task: Task, game: str | None, most: int) -> int:
    """Copies that step together share the cost of acting. Each must still play many whole episodes."""
    if task.copyable_episode is None:
        return 1
    episode = min(task.copyable_episode, GAME_EPISODE) if game else task.copyable_episode
    playable = int(settings.steps // (EPISODES_OF_A_COPY * max(episode, SHORT_EPISODE)))
    read_together = settings.n_step + settings.window + settings.burn_in_steps
    storable = settings.buffer_size // (SHORT_EPISODE + read_together)
    return max(min(playable, storable, most, most if task.is_compiled else GYMNASIUM_COPIES), 1)


def _slow_step(task: Task, settings: Settings) -> float | None:
    """A step's seconds, where the agent needs far less. It is a timing, so only its first digit is kept."""
    agent_seconds = AGENT_SECONDS[settings.convolutions] * settings.gradient_steps / settings.train_every
    is_slow = not task.is_compiled and task.seconds_per_step > max(2 * agent_seconds, SLOW_SECONDS)
    return float(f"{task.seconds_per_step:.1g}") if is_slow else None


def _given(env: Environment, own: Mapping[str, Any]) -> dict[str, Any]:
    given = {**env.settings, **own}
    return given | {name: x for name, x in env.components.items() if name in given}


def _spec(env: Environment, task: Task, settings: Settings) -> EnvSpec:
    """Observations are converted as they were for any weights and runs that already exist."""
    if env.initial_policy and not env.stored:
        env.initial_policy.spec.check_compatible(task.spec)
        return _with_actions(task.spec.read_like(env.initial_policy.spec), settings, env.initial_policy.spec)
    spec = _with_actions(
        env.stored[0].spec if env.stored else task.spec,
        settings,
        env.initial_policy and env.initial_policy.spec,
    )
    return spec.for_convolutions() if settings.needs_images else spec


def _with_actions(spec: EnvSpec, settings: Settings, trained: EnvSpec | None) -> EnvSpec:
    binned = replace(spec, action=spec.action.with_bins(settings.action_bins))
    reason = "a mask of combinations" if spec.masks_combinations else needing_joint_head(settings)
    if settings.action_head == "branched" and (reason or len(spec.action.counts) == 1):
        raise InputError(f"action_head cannot be branched with {reason or 'an action of one entry'}")
    branched = settings.action_head == "branched"
    if settings.action_head == "auto" and not reason:
        branched = trained.branched if trained else binned.prefers_branches
    with located(f"with {reason}" if reason and len(spec.action.counts) > 1 else ""):
        return binned.with_head(branched)


def _check_fit(env: Environment, method: str, settings: Settings, task: Task, spec: EnvSpec) -> None:
    if settings.is_tabular and not spec.states:
        raise InputError(
            f"{method} needs a table of all states, but these observations are continuous or too many"
        )
    task.spec.check_compatible(task.evaluation_spec, settings.is_tabular)
    if settings.convolutions != "none" and not spec.images:
        raise InputError(f"convolutions need images, and {env.label} shows none")
    if settings.dropout == "adaptive" and settings.convolutions != "none" and not spec.without_images.parts:
        raise InputError(f"adaptive dropout leaves pixels alone, and {env.label} shows nothing else")
    if settings.num_envs > 1 and task.sharing is Sharing.MACHINE:
        raise InputError(f"num_envs must be 1: only one copy of {env.label} can run on a machine")
    frames = spec.parts[0].frames + settings.window - 1 + settings.burn_in_steps
    if not settings.is_tabular and settings.window * spec.features > MAX_FEATURES:
        raise InputError(f"history={settings.history} makes more features than the limit of {MAX_FEATURES:,}")
    if settings.uses("buffer_size") and settings.buffer_size // settings.num_envs <= settings.n_step + frames:
        raise InputError(
            f"buffer_size={settings.buffer_size} is too small for n_step={settings.n_step}"
            + (f" and the {frames} observations that a step needs" if frames > 1 else "")
            + (f" in each of {settings.num_envs} copies" if settings.num_envs > 1 else "")
        )
    if env.initial_policy:
        env.initial_policy.check_compatible(settings, spec)
    elif settings.anchor_weight:
        raise InputError("anchor_weight needs a policy to hold on to: give init_from")


def _is_same_point(one: Experiment, other: Experiment) -> bool:
    return (one.key, one.names, one.own) == (other.key, other.names, other.own)
