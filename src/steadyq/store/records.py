"""The files of a study: their names and formats. They live in a `Folder`, or in a dict if none was given."""

import io
import re
from collections.abc import Iterable, MutableMapping

import pandas as pd
import safetensors.numpy

from steadyq.errors import InputError
from steadyq.nn.weights import Weights
from steadyq.store.manifest import Arm, Manifest
from steadyq.training.history import History

Files = MutableMapping[str, bytes]
MANIFEST = "study.json"


class Records:
    def __init__(self, files: Files, manifest: Manifest):
        self.files, self.manifest = files, manifest

    @classmethod
    def start(cls, files: Files, manifest: Manifest) -> "Records":
        files[MANIFEST] = manifest.model_dump_json(indent=2).encode()
        return cls(files, manifest)

    @classmethod
    def open(cls, files: Files) -> "Records":
        return cls(files, Manifest.model_validate_json(_read(files, MANIFEST)))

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
        columns = ["env", "method", "seed", "kind", "step", "return", "length"]
        self._write_table("metrics", pd.DataFrame(metrics))
        self._write_table("episodes", pd.DataFrame(episodes, columns=columns))

    def table(self, name: str) -> pd.DataFrame:
        content = io.BytesIO(_read(self.files, f"{name}.csv"))
        return pd.read_csv(content, dtype={"env": str, "method": str}, keep_default_na=False, na_values="")

    def _write_table(self, name: str, table: pd.DataFrame) -> None:
        # Training is in float32, so further digits would be noise.
        self.files[f"{name}.csv"] = table.to_csv(index=False, float_format="%.8g").encode()

    def _policy_name(self, arm: Arm, seed: int) -> str:
        label = re.sub(r"[^A-Za-z0-9+]+", "-", arm.method)[:60]
        return f"policies/{self.manifest.arms.index(arm)}-{label}/seed-{seed}.safetensors"


def _read(files: Files, name: str) -> bytes:
    try:
        return files[name]
    except KeyError:
        raise InputError(f"{files} is not a complete run folder: it has no {name}") from None
