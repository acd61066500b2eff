"""The plain-text report on standard output."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.adbench import summary
from benchmarks.adbench.estimators import EstimatorMethod
from benchmarks.adbench.results import Results
from benchmarks.common import wrap_text
from benchmarks.data.catalog import SUITES
from benchmarks.harness.metrics import ALARM_RATES, METRICS

REFERENCE_BASELINE = "knn-mean"


def render_report(results: Results) -> str:
    """Return the heading, the metric tables, and notes on missing and failed runs."""
    parts = [_format_heading(results), *_format_tables(results), *format_notes(results)]
    return "\n\n".join(parts)


def _format_heading(results: Results) -> str:
    splitter, seeds = results.jobs[0].splitter, results.jobs[0].seeds
    parts = [f"Protocol {splitter.protocol}", _format_count(len(seeds), "seed")]
    if splitter.max_rows:
        parts.append(f"at most {splitter.max_rows:,} rows")
    if splitter.contamination:
        parts.append(f"contamination {splitter.contamination:g}")
    if splitter.noise_columns:
        parts.append(f"noise columns {splitter.noise_columns:g}")
    return ", ".join(parts) + ". Cells are mean (standard deviation over seeds)."


def _format_tables(results: Results) -> Iterator[str]:
    for metric in summary.RANKED_METRICS:
        yield format_table(metric.upper(), _build_dataset_table(results, metric))
    methods = {job.method_name: job.method for job in results.jobs}
    estimators = [name for name, method in methods.items() if isinstance(method, EstimatorMethod)]
    runs = summary.select_complete_datasets(results.runs, len(methods), len(results.jobs[0].seeds))
    if runs.empty:
        yield "No data set was finished by every method, so there are no means."
        return
    subsets = {"set": runs, "held-out set": runs[runs["dataset"].isin(SUITES["held-out"])]}
    for noun, subset in subsets.items():
        if not (n_datasets := subset["dataset"].nunique()):
            continue
        scope = _format_count(n_datasets, noun)
        yield format_table(f"Mean over {scope}", _build_overall_table(subset))
        if estimators and REFERENCE_BASELINE in methods and n_datasets > 1:
            title = f"Difference from {REFERENCE_BASELINE} on {scope}"
            table = _build_difference_table(subset, estimators)
            yield format_table(f"{title} [95% paired bootstrap interval]", table)
    if not (rates := summary.average_false_alarm_rates(runs)).empty:
        min_rows = summary.MIN_CALIBRATION_ROWS
        title = f"Normal test rows flagged, on sets with at least {min_rows:,} training rows"
        yield format_table(title, _build_alarm_table(rates))


def _build_dataset_table(results: Results, metric: str) -> pd.DataFrame:
    failed = {(failure["dataset"], failure["method"]) for failure in results.failures}
    values = dict(list(results.runs.groupby(["dataset", "method"])[metric]))
    shapes = dict(zip(results.runs["dataset"], results.runs["shape"], strict=True))
    rows: dict[str, dict[str, str]] = {}
    for job in results.jobs:
        name, pair = job.dataset.name, (job.dataset.name, job.method_name)
        shape = "x".join(map(str, shapes.get(name, "")))
        row = rows.setdefault(name, {"source": job.dataset.source.split()[0], "shape": shape})
        if len(values.get(pair, [])) == len(job.seeds):
            row[job.method_name] = _format_mean(values[pair].mean(), values[pair].std())
        else:
            row[job.method_name] = "failed" if pair in failed else "unfinished"
    return pd.DataFrame.from_dict(rows, orient="index")


def _build_overall_table(runs: pd.DataFrame) -> pd.DataFrame:
    overall = summary.overall(runs)
    table = pd.DataFrame(index=overall.index)
    for metric in METRICS:
        cells = map(_format_mean, overall[metric], overall[f"{metric}_spread"])
        table[metric.upper()] = list(cells)
    for metric in summary.RANKED_METRICS:
        table[f"{metric.upper()} rank"] = overall[f"{metric}_rank"].map("{:.2f}".format)
    table["total fit+score s"] = overall["seconds"].map("{:,.1f}".format)
    return table


def _build_difference_table(runs: pd.DataFrame, method_names: list[str]) -> pd.DataFrame:
    columns = {
        metric.upper(): [
            summary.format_mean_difference(runs, metric, name, REFERENCE_BASELINE)
            for name in method_names
        ]
        for metric in summary.RANKED_METRICS
    }
    return pd.DataFrame(columns, index=method_names)


def _build_alarm_table(rates: pd.DataFrame) -> pd.DataFrame:
    columns = {
        f"p <= {rate}": rates[name].map("{:.2%}".format) for name, rate in ALARM_RATES.items()
    }
    return pd.DataFrame({**columns, "sets": rates["n_datasets"]})


def format_notes(results: Results) -> Iterator[str]:
    for cause in dict.fromkeys(results.missing.values()):
        names = ", ".join(name for name, other in results.missing.items() if other == cause)
        yield wrap_text(f"Missing, and excluded from the means ({cause}): {names}")
    if results.failures:
        lines = ["  {method} on {dataset}: {error}".format(**item) for item in results.failures]
        yield "\n".join(["Failed, which excludes the data set from every mean:", *lines])
    if n_resumed := results.runs["resumed"].eq(True).sum():
        resumed_runs = _format_count(n_resumed, "run")
        yield f"{resumed_runs} resumed from a checkpoint; fit_s omits the earlier part."


def format_table(title: str, table: pd.DataFrame) -> str:
    return f"{title}\n{table.rename_axis(index=None).to_string()}"


def _format_mean(mean: float, deviation: float) -> str:
    return f"{mean:.3f}" if pd.isna(deviation) else f"{mean:.3f} ({deviation:.3f})"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
