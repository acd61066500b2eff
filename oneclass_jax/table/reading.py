"""Validation of an input table, and access to the columns that an encoder uses."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.utils import check_array

from oneclass_jax.table.columns import (
    ActiveColumn,
    Category,
    Column,
    IgnoredColumn,
    Number,
    NumberBlock,
)
from oneclass_jax.table.formats import ColumnFormat
from oneclass_jax.table.frames import convert_to_pandas, find_columns, is_numpy_dtype
from oneclass_jax.table.records import check_scalar_cells, is_records

MAX_COLUMNS = 50_000
MAX_SPARSE_CELLS = 1 << 27
"""A sparse matrix is converted to a dense one, which takes at most 1 GiB."""

_MAX_NARROW_COLUMNS = 16


def check_column_count(n_columns: int) -> None:
    """Raise ValueError if `n_columns` exceeds `MAX_COLUMNS`."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"the table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}")


def has_no_rows(X: Any) -> bool:
    """Return whether `X` is an array, a frame or a list of records without rows."""
    return getattr(X, "shape", ())[:1] == (0,) or (isinstance(X, list) and not X)


def validate_table(X: Any, min_rows: int = 1) -> pd.DataFrame | np.ndarray:
    """Return a frame or records as a pandas frame, and any other input as a dense array of floats.

    Raises:
        ValueError: If `X` has no column, has fewer than `min_rows` rows, or exceeds a limit.
    """
    if scipy.sparse.issparse(X):
        if np.prod(X.shape, dtype=float) > MAX_SPARSE_CELLS:
            raise ValueError(
                f"the sparse matrix has shape {X.shape}; the limit is {MAX_SPARSE_CELLS:,} cells, "
                "including zeros. Pass fewer rows at a time, or reduce the columns"
            )
        X = X.toarray()
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    table = convert_to_pandas(X)
    if table is None:
        with np.errstate(over="ignore", invalid="ignore"):  # its check sums the values
            table = check_array(
                X,
                dtype=(np.float64, np.float32),
                ensure_all_finite="allow-nan",
                ensure_min_samples=min_rows,
            )
    n_rows, n_columns = table.shape
    if n_rows < min_rows or not n_columns:
        raise ValueError(
            f"the table has {n_rows} sample(s) and {n_columns} feature(s), but needs at least "
            f"{min_rows} row{'s' * (min_rows > 1)} and a column"
        )
    check_column_count(n_columns)
    return table


class FeatureLayout:
    """The position of each fitted column among the features, computed once per encoder.

    Attributes:
        columns: All fitted columns by name.
        active: The columns that are not ignored. An active index is an index into these.
        active_names, active_columns: The keys and the values of `active`.
        column_indices: For each active column, its index among `columns`.
        feature_starts: For each active column, the index of its first feature.
        feature_column_indices: For each feature, the index of its column among `columns`.
        number_indices, other_indices: The active indices of the numbers and of the other types.
        numbers: The number columns as one block.
    """

    def __init__(self, columns: dict[Hashable, Column]) -> None:
        self.columns = columns
        self.active: dict[Hashable, ActiveColumn] = {
            name: column
            for name, column in columns.items()
            if not isinstance(column, IgnoredColumn)
        }
        self.active_names, self.active_columns = list(self.active), list(self.active.values())
        widths = np.array([column.width for column in columns.values()])
        self.column_indices = np.flatnonzero([name in self.active for name in columns])
        self.feature_starts = (widths.cumsum() - widths)[self.column_indices]
        self.feature_column_indices = np.repeat(np.arange(len(widths)), widths)
        is_number = np.array([isinstance(column, Number) for column in self.active_columns], bool)
        self.number_indices = np.flatnonzero(is_number)
        self.other_indices: list[int] = np.flatnonzero(~is_number).tolist()
        numbers = [column for column in self.active_columns if isinstance(column, Number)]
        self.numbers = NumberBlock.from_columns(numbers)

    def get_feature_slice(self, active_index: int) -> slice:
        """Return the features of one active column."""
        start = self.feature_starts[active_index]
        return slice(start, start + self.active_columns[active_index].width)


