"""Statistics that the tables and the figures share."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import friedmanchisquare, studentized_range

from benchmarks.adbench import summary
from benchmarks.data.catalog import CATALOG

SIGNIFICANCE_LEVEL = 0.05


class Ranking(NamedTuple):
    """A comparison of methods over data sets, after Demšar (2006).

    Attributes:
        ranks: Each method's average rank, best first.
        p_value: Friedman's test of the hypothesis that all methods perform equally.
        critical_difference: The smallest rank difference that Nemenyi's test finds significant.
    """

    ranks: pd.Series
    p_value: float
    critical_difference: float


def compute_ranking(runs: pd.DataFrame, metric: str) -> Ranking:
    """Rank the methods in `runs` by `metric`. The p-value is NaN for fewer than three methods."""
    ranks = summary.compute_ranks(runs, metric)
    n_datasets, n_methods = ranks.shape
    p_value = friedmanchisquare(*ranks.to_numpy().T).pvalue if n_methods > 2 else np.nan
    quantile = studentized_range.ppf(1 - SIGNIFICANCE_LEVEL, n_methods, np.inf)
    difference = quantile * np.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets))
    return Ranking(ranks.mean().sort_values(), p_value, difference)


def get_dataset_metadata(names: pd.Index) -> pd.DataFrame:
    """Return `rows`, `columns` and the anomaly `ratio` for those `names` in the catalog."""
    entries = pd.DataFrame(CATALOG.values()).set_index("name").reindex(names).dropna()
    ratio = entries["n_anomalies"] / entries["n_rows"]
    return pd.DataFrame(
        {"rows": entries["n_rows"], "columns": entries["n_columns"], "ratio": ratio}
    )


def compute_epoch_curves(runs: pd.DataFrame, metric: str) -> dict[str, pd.DataFrame]:
    """Return each protocol's mean `metric`, with a row per data set and a column per length."""
    runs = runs.assign(epochs=runs["method"].str.split().str[-1].astype(int))
    return {
        str(protocol): group.pivot_table(metric, "dataset", "epochs", sort=False).sort_index(axis=1)
        for protocol, group in runs.groupby("protocol")
    }


def find_best_settings(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each data set's best settings in the sweep. Test labels bias the AUROC upward."""
    means = summary.per_set(runs, "auroc")
    settings = means.idxmax(axis="columns").str.split(" x ", expand=True).astype(float)
    return settings.set_axis(["mask ratio", "neighbors"], axis=1).assign(AUROC=means.max(axis=1))
