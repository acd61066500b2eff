"""The timestamps of scored rows, and the merging of nearby flags into events."""

import contextlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from oneclass_jax.table import AmbiguousSpelling, TableEncoder
from oneclass_jax.table.cells import split_cells
from oneclass_jax.table.dates import parse_dates
from oneclass_jax.table.formats import ColumnFormat, ColumnVotes, get_options
from oneclass_jax.table.inference import infer_column_type
from oneclass_jax.table.ordering import find_series_starts, is_sorted
from oneclass_jax.table.text import normalize_name

# An event extends over this many unflagged rows for each of its flags, up to a fraction of the
# mean distance between false alarms.
_GAP_PER_FLAG = 5
_MAX_RELATIVE_GAP = 0.5


class TimeColumn(NamedTuple):
    """A date column and its format. `column_index` -1 is the frame's index."""

    column_index: int
    day_first: bool | None
    notation: str | None

    def read_days(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the days since 1970 of each row of a chunk, with NaN where there is no date."""
        with contextlib.suppress(AmbiguousSpelling):
            cells = split_cells(_get_series(frame, self.column_index))
            days = parse_dates(cells, self.day_first, self.notation)
            return np.where(np.isfinite(days), days, np.nan)
        return np.full(len(frame), np.nan)


def find_time_column(encoder: TableEncoder, frame: pd.DataFrame) -> TimeColumn | None:
    """Return the first sorted date column of `frame`, else its first date column, if it has one."""
    types = {normalize_name(name): (name, value) for name, value in encoder.types_.items()}
    candidates = []
    for index, label in [(-1, None), *enumerate(frame.columns)]:
        name, column_type = types.get(normalize_name(label), (label, "ignore"))
        if column_type in ("date", "ignore") and (
            column := _infer_time_column(encoder, frame, index, name)
        ):
            if is_sorted(column.read_days(frame)):
                return column
            candidates.append(column)
    return candidates[0] if candidates else None


def find_time_order(days: np.ndarray | None, n_rows: int, time_ordered: bool) -> np.ndarray | None:
    """Return the row indices in chronological order, or None if the rows are no time series.

    Args:
        days: The result of `TimeColumn.read_days` for all rows, if there is such a column.
        n_rows: The number of rows.
        time_ordered: Whether the training rows were a time series.
    """
    indices = np.arange(n_rows)
    if days is None or np.isnan(days).all():
        return indices if time_ordered else None
    if is_sorted(days):
        first, last = days[~np.isnan(days)][[0, -1]]
        return indices if first <= last else indices[::-1]
    if not time_ordered:
        return None
    # Several series in succession stay apart. Only shuffled rows are sorted.
    is_shuffled = find_series_starts(days, pd.DataFrame()) is None
    return np.argsort(days, kind="stable") if is_shuffled else indices


def merge_flags(flag_indices: np.ndarray, rate: float) -> np.ndarray:
    """Group flags into events, and return the index into `flag_indices` at which each starts.

    A fault is often flagged intermittently, so an event with more flags bridges longer gaps.

    Args:
        flag_indices: The ascending indices of the flagged rows.
        rate: The fraction of rows that would be flagged by chance.

    >>> merge_flags(np.array([0, 1, 2, 15, 200, 215]), rate=0.01).tolist()
    [0, 4, 5]
    """
    gaps, starts = np.diff(flag_indices) - 1, np.arange(len(flag_indices))
    while len(starts) > 1:
        counts = np.diff(starts, append=len(flag_indices))
        max_gaps = _GAP_PER_FLAG * np.maximum(counts[:-1], counts[1:])
        is_separate = gaps[starts[1:] - 1] > np.minimum(max_gaps, _MAX_RELATIVE_GAP / rate)
        if is_separate.all():
            break
        starts = np.append(0, starts[1:][is_separate])
    return starts


def _infer_time_column(
    encoder: TableEncoder, frame: pd.DataFrame, index: int, name: Hashable
) -> TimeColumn | None:
    # A column may be ignored because it cannot be parsed.
    with contextlib.suppress(ValueError):
        column_type, notation = infer_column_type(series := _get_series(frame, index))
        if column_type == "date":
            votes = ColumnVotes(name, column_type, notation)
            votes.add_cells(series)
            trained = encoder.formats_.get(name, ColumnFormat())
            column_format = votes.select_format(get_options(encoder.spelling, name), trained)
            return TimeColumn(index, column_format.day_first, notation)
    return None


def _get_series(frame: pd.DataFrame, index: int) -> pd.Series:
    return frame.iloc[:, index] if index >= 0 else pd.Series(frame.index.get_level_values(0))
