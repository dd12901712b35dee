"""Write settings.md from the definitions in the code. A test checks that it is up to date."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from steadyq.config.methods import BASES, MODIFIERS
from steadyq.config.options import Criteria, Execution, Search
from steadyq.config.settings import COMPONENTS, NEEDS, Settings

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

A setting has one name as a Python keyword (`batch_size=32`), a flag (`--batch-size 32`) and a key of a
[study file](studies.md). A switch is turned off with `--no-`, as in `--no-bias`.
`python docs/write_settings.py` writes this page.
"""
SECTIONS = {
    "Training": (Settings, "The defaults are those of `dqn`, and [differ on images](pixels.md#defaults)."),
    "Report": (Criteria, "[Reading the report](report.md) explains them."),
    "Tuning": (Search, "These belong to [`tune`](studies.md#tuning)."),
    "Running": (Execution, "These are [not stored](scaling.md), and are no keys of a study file."),
}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def allowed(name, field):
    if name in COMPONENTS or get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in COMPONENTS.get(name) or get_args(field.annotation))
    limits = ((sign, getattr(rule, key, None)) for rule in field.metadata for key, sign in BOUNDS.items())
    return ", ".join(f"{sign} {limit:,}" for sign, limit in limits if limit is not None)


def row(name, field):
    default = "" if field.default in (None, (), {}) else f"`{json.dumps(field.default)}`".replace('"', "")
    needs = NEEDS[name].description if name in NEEDS else ""
    return f"| `{name}` | {default} | {allowed(name, field)} | {field.description} | {needs} |"


def listed(changes):
    return ", ".join(f"`{setting}={x}`" for setting, x in changes.items())


def page():
    lines = [INTRODUCTION]
    for title, (model, remark) in SECTIONS.items():
        lines += [
            f"## {title}\n\n{remark}\n\n| Setting | Default | Allowed | Meaning | Needs |",
            "|---" * 5 + "|",
        ]
        lines += [*(row(name, field) for name, field in model.model_fields.items() if field.description), ""]
    lines += ["## What each method sets\n\n| Method | Settings |\n|---|---|"]
    for name, method in (BASES | MODIFIERS).items():
        on_images = f"; on images {listed(method.for_pixels)}" if method.for_pixels else ""
        copies = f"; `num_envs` up to {method.copies}" if method.copies > 1 else ""
        lines += [f"| `{name}` | {listed({**method.defaults, **method.changes})}{on_images}{copies} |"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
