"""Fitting of every column of a training table."""

import contextlib
import warnings
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from oneclass_jax.relations.scales import select_finite
from oneclass_jax.table import inference, ordering
from oneclass_jax.table.cells import split_cells
from oneclass_jax.table.columns import (
    MAX_CATEGORIES,
    Category,
    Column,
    CountedCategory,
    Date,
    IgnoredColumn,
    Number,
)
from oneclass_jax.table.dates import are_times_of_day, parse_dates
from oneclass_jax.table.formats import ColumnFormat, ColumnVotes, SpellingOptions, get_options
from oneclass_jax.table.frames import is_numpy_dtype
from oneclass_jax.table.levels import LevelCounts
from oneclass_jax.table.spelling import Spelling

_CLOCK_REASON = "a sorted time column, whose later values would all be out of range"
_NO_CYCLE_REASON = "dates that cover no day, week or year twice"
# A number that restarts and has fewer values, such as an hour, is a cycle and not a clock.
_MIN_CLOCK_VALUES = 61
_MAX_SORT_ATTEMPTS = 2


class FittedTable(NamedTuple):
    """The result of `fit_table`.

    Attributes:
        columns: The fitted columns by name, in table order.
        formats: The format of each column that has one.
        series_starts: The first row of each time series, or None if rows are not in time order.
        row_order: The permutation that sorts shuffled series, to which `series_starts` refers.
    """

    columns: dict[Hashable, Column]
    formats: dict[Hashable, ColumnFormat]
    series_starts: np.ndarray | None
    row_order: np.ndarray | None = None


class _FittedColumn(NamedTuple):
    column: Column
    column_format: ColumnFormat = ColumnFormat()
    values: np.ndarray | None = None


def fit_table(
    frame: pd.DataFrame,
    requested_types: Mapping[Hashable, str],
    options: SpellingOptions,
    is_array: bool,
    is_relational: bool = False,
) -> FittedTable:
    """Infer the type and format of each column, fit it, and detect time order.

    Args:
        frame: The training table, with unique column names.
        requested_types: The types that override inference, by column name.
        options: The user's format options.
        is_array: Whether the table was an array, whose columns are numbers unless requested.
        is_relational: Whether to keep rare levels and dates without cycles, for `Relations`.

    Raises:
        ValueError: If a column's cells do not fit its requested type, or exceed a limit.
    """
    names = frame.columns.tolist()
    indices = [
        index
        for index, dtype in enumerate(frame.dtypes.tolist())
        if is_numpy_dtype(dtype, "fiu") and names[index] not in requested_types
    ]
    block = frame if len(indices) == len(names) else frame.take(indices, axis=1)
    values = block.to_numpy(np.float64)
    block_names = None if is_array else [names[index] for index in indices]
    is_plain = inference.find_plain_number_columns(values, block_names)
    values = values if is_plain.all() else values[:, is_plain]
    plain_indices = np.array(indices, int)[is_plain].tolist()
    plain_columns = dict(zip(plain_indices, Number.fit_columns(values), strict=True))

    columns: dict[Hashable, Column] = {}
    formats, number_values, date_values = {}, [], []
    series_starts = [_find_time_order(level, frame, options) for level in _iter_index_levels(frame)]
    for index, name in enumerate(names):
        if index in plain_columns:
            columns[name] = plain_columns[index]
            continue
        series, requested = frame.iloc[:, index], requested_types.get(name)
        fitted = _fit_column(series, requested, get_options(options, name), is_array, is_relational)
        column, formats[name] = fitted.column, fitted.column_format
        series_starts.append(starts := _find_time_order(series, frame, options, fitted))
        if starts is not None and _is_clock(fitted, is_requested=requested is not None):
            column = IgnoredColumn(_CLOCK_REASON)
        if isinstance(column, Number) and fitted.values is not None:
            number_values.append(fitted.values)
        elif fitted.values is not None and not isinstance(fitted.column, Number):
            date_values += [fitted.values] * (not inference.is_birth_date_name(name))
        columns[name] = column

    # A short series of measurements stays a numeric table.
    is_mixed = any(
        isinstance(x, Category) or (isinstance(x, Date) and x.cycles) for x in columns.values()
    )
    if not is_relational or not (is_mixed or all(found is None for found in series_starts)):
        columns = {
            name: IgnoredColumn(_NO_CYCLE_REASON) if isinstance(x, Date) and not x.cycles else x
            for name, x in columns.items()
        }

    starts = min((found for found in series_starts if found is not None), key=len, default=None)
    if starts is None:
        values = np.column_stack([values, *number_values]) if number_values else values
        starts = ordering.find_dependent_series_starts(values, frame)
    if starts is None:
        # A shuffled series shows its dependence again once it is sorted by its timestamps.
        levels = [_parse_unused_times(level, Spelling()) for level in _iter_index_levels(frame)]
        index_values = [parsed[0] for parsed in levels if parsed]
        # The latest date is an event's. Earlier ones, such as a date of hire, are attributes.
        date_values = sorted(date_values, key=lambda days: np.median(select_finite(days)))[-1:]
        for times in [*index_values, *date_values][:_MAX_SORT_ATTEMPTS]:
            order = np.argsort(times, kind="stable")
            starts = ordering.find_dependent_series_starts(values[order], frame.take(order))
            if starts is not None:
                return FittedTable(columns, formats, starts, order)
    return FittedTable(columns, formats, starts)


