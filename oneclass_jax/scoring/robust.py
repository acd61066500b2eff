"""Robust statistics of one column, for soft scaling. They do not depend on the column's unit."""

from typing import NamedTuple

import numpy as np

ARCSINH_SCALE = 3
"""Soft scaling is nearly linear within this many mean absolute deviations of the median."""

# The lower bound of that linear range, in standard deviations.
_MIN_ARCSINH_SCALE = 0.1 * ARCSINH_SCALE
# Values are extreme if they lie beyond a gap of this factor in the distance from the median. Large
# gaps are usual among few distinct values, so the second number over their count is added.
_GAP_FACTOR = 3
_SMALL_SAMPLE_GAP_FACTOR = 20
# Of the distinct values, except for a few codes among the values of a discrete column.
_MIN_INLIER_FRACTION = 0.75
# An extreme value that repeats this often is a code, such as -9999 for a missing reading.
_MIN_SENTINEL_COUNT = 3
_MIN_SENTINEL_FRACTION = 0.005
_MAX_SENTINELS = 4
_MAX_RARE_FRACTION = 0.05
_MAX_EXTREME_FRACTION = 0.1
# Scaled magnitudes, in standard deviations.
_SENTINEL_MAGNITUDE = 3.0
_SENTINEL_SPACING = 0.25

_CHANGED_CONSTANT_MAGNITUDE = 8.0
# A smaller relative change in a constant column is rounding.
_CONSTANT_RESOLUTION = 1e-12


class ColumnStatistics(NamedTuple):
    """The parameters of `(arcsinh(clip((x - median) / scale, limit)) - mean) / deviation`.

    Attributes:
        sentinels: Pairs of a value, such as a repeated extreme one, and its replacement.
    """

    median: float
    scale: float
    limit: float
    mean: float
    deviation: float
    sentinels: tuple[tuple[float, float], ...] = ()


def compute_column_statistics(column: np.ndarray, limit: float) -> ColumnStatistics:
    """Fit soft scaling on the values of `column` that are not extreme.

    Any change in a constant column gets the same large magnitude, since nothing gives it a unit.
    Otherwise values are clipped at `limit`.

    >>> column = np.append(np.linspace(10, 30, 96), [-9999] * 4)
    >>> statistics = compute_column_statistics(column, limit=1e6)
    >>> round(statistics.median), [value for value, _ in statistics.sentinels]
    (20, [-9999.0])
    """
    values, counts = np.unique(column, return_counts=True)
    with np.errstate(over="ignore"):
        is_inlier = _find_inliers(values, counts)
        inliers, weights = values[is_inlier], counts[is_inlier] / counts[is_inlier].sum()
        median = inliers[np.searchsorted(np.cumsum(weights), 0.5)]
        # Halving keeps the difference of two extreme floats finite.
        half_offsets = inliers / 2 - median / 2
        unit = np.abs(half_offsets).max()
        if unit <= 2 * np.spacing(abs(median)):
            return _compute_constant_statistics(median)
        offsets = half_offsets / unit
        linear_range = max(
            ARCSINH_SCALE * weights @ np.abs(offsets),
            _MIN_ARCSINH_SCALE * _compute_moments(offsets, weights)[1],
        )
        scale = min(2 * linear_range * unit, np.finfo(float).max)
    mean, deviation = _compute_moments(np.arcsinh(offsets / linear_range), weights)

    # Unless replaced, a sentinel's rows would exhaust the false-alarm rate and mask other outliers.
    min_count = max(_MIN_SENTINEL_COUNT, _MIN_SENTINEL_FRACTION * len(column))
    repeated = np.flatnonzero(~is_inlier & (counts >= min_count))
    sentinels = []
    for rank, value in enumerate(values[repeated[np.argsort(-counts[repeated])[:_MAX_SENTINELS]]]):
        magnitude = _SENTINEL_MAGNITUDE + _SENTINEL_SPACING * rank
        scaled = magnitude if value > median else -magnitude
        sentinels.append((float(value), median + scale * np.sinh(mean + deviation * scaled)))
    return ColumnStatistics(median, scale, limit, mean, deviation, tuple(sentinels))


def _compute_constant_statistics(value: float) -> ColumnStatistics:
    scale = max(_CONSTANT_RESOLUTION * abs(value), np.finfo(float).tiny)
    limit = np.sinh(_CHANGED_CONSTANT_MAGNITUDE / ARCSINH_SCALE)
    # The same number, if one of the tables holds it in float32.
    equivalents = {float(np.float32(value)), float(str(np.float32(value)))} - {value, 0.0}
    sentinels = tuple((equivalent, value) for equivalent in sorted(equivalents))
    return ColumnStatistics(value, scale, limit, 0, 1 / ARCSINH_SCALE, sentinels)


def _find_inliers(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a mask of the sorted distinct `values` that lie before the first large gap.

    Distinct values count once each, so a sentinel is extreme however often it occurs.
    """
    if len(values) == 2 and counts.min() < _MIN_SENTINEL_COUNT <= _MAX_RARE_FRACTION * counts.max():
        return counts == counts.max()  # A constant, with one or two stray cells.
    distances = np.abs(values - values[(len(values) - 1) // 2])
    ascending = np.sort(distances, kind="stable")
    last = len(values) - 1
    first = min(int(_MIN_INLIER_FRACTION * last), max(last - _MAX_SENTINELS, (last + 1) // 2))
    ranks = np.arange(max(1, first), last)
    factors = _GAP_FACTOR + _SMALL_SAMPLE_GAP_FACTOR / ranks
    gaps = ranks[ascending[ranks + 1] > factors * ascending[ranks]]
    for gap in gaps:
        is_inlier = distances <= ascending[gap]
        # Many rows with many different values are a second mode, and not codes or errors.
        n_other_rows = np.sort(counts[~is_inlier])[:-_MAX_SENTINELS].sum()
        if n_other_rows <= _MAX_EXTREME_FRACTION * counts.sum():
            return is_inlier
    return np.ones(len(values), bool)


def _compute_moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = np.einsum("v,v", weights, values)
    return mean, np.sqrt(np.einsum("v,v", weights, (values - mean) ** 2))
