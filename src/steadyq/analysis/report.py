"""Build the report's page, tables and figures in memory."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from steadyq.analysis import text
from steadyq.analysis.advice import advise
from steadyq.analysis.aggregates import aggregate
from steadyq.analysis.context import Context
from steadyq.analysis.drawing import RenderedFigure
from steadyq.analysis.figures import report_figures
from steadyq.analysis.latex import to_latex
from steadyq.analysis.questions import CONTRASTS, shown_questions
from steadyq.analysis.scores import extra_metrics, seed_scores, split, tidy
from steadyq.analysis.sensitivity import sensitivity_figures
from steadyq.analysis.summary import summarise, summarise_scores
from steadyq.config.options import Criteria

METHODS_PER_TABLE = 5  # not counting the baseline
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("steadyq.analysis"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(
    CONTRASTS=CONTRASTS, shown_questions=shown_questions, METHODS_PER_TABLE=METHODS_PER_TABLE, text=text
)
TEMPLATES.filters.update(number=text.number, estimate=text.estimate, base64=base64.b64encode)


@dataclass(frozen=True)
class Report:
    summary: pd.DataFrame
    files: dict[str, bytes] = field(repr=False)  # by relative path, which never contains user input
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # extra tables, with formatted cells


def render_report(metrics: pd.DataFrame, criteria: Criteria, context: Context) -> Report:
    """Build report.html, the summary as CSV and LaTeX, and figures/."""
    table = tidy(metrics)
    return assemble("report.html", table, seed_scores(table, criteria.score_window), criteria, context)


class Comparison(NamedTuple):
    """The inputs of a report."""

    metrics: pd.DataFrame
    criteria: Criteria
    context: Context
    layout: Callable[[pd.DataFrame, Criteria, Context], Report] = render_report

    def summary(self) -> pd.DataFrame:
        return self.context.annotate(summarise(self.metrics, self.criteria, self.context))

    def render(self) -> Report:
        return self.layout(self.metrics, self.criteria, self.context)


def assemble(
    template: str,
    table: pd.DataFrame,
    scores: pd.DataFrame,
    criteria: Criteria,
    context: Context,
    featured: Sequence[RenderedFigure] = (),
    **tables: pd.DataFrame,
) -> Report:
    """Build the standard report. `featured` and `tables` are extra figures and tables for the template."""
    summary = context.annotate(summarise_scores(table, scores, criteria, context))
    figures = report_figures(table, scores, context)
    swept = sensitivity_figures(scores, context.sweeps, criteria.alpha)
    across = aggregate(table, scores, context.score_ranges, context.ceilings, criteria.alpha)
    seeds = split(scores, "env")
    page = TEMPLATES.get_template(template).render(
        envs=[_section(env, rows, seeds[env], context) for env, rows in split(summary, "env").items()],
        advice=advise(summary, context),
        figures=figures,
        swept=swept,
        across=across,
        featured=featured,
        tables=tables,
        criteria=criteria,
        context=context,
    )
    files = {"report.html": page.encode(), "summary.tex": to_latex(summary).encode()}
    files |= {"aggregate.csv": text.to_csv(across.table)} if across else {}
    files |= {f"{name}.csv": text.to_csv(rows) for name, rows in {"summary": summary, **tables}.items()}
    for figure in *featured, *figures, *swept, *(across.figures if across else ()):
        files |= {f"figures/{figure.name}.png": figure.png, f"figures/{figure.name}.pdf": figure.pdf}
    return Report(summary, files, tables)


def _section(env: str, summary: pd.DataFrame, scores: pd.DataFrame, context: Context) -> dict[str, Any]:
    """The template variables for one environment."""
    given = {method: context.settings.get((env, method), {}) for method in summary["method"]}
    names = dict.fromkeys(name for settings in given.values() for name in settings)
    settings = {
        name: {method: str(own.get(name, text.ABSENT)) for method, own in given.items()} for name in names
    }
    ceiling = context.ceilings.get(env, math.nan)
    at_ceiling = scores[scores["score"] >= ceiling - 1e-6 * abs(ceiling)]
    return {
        "name": env,
        "title": context.title(env),
        "held_out": context.held_out(env),
        "rows": summary.to_dict("records"),
        "further": extra_metrics(summary.dropna(axis="columns", how="all")),
        "settings": settings,
        "differences": {k: v for k, v in settings.items() if len({*v.values()} - {text.ABSENT}) > 1},
        "ceiling": ceiling,
        "at_ceiling": {method: len(seeds) for method, seeds in split(at_ceiling, "method").items()},
    }
