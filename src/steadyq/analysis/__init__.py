"""Compute statistics, figures and reports from tables. This package uses no JAX and writes no files."""

from steadyq.analysis.context import Context
from steadyq.analysis.paper import render_paper
from steadyq.analysis.report import Comparison, Report, render_report
from steadyq.analysis.summary import summarise
from steadyq.analysis.terminal import closing_table

__all__ = ["Comparison", "Context", "Report", "closing_table", "render_paper", "render_report", "summarise"]
