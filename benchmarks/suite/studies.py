"""The suite's study files. The peers read them too."""

import tomllib
from pathlib import Path

HERE = Path(__file__).parent
RESULTS = HERE / "results"
HALVES = "tuning", "held-out"


def read_study(name):
    """Each task has its own `steps`."""
    study = tomllib.loads((HERE / f"{name}.toml").read_text())
    steps = study.pop("steps")
    return study | {"envs": {label: {"steps": steps} | task for label, task in study["envs"].items()}}
