"""A report's notes on how its runs were trained."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from steadyq.analysis.text import version_changes
from steadyq.errors import shortened
from steadyq.store.manifest import Experiment, Manifest
from steadyq.store.records import Records


def partial_study(records: Records, origin: str) -> Iterator[str]:
    if records.manifest.partial:
        runs = sum(len(x.seeds) for x in records.experiments)
        finished = runs - sum(len(records.unfinished_seeds(x)) for x in records.experiments)
        yield (
            f"The study in {origin} is partial: {finished:,} of {runs:,} runs have finished. "
            "The verdicts are provisional, and stopping because of one makes it less sure than stated."
        )


def mixed_builds(manifest: Manifest) -> Iterator[str]:
    counts = defaultdict[tuple[str, str], Counter[str]](Counter)  # by environment and version change
    for experiment in manifest.experiments:
        env, method = experiment.key
        for build in experiment.earlier_builds:
            if differences := version_changes(build.versions, manifest.versions):
                counts[env, differences][method] += len(build.finished) + len(build.begun)
            if experiment.fingerprint and "training code" not in build.versions:
                yield f"On {env}, format 1 cannot show whether your code for {method} has changed."
    for (env, differences), by_method in counts.items():
        runs = ", ".join(f"{count:,} of {method}" for method, count in by_method.items())
        yield (
            f"On {env}, some runs ({runs}) were trained wholly or in part by another version than the rest "
            f"({differences}). They are pooled here, and a difference may come from the version."
        )


def inputs_left_out(experiments: Iterable[Experiment]) -> Iterator[str]:
    for env, constants in {experiment.env: experiment.spec.constants for experiment in experiments}.items():
        for path, text in constants:
            name = ".".join(map(str, path))
            yield f"On {env}, the agent does not see {name}, which is always {shortened(text, 100)!r}."


def head_starts(experiments: Iterable[Experiment]) -> Iterator[str]:
    taught = (x for x in experiments if x.settings.teacher and x.demonstrations_file)
    for env, steps in dict.fromkeys((x.env, x.settings.teacher_steps) for x in taught):
        yield f"On {env}, the teacher played {steps:,} steps before training. All seeds started from those."


def lost_replays(records: Records) -> Iterator[str]:
    extended = (x for x in records.experiments if x.extended and not x.settings.is_tabular)
    counts = Counter(x.key for x, _, history in records.histories(extended) if history.offset)
    for (env, method), count in counts.items():
        yield f"On {env}, {count:,} runs of {method} went on without their earlier replay."
