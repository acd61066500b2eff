"""Per-group baselines of a number, such as each machine's own temperature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from oneclass_jax.relations.counting import ParsedRows, ValueCounts, gather_or_zero, sample_pairs
from oneclass_jax.relations.variables import Amount, Residual

_MIN_PAIRS = 30
# Of the mean distance between two rows of a group, relative to that between any two rows.
_MAX_DISTANCE_RATIO = 0.85
# The weight, in rows, of the pooled variance in a group's variance.
_PRIOR_ROWS = 10
# Values count toward their group's statistics as if within this many deviations of its median.
_CLIP_DEVIATIONS = 4
_MIN_DEVIATION = 0.01
# A less precise baseline gives no expected value, and leaves that to the other columns.
_MAX_PREDICTIVE_DEVIATION = 0.6


@dataclass(frozen=True, eq=False)
class Baseline(Residual):
    """The residual of an `amount` from its group's mean, which is shrunk toward the overall mean.

    Attributes:
        parent: The column that defines the groups.
        groups: The parent's values in the rows that have an amount.
        medians: The median amount of each group.
        sums, square_sums: Of each group's clipped differences from its median.
        deviation: The pooled standard deviation within groups.
        drift_factor: How much larger the deviation of new rows is.
    """

    amount: Amount
    parent: int
    groups: ValueCounts
    medians: np.ndarray
    sums: np.ndarray
    square_sums: np.ndarray
    deviation: float
    drift_factor: float = 1.0

    @classmethod
    def fit(cls, cells: np.ndarray, amount: Amount, parent: int) -> Self:
        """Fit to the rows of `cells` that have an amount."""
        values = amount.compute_scaled(cells)
        keys, values = cells[~np.isnan(values), parent], values[~np.isnan(values)]
        groups = ValueCounts.fit(keys)
        indices = groups.find(keys)
        distances = np.abs(np.subtract(*(values[rows] for rows in sample_pairs(indices))))
        distances = np.minimum(distances, np.quantile(distances, 0.95))
        deviation = max(float(np.sqrt(np.mean(distances**2) / 2)), _MIN_DEVIATION)
        medians = pd.Series(values).groupby(indices).median().to_numpy()
        offsets = _clip_offsets(values - medians[indices], deviation)
        sums, square_sums = (np.bincount(indices, offsets**power) for power in (1, 2))
        return cls(amount.column, amount, parent, groups, medians, sums, square_sums, deviation)

    @property
    def suffixes(self) -> list[str]:
        """See `Variable.suffixes`."""
        return ["_group_residual"]

    @property
    def given(self) -> tuple[int, ...]:
        """See `Variable.given`."""
        return (*self.amount.given, self.parent)

    def compute_residuals(self, rows: ParsedRows) -> np.ndarray:
        """See `Residual.compute_residuals`."""
        values = self.amount.compute_scaled(rows.cells)
        means, deviations = self._predict(values, rows)
        return (values - means) / deviations

    def invert_residuals(self, residuals: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """See `Residual.invert_residuals`."""
        means, deviations = self._predict(self.amount.compute_scaled(rows.cells), rows)
        cells = self.amount.decode((means + residuals * deviations)[:, None], rows)
        return np.where(deviations < _MAX_PREDICTIVE_DEVIATION, cells, np.nan)

    def _predict(self, values: np.ndarray, rows: ParsedRows) -> tuple[np.ndarray, np.ndarray]:
        """Return each amount's mean and deviation, given its group's other rows, if any."""
        indices = self.groups.find(rows.cells[:, self.parent])
        sizes, medians, sums, square_sums = (
            gather_or_zero(statistic, indices)
            for statistic in (self.groups.counts, self.medians, self.sums, self.square_sums)
        )
        own_counts = np.minimum(rows.own_counts * ~np.isnan(values), sizes)
        own_offsets = _clip_offsets(np.nan_to_num(values) - medians, self.deviation)
        sizes, sums = sizes - own_counts, sums - own_counts * own_offsets
        squares = square_sums - own_counts * own_offsets**2 - sums**2 / np.maximum(sizes, 1)
        pooled = self.deviation**2
        within = (squares.clip(0) + _PRIOR_ROWS * pooled) / (np.maximum(sizes - 1, 0) + _PRIOR_ROWS)
        # Scaled amounts have mean 0 and variance 1, so the group means have the remaining variance.
        weights = sizes + pooled / max(1 - pooled, 0.1)
        means = np.where(sizes > 0, (sizes * medians + sums) / weights, np.nan)
        factors = np.where(rows.is_new, self.drift_factor, 1)
        return means, factors * np.sqrt(within + pooled / weights)


def find_baselines(
    cells: np.ndarray, amounts: Sequence[Amount], parents: Sequence[int]
) -> list[Baseline]:
    """Return a baseline for each of `amounts` that varies less within the groups of a parent."""
    if not amounts or not parents:
        return []
    values = np.column_stack([amount.compute_scaled(cells) for amount in amounts])
    overall = _compute_mean_distances(values, np.zeros(len(cells)))
    ratios = np.ones((len(amounts), len(parents)))
    for index, parent in enumerate(parents):
        groups = ValueCounts.fit(cells[:, parent])
        coverage = 1 - np.sum(groups.counts == 1) / len(cells)
        distances = _compute_mean_distances(values, groups.find(cells[:, parent]))
        is_valid = np.isfinite(distances + overall) & (overall > 0)
        is_valid &= [amount.column != parent for amount in amounts]
        ratios[is_valid, index] = 1 - coverage * (1 - distances[is_valid] / overall[is_valid])
    return [
        Baseline.fit(cells, amount, parents[int(row.argmin())])
        for amount, row in zip(amounts, ratios, strict=True)
        if row.min() < _MAX_DISTANCE_RATIO
    ]


def has_enough_pairs(cells: np.ndarray, amount: Amount, parent: int) -> bool:
    """Return whether enough rows with an `amount` share a group for `Baseline.fit`."""
    keys = cells[~np.isnan(amount.compute_scaled(cells)), parent]
    return len(keys) - len(np.unique(keys)) >= _MIN_PAIRS


def _compute_mean_distances(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each column's mean distance within groups, or infinity if too few pairs have one."""
    first, second = sample_pairs(groups)
    distances = np.minimum(np.abs(values[first] - values[second]), _CLIP_DEVIATIONS)
    counts = np.count_nonzero(~np.isnan(distances), axis=0)
    return np.where(counts < _MIN_PAIRS, np.inf, np.nansum(distances, axis=0) / counts.clip(1))


def _clip_offsets(offsets: np.ndarray, deviation: float) -> np.ndarray:
    return np.clip(offsets, -_CLIP_DEVIATIONS * deviation, _CLIP_DEVIATIONS * deviation)