class MatchedTable:
    """An input table whose columns are matched to the active columns of a `FeatureLayout`.

    Numeric columns are read as one block, so that pandas is called once per other column only.

    Args:
        X: The table.
        layout: The encoder's layout.
        by_name: Whether the encoder was fitted on a frame. If so, a frame is matched by name.
        formats: The format in which each column is parsed, by training name.

    Attributes:
        table: `X` as a pandas frame or an array.
        indices: For each active column, its index in `table`.
        series: By active index, the columns that are not part of the numeric block.

    Raises:
        ValueError: If `X` is invalid, or lacks a column.
    """

    def __init__(
        self, X: Any, layout: FeatureLayout, by_name: bool, formats: Mapping[Hashable, ColumnFormat]
    ) -> None:
        self.layout, self.formats = layout, formats
        is_mixed_array = by_name and isinstance(X, np.ndarray) and X.dtype.kind in "OU"
        table: Any = validate_table(pd.DataFrame(X) if is_mixed_array else X)
        self.table: pd.DataFrame | np.ndarray = table
        self._parsed: dict[int, np.ndarray] = {}
        is_frame = isinstance(table, pd.DataFrame)
        # Taking a narrow frame apart has less overhead than selecting columns from it.
        is_narrow = is_frame and table.shape[1] <= _MAX_NARROW_COLUMNS
        self._all_series = [series for _, series in table.items()] if is_narrow else []
        # The keys of a record have no reliable order, so they never match by position.
        if is_records(X) or (by_name and is_frame and not is_mixed_array):
            names = [series.name for series in self._all_series] or table.columns.tolist()
            self.indices = np.array(find_columns(layout.active_names, names))
            check_scalar_cells(X, [names[index] for index in self.indices])
        else:
            self._check_positional_match(by_name)
            self.indices = layout.column_indices
        is_numeric = np.ones(table.shape[1], bool)
        if is_frame:
            dtypes = [series.dtype for series in self._all_series] or table.dtypes.tolist()
            is_numeric = np.array([is_numpy_dtype(dtype, "fiub") for dtype in dtypes])
        self._is_in_block = is_numeric[self.indices[layout.number_indices]]
        series_indices = layout.other_indices + layout.number_indices[~self._is_in_block].tolist()
        self.series = {index: self._select_series(index) for index in series_indices}

    def __len__(self) -> int:
        return len(self.table)

    def get_series(self, active_index: int) -> pd.Series:
        """Return the cells of one active column."""
        series = self.series.get(active_index)
        return self._select_series(active_index) if series is None else series

    def _select_series(self, active_index: int) -> pd.Series:
        table, index = self.table, self.indices[active_index]
        if isinstance(table, np.ndarray):
            return pd.Series(table[:, index], name=self.layout.active_names[active_index])
        return self._all_series[index] if self._all_series else table.iloc[:, index]

    def iter_text_columns(self) -> Iterator[tuple[Hashable, ActiveColumn, pd.Series]]:
        """Yield the name, the fitted column and the cells of each column that may need a format."""
        for index, series in self.series.items():
            if not isinstance(column := self.layout.active_columns[index], Category):
                yield self.layout.active_names[index], column, series

    def read_column(self, active_index: int, rows: slice | np.ndarray | None = None) -> np.ndarray:
        """Return the parsed values of one active column, in all rows or in `rows`."""
        if self._selects_all(rows):
            rows = None
        if rows is None and active_index in self._parsed:
            return self._parsed[active_index]
        series, name = self.get_series(active_index), self.layout.active_names[active_index]
        column, column_format = self.layout.active[name], self.formats.get(name, ColumnFormat())
        if rows is not None:
            return column.read(series.iloc[rows], column_format)
        return self._parsed.setdefault(active_index, column.read(series, column_format))

    def read_numbers(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the parsed values of all number columns, shape `(n_rows, n_number_columns)`."""
        values = self._read_block(rows)
        if not self._is_in_block.all():
            block, values = values, np.empty((len(values), len(self._is_in_block)))
            values[:, self._is_in_block] = block
            for position in np.flatnonzero(~self._is_in_block):
                values[:, position] = self.read_column(self.layout.number_indices[position], rows)
        return values

    def encode_rows(self, rows: slice) -> np.ndarray:
        """Return the features of `rows`."""
        layout = self.layout
        values, indicators = layout.numbers.encode(self.read_numbers(rows))
        n_features = len(layout.feature_column_indices)
        if values.shape[1] == n_features:
            return np.array(values, order="C")
        features = np.empty((len(values), n_features))
        value_indices = layout.feature_starts[layout.number_indices]
        features[:, value_indices] = values
        features[:, value_indices[layout.numbers.has_missing] + 1] = indicators
        for index in layout.other_indices:
            column: Any = layout.active_columns[index]
            features[:, layout.get_feature_slice(index)] = column.encode(
                self.read_column(index, rows)
            )
        return features

    def _selects_all(self, rows: slice | np.ndarray | None) -> bool:
        return isinstance(rows, slice) and len(range(len(self))[rows]) == len(self)

    def _read_block(self, rows: slice | np.ndarray) -> np.ndarray:
        table, indices = self.table, self.indices[self.layout.number_indices[self._is_in_block]]
        if isinstance(table, np.ndarray):
            return table[rows].take(indices, axis=1).astype(np.float64, copy=False)
        if self._all_series and len(indices):
            return np.array([self._all_series[index].values[rows] for index in indices], float).T
        if not self._selects_all(rows):
            table = table.iloc[rows]
        if not np.array_equal(indices, np.arange(table.shape[1])):
            table = table.take(indices, axis=1)
        return table.to_numpy(np.float64)

    def _check_positional_match(self, by_name: bool) -> None:
        n_columns, names = self.table.shape[1], self.layout.columns
        if n_columns != len(names):
            raise ValueError(
                f"X has {n_columns} features, but TableEncoder is expecting {len(names)} features "
                "as input"
            )
        if by_name and all(isinstance(name, str) for name in names):
            warnings.warn(
                "X does not have valid feature names, but TableEncoder was fitted with feature "
                "names; its columns are matched by position",
                stacklevel=2,
            )
