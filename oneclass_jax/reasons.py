"""Explanations of anomaly scores, in the columns and units of the input table."""

import datetime
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from oneclass_jax.estimator import Detector
from oneclass_jax.estimator.imputation import create_imputer
from oneclass_jax.scoring.fitted import Output
from oneclass_jax.table.cells import convert_to_string
from oneclass_jax.table.columns import Column, Number
from oneclass_jax.table.reading import has_no_rows

_BLANK = "blank"
_MAX_DISPLAY_LENGTH = 60
# An expected value below this fraction of its column's range is a rounding error.
_ZERO_TOLERANCE = 1e-15
_OUTPUTS: tuple[Output, ...] = ("contributions", "expected")
# A column is listed only if it contributes this fraction of the row's largest contribution.
_MIN_CONTRIBUTION_FRACTION = 0.25


class Reason(NamedTuple):
    """One column's contribution to the score of one row.

    Attributes:
        column: The column name.
        part: The column's contribution to the anomaly score.
        seen: The observed value, formatted for display.
        expected: The value that the model predicts, formatted for display.
        given: The other columns that it is expected from, each with its formatted cell.

    >>> str(Reason("torque", 9.5, seen="72.1", expected="40.3"))
    'torque = 72.1 (expected 40.3)'
    >>> str(Reason("State", 8.1, "Ohio", "Texas", given=(("City", "Houston"),)))
    'State = Ohio (expected Texas, given City = Houston)'
    """

    column: Any
    part: float
    seen: str
    expected: str
    given: tuple[tuple[Any, str], ...] = ()

    def __str__(self) -> str:
        if self.expected == self.seen:
            return f"{self.column} = {self.seen}"
        conditions = ", ".join(f"{name} = {cell}" for name, cell in self.given)
        suffix = conditions and f", given {conditions}"
        return f"{self.column} = {self.seen} (expected {self.expected}{suffix})"


def reasons(detector: Detector, X: Any, at_most: int = 3) -> list[list[Reason]]:
    """List the columns that contribute most to each row's score.

    An outlying cell biases the predictions for the other cells of its row. The expected values
    and the secondary reasons are therefore computed after imputing the top column.

    Args:
        detector: A fitted detector.
        X: The rows to explain. It may be empty, as a selection of flagged rows often is.
        at_most: The maximum number of reasons per row.

    Returns:
        One list per row, in descending order of contribution. In a mixed table, the cell whose
        correction lowers the score most comes first.
    """
    check_is_fitted(detector)
    if has_no_rows(X):
        return []
    table = detector.encoder_.read_table(X, lenient=True)
    return compute_reasons(detector, table, detector.encoder_.transform(table), at_most)


def compute_reasons(
    detector: Detector, X: Any, features: np.ndarray, max_count: int = 3
) -> list[list[Reason]]:
    """Return `reasons` for rows `X` whose encoded `features` are already known."""
    table = detector.encoder_.read_table(X, lenient=True)
    column_indices = table.layout.column_indices
    contributions, expected = detector.assess_features_once(features, _OUTPUTS)
    contributions = contributions[:, column_indices]
    imputer = create_imputer(detector, table, features, expected)
    top_indices = imputer.select_columns(contributions)
    imputed = imputer.impute(top_indices)
    remaining, expected = detector.assess_features_once(imputed, _OUTPUTS, features)
    remaining = np.minimum(contributions, remaining[:, column_indices])
    remaining[np.arange(len(features)), top_indices] = np.inf
    is_reason = remaining > _MIN_CONTRIBUTION_FRACTION * contributions.max(axis=1, keepdims=True)
    priorities = np.where(np.isinf(remaining), np.inf, contributions)
    ranking = np.argsort(np.where(is_reason, -priorities, np.inf), axis=1, kind="stable")
    rows, ranks = np.nonzero(np.take_along_axis(is_reason, ranking[:, :max_count], axis=1))
    active_indices = ranking[rows, ranks]

    # Only the listed cells are decoded and formatted, one column at a time.
    reasons_by_rank: list[dict[int, Reason]] = [{} for _ in features]
    for index in np.unique(active_indices).tolist():
        is_listed, name = active_indices == index, table.layout.active_names[index]
        listed_rows = rows[is_listed]
        cells = table.get_series(index).array.take(listed_rows)
        for row, rank, cell, (value, is_exact, given) in zip(
            listed_rows.tolist(),
            ranks[is_listed].tolist(),
            cells,
            imputer.predict_cells(index, listed_rows, top_indices, expected),
            strict=True,
        ):
            if top_indices[row] in given:  # It only restates the first reason.
                continue
            others = {other: format_cell(table.get_series(other).array[row]) for other in given}
            conditions = tuple(
                (table.layout.active_names[other], text)
                for other, text in others.items()
                if text != _BLANK
            )
            column = None if is_exact else table.layout.active_columns[index]
            text = format_decoded_cell(value, column)
            part = float(contributions[row, index])
            reasons_by_rank[row][rank] = Reason(name, part, format_cell(cell), text, conditions)
    return [[by_rank[rank] for rank in sorted(by_rank)] for by_rank in reasons_by_rank]


