"""The files of a study: their names and formats. They live in a `Folder`, or in a dict if none was given."""

import io
import re
from collections.abc import Iterable, MutableMapping

import pandas as pd
import safetensors.numpy
from pydantic import ValidationError

from steadyq.errors import InputError
from steadyq.nn.weights import Weights
from steadyq.store.manifest import Arm, Manifest
from steadyq.training.history import History

Files = MutableMapping[str, bytes]
MANIFEST = "study.json"
RUN = {"env": str, "method": str, "seed": int}
COLUMNS: dict[str, dict[str, type]] = {  # that every such table has
    "metrics": RUN | {"step": int, "eval_return": float, "eval_steps": int, "diverged": bool},
    "episodes": RUN | {"kind": str, "step": int, "return": float, "length": int},
}


class Records:
    def __init__(self, files: Files, manifest: Manifest):
        self.files, self.manifest = files, manifest

    @classmethod
    def start(cls, files: Files, manifest: Manifest) -> "Records":
        files[MANIFEST] = manifest.model_dump_json(indent=2).encode()
        return cls(files, manifest)

    @classmethod
    def open(cls, files: Files) -> "Records":
        try:
            return cls(files, Manifest.model_validate_json(_read(files, MANIFEST)))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
            raise InputError(f"{files}: {MANIFEST} is damaged, or from a newer steadyq ({cause})") from None

    def write_weights(self, arm: Arm, seed: int, weights: Weights) -> None:
        self.files[self._policy_name(arm, seed)] = safetensors.numpy.save(dict(weights))

    def weights(self, arm: Arm, seed: int) -> Weights:
        return safetensors.numpy.load(_read(self.files, self._policy_name(arm, seed)))

    def write_tables(self, histories: Iterable[tuple[Arm, int, History]]) -> None:
        metrics, episodes = [], []
        for arm, seed, history in histories:
            run = {"env": arm.env, "method": arm.method, "seed": seed}
            metrics += [run | row for row in history.metrics]
            episodes += [(*run.values(), *episode) for episode in history.episodes]
        self._write_table("metrics", pd.DataFrame(metrics))
        self._write_table("episodes", pd.DataFrame(episodes, columns=list(COLUMNS["episodes"])))

    def table(self, name: str) -> pd.DataFrame:
        content = io.BytesIO(_read(self.files, f"{name}.csv"))
        try:
            table = pd.read_csv(
                content, dtype={"env": str, "method": str}, keep_default_na=False, na_values=""
            )
            if missing := COLUMNS[name].keys() - set(table.columns):
                raise ValueError(f"it has no column {min(missing)!r}")
            return table.dropna(how="all", ignore_index=True).astype(COLUMNS[name])
        except ValueError as error:
            raise InputError(f"{self.files}: {name}.csv is not as steadyq wrote it: {error}") from None

    def _write_table(self, name: str, table: pd.DataFrame) -> None:
        # Training is in float32, so further digits would be noise. `float` keeps the point in 500.0.
        text = table.to_csv(index=False, float_format=lambda number: str(float(f"{number:.8g}")))
        self.files[f"{name}.csv"] = text.encode()

    def _policy_name(self, arm: Arm, seed: int) -> str:
        label = re.sub(r"[^A-Za-z0-9+]+", "-", arm.method)[:60]
        return f"policies/{self.manifest.arms.index(arm)}-{label}/seed-{seed}.safetensors"


def _read(files: Files, name: str) -> bytes:
    try:
        return files[name]
    except KeyError:
        raise InputError(f"{files} is not a complete run folder: it has no {name}") from None