def _fit_column(
    series: pd.Series, requested: str | None, options: Spelling, is_array: bool, is_relational: bool
) -> _FittedColumn:
    if requested == "ignore":
        return _FittedColumn(IgnoredColumn("as requested"))
    if requested is None:
        column_type, notation = inference.infer_column_type(series)
    else:
        column_type = requested
        notation = inference.infer_date_notation(series) if requested == "date" else None
    if column_type == "ignore":
        return _FittedColumn(IgnoredColumn("nested or binary values"))
    if column_type == "category":
        return _FittedColumn(_fit_category(series, requested is not None, is_relational))

    votes = ColumnVotes(series.name, column_type, notation)
    votes.add_cells(series)
    column_format = votes.select_format(options, ColumnFormat())
    votes.check_parseable(column_format)
    if column_type == "date":
        days = parse_dates(split_cells(series), column_format.day_first, notation)
        return _FittedColumn(Date.fit(days, notation), column_format, days)
    values = column_format.read_numbers(split_cells(series))
    if requested is None and not is_array:
        if reason := inference.find_reason_to_ignore_numbers(series.name, values):
            return _FittedColumn(IgnoredColumn(reason), column_format)
        _warn_if_unparseable(series, values)
    return _FittedColumn(Number.fit_columns(values[:, None])[0], column_format, values)


def _fit_category(series: pd.Series, is_requested: bool, is_relational: bool) -> Column:
    counts = LevelCounts(series)
    if not is_requested and (reason := inference.find_reason_to_ignore_levels(series, counts)):
        return IgnoredColumn(reason)
    if len(counts.levels) > MAX_CATEGORIES:
        raise ValueError(
            f"column {series.name!r} has {len(counts.levels):,} categories; the limit is "
            f"{MAX_CATEGORIES:,}. Ignore that column"
        )
    return (CountedCategory if is_relational else Category).fit(counts)


def _warn_if_unparseable(series: pd.Series, values: np.ndarray) -> None:
    if (is_unparseable := np.isinf(values)).any():
        example = str(series.iloc[is_unparseable.argmax()])[:40]
        warnings.warn(
            f"column {series.name!r} holds no number in {is_unparseable.sum():,} of its cells, "
            f"such as {example!r}; they are encoded as out of range",
            stacklevel=2,
        )


def _iter_index_levels(frame: pd.DataFrame) -> Iterator[pd.Series]:
    if not isinstance(frame.index, pd.RangeIndex):
        for level, name in enumerate(frame.index.names):
            # A TimedeltaIndex is a clock whatever its name.
            values = frame.index.get_level_values(level)
            yield pd.Series(values, name="time" if values.dtype.kind == "m" else name)


def _find_time_order(
    series: pd.Series,
    frame: pd.DataFrame,
    options: SpellingOptions,
    fitted: _FittedColumn | None = None,
) -> np.ndarray | None:
    """Return `find_series_starts` for a column or index level of dates or clock readings."""
    if fitted and isinstance(fitted.column, Category):
        return None
    if fitted and fitted.values is not None:
        times, is_date = fitted.values, not isinstance(fitted.column, Number)
    elif parsed := _parse_unused_times(series, get_options(options, series.name)):
        times, is_date = parsed
    else:
        return None
    if not is_date and not (inference.is_clock_name(series.name) and _may_be_clock(times)):
        return None
    starts = ordering.find_series_starts(times, frame)
    # A time of day restarts at midnight within one series.
    return starts[:1] if starts is not None and is_date and are_times_of_day(times) else starts


def _parse_unused_times(series: pd.Series, options: Spelling) -> tuple[np.ndarray, bool] | None:
    """Return the values of an index level or ignored column, and whether they are dates."""
    # The user may have ignored the column because it cannot be parsed.
    with contextlib.suppress(ValueError):
        column_type, notation = inference.infer_column_type(series)
        if column_type == "date":
            votes = ColumnVotes(series.name, column_type, notation)
            votes.add_cells(series)
            day_first = votes.select_format(options, ColumnFormat()).day_first
            return parse_dates(split_cells(series), day_first is not False, notation), True
        if column_type == "number" and inference.is_clock_name(series.name):
            return ColumnFormat(options.decimal).read_numbers(split_cells(series)), False
    return None


def _may_be_clock(times: np.ndarray) -> bool:
    # A column such as `delivery_time` may be a duration by which the table is merely sorted.
    if ordering.is_sorted(times) and ordering.has_tail(times):
        return False
    n_changes = np.count_nonzero(times[1:] != times[:-1])
    return bool(n_changes >= min(len(times) / 2, _MIN_CLOCK_VALUES))


def _is_clock(fitted: _FittedColumn, is_requested: bool) -> bool:
    """Return whether a column that is in time order would encode later rows as out of range."""
    if fitted.values is None:
        return False
    if isinstance(fitted.column, Date):
        return (
            bool(fitted.column.cycles)
            and are_times_of_day(fitted.values)
            and ordering.is_sorted(fitted.values)
        )
    if is_requested or not isinstance(fitted.column, Number):
        return False
    n_distinct = len(np.unique(fitted.values))
    return n_distinct >= _MIN_CLOCK_VALUES or ordering.is_sorted(fitted.values)
