"""Tables in; statistics, figures and pages out. Nothing here knows of JAX or touches the disk."""

from steadyq.analysis.comparison import Comparison
from steadyq.analysis.paper import render_paper
from steadyq.analysis.report import Context, Report, render_report
from steadyq.analysis.summary import summarise
from steadyq.analysis.terminal import closing_table

__all__ = ["Comparison", "Context", "Report", "closing_table", "render_paper", "render_report", "summarise"]
