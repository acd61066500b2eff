"""The results of the labelled benchmark: its files and its plain-text report."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd

from benchmarks.adbench import summary
from benchmarks.adbench.report import format_notes, format_table
from benchmarks.adbench.results import Results
from benchmarks.harness.metrics import ALARM_RATES
from oneclass_jax.io.atomic import write_atomically

_RUN_COLUMNS = ["dataset", "method", "seed", "n_labels", "variant"]
_ALARM_RATE = next(iter(ALARM_RATES))
_RESULT_COLUMNS = [*_RUN_COLUMNS, "n_training_rows", "auroc", "aupr", _ALARM_RATE, "fit_s"]


class LabelledResults(Results):
    """`Results` whose records each hold several "evaluations"."""

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per data set, method, seed, label count and variant."""
        rows = [
            record | evaluation | {"n_training_rows": evaluation["train_shape"][0]}
            for record in self.records
            for evaluation in record["evaluations"]
        ]
        return pd.DataFrame(rows, columns=[*_RESULT_COLUMNS, "resumed"])

    def write_files(self, directory: Path) -> None:
        """Write `results.csv` and `results.json` in `directory`."""
        details = {"runs": self.records, "failures": self.failures, "missing": self.missing}
        table = self.runs[_RESULT_COLUMNS].to_csv(index=False, float_format="%.5g")
        write_atomically(directory / "results.csv", table.encode())
        write_atomically(directory / "results.json", json.dumps(details, indent=1).encode())


def render_labelled_report(results: Results) -> str:
    """Return the tables for each number of labels, and notes on missing and failed runs."""
    runs, n_methods = results.runs, len({job.method_name for job in results.jobs})
    groups = runs.groupby(["dataset", "seed", "n_labels"])
    runs = runs[groups["method"].transform("nunique") == n_methods]
    suffixes = (", " + runs["variant"]).where(runs["variant"] != "labels", "")
    runs = runs.assign(method=runs["method"] + suffixes)
    parts = [table for _, group in runs.groupby("n_labels") for table in _format_tables(group)]
    empty = "No data set has twice as many anomalies as labels and was finished by every method."
    return "\n\n".join([*(parts or [empty]), *format_notes(results)])


def _format_tables(runs: pd.DataFrame) -> Iterator[str]:
    """`runs` have one label count, and their "method" includes the variant."""
    n_datasets, n_seeds = runs["dataset"].nunique(), runs["seed"].nunique()
    scope = f"{runs['n_labels'].iloc[0]} labels (sets: {n_datasets}, seeds: {n_seeds})"
    means = {metric: summary.per_set(runs, metric) for metric in summary.RANKED_METRICS}
    yield format_table(f"AUROC with {scope}", means["auroc"].map("{:.3f}".format))

    table = pd.DataFrame({name.upper(): x.mean().map("{:.4f}".format) for name, x in means.items()})
    is_calibrated = runs["n_training_rows"] >= summary.MIN_CALIBRATION_ROWS
    rates = runs[is_calibrated].groupby("method")[_ALARM_RATE].mean().dropna()
    table["flagged at 1%"] = [f"{rates[name]:.2%}" if name in rates else "" for name in table.index]
    table["median fit s"] = runs.groupby("method")["fit_s"].median().map("{:.2f}".format)
    yield format_table(
        f"Mean with {scope}. Flagged: normal test rows, on sets with at least "
        f"{summary.MIN_CALIBRATION_ROWS:,} training rows",
        table,
    )

    first, *others = dict.fromkeys([*runs["method"][runs["variant"] == "labels"], *runs["method"]])
    differences = pd.DataFrame(index=others)
    for metric in summary.RANKED_METRICS:
        cells = [summary.format_mean_difference(runs, metric, first, name) for name in others]
        differences[metric.upper()] = cells
    by_set = means["auroc"][others].rsub(means["auroc"][first], axis="index")
    differences["worst AUROC"] = [f"{x.min():+.4f} ({x.idxmin()})" for _, x in by_set.items()]
    if others:
        title = f"{first} minus each, with {scope} [95% paired bootstrap interval]"
        yield format_table(title, differences)
