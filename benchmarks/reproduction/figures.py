"""Figures of an experiment's runs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.adbench import summary
from benchmarks.harness.metrics import METRICS
from benchmarks.reproduction.analysis import (
    Ranking,
    compute_epoch_curves,
    compute_ranking,
    find_best_settings,
    get_dataset_metadata,
)


def comparison(runs: pd.DataFrame) -> Figure:
    """Plot each metric of `runs` as box plots over data sets and a critical-difference diagram."""
    figure = Figure((13, 7), layout="constrained")
    for metric, (box_ax, rank_ax) in zip(METRICS, figure.subplots(2, len(METRICS)).T, strict=True):
        ranking = compute_ranking(runs, metric)
        means = summary.per_set(runs, metric)[ranking.ranks.index]
        box_ax.boxplot(means, tick_labels=means.columns, showmeans=True)
        box_ax.tick_params("x", labelrotation=90)
        box_ax.set_title(f"{metric.upper()} on {len(means)} sets")
        _plot_critical_difference(rank_ax, ranking)
    return figure


def plot_variants(runs: pd.DataFrame) -> Figure:
    """Plot AUROC and AUPR against the variant, with one line per data set."""
    figure = Figure((10, 4), layout="constrained")
    for metric, ax in zip(summary.RANKED_METRICS, figure.subplots(1, 2), strict=True):
        means = summary.per_set(runs, metric)
        lines = _plot_datasets(ax, means)
        ax.tick_params("x", labelrotation=20)
        ax.set_ylabel(metric.upper())
    figure.legend(lines, list(means.index), loc="outside right upper", frameon=False)
    return figure


def plot_epoch_curves(runs: pd.DataFrame) -> Figure:
    """Plot AUROC against the epoch count, with one panel per protocol and one line per data set."""
    figure, curves = Figure((10, 4.5), layout="constrained"), compute_epoch_curves(runs, "auroc")
    axes = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for (protocol, means), ax in zip(curves.items(), axes, strict=True):
        lines = _plot_datasets(ax, means)
        ax.set(xscale="log", xlabel="Epochs", ylabel="AUROC", title=f"The {protocol} protocol")
    figure.legend(lines, list(means.index), loc="outside right upper", frameon=False)
    return figure


def plot_sweep_correlations(runs: pd.DataFrame) -> Figure:
    """Plot the rank correlations of the sweep's best settings and the data sets' metadata."""
    best = find_best_settings(runs).drop(columns="AUROC")
    correlations = best.join(get_dataset_metadata(best.index)).corr("spearman")
    figure = Figure((6, 5), layout="constrained")
    ax = figure.subplots()
    ax.imshow(correlations, cmap="coolwarm", vmin=-1, vmax=1)
    for (row, column), value in np.ndenumerate(correlations):
        ax.text(column, row, f"{value:.2f}", ha="center", va="center")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(range(len(correlations)), correlations.columns)
    ax.set_title(f"Spearman's rho over {len(best)} sets (best settings, by test labels)")
    return figure


def _plot_datasets(ax: Axes, means: pd.DataFrame) -> list[Line2D]:
    lines = ax.plot(means.columns, means.T)
    for line_index, line in enumerate(lines):
        line.set_marker("os^Dv"[line_index // 10 % 5])  # the color cycle has length 10
    return lines


def _plot_critical_difference(ax: Axes, ranking: Ranking) -> None:
    """Each bar spans one critical difference; methods with disjoint bars differ significantly."""
    ranks, p_value, difference = ranking
    ax.errorbar(ranks, ranks.index, xerr=difference / 2, fmt="o")
    ax.axvline(ranks.iloc[0] + difference / 2, color="gray", linestyle=":")
    ax.invert_yaxis()
    ax.set_xlabel("Average rank" + f" (Friedman's p = {p_value:.1g})" * (len(ranks) > 2))
