"""Markdown tables of an experiment's runs and the published results."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.adbench import summary
from benchmarks.common import format_markdown_table
from benchmarks.reproduction.analysis import (
    SIGNIFICANCE_LEVEL,
    compute_epoch_curves,
    compute_ranking,
    find_best_settings,
    get_dataset_metadata,
)

_ANOMALY_RATIO_BINS = {"under 3.2%": 0.032, "3.2% to 10.2%": 0.102, "over 10.2%": 1}


def read_published_results(experiment: str) -> pd.DataFrame:
    """Return the paper's results for `experiment`, with one row per (dataset, method)."""
    results = pd.read_csv(Path(__file__).with_name("published.csv"))
    return results[results["experiment"] == experiment]


def format_metric_tables(runs: pd.DataFrame, published_runs: pd.DataFrame) -> Iterator[str]:
    """Yield each metric's table by data set, with the published values in brackets.

    If the paper reports methods that `runs` lacks, a table of all methods' means follows.
    """
    for metric in summary.RANKED_METRICS:
        measured = summary.per_set(runs, metric)
        published = summary.per_set(published_runs, metric).reindex(measured.index)
        aligned = published.reindex(columns=measured.columns)
        measured.loc["Mean"], aligned.loc["Mean"] = measured.mean(), aligned.mean(skipna=False)
        suffixes = _format_cells(aligned).map(lambda text: text and f" [{text}]")
        note = ", with the published value in brackets" * bool(published.notna().any(axis=None))
        yield _format_section(f"{metric.upper()}{note}", _format_cells(measured) + suffixes)
        complete = published.dropna()
        if complete.size and not complete.columns.isin(measured.columns).all():
            published_means = complete.mean().add_suffix(" *")
            means = pd.concat([measured.loc[complete.index].mean(), published_means])
            title = f"Mean {metric.upper()} on the {len(complete)} sets with a published (*) value"
            cells = _format_cells(means.sort_values(ascending=False).to_frame("Mean"))
            yield _format_section(title, cells)


def format_rank_table(runs: pd.DataFrame) -> str:
    """Return the average ranks, with Friedman's p-value and the critical difference."""
    columns = {}
    for metric in summary.RANKED_METRICS:
        ranks, p_value, difference = compute_ranking(runs, metric)
        columns[metric.upper()] = ranks.map("{:.2f}".format).to_dict() | {
            "Friedman's p": "" if pd.isna(p_value) else f"{p_value:.1g}",
            f"Critical difference at {SIGNIFICANCE_LEVEL:.0%}": f"{difference:.2f}",
        }
    return _format_section("Average rank", pd.DataFrame(columns))


def format_difference_table(runs: pd.DataFrame) -> str:
    """Return the metric differences and time ratios between the first method and each other."""
    seconds = summary.per_set(runs.assign(seconds=runs["fit_s"] + runs["score_s"]), "seconds").sum()
    method, *baselines = runs["method"].unique()
    cells = {
        metric.upper(): [
            summary.format_mean_difference(runs, metric, method, baseline) for baseline in baselines
        ]
        for metric in summary.RANKED_METRICS
    }
    ratios = [f"{seconds[baseline] / seconds[method]:.3g}" for baseline in baselines]
    cells[f"Time relative to `{method}`"] = ratios
    title = f"`{method}` minus each method, with the 95% paired bootstrap interval over sets"
    return _format_section(title, pd.DataFrame(cells, baselines))


def format_anomaly_ratio_table(runs: pd.DataFrame) -> str:
    """Return the mean AUROC for each bin of the data sets' anomaly ratio."""
    means = summary.per_set(runs, "auroc")
    ratios = get_dataset_metadata(means.index)["ratio"]
    bins = pd.cut(ratios, [0, *_ANOMALY_RATIO_BINS.values()], labels=[*_ANOMALY_RATIO_BINS])
    table = means.groupby(bins.reindex(means.index), observed=True).mean()
    return _format_section("Mean AUROC by anomaly ratio", _format_cells(table))


def format_sweep_table(runs: pd.DataFrame) -> str:
    """Return each data set's best settings in the sweep."""
    cells = find_best_settings(runs).map("{:.3g}".format)
    return _format_section("The best settings, chosen with test labels", cells)


def format_epoch_tables(runs: pd.DataFrame) -> str:
    """Return each protocol's and metric's table by epoch count, with the best and the published."""
    published = read_published_results("agni-main").query("method == 'agni-paper-a7'")
    sections = []
    for metric in summary.RANKED_METRICS:
        for protocol, curves in compute_epoch_curves(runs, metric).items():
            table = curves.rename(columns=str)
            table["Best, chosen with test labels"] = curves.max(axis=1)
            means = {"Mean": table.mean()}
            if protocol == "paper":
                table["Published"] = published.set_index("dataset")[metric]
                means["Mean of the published sets"] = table.dropna().mean()
            title = f"{metric.upper()} at the last epoch, by epoch count: `{protocol}` protocol"
            cells = _format_cells(pd.concat([table, pd.DataFrame(means).T]))
            sections.append(_format_section(title, cells))
    return "\n".join(sections)


def _format_cells(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda value: "" if pd.isna(value) else f"{value:.3f}").astype(object)


def _format_section(title: str, cells: pd.DataFrame) -> str:
    return f"## {title}\n\n" + format_markdown_table(["", *cells.columns], cells.itertuples())
