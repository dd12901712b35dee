"""Checks that an environment is still the task that a study's finished runs trained on."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy.stats import mannwhitneyu

from steadyq.envs.gym_env import open_gym_env
from steadyq.envs.identity import Identity
from steadyq.envs.tasks import Task
from steadyq.errors import InputError, blame
from steadyq.planning.study import Environment
from steadyq.printing import warn
from steadyq.store.manifest import Experiment
from steadyq.store.records import Records
from steadyq.store.results import Results
from steadyq.training.gym_episodes import play
from steadyq.training.history import History

EPISODES, REPEATED, SIGNIFICANCE = 30, 3, 1e-5


def check_same_task(records: Records, env: Environment, same_task: bool) -> None:
    """Raise if the environment has changed. With `same_task`, only its spaces are checked."""
    experiments = [experiment for experiment in records.experiments if experiment.env == env.label]
    task, before = env.task(experiments[0].settings), experiments[0].identity or Identity()
    _check_same_spaces(experiments[0], task)
    if task.identity is None or same_task or not any(map(records.finished_seeds, experiments)):
        return

    # Fixing a crash takes an edit, so edits are allowed while runs are unfinished. After that an edit is
    # refused, because it may change rare events that random play misses.
    is_complete = not any(map(records.unfinished_seeds, experiments))
    if behaviour := before.behaviour_changes(task.identity):
        change = f"under the same random play, it differs in its {' and '.join(behaviour)}"
    elif (code := before.code_changes(task.identity)) and is_complete:
        change = f"{', '.join(code)} was edited"
    elif task.identity.code or not (before.repeats and task.identity.repeats):
        change = _change_in_returns(records, experiments, task)
    else:
        change = ""
    if change:
        raise InputError(
            f"{env.label} has changed since its finished runs trained ({change}); restore it, "
            "start a new study, or give --same-task if no return can have changed"
        )


def set_aside_other_tasks(records: Records, experiments: Iterable[Experiment], quiet: bool) -> None:
    """Unfinished runs start again if the environment of the planned `experiments` now behaves differently."""
    now = {experiment.env: experiment.identity for experiment in experiments}
    for experiment in records.experiments:
        before, after = experiment.identity, now.get(experiment.env)
        saved = records.checkpoints(experiment)
        if saved and before and after and before.behaviour_changes(after):
            for seed in filter(saved.exists, experiment.seeds):
                cause = f"{experiment.env} behaves differently now, so {experiment.method}, seed {seed}"
                warn(f"{cause} starts again. Its checkpoint is kept as {saved.set_aside(seed)}.", quiet)


def _check_same_spaces(experiment: Experiment, task: Task) -> None:
    stored, live = experiment.spec, task.spec
    try:
        stored.check_compatible(live, experiment.settings.is_tabular)
        fits = (experiment.compiled, stored.masked) == (task.is_compiled, live.masked)
    except InputError:
        fits = False
    if not fits or stored.parts[0].frames not in (1, live.parts[0].frames):
        raise InputError(f"{experiment.env} has changed its spaces, mask or backend since the study began")


def _change_in_returns(records: Records, experiments: Sequence[Experiment], task: Task) -> str:
    """Compare the best policy's returns with its stored ones. It reaches states that random play does not."""
    healthy = [run for run in records.histories(experiments) if not run[2].metrics[-1]["diverged"]]
    if not healthy:
        return ""
    experiment, seed, history = max(healthy, key=lambda run: _recent_return(run[2]))
    policy, episodes = Results(records).policy_of_run(experiment, seed), history.episodes
    final = episodes[(episodes.kind != "train") & (episodes.step == history.evaluated_step)]
    limit = int(final.length.max()) if final.cut.any() else policy.cuts.step_limit
    maker = (lambda: task.evaluation) if task.is_compiled else task.evaluation
    with blame(experiment.env), open_gym_env(maker, experiment.spec) as env:
        seeds = [*range(EPISODES), *range(REPEATED)]
        totals = _rounded(play(env, policy.episode().choose, n, limit).total for n in seeds)
    now, earlier = totals[:EPISODES], _rounded(episodes.total)
    # An environment that seeds don't determine may drift over episodes, and this copy is new.
    may_drift = totals[EPISODES:] != now[:REPEATED] and min(earlier) <= np.median(now) <= max(earlier)
    if may_drift or not mannwhitneyu(_rounded(final.total), now, method="asymptotic").pvalue < SIGNIFICANCE:
        return ""
    before, after = final.total.mean(), np.mean(now)
    return f"{experiment.method}, seed {seed} earned {before:.4g}, and now earns {after:.4g}"


def _recent_return(history: History) -> float:
    return fmean(row["eval_return"] for row in history.metrics[-2:])


def _rounded(returns: Iterable[float]) -> list[float]:
    """Round to four digits, because a compiled run sums its returns in float32."""
    return [float(f"{total:.4g}") for total in returns]
