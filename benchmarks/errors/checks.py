"""Simple statistics of a clean table that decide whether an altered cell is clearly wrong.

They share no code with the detectors under test.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.errors.columns import TypedTable, convert_to_seconds

MIN_GROUP_SIZE = 5
_N_BINS = 24
_N_FOLDS = 7
_MIN_PURITY = 0.97
_MAX_PREDICTORS = 5
# A predictor is added only if it multiplies the mean absolute residual by at most this.
_MAX_STEP_RATIO = 0.85
# A column is predictable if the check's error is at most this fraction of a constant's error.
_MAX_ERROR_RATIO = 0.25
_MIN_RELATIVE_CHANGE = 0.02


class CategoryCheck(NamedTuple):
    """A category column that is nearly constant within the groups of one other column."""

    predictors: tuple[str, ...]
    groups: np.ndarray
    values: np.ndarray
    is_covered: np.ndarray

    def rejects_value(self, row: int, value: Any) -> bool:
        """Return whether the group of `row` is covered and never has `value`."""
        group_values = self.values[self.groups == self.groups[row]]
        return bool(self.is_covered[row]) and value not in set(group_values)


class NumberCheck(NamedTuple):
    """An additive model of a number column, or of its logarithm. `predictions` may have NaN."""

    predictors: tuple[str, ...]
    is_logarithmic: bool
    values: np.ndarray
    predictions: np.ndarray
    max_residual: float

    def rejects_value(self, row: int, value: float) -> bool:
        """Return whether the model fits `row`, and misses `value` by twice `max_residual`."""
        pair = np.array([self.values[row], value])
        before, after = np.abs(_transform(pair, self.is_logarithmic) - self.predictions[row])
        is_changed = abs(value - pair[0]) > _MIN_RELATIVE_CHANGE * np.abs(pair).max()
        return bool(is_changed and before <= self.max_residual < after / 2)


class TableChecks:
    """The checks that hold in a clean table.

    Attributes:
        by_column: The checks of each number and category column. Empty if it is unpredictable.
        date_orders: Pairs of date columns of which the first is never after the second.
    """

    def __init__(self, table: TypedTable) -> None:
        self.table = table
        groups = _assign_groups(table)
        self.by_column: dict[str, list[CategoryCheck | NumberCheck]] = {}
        for name in table.categories:
            self.by_column[name] = list(_fit_category_checks(table.categories[name], groups))
        for name in table.numbers:
            fits = (_fit_number_check(name, table.numbers, groups, log) for log in (False, True))
            self.by_column[name] = [check for check in fits if check]
        self.date_orders: list[tuple[str, ...]] = [
            (first, second)
            for first, second in permutations(table.dates, 2)
            if not (table.dates[first] > table.dates[second]).any()
        ]

    def list_relations(self) -> list[tuple[str, ...]]:
        """Return the groups of columns that one check connects."""
        return self.date_orders + [
            (name, *check.predictors) for name, checks in self.by_column.items() for check in checks
        ]

    def rejects_value(self, name: str, row: int, value: Any, without: str | None = None) -> bool:
        """Return whether a check that does not use column `without` rejects `value` in a cell."""
        checks = (check for check in self.by_column[name] if without not in check.predictors)
        return any(check.rejects_value(row, value) for check in checks)

    def rejects_number(self, name: str, row: int, value: float, without: str | None = None) -> bool:
        """Like `rejects_value`, but also true if `value` is far outside the column's range."""
        low, high = self.table.numbers[name].min(), self.table.numbers[name].max()
        lower_limit = low / 5 if low >= 0 else -np.inf
        is_in_range = max(lower_limit, 2 * low - high) <= value <= 2 * high - low
        return not is_in_range or self.rejects_value(name, row, value, without)

    def rejects_new_category(self, name: str, row: int, value: Any) -> bool:
        """Return whether `value` is new, and either new values are rare or a check rejects it."""
        counts = self.table.categories[name].value_counts()
        is_closed = (counts == 1).sum() <= 0.002 * counts.sum()
        return value not in counts.index and (is_closed or self.rejects_value(name, row, value))


