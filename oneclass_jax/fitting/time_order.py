"""The chronological order of training rows, and the contiguous folds that follow from it."""

from typing import NamedTuple

import numpy as np


class TimeOrder(NamedTuple):
    """One or more time series among the rows of a table.

    Attributes:
        indices: The row indices, series by series in chronological order, shape `(n_rows,)`.
        series_starts: The index into `indices` at which each series starts.
    """

    indices: np.ndarray
    series_starts: np.ndarray

    def assign_folds(self, n_folds: int) -> np.ndarray:
        """Return the fold of each row, with every series split into `n_folds` consecutive ranges.

        >>> TimeOrder(np.arange(9)[::-1], np.array([0, 6])).assign_folds(3).tolist()
        [2, 1, 0, 2, 2, 1, 1, 0, 0]
        """
        n_rows = len(self.indices)
        lengths = np.diff(self.series_starts, append=n_rows)
        offsets = np.arange(n_rows) - np.repeat(self.series_starts, lengths)
        folds = np.empty(n_rows, int)
        folds[self.indices] = offsets * n_folds // np.repeat(lengths, lengths)
        return folds

    def select_rows(self, is_selected: np.ndarray) -> "TimeOrder":
        """Return the order of the table that consists of the selected rows.

        >>> order = TimeOrder(np.array([3, 0, 2, 1]), np.array([0, 2]))
        >>> [x.tolist() for x in order.select_rows(np.array([False, True, True, True]))]
        [[2, 1, 0], [0, 1]]
        """
        is_kept = is_selected[self.indices]
        indices = (np.cumsum(is_selected) - 1)[self.indices[is_kept]]
        return TimeOrder(indices, (np.cumsum(is_kept) - is_kept)[self.series_starts])
