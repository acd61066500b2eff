"""The report's plots, as Matplotlib functions."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
lazy from matplotlib import pyplot  # it starts a GUI backend, which the report does not need

from oneclass_jax.estimator import Detector
from oneclass_jax.table.dates import are_times_of_day, convert_days_to_dates

_NORMAL_COLOR, _ANOMALY_COLOR, _DEFAULT_COLOR = "#8896a6", "#c2410c", "#2563a8"
_BIN_EDGE_COUNT = 50
_MAX_TICKS = 10
_MAX_BARS = 6
_MAX_LABEL_LENGTH = 24
_MAX_TIMELINE_POINTS = 800
_BOTTOM_MARGIN_INCHES, _RIGHT_MARGIN_INCHES = 0.5, 0.25


def plot_scores(
    detector: Detector, scores: ArrayLike, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a histogram of scores, with the threshold and the distribution of training scores.

    Args:
        detector: A fitted detector.
        scores: Anomaly scores, shape `(n_rows,)`.
        threshold: Replaces the detector's threshold and omits the training scores, as for `scan`.
        ax: The axes to draw on. None creates a figure.

    Returns:
        The axes.
    """
    ax, scores, training_scores = _prepare_axes(ax), np.asarray(scores), detector.training_scores_
    cutoff = detector.threshold_ if threshold is None else threshold
    # Bins are uniform in arcsinh(score), so that a few outliers do not compress the others.
    low, high = min(scores.min(), training_scores.min()), max(scores.max(), cutoff)
    linear_width = _compute_linear_width(detector)
    start, stop = np.arcsinh([low / linear_width - 0.01, high / linear_width + 0.01])
    edges = linear_width * np.sinh(np.linspace(start, stop, _BIN_EDGE_COUNT))
    counts = np.histogram(scores, edges)[0]
    ax.stairs(counts, edges, fill=True, color=_DEFAULT_COLOR, label="Scored rows")
    if threshold is None:
        rescaled = np.histogram(training_scores, edges)[0] * len(scores) / len(training_scores)
        ax.stairs(rescaled, edges, color="#111827", label="Training rows, rescaled")
    ax.axvline(cutoff, color=_ANOMALY_COLOR, linestyle="--", label=f"Threshold {cutoff:.3g}")
    ax.set_xscale("asinh", linear_width=linear_width)
    ax.set_xticks(_compute_ticks(edges, linear_width))
    ax.set_xticks([], minor=True)
    ax.set(xlabel="Anomaly score", ylabel="Rows", yscale="log", ylim=(0.5, None))
    ax.set_xlim(edges[0], edges[-1])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_major_formatter("{x:,g}")
    _add_legend(ax)
    return ax


