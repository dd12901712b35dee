"""The trials and the confirmation.

The trials are the experiments of one ordinary study, added one at a time. That study is the search's whole
state, so tuning resumes as any study does.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from steadyq.analysis.scores import seed_scores, tidy
from steadyq.analysis.text import to_csv
from steadyq.config.seeds import seed_numbers
from steadyq.config.settings import Settings, TaskSettings
from steadyq.errors import InputError
from steadyq.executors.runner import Runner
from steadyq.planning.plan import plan
from steadyq.planning.same_task import check_same_task, set_aside_other_tasks
from steadyq.planning.study import Environment, Request
from steadyq.printing import plain_console
from steadyq.store.folder import Folder
from steadyq.store.manifest import Experiment, Manifest
from steadyq.store.records import MANIFEST, Files, Records
from steadyq.store.results import Results
from steadyq.tuning.request import TuningRequest
from steadyq.tuning.search import OBJECTIVES, proposals

TRIALS, BEST = "trials.csv", "best.toml"


class Tuner:
    def __init__(
        self, request: TuningRequest, env: Environment, folder: Folder | None, runner: Runner, same_task: bool
    ):
        self.request, self.env, self.folder, self.runner = request, env, folder, runner
        self.console = plain_console(runner.quiet)
        self._in_memory = defaultdict[str, dict[str, bytes]](dict)  # the studies' files, without a folder
        runner.save_work = self._save_work
        begun = folder is not None and MANIFEST in folder.subfolder("trials")
        if begun:  # further trials must be on the same task as the earlier ones, and be evaluated alike
            env.stored = (trials := self._open("trials")).experiments
            env.reuse_demonstrations(trials)
            check_same_task(trials, env, same_task)
        self._kept: dict[str, Any] = {}  # from the first trial, where a release has changed the method
        untuned = self._plan("untuned", {}, request.seeds)
        if begun and trials.experiments and ":" not in request.method:
            self._kept = _differences(trials.experiments[0].settings, untuned.settings)
            untuned = self._plan("untuned", {}, request.seeds)
        runner.check_memory([untuned])
        self.device = runner.devices([untuned])
        if begun and not same_task:
            set_aside_other_tasks(trials, [untuned], runner.quiet)
        # A setting that TOML cannot hold fails now, not hours later.
        self._study_file(self._kept, request.seeds)

    def tune(self) -> tuple[dict[str, Any], pd.DataFrame, Results]:
        trials, table = self._search()
        winner = int(table["objective"].argmax())
        best = self._kept | trials.experiments[winner].own

        name = f"confirmation-of-trial-{winner}"
        seeds, confirmation = self._fresh_seeds(name), self._open(name)
        methods = self._compared(best)
        planned = [
            self._resumed(confirmation, index) or self._plan(label, settings, seeds)
            for index, (label, settings) in enumerate(methods.items())
        ]
        confirmation = confirmation.with_experiments(planned)
        if self.folder is not None:
            self.folder.update({TRIALS: to_csv(table), BEST: self._study_file(best, seeds)})
        self.runner.train(confirmation, planned)

        self.runner.finish(trials, [], quiet=True)
        self.console.print(f"\nTrial {winner} won: {_describe(best)}. On {len(seeds)} fresh seeds:\n")
        results = self.runner.finish(confirmation, [])
        if self.folder is not None:
            self.console.print(f"Study file: {Path(str(self.folder), BEST)}")
        return best, table, results

    def _compared(self, best: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        return {"untuned": self._kept} | ({} if best == self._kept else {"tuned": dict(best)})

    def _fresh_seeds(self, confirmation: str) -> tuple[int, ...]:
        """Seeds that were used neither in the trials nor to confirm an earlier winner."""
        folders = [] if self.folder is None else self.folder.path.glob("confirmation-of-trial-*")
        earlier = (self._open(path.name) for path in folders if path.name != confirmation)
        used = (seed for records in earlier for each in records.experiments for seed in each.seeds)
        first = max([*self.request.seeds, *used]) + 1
        return seed_numbers(range(first, first + self.request.search.confirm))

    def _search(self) -> tuple[Records, pd.DataFrame]:
        records, search = self._open("trials"), self.request.search
        history: list[tuple[Mapping[str, Any], float]] = []
        rows = []
        for number in range(search.trials):
            if not (experiment := self._resumed(records, number) or self._next_trial(history)):
                self.console.print("Every combination that can run has been tried.")
                break
            records = records.with_experiments([experiment])
            self.runner.train(records, [experiment])
            scores = self._scores(records, experiment)
            values = experiment.settings.model_dump(mode="json", include={*self.request.space})
            objective = float(OBJECTIVES[search.objective](scores))
            history.append((values, objective))
            row = {"trial": number, "objective": objective, "mean": scores.mean(), "worst_seed": scores.min()}
            rows.append(row | values)
            settings = _describe(experiment.own)
            self.console.print(f"Trial {number}: {search.objective} {objective:.4g} with {settings}")
        return records, pd.DataFrame(rows)

    def _next_trial(self, history: Sequence[tuple[Mapping[str, Any], float]]) -> Experiment | None:
        """The first trial is the untuned method. Proposals that are invalid or too large are skipped."""
        for values in proposals(self.request.space, history) if history else [{}]:
            try:
                experiment = self._plan(f"trial {len(history)}", values, self.request.seeds)
                self.runner.check_memory([experiment])
                return experiment
            except InputError as error:
                self.console.print(f"Skipped {_describe(values)}: {error}")
        return None

    def _plan(self, label: str, settings: Mapping[str, Any], seeds: tuple[int, ...]) -> Experiment:
        return plan([Request(self.env, seeds, self.request.method, label, {**self._kept, **settings})])[0]

    def _resumed(self, records: Records, index: int) -> Experiment | None:
        stored = records.experiments
        return plan([Request.to_resume(self.env, stored[index])])[0] if index < len(stored) else None

    def _save_work(self, _: Records, path: str) -> Folder | None:
        """Save the whole tuning, so that it resumes as one."""
        if not any(name != MANIFEST for name in self._in_memory["trials"]):
            return None
        folder = Folder.create(path)
        for name, files in self._in_memory.items():
            folder.subfolder(name).update(files)
        self.request.save(folder)
        return folder

    def _open(self, name: str) -> Records:
        files: Files = self._in_memory[name] if self.folder is None else self.folder.subfolder(name)
        if MANIFEST in files:
            return Records.open(files)
        manifest = Manifest(device=self.device, partial=True, criteria=self.request.criteria, experiments=[])
        return Records(files, manifest)

    def _scores(self, records: Records, experiment: Experiment) -> np.ndarray:
        rows = [
            {"env": experiment.env, "method": experiment.method, "seed": seed} | row
            for _, seed, history in records.histories([experiment])
            for row in history.metrics
        ]
        return seed_scores(tidy(pd.DataFrame(rows)), self.request.criteria.score_window)["score"].to_numpy()

    def _study_file(self, best: Mapping[str, Any], seeds: Sequence[int]) -> bytes:
        """The confirmation, as a study file."""
        request, method = self.request, {"method": self.request.method}
        study = {
            "envs": [request.env],
            "seeds": f"{seeds[0]}-{seeds[-1]}",
            **{name: x for name, x in request.explicit.items() if x is not None},
            **request.criteria.model_dump(exclude_defaults=True),
            "methods": {label: method | own for label, own in self._compared(best).items()},
        }
        try:
            return tomli_w.dumps(study).encode()
        except TypeError as error:
            raise InputError(f"these settings cannot be written as a study file: {error}") from None


def _differences(stored: Settings, current: Settings) -> dict[str, Any]:
    before, now = (
        each.model_dump(mode="json", exclude={*TaskSettings.model_fields}) for each in (stored, current)
    )
    return {name: x for name, x in before.items() if x != now[name] and stored.uses(name)}


def _describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={x}" for name, x in values.items()) or "the untuned settings"
