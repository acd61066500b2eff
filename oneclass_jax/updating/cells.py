"""Parsed rows in a form that depends on neither a file's format nor an encoder's features."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oneclass_jax.table import TableEncoder
from oneclass_jax.table.columns import Category, Date
from oneclass_jax.table.dates import convert_days_to_dates
from oneclass_jax.table.levels import convert_to_label, factorize_cells
from oneclass_jax.table.reading import MatchedTable


class Cells(NamedTuple):
    """The cells of an encoder's active columns.

    Attributes:
        numbers: The number columns, and the date columns as days since 1970. NaN is missing, and
            infinity is unparseable. Shape `(n_rows, n_active_columns - n_category_columns)`.
        labels: The category columns as JSON values, shape `(n_rows, n_category_columns)`.
    """

    numbers: np.ndarray
    labels: np.ndarray

    @classmethod
    def read(cls, table: MatchedTable, rows: np.ndarray) -> "Cells":
        """Parse the rows of `table` at the indices `rows`."""
        layout = table.layout
        is_category = np.array([isinstance(column, Category) for column in layout.active_columns])
        numbers = np.empty((len(rows), len(is_category)))
        numbers[:, layout.number_indices] = table.read_numbers(rows)
        labels = np.empty(numbers.shape, object)
        for index in layout.other_indices:
            if is_category[index]:
                indices, cells = factorize_cells(table.get_series(index).iloc[rows])
                labels[:, index] = np.array(list(map(convert_to_label, cells)), object)[indices]
            else:
                numbers[:, index] = table.read_column(index, rows)
        return cls(numbers[:, ~is_category], labels[:, is_category])

    def select_rows(self, rows: np.ndarray) -> "Cells":
        """Return the rows at the indices or under the mask `rows`."""
        return Cells(self.numbers[rows], self.labels[rows])

    def append_rows(self, other: "Cells") -> "Cells":
        """Return these rows followed by those of `other`."""
        return Cells(*map(np.concatenate, zip(self, other, strict=True)))

    def build_frame(self, encoder: TableEncoder) -> pd.DataFrame:
        """Return a frame of all of the columns of `encoder`. The ignored ones are NaN."""
        numbers, labels = iter(self.numbers.T), iter(self.labels.T)
        columns: dict[Hashable, Any] = dict.fromkeys(encoder.columns_, np.nan)
        for name, column in encoder.active_columns_.items():
            values = next(labels if isinstance(column, Category) else numbers)
            columns[name] = _convert_to_dates(values) if isinstance(column, Date) else values
        frame = pd.DataFrame(dict(enumerate(columns.values())), index=range(len(self.numbers)))
        return frame.set_axis(pd.Index(list(columns), dtype=object, tupleize_cols=False), axis=1)


def _convert_to_dates(days: np.ndarray) -> np.ndarray:
    is_unparseable = np.isinf(days)
    dates = convert_days_to_dates(np.where(is_unparseable, np.nan, days))
    return (
        np.where(is_unparseable, "invalid", dates.astype(object)) if is_unparseable.any() else dates
    )