def plot_timeline(
    detector: Detector,
    scores: np.ndarray,
    days: np.ndarray | None,
    threshold: float,
    spans: Sequence[tuple[int, int]],
    ax: Axes | None = None,
) -> Axes:
    """Plot scores over time. A long series shows the highest score of each group of rows.

    Args:
        detector: A fitted detector.
        scores: Anomaly scores in chronological order, shape `(n_rows,)`.
        days: Their timestamps as days since 1970, or None to number the rows.
        threshold: The score from which rows are marked.
        spans: The start and stop index of each event.
        ax: The axes to draw on. None creates a figure.
    """
    ax, x_values = _prepare_axes(ax), np.arange(1, len(scores) + 1)
    if days is None:
        ax.set_xlabel("Row")
        ax.xaxis.set_major_formatter("{x:,.10g}")
    else:
        # A missing or misplaced timestamp, such as 1900-01-01, must not stretch the axis.
        filled = pd.Series(days).ffill().bfill().rolling(5, 1, center=True).median()
        x_values = convert_days_to_dates(filled.to_numpy())
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
        if not are_times_of_day(days):
            dates = x_values[[0, -1]].astype("datetime64[D]")
            ax.set_xlabel(" to ".join(dict.fromkeys(map(str, dates))))
    group_size = -(-len(scores) // _MAX_TIMELINE_POINTS)
    groups = np.pad(scores, (0, -len(scores) % group_size), constant_values=-np.inf)
    indices = groups.reshape(-1, group_size).argmax(axis=1) + np.arange(0, len(scores), group_size)
    label = "Score" if group_size == 1 else f"Highest score of each {group_size:,} rows"
    ax.plot(x_values[indices], scores[indices], color=_DEFAULT_COLOR, linewidth=0.7, label=label)
    flagged = indices[scores[indices] >= threshold]
    ax.plot(x_values[flagged], scores[flagged], ".", color=_ANOMALY_COLOR, markersize=4)
    ax.axhline(threshold, color=_ANOMALY_COLOR, linestyle="--", label=f"Threshold {threshold:.3g}")
    for index, (start, stop) in enumerate(spans):
        label = "_" if index else "Event"
        ax.axvspan(x_values[start], x_values[stop - 1], color="#fde3cf", zorder=0, label=label)
    ax.set_yscale("asinh", linear_width=(linear_width := _compute_linear_width(detector)))
    ax.set_yticks(_compute_ticks(np.array(ax.get_ylim()), linear_width))
    ax.set_yticks([], minor=True)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylabel("Anomaly score")
    ax.margins(x=0.005)
    _add_legend(ax)
    return ax


def plot_reasons(detector: Detector, row: Any, ax: Axes | None = None) -> Axes:
    """Plot the columns that contribute most to a row's score.

    Args:
        detector: A fitted detector.
        row: A table of one row.
        ax: The axes to draw on. None creates a figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `row` does not have exactly one row.
    """
    names = list(detector.encoder_.active_columns_)
    contributions = _get_single_row(detector.explain(row)[names].to_numpy())
    indices = np.argsort(-contributions, kind="stable")[:_MAX_BARS][::-1]
    ax, widths = _prepare_axes(ax), contributions[indices]
    ax.barh(range(len(indices)), widths, color=np.where(widths > 0, _ANOMALY_COLOR, _NORMAL_COLOR))
    labels = [_format_label(names[index]) for index in indices]
    ax.set_yticks(range(len(indices)), labels, parse_math=False)
    ax.set_xlabel("Contribution to the score")
    return ax


def plot_attention(detector: Detector, row: Any, ax: Axes | None = None) -> Axes:
    """Plot the attention that each column of a row receives, averaged over heads and queries.

    The arguments, result and errors are those of `plot_reasons`.
    """
    weights = _get_single_row(detector.attention(row)).mean(axis=(0, 1))
    labels = np.array(detector.attention_labels_)
    ax, totals = _prepare_axes(ax), pd.Series(weights).groupby(labels).sum()
    widths = totals.nlargest(_MAX_BARS)[::-1]
    ax.barh(range(len(widths)), widths, color=_DEFAULT_COLOR)
    ax.axvline(1 / len(totals), color=_NORMAL_COLOR, linestyle=":")
    ax.set_yticks(range(len(widths)), list(map(_format_label, widths.index)), parse_math=False)
    ax.set_xlabel("Attention weight (dotted: uniform)")
    return ax


def render_data_url(
    draw: Callable[..., Any], size_inches: tuple[float, float], margins_inches: tuple[float, float]
) -> str:
    """Render a plot, with a left and a top margin, as an SVG data URL."""
    svg, (width, height), (left, top) = io.BytesIO(), size_inches, margins_inches
    # The browser draws the text, as it has more fonts.
    with matplotlib.rc_context({"svg.fonttype": "none", "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(size_inches)
        right, bottom = width - _RIGHT_MARGIN_INCHES, _BOTTOM_MARGIN_INCHES
        figure.subplots_adjust(left / width, bottom / height, right / width, 1 - top / height)
        draw(ax=figure.add_subplot())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _add_legend(ax: Axes) -> None:
    """Put the legend above the axes, where it cannot cover data."""
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0.2)


def _compute_linear_width(detector: Detector) -> float:
    """Return the score up to which an arcsinh axis is about linear."""
    return max(float(np.median(np.abs(detector.training_scores_))), 1e-6) * 4


def _compute_ticks(edges: np.ndarray, linear_width: float) -> np.ndarray:
    """Return 0 and 1, 2 and 4 times the powers of ten, subsampled, and a round maximum."""
    magnitudes = np.outer(10.0 ** np.arange(-7, 39), [1, 2, 4]).ravel()
    magnitudes = magnitudes[(linear_width / 5 < magnitudes) & (magnitudes <= np.abs(edges).max())]
    magnitudes = magnitudes[:: 1 + len(magnitudes) // _MAX_TICKS]
    unit = 10 ** np.floor(np.log10(highest := np.abs(edges).max()))
    if (last := highest // unit * unit) >= 1.5 * magnitudes.max(initial=linear_width / 5):
        magnitudes = np.append(magnitudes, last)
    ticks = np.concatenate([-magnitudes, [0], magnitudes])
    return ticks[(edges[0] <= ticks) & (ticks <= edges[-1])]


def _format_label(name: object) -> str:
    # A control character would make the SVG invalid.
    text = " ".join("".join(char if char.isprintable() else " " for char in str(name)).split())
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def _get_single_row(values: np.ndarray) -> np.ndarray:
    if len(values) != 1:
        raise ValueError(f"expected a table of one row, such as table[3:4]; got {len(values)} rows")
    return values[0]


def _prepare_axes(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
