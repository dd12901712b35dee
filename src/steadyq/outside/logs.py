"""The logs of Stable-Baselines3 (`monitor.csv`, `evaluations.npz`) and of CleanRL (TensorBoard events)."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from steadyq.errors import InputError, needs_extra
from steadyq.outside.cells import read_cells
from steadyq.outside.merging import Runs
from steadyq.outside.tables import Dialect

SB3 = "Stable-Baselines3"
SEED_IN_NAME = re.compile(
    r"(?:^|[-_. ]+)(?:(?:seed|run|s)[-_= ]?\d+\b|(?:seed|run)[-_= ]?\d+)|(?:^|[-_ ]+)\d+$", re.I
)
SAYS_NOTHING = re.compile(r"(?:eval\w*|monitor|train\w*|logs?|runs?|results?|)", re.I)
EVALUATION = re.compile(r"(?:^|[-_. ])(?:eval|evaluation|test)s?(?:$|[-_. ])", re.I)
EPISODIC_RETURN, HYPERPARAMETERS = "charts/episodic_return", "hyperparameters/text_summary"
BOOKKEEPING = re.compile(
    r"seed|exp_name|env_id|track|cuda|capture_video|(?:save|upload)_model|(?:wandb|hf)_\w+"
)


def read_logs(path: Path, dialect: Dialect) -> list[Runs]:
    """A run for each log in or below the path. A file that is no log gives none."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    monitors = [file for file in files if file.suffix.lower() == ".csv" and "t_start" in _first_line(file)]
    envs = {file: _stated(file, "env_id") for file in monitors}
    # The monitor of an evaluation environment holds greedy episodes, and is no further seed.
    by_run = defaultdict(list)
    for file in (file for file in monitors if not any(map(EVALUATION.search, file.relative_to(path).parts))):
        by_run[file.parent / re.sub(r"^\d+\.(?=monitor)", "", file.name)].append(file)

    found = [
        *(
            _evaluations(file, envs)
            for file in files
            if file.suffix.lower() == ".npz" and (file == path or "evaluations" in file.name)
        ),
        *(_monitored(run, own, envs[own[0]], dialect) for run, own in by_run.items()),
        *(
            runs
            for folder in sorted({f.parent for f in files if "tfevents" in f.name})
            for runs in _events(folder)
        ),
    ]
    if not found and (path.is_dir() or "tfevents" in path.name):
        raise InputError(
            f"{path} is no run folder (it has no study.json), and has no monitor.csv, evaluations.npz "
            f"or events with {EPISODIC_RETURN}"
        )
    return [runs._replace(origin=str(path)) for runs in found]


def _evaluations(file: Path, envs: dict[Path, str | None]) -> Runs:
    try:
        with np.load(file) as stored:  # which refuses pickles
            returns = np.array(stored["results"], float)
            rows = pd.DataFrame({"step": stored["timesteps"].astype(int), "eval_return": returns.mean(1)})
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is not an evaluations.npz of {SB3}: {error}") from None
    rows["eval_episodes"] = returns.shape[1]
    rows["eval_return_sd"] = returns.std(1, ddof=1) if returns.shape[1] > 1 else np.nan
    beside = ({env for monitor, env in envs.items() if folder in monitor.parents} for folder in file.parents)
    nearest = next(filter(None, beside), set())
    env = nearest.pop() if len(nearest) == 1 else None
    return Runs(str(file), SB3, env, _method(file, env), False, _checked(rows, file, str(file.resolve())))


def _monitored(run: Path, files: list[Path], env: str | None, dialect: Dialect) -> Runs:
    """The environments of one vector write a file each, and their steps add up."""
    episodes, starts = [], [_stated(file, "t_start") or str(file.resolve()) for file in files]
    for file, start in zip(files, starts, strict=True):
        cells = read_cells(file, "rlt")
        if not {*"rlt"} <= {*cells.table.columns}:
            raise InputError(f"{file} lacks the columns r, l and t of a monitor")
        table = cells.numbers("rlt", dialect.decimal).drop_duplicates()
        if (cut := table.isna().any(axis="columns")).any():
            raise cells.error(cut.idxmax(), "the episode is incomplete")
        episodes.append(table.assign(t=table["t"] + (float(start) if start[0].isdigit() else 0)))
    table = pd.concat(episodes).sort_values("t", kind="stable")
    rows = pd.DataFrame({"step": table["l"].cumsum().astype(int), "eval_return": table["r"]})
    # A run is known by when it began, so that a copy of it is no further seed.
    return Runs(str(run), SB3, env, _method(run, env), True, _checked(rows, run, min(starts)))


def _events(folder: Path) -> Iterator[Runs]:
    with needs_extra("tensorboard"):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    if EPISODIC_RETURN not in events.Tags()["scalars"]:
        return
    rows = pd.DataFrame(
        [(x.step, x.value) for x in events.Scalars(EPISODIC_RETURN)], columns=["step", "eval_return"]
    )
    settings = {}
    if named := re.fullmatch(r"(.+?)__(.+)__(\d+)__\d+", folder.resolve().name):
        settings = dict(zip(["env_id", "exp_name", "seed"], named.groups(), strict=True))
    if HYPERPARAMETERS in events.Tags()["tensors"]:
        text = events.Tensors(HYPERPARAMETERS)[0].tensor_proto.string_val[0].decode()
        settings |= re.findall(r"^\|(\w+)\|(.*)\|$", text, re.M)[1:]
    env = settings.get("env_id")
    rows = rows.groupby("step", as_index=False).mean()  # in a vector, episodes can end together
    yield Runs(
        str(folder),
        "CleanRL",
        env,
        settings.get("exp_name") or _method(folder / "run", env),
        True,
        _checked(rows, folder, settings.get("seed") or str(folder.resolve())),
        {name: value for name, value in settings.items() if not BOOKKEEPING.fullmatch(name)},
    )


def _checked(rows: pd.DataFrame, source: Path, seed: str) -> pd.DataFrame:
    if rows.empty or not np.isfinite(rows["eval_return"]).all():
        raise InputError(f"{source} holds {'no returns' if rows.empty else 'a return that is not finite'}")
    return rows.assign(seed=seed)


def _method(file: Path, env: str | None) -> str:
    """The nearest name in the path that says more than a seed, the environment or the kind of log."""
    stem = re.sub(r"(?i)[-_.]?(?:monitor|evaluations)", "", file.stem)
    for name in stem, *(folder.name for folder in file.resolve().parents):
        rest = SEED_IN_NAME.sub("", name.replace(env or "\0", "")).strip("-_. ")
        if not SAYS_NOTHING.fullmatch(rest):
            return rest
    return "sb3"


def _stated(monitor: Path, key: str) -> str | None:
    """From the JSON comment in the first line, whose quotes a spreadsheet may have doubled."""
    found = re.search(rf'{key}"*:\s*"*([^",;}}\t]+)', _first_line(monitor))
    return found[1] if found and found[1] not in ("null", "None") else None


def _first_line(file: Path) -> str:
    with file.open(errors="replace") as lines:
        return lines.readline(1_000)
