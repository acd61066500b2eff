"""An HTML report on scored rows, and its plots as functions."""

from oneclass_jax.report.page import ReportBuilder, report
from oneclass_jax.report.plots import plot_attention, plot_reasons, plot_scores

__all__ = ["ReportBuilder", "plot_attention", "plot_reasons", "plot_scores", "report"]
