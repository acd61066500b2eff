"""Statistics over `runs`, a frame with one row per finished (dataset, method, seed)."""

import numpy as np
import pandas as pd
import scipy.stats

from benchmarks.harness.metrics import ALARM_RATES, METRICS

RANKED_METRICS = ("auroc", "aupr")
MIN_CALIBRATION_ROWS = 1_000


def select_complete_datasets(runs: pd.DataFrame, n_methods: int, n_seeds: int) -> pd.DataFrame:
    """Return the runs of the data sets on which every method finished every seed."""
    return runs[runs.groupby("dataset")["seed"].transform("size") == n_methods * n_seeds]


def per_set(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the mean of `metric` over seeds, with a row per data set and a column per method."""
    return runs.pivot_table(metric, index="dataset", columns="method", sort=False)


def compute_ranks(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return each method's rank on each data set, shaped like `per_set`. The best is 1."""
    # Without rounding, the summation order would break ties between equal means.
    return per_set(runs, metric).round(12).rank(axis="columns", ascending=False)


def overall(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row per method: metric means, their deviation over seeds, ranks and seconds."""
    by_seed = runs.groupby(["method", "seed"], sort=False)[list(METRICS)].mean()
    by_method = by_seed.groupby("method", sort=False)
    table = by_method.mean().join(by_method.std().add_suffix("_spread"))
    for metric in RANKED_METRICS:
        table[f"{metric}_rank"] = compute_ranks(runs, metric).mean()
    table["seconds"] = (runs["fit_s"] + runs["score_s"]).groupby(runs["method"]).sum()
    return table


def compute_mean_difference(
    runs: pd.DataFrame, metric: str, method: str, baseline: str
) -> tuple[float, float, float]:
    """Return the mean of `method` minus `baseline`, and the bounds of its 95% interval.

    The interval is a paired percentile bootstrap over data sets.
    """
    means = per_set(runs, metric)
    differences = (means[method] - means[baseline]).to_numpy()
    if len(differences) == 1:  # SciPy requires two observations
        return differences[0], differences[0], differences[0]
    low, high = scipy.stats.bootstrap(
        (differences,), np.mean, n_resamples=10_000, method="percentile", rng=0
    ).confidence_interval
    return differences.mean(), low, high


def format_mean_difference(runs: pd.DataFrame, metric: str, method: str, baseline: str) -> str:
    """Format `compute_mean_difference` as `mean [low, high]`."""
    values = compute_mean_difference(runs, metric, method, baseline)
    return "{:+.4f} [{:+.4f}, {:+.4f}]".format(*values)


def average_false_alarm_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row per method with p-values: its mean false-alarm rates and `n_datasets`.

    Data sets with fewer than `MIN_CALIBRATION_ROWS` training rows are excluded.
    """
    n_train_rows = runs["train_shape"].str[0].groupby(runs["dataset"]).transform("min")
    calibrated = runs[n_train_rows >= MIN_CALIBRATION_ROWS].dropna(subset=list(ALARM_RATES))
    by_method = calibrated.groupby("method", sort=False)
    return by_method[list(ALARM_RATES)].mean().assign(n_datasets=by_method["dataset"].nunique())
