"""Markdown tables of the benchmark's counts."""

import pandas as pd

from benchmarks.common import format_markdown_table

_SECTIONS = [
    ("Precision at the number of errors", "found", "table"),
    ("Recall", "found", "kind"),
    ("First reason is the altered column or a partner", "reason_related", "table"),
    ("First reason is the altered column or a partner", "reason_related", "kind"),
    ("First reason is the altered column", "reason_column", "kind"),
]


def compute_rates(results: pd.DataFrame, count: str, group: str) -> pd.DataFrame:
    """Return `count` per error, with a row for each value of `group` and a column per method.

    The last row is the unweighted mean of the others.
    """
    known = results.dropna(subset=count)
    sums = known.groupby([group, "method"])[[count, "errors"]].sum()
    rates = (sums[count] / sums["errors"]).unstack()[known["method"].unique()]
    return pd.concat([rates, rates.mean(skipna=False).to_frame("mean").T])


def format_summary(results: pd.DataFrame) -> str:
    """Return a titled table for each section that `results` has counts for."""
    sections = []
    for title, count, group in _SECTIONS:
        if results[count].notna().any():
            rates = compute_rates(results, count, group)
            rows = [[str(name), *map("{:.3f}".format, row)] for name, row in rates.iterrows()]
            table = format_markdown_table([group, *rates.columns], rows)
            sections.append(f"{title}, by {group}\n\n{table}")
    return "\n".join(sections)
