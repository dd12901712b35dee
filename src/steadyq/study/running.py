"""Run a study: plan it, train every run, store the results and report on them."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Literal

from steadyq.envs.sources import Source
from steadyq.errors import InputError, unknown
from steadyq.settings import Criteria, Settings
from steadyq.store.folder import Folder
from steadyq.store.manifest import Manifest
from steadyq.store.records import MANIFEST, Records
from steadyq.study.placement import device_name, execute
from steadyq.study.plan import Planned, Seeds, plan
from steadyq.study.progress import show_progress
from steadyq.study.reporting import publish
from steadyq.study.results import Results, Trained, policy_of
from steadyq.training.history import History

Out = str | os.PathLike[str] | None


def train(
    env: Source,
    methods: str | Sequence[str] = (),
    *,
    seeds: Seeds | None = None,
    seed: int | None = None,
    out: Out = None,
    init_from: Trained | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Train each method on each seed, and compare the methods with the first.

    `seeds` is a count (10 unless given) or a list, and `seed` names a single one. `out` is a new
    folder for the results; without it they stay in memory. `init_from` is a run folder, its results
    or a policy, to train further. Other keywords are settings.
    """
    if seed is not None and seeds is not None:
        raise InputError("give seed or seeds, not both")
    for name in sorted(settings.keys() - Settings.model_fields.keys() - Criteria.model_fields.keys()):
        raise unknown("setting", name, [*Settings.model_fields, *Criteria.model_fields, "seeds", "out"])
    criteria = Criteria.parse(
        {name: settings.pop(name) for name in Criteria.model_fields if name in settings}
    )
    chosen = [seed] if seed is not None else 10 if seeds is None else seeds
    policy = None if init_from is None else policy_of(init_from)
    return run_study(plan(env, methods, chosen, settings, init_from=policy), criteria, out, quiet)


def run_study(
    planned: Sequence[Planned],
    criteria: Criteria,
    out: Out,
    quiet: bool,
    layout: Literal["report", "paper"] = "report",
) -> Results:
    arms = [arm for arm, _ in planned]
    folder = None if out is None else Folder.create(out)
    manifest = Manifest(device=device_name(planned), layout=layout, criteria=criteria, arms=arms)
    records = Records.start({} if folder is None else folder, manifest)

    histories: dict[tuple[int, int], History] = {}
    total_steps = sum(arm.settings.steps * len(arm.seeds) for arm in arms)
    try:
        with show_progress(total_steps, quiet) as progress, closing(execute(planned, progress)) as runs:
            for arm, run in runs:
                records.write_weights(arm, run.seed, run.weights)
                histories[arms.index(arm), run.seed] = run.history
    finally:  # whatever stopped the study, the runs that finished are kept
        if histories:
            records.write_tables(
                (arms[index], seed, histories[index, seed]) for index, seed in sorted(histories)
            )
        else:
            del records.files[MANIFEST]

    results = Results(records)
    publish(results, criteria, folder, quiet)
    return results
