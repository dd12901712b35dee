"""Tune a method on some seeds, and confirm the winner on others.

The trials are the arms of one ordinary study, added one at a time. That study is the search's whole
state, so tuning resumes as any study does.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, JsonValue, ValidationError
from rich.console import Console

from steadyq.analysis.scores import seed_scores, tidy
from steadyq.analysis.text import to_csv
from steadyq.envs.sources import Source
from steadyq.errors import InputError, located, needs_extra
from steadyq.methods import refuse_unused
from steadyq.settings import PIECES, Criteria, Execution, Search, Settings, sort_options
from steadyq.store.folder import Folder
from steadyq.store.manifest import Arm, Manifest
from steadyq.store.records import MANIFEST, Files, Records
from steadyq.study.plan import Planned, Planner
from steadyq.study.replanning import Envs, replan, source_of
from steadyq.study.results import Results
from steadyq.study.running import Runner
from steadyq.study.seeds import Seeds, seed_numbers

REQUEST, TRIALS, BEST = "tuning.json", "trials.csv", "best.toml"
TUNING_SEEDS = 8


class Request(BaseModel):
    format_version: Literal[1] = 1
    env: str
    source: str | None
    method: str
    seeds: tuple[int, ...]
    explicit: dict[str, JsonValue]
    space: dict[str, dict[str, list[JsonValue]]]
    search: Search
    criteria: Criteria


class Tuned(NamedTuple):
    best: dict[str, Any]  # the winner's settings, beside the explicit ones; empty if the untuned method won
    trials: pd.DataFrame
    confirmation: Results


def tune(
    env: Source,
    method: str | None = None,
    *,
    space: Mapping[str, Any] | None = None,
    seeds: Seeds = TUNING_SEEDS,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Any,
) -> Tuned:
    """Search for the settings under which a method's weak seeds do best.

    `space` gives each setting to search a `(low, high)` range or a list of choices. Every trial
    trains the same `seeds`. Other keywords are `trials`, `confirm`, `objective` and fixed settings.
    With the same `out` and request, it goes on from where it stopped.
    """
    with needs_extra("tune"):
        from steadyq.study.search import read_space, usual_space
    explicit, search, criteria, execution = sort_options(options, Settings, Search, Criteria, Execution)
    planner = Planner(env, None, explicit, None)
    method = method or planner.default_method()
    untuned = planner.resolve(method)
    spans = read_space(usual_space(untuned, explicit) if space is None else space)
    resolved = [untuned]
    for name, span in spans.items():
        with located(f"space.{name}"):
            if name in explicit:
                raise InputError("it is also given a fixed value")
            resolved += (planner.resolve(method, {name: x}) for values in span.values() for x in values)
    refuse_unused([*explicit, *spans], resolved)
    request = Request(
        env=planner.label,
        source=env if isinstance(env, str) else None,
        method=method,
        seeds=seed_numbers(seeds),
        explicit=Settings.as_stored(explicit),
        space=spans,
        search=Search.parse(search),
        criteria=Criteria.parse(criteria),
    )
    return _tune(request, planner, None if out is None else Folder(out), Execution.parse(execution), quiet)


def resume_tuning(
    folder: Folder, env: Envs, pieces: Mapping[str, Any], execution: Execution, quiet: bool
) -> Tuned:
    request = _stored(folder)
    source = source_of(request.env, request.source, env.get(request.env) if isinstance(env, Mapping) else env)
    explicit = {name: pieces.get(name, value) for name, value in request.explicit.items()}
    return _tune(request, Planner(source, request.env, explicit, None), folder, execution, quiet)


def _tune(
    request: Request, planner: Planner, folder: Folder | None, execution: Execution, quiet: bool
) -> Tuned:
    with closing(Runner(execution, None if folder is None else str(folder), quiet)) as runner:
        tuner = _Tuner(request, planner, folder, runner)
        if folder is None:
            return tuner.tune()
        if REQUEST not in folder:
            Folder.create(folder.path)
        with folder.locked():
            folder.sweep()
            if REQUEST in folder:
                _refuse_other(_stored(folder), request, folder)
            folder[REQUEST] = request.model_dump_json(indent=2).encode()
            return tuner.tune()


class _Tuner:
    def __init__(self, request: Request, planner: Planner, folder: Folder | None, runner: Runner):
        self.request, self.planner, self.folder, self.runner = request, planner, folder, runner
        self.console = Console(quiet=runner.quiet, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self.device = runner.admit([self._arm("untuned", {}, request.seeds).arm])
        self._study_file({}, request.seeds)  # what TOML cannot hold shows now, not hours later

    def tune(self) -> Tuned:
        trials, table = self._search()
        winner = int(table["objective"].argmax())
        best = dict(trials.manifest.arms[winner].own)

        # Seeds that confirmed an earlier winner have been seen, and are not fresh.
        name = f"confirmation-of-trial-{winner}"
        earlier = (
            [] if self.folder is None else [path.name for path in self.folder.path.glob("confirmation-*")]
        )
        used = [
            seed
            for other in earlier
            if other != name
            for arm in self._open(other).manifest.arms
            for seed in arm.seeds
        ]
        first = max([*self.request.seeds, *used]) + 1
        seeds = seed_numbers(range(first, first + self.request.search.confirm))
        confirmation, planned = self._open(name), []
        for index, (label, own) in enumerate([("untuned", {}), ("tuned", best)][: 1 + bool(best)]):
            confirmation, each = self._with_arm(confirmation, index, lambda: self._arm(label, own, seeds))  # noqa: B023
            planned.append(each)
        if self.folder is not None:
            self.folder.update({TRIALS: to_csv(table), BEST: self._study_file(best, seeds)})
        self.runner.train(confirmation, planned)

        self.runner.finish(trials, [], quiet=True)
        self.console.print(f"\nTrial {winner} won: {_in_words(best)}. On {len(seeds)} fresh seeds:\n")
        results = self.runner.finish(confirmation, [])
        if self.folder is not None:
            self.console.print(f"Study file: {Path(str(self.folder), BEST)}")
        return Tuned(best, table, results)

    def _search(self) -> tuple[Records, pd.DataFrame]:
        from steadyq.study.search import OBJECTIVES

        records, search = self._open("trials"), self.request.search
        history: list[tuple[Mapping[str, Any], float]] = []
        rows = []
        for number in range(search.trials):
            try:
                records, planned = self._with_arm(records, number, lambda: next(self._candidates(history)))
            except StopIteration:
                self.console.print("Every combination has been tried.")
                break
            self.runner.train(records, [planned])
            arm, scores = planned.arm, self._scores(records, planned.arm)
            values, objective = (
                arm.settings.model_dump(mode="json", include={*self.request.space}),
                float(OBJECTIVES[search.objective](scores)),
            )
            history.append((values, objective))
            rows.append(
                {"trial": number, "objective": objective, "mean": scores.mean(), "worst_seed": scores.min()}
                | values
            )
            self.console.print(
                f"Trial {number}: {search.objective} {objective:.4g} with {_in_words(arm.own)}"
            )
        return records, pd.DataFrame(rows)

    def _candidates(self, history: Sequence[tuple[Mapping[str, Any], float]]) -> Iterator[Planned]:
        """The first trial is the method as it comes. Values that clash or don't fit are passed over."""
        from steadyq.study.search import proposals

        for values in proposals(self.request.space, history) if history else [{}]:
            with suppress(InputError):
                planned = self._arm(f"trial {len(history)}", values, self.request.seeds)
                self.runner.admit([planned.arm])
                yield planned

    def _arm(self, label: str, own: Mapping[str, Any], seeds: tuple[int, ...]) -> Planned:
        method = self.request.method
        return self.planner.arm(label, self.planner.resolve(method, own), seeds, recipe=method, own=own)

    def _with_arm(self, records: Records, index: int, make: Callable[[], Planned]) -> tuple[Records, Planned]:
        """The arm that the records have in this place, or else a new one."""
        manifest = records.manifest
        if index < len(manifest.arms):
            pieces = {
                name: x for name, x in self.planner.explicit.items() if name in PIECES and isinstance(x, type)
            }
            return records, replan(manifest.arms[index], self.planner, pieces, manifest.versions)
        planned = make()
        changes = {"arms": [*manifest.arms, planned.arm], "partial": True}
        return Records.write(records.files, manifest.model_copy(update=changes)), planned

    def _open(self, name: str) -> Records:
        files: Files = {} if self.folder is None else Folder(Path(str(self.folder), name))
        if MANIFEST in files:
            return Records.open(files)
        return Records(
            files, Manifest(device=self.device, partial=True, criteria=self.request.criteria, arms=[])
        )

    def _scores(self, records: Records, arm: Arm) -> np.ndarray:
        run = {"env": arm.env, "method": arm.method}
        rows = [
            run | {"seed": seed} | row
            for _, seed, history in records.histories([arm])
            for row in history.metrics
        ]
        return seed_scores(tidy(pd.DataFrame(rows)), self.request.criteria.score_window)["score"].to_numpy()

    def _study_file(self, best: Mapping[str, Any], seeds: Sequence[int]) -> bytes:
        """The confirmation, as a study."""
        with needs_extra("tune"):
            import tomli_w
        request, method = self.request, {"method": self.request.method}
        study = {
            "envs": [request.env],
            "seeds": f"{seeds[0]}-{seeds[-1]}",
            **{name: x for name, x in request.explicit.items() if x is not None},
            **request.criteria.model_dump(exclude_defaults=True),
            "methods": {"untuned": method} | ({"tuned": method | dict(best)} if best else {}),
        }
        try:
            return tomli_w.dumps(study).encode()
        except TypeError as error:
            raise InputError(f"these settings cannot be written as a study file: {error}") from None


def _stored(folder: Folder) -> Request:
    try:
        return Request.model_validate_json(folder[REQUEST])
    except ValidationError as error:
        raise InputError(
            f"{folder}: {REQUEST} is damaged or from a newer steadyq ({error.errors()[0]['msg']})"
        ) from None


def _refuse_other(stored: Request, given: Request, folder: Folder) -> None:
    """Only the number of trials may change, and only upwards."""
    before, now = (each.model_dump() | each.search.model_dump() for each in (stored, given))
    for name in sorted(before.keys() - {"search"}):
        if before[name] > now[name] if name == "trials" else before[name] != now[name]:
            raise InputError(
                f"{folder} holds a tuning with {name}={before[name]}; repeat that, or choose a new folder"
            )


def _in_words(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={x}" for name, x in values.items()) or "the untuned settings"