def _assign_groups(table: TypedTable) -> dict[str, np.ndarray]:
    """Return each row's group in every column: its category, or its quantile bin."""
    columns = dict(table.categories.items())
    for name, column in table.numbers.join(convert_to_seconds(table.dates)).items():
        is_discrete = column.nunique() <= _N_BINS
        columns[name] = column if is_discrete else np.ceil(column.rank(pct=True) * _N_BINS)
    return {
        str(name): pd.factorize(column, use_na_sentinel=False)[0]
        for name, column in columns.items()
    }


def _fit_category_checks(
    column: pd.Series, groups: dict[str, np.ndarray]
) -> Iterator[CategoryCheck]:
    codes = groups[str(column.name)]
    constant_error = 1 - np.bincount(codes).max() / len(codes)
    for predictor, group in groups.items():
        group_sizes = np.bincount(group)[group]
        pairs = pd.factorize(group * len(codes) + codes)[0]
        purity = np.bincount(pairs)[pairs] / group_sizes
        is_large = group_sizes >= MIN_GROUP_SIZE
        if predictor == column.name or is_large.mean() < 0.2:
            continue
        if np.mean(purity[is_large] <= 0.5) <= min(
            1 - _MIN_PURITY, _MAX_ERROR_RATIO * constant_error
        ):
            is_covered = is_large & (purity >= 0.9)
            yield CategoryCheck((predictor,), group, column.to_numpy(), is_covered)


def _fit_number_check(
    name: str, numbers: pd.DataFrame, groups: dict[str, np.ndarray], is_logarithmic: bool
) -> NumberCheck | None:
    """Fit least squares by forward selection among other numbers and out-of-fold group means."""
    values = numbers[name].to_numpy()
    target = _transform(values, is_logarithmic)
    is_valid = np.isfinite(target)
    if is_valid.mean() < 0.2 or np.ptp(target[is_valid]) == 0:
        return None
    target = target[is_valid]
    linear_features = [
        (str(other), _transform(column.to_numpy()[is_valid], is_logarithmic))
        for other, column in numbers.drop(columns=name).items()
    ]
    design, predictors = np.ones((len(target), 1)), []
    residuals = deviations = target - np.median(target)
    is_covered = np.ones(len(target), bool)
    for _ in range(_MAX_PREDICTORS):
        candidates = linear_features + [
            (other, _average_out_of_fold(residuals, group[is_valid]))
            for other, group in groups.items()
            if other != name
        ]
        fits = [_add_feature(design, feature, target) for _, feature in candidates]
        errors = [np.abs(fit[1]).mean() for fit in fits]
        if not errors or min(errors) >= _MAX_STEP_RATIO * np.abs(residuals).mean() - 1e-9:
            break
        best = int(np.argmin(errors))
        (design, residuals), (predictor, feature) = fits[best], candidates[best]
        predictors.append(predictor)
        is_covered &= np.isfinite(feature)
    if not is_covered.any():
        return None
    if np.abs(residuals[is_covered]).mean() > _MAX_ERROR_RATIO * np.abs(deviations).mean():
        return None
    predictions = np.full(len(values), np.nan)
    predictions[is_valid] = np.where(is_covered, target - residuals, np.nan)
    max_residual = float(np.quantile(np.abs(residuals[is_covered]), 0.995))
    return NumberCheck(tuple(predictors), is_logarithmic, values, predictions, max_residual)


def _add_feature(
    design: np.ndarray, feature: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `design` with `feature` appended, and the least-squares residuals of `target`."""
    is_known = np.isfinite(feature)
    mean = feature[is_known].mean() if is_known.any() else 0
    centered = np.where(is_known, feature - mean, 0)
    design = np.column_stack([design, centered / (centered.std() or 1)])
    weights = np.linalg.lstsq(design.T @ design, design.T @ target)[0]
    return design, target - design @ weights


def _average_out_of_fold(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of each row's group in the other folds, or NaN if that has few rows.

    A leave-one-out mean is linear in the row's own value, which least squares would recover.
    """
    cells = groups * _N_FOLDS + np.arange(len(groups)) % _N_FOLDS
    sizes = np.bincount(groups)[groups] - np.bincount(cells)[cells]
    sums = np.bincount(groups, values)[groups] - np.bincount(cells, values)[cells]
    return np.where(sizes >= MIN_GROUP_SIZE - 1, sums / np.maximum(sizes, 1), np.nan)


def _transform(values: np.ndarray, is_logarithmic: bool) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan)) if is_logarithmic else values
