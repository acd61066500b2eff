"""The conditions on a column's cells whose frequencies are compared, such as "above 12.5".

Every column has `N_CONDITIONS` of them, so that a wide table is processed as one array.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from oneclass_jax.table import relational
from oneclass_jax.table.columns import Category, Date
from oneclass_jax.table.levels import factorize_levels
from oneclass_jax.table.reading import MatchedTable

# Each quantile is compared twice, since many cells may equal it. The outermost two edges lie
# `_RANGE_MULTIPLE` times their range beyond the training values.
_RANGE_MULTIPLE = 2
_QUANTILES = np.repeat(np.arange(1, 16) / 16, 2)
_COMPARISONS = ["below", *["below", "at most"] * 8, *["at least", "above"] * 7, "above"]
# Each comparison, and the direction in which the tolerance moves its edge.
_OPERATORS = {
    "below": (np.less, -1),
    "at most": (np.less_equal, 1),
    "at least": (np.greater_equal, -1),
    "above": (np.greater, 1),
}
_NEGATIONS = {"below": "at least", "at most": "above", "at least": "below", "above": "at most"}
_TIME_COMPARISONS = {"below": "before", "at most": "until", "at least": "from", "above": "after"}
# Relative to the range of the quantiles. A change of dtype must not move ties across an edge.
_RANGE_TOLERANCE = 1e-4
_FLOAT32_TOLERANCE = 2e-7
_MINUTES_PER_DAY = 1440
_MAX_LABEL_LENGTH = 60

N_VALUE_CONDITIONS = len(_COMPARISONS)
"""A number has comparisons with edges. A category has its most frequent levels, then `UNSEEN`."""
MISSING, UNPARSEABLE, N_CONDITIONS = range(N_VALUE_CONDITIONS, N_VALUE_CONDITIONS + 3)
UNSEEN = N_VALUE_CONDITIONS - 1
OUT_OF_RANGE = [0, N_VALUE_CONDITIONS - 1]


def read_cells(table: MatchedTable, rows: np.ndarray) -> np.ndarray:
    """Return the parsed cells of `rows`, shape `(n_active_columns, n_rows)`.

    A category is its index into `Category.levels`, or -1 if it is unseen. A missing cell is NaN.
    """
    cells = np.ascontiguousarray(relational.read_cells(table, rows).T)
    for index in find_column_indices(table, Category):
        level_indices, levels = factorize_levels(table.get_series(index).iloc[rows])
        is_missing = (levels == "").to_numpy(bool)[level_indices]
        cells[index] = np.where(is_missing, np.nan, np.maximum(cells[index], -1))
    return cells


def find_column_indices(table: MatchedTable, column_class: type) -> list[int]:
    """Return the active indices of the columns of `column_class`, which is not `Number`."""
    columns = table.layout.active_columns
    return [i for i in table.layout.other_indices if isinstance(columns[i], column_class)]


class Conditions(NamedTuple):
    """The conditions of all active columns. A date is compared by its time of day.

    Attributes:
        edges: The operand of each comparison, shape `(n_columns, N_VALUE_CONDITIONS)`.
        tolerances: The distance within which a value equals an edge, shape `(n_columns,)`.
        levels: The most frequent levels of each category column, by active index.
    """

    edges: np.ndarray
    tolerances: np.ndarray
    levels: dict[int, list[str]]

    @classmethod
    def fit(cls, table: MatchedTable, cells: np.ndarray) -> Self:
        """Choose conditions for the `cells` that `read_cells` returned for `table`."""
        values = _convert_to_values(table, cells)
        values.sort(axis=1)
        last_indices = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
        indices = np.outer(last_indices, [0, *_QUANTILES, 1]).astype(int)
        edges = np.nan_to_num(np.take_along_axis(values, indices, axis=1))
        ranges = edges[:, -1] - edges[:, 0]
        edges[:, OUT_OF_RANGE] += np.outer(_RANGE_MULTIPLE * ranges, [-1, 1])
        low, high = edges[:, 1], edges[:, -2]
        tolerances = _RANGE_TOLERANCE * (high - low) + _FLOAT32_TOLERANCE * abs(low + high)
        levels = {}
        for index in find_column_indices(table, Category):
            counts = np.bincount(cells[index, cells[index] >= 0].astype(int))
            frequent = np.argsort(-counts, kind="stable")[: min(UNSEEN, np.count_nonzero(counts))]
            levels[index] = [_get_levels(table, index)[level] for level in frequent]
        return cls(edges, tolerances, levels)

    def iter_masks(self, table: MatchedTable, cells: np.ndarray) -> Iterator[np.ndarray]:
        """Yield for each condition where `cells` meet it, in the shape of `cells`."""
        values = _convert_to_values(table, cells)
        # No cell equals -2, which pads the levels.
        level_indices = np.full((len(self.levels), N_VALUE_CONDITIONS), -2)
        level_indices[:, UNSEEN] = -1
        for row, (index, levels) in zip(level_indices, self.levels.items(), strict=True):
            index_by_level = {level: i for i, level in enumerate(_get_levels(table, index))}
            row[: len(levels)] = [index_by_level.get(level, -2) for level in levels]
        category_indices = list(self.levels)
        categories = cells[category_indices]
        for condition, comparison in enumerate(_COMPARISONS):
            compare, sign = _OPERATORS[comparison]
            mask = compare(values, (self.edges[:, condition] + sign * self.tolerances)[:, None])
            mask[category_indices] = categories == level_indices[:, condition, None]
            yield mask
        yield np.isnan(cells)
        yield np.isinf(cells)

    def format_condition(self, column: object, index: int, condition: int, negate: bool) -> str:
        """Describe a condition of the fitted `column` at active `index`, or negate a comparison."""
        if condition >= MISSING:
            return "missing" if condition == MISSING else "unparseable"
        if isinstance(column, Category):
            if condition == UNSEEN:
                return "a new value"
            level = self.levels[index][condition]
            label = dict(zip(column.levels, column.labels, strict=False)).get(level, level)
            return repr(str(level if label == "(other)" else label)[:_MAX_LABEL_LENGTH])
        edge, comparison = self.edges[index, condition], _COMPARISONS[condition]
        comparison = _NEGATIONS[comparison] if negate else comparison
        if isinstance(column, Date):
            hour, minute = divmod(round(np.clip(edge, 0, 1) * _MINUTES_PER_DAY), 60)
            return f"{_TIME_COMPARISONS[comparison]} {hour:02}:{minute:02}"
        return f"{comparison} {edge:.{7 if abs(edge) >= 1000 else 4}g}"


def _convert_to_values(table: MatchedTable, cells: np.ndarray) -> np.ndarray:
    """Return a copy with NaN for unparseable cells, and the fraction of the day for dates."""
    values = np.where(np.isinf(cells), np.nan, cells)
    indices = find_column_indices(table, Date)
    values[indices] = np.round(values[indices] % 1, 8)
    return values


def _get_levels(table: MatchedTable, index: int) -> list[str]:
    column = table.layout.active_columns[index]
    assert isinstance(column, Category)
    return column.levels