def impute_column(detector: Detector, X: Any, column_indices: np.ndarray) -> np.ndarray:
    """Return the features of `X` with one cell of each row replaced by the model's prediction.

    Args:
        detector: A fitted detector.
        X: The rows.
        column_indices: The input column to impute in each row, shape `(n_rows,)`.
    """
    table = detector.encoder_.read_table(X, lenient=True)
    features = detector.encoder_.transform(table)
    active_indices = np.searchsorted(table.layout.column_indices, column_indices)
    expected = detector.assess_features(features, "expected")
    return create_imputer(detector, table, features, expected).impute(active_indices)


def format_cell(cell: Any, column: Column | None = None) -> str:
    """Format a cell as one short line. With `column`, round a number to that column's precision.

    >>> format_cell(1013.2549, Number(median=1013, out_of_range_value=1030))
    '1013.25'
    >>> format_cell(-3e-315, Number(median=0, out_of_range_value=4))
    '0'
    >>> format_cell(0.1 + 0.2), format_cell(None), format_cell("1970-01-01 01:00:00")
    ('0.3', 'blank', '1970-01-01 01:00:00')
    """
    if pd.isna(cell) is True:
        return _BLANK
    if isinstance(cell, float | np.floating):
        n_digits = 15
        if isinstance(column, Number):
            if abs(float(cell)) < _ZERO_TOLERANCE * (column.out_of_range_value - column.median):
                return "0"
            n_digits = _count_significant_digits(cell, column)
        return f"{cell:.{min(n_digits, np.finfo(type(cell)).precision)}g}"
    text = " ".join(convert_to_string(cell).split()).removesuffix(" 00:00:00") or _BLANK
    return text if len(text) <= _MAX_DISPLAY_LENGTH else text[: _MAX_DISPLAY_LENGTH - 1] + "…"


def format_decoded_cell(cell: Any, column: Column | None = None) -> str:
    """Return `format_cell` for a decoded cell, where a time of day is a timestamp on 1970-01-01.

    >>> epoch = pd.Timestamp("1970-01-01")
    >>> format_decoded_cell(epoch), format_cell(epoch)
    ('00:00:00', '1970-01-01')
    """
    if isinstance(cell, datetime.datetime) and (cell.year, cell.month, cell.day) == (1970, 1, 1):
        cell = cell.time()
    return format_cell(cell, column)


def _count_significant_digits(value: Any, column: Number) -> int:
    """Return at least 3, and enough for the integer part and for 1/1000 of the column's range."""
    if not 0 < abs(value) < 1e15:
        return 3
    n_integer_digits = math.floor(math.log10(abs(value))) + 1
    range_exponent = math.floor(math.log10(column.out_of_range_value - column.median or 1))
    return max(3, n_integer_digits, n_integer_digits + 3 - range_exponent)
