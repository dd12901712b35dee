"""The report: a page, a table and figures, all in memory."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd

from steadyq.analysis import text
from steadyq.analysis.drawing import Picture
from steadyq.analysis.figures import report_figures
from steadyq.analysis.questions import QUESTIONS
from steadyq.analysis.scores import further_measures, seed_scores, split, tidy
from steadyq.analysis.summary import summarise_scores
from steadyq.settings import Criteria


@dataclass(frozen=True)
class Context:
    """What the page says about a study, beyond its metrics."""

    settings: Mapping[tuple[str, str], Mapping[str, object]] = field(default_factory=dict)
    """The resolved settings of each (env, method)."""
    ceilings: Mapping[str, float] = field(default_factory=dict)
    """The highest possible return of each environment, where it is known."""
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    partial: bool = False
    """Whether some runs have yet to finish."""


@dataclass(frozen=True)
class Report:
    summary: pd.DataFrame
    files: dict[str, bytes] = field(repr=False)
    """Contents by relative path. No path holds a user's text."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Further tables by name, their cells ready to print."""


def render_report(metrics: pd.DataFrame, criteria: Criteria, context: Context) -> Report:
    """Build report.html, summary.csv and figures/."""
    table = tidy(metrics)
    return assemble("report.html", table, seed_scores(table, criteria.score_window), criteria, context)


def assemble(
    template: str,
    table: pd.DataFrame,
    scores: pd.DataFrame,
    criteria: Criteria,
    context: Context,
    featured: Sequence[Picture] = (),
    **tables: pd.DataFrame,
) -> Report:
    """The usual report, with any pictures and tables that the template adds to it."""
    summary = summarise_scores(table, scores, criteria).assign(partial=context.partial)
    pictures = report_figures(table, scores, context.ceilings)
    seeds = split(scores, "env")
    page = (
        _templates()
        .get_template(template)
        .render(
            envs=[_section(env, rows, seeds[env], context) for env, rows in split(summary, "env").items()],
            pictures=pictures,
            featured=featured,
            tables=tables,
            criteria=criteria,
            context=context,
        )
    )
    files = {"report.html": page.encode()}
    files |= {f"{name}.csv": text.to_csv(rows) for name, rows in {"summary": summary, **tables}.items()}
    for picture in *featured, *pictures:
        files |= {f"figures/{picture.name}.png": picture.png, f"figures/{picture.name}.pdf": picture.pdf}
    return Report(summary, files, tables)


def _section(env: str, summary: pd.DataFrame, scores: pd.DataFrame, context: Context) -> dict[str, Any]:
    """Everything that the page shows of one environment."""
    given = [context.settings.get((env, method), {}) for method in summary["method"]]
    names = dict.fromkeys(name for settings in given for name in settings)
    settings = {name: [str(own.get(name, text.ABSENT)) for own in given] for name in names}
    section: dict[str, Any] = {
        "name": env,
        "rows": summary.to_dict("records"),
        "further": further_measures(summary.dropna(axis="columns", how="all")),
        "settings": settings,
        "differences": {
            name: values for name, values in settings.items() if len({*values} - {text.ABSENT}) > 1
        },
        "at_ceiling": {},
    }
    if (ceiling := context.ceilings.get(env)) is not None:
        reached = scores[scores["score"] >= ceiling - 1e-6 * abs(ceiling)]
        counts = {method: len(seeds) for method, seeds in split(reached, "method").items()}
        section |= {"ceiling": ceiling, "at_ceiling": counts}
    return section


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("steadyq.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(QUESTIONS=QUESTIONS, NOT_MEASURED=text.NOT_MEASURED, ABSENT=text.ABSENT)
    templates.filters.update(
        number=text.number,
        estimate=text.estimate,
        margins=text.margins_in_words,
        base64=lambda content: base64.b64encode(content).decode(),
    )
    return templates
