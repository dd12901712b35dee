"""The transitions that an agent starts from: those that a teacher plays, and those of logged episodes."""

import jax
import numpy as np

from steadyq.agent.replay import Transition
from steadyq.config.settings import IMITATION_SOURCES, Settings, TaskSettings
from steadyq.envs.actions import random_action
from steadyq.envs.gym_env import open_gym_env, seeded_globals
from steadyq.envs.rules import Rule, find_rule, rule_player
from steadyq.envs.spaces import EnvSpec
from steadyq.envs.tasks import Task
from steadyq.errors import InputError, blame
from steadyq.importers.transitions import read_transitions
from steadyq.nn.weights import name_of

# Random actions show the teacher's way back from states that it would not visit (Laskey et al. 2017).
TEACHER_EPSILON = 0.1
TEACHER_SEED = 2**31 - 1  # `evaluate` counts its seeds from 0
MAX_BYTES = 2e9  # of a teacher's observations
Arrays = dict[str, np.ndarray]


def source_key(settings: Settings, spec: EnvSpec) -> str | None:
    """Equal for the experiments on one environment that can share demonstrations. None without any."""
    if settings.is_tabular or not settings.uses("imitation_margin"):
        return None
    names = {*IMITATION_SOURCES, "teacher_steps", *TaskSettings.model_fields}
    return repr(
        (settings.model_dump_json(include=names), spec.action.counts, spec.branched, settings.window > 1)
    )


def gather(settings: Settings, task: Task, spec: EnvSpec) -> Arrays:
    """As named arrays, which are stored with the study."""
    sources = []
    if settings.demonstrations is not None:
        steps = read_transitions(settings.demonstrations, spec, settings.window * spec.parts[0].frames > 1)
        sources.append(Transition(*steps, non_greedy=np.zeros(len(steps.reward), bool)))
    if settings.teacher:
        sources.append(_played_by(find_rule("teacher", settings.teacher), task, spec, settings.teacher_steps))
    joined = jax.tree.map(lambda *each: np.concatenate(each), *sources)
    return {name_of(path): np.ascontiguousarray(x) for path, x in jax.tree.leaves_with_path(joined)}


def as_transitions(arrays: Arrays, spec: EnvSpec) -> Transition:
    layout = Transition(spec.blank(), 0, 0, spec.blank(), 0, 0, 0)
    return jax.tree.map_with_path(lambda path, _: arrays[name_of(path)], layout)


def _played_by(teacher: Rule, task: Task, spec: EnvSpec, steps: int) -> Transition:
    if steps > (most := int(MAX_BYTES // (2 * sum(x.nbytes for x in spec.blank().parts)))):
        raise InputError(f"teacher_steps={steps}: with observations of this size, the limit is {most:,}")
    maker = (lambda: task.training) if task.is_compiled else task.training
    rng, rows = np.random.default_rng(0), []
    with blame("the teacher"), seeded_globals(TEACHER_SEED), open_gym_env(maker, spec) as env:
        choose, observation = rule_player(env, teacher, binned=True), env.reset(TEACHER_SEED)
        for number in range(1, steps + 1):
            action = choose(observation)
            random = random_action(spec, observation.mask, rng)
            explores = rng.random() < TEACHER_EPSILON and not np.array_equal(action, random)
            step = env.step(action := random if explores else action)
            ends, reward = (step.terminated, step.done or number == steps), np.float32(step.reward)
            rows.append(Transition(observation, np.int32(action), reward, step.observation, *ends, explores))
            observation = env.reset() if step.done else step.observation
    return jax.tree.map(lambda *each: np.array(each), *rows)
