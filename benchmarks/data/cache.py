"""An in-memory cache of loaded tables, so that all methods share one read of each file."""

import threading
from collections import OrderedDict

import numpy as np
import scipy.sparse

from benchmarks.data.loading import Dataset
from benchmarks.data.splits import LabeledTable

_MIN_BYTES_TO_COMPRESS = 16 << 20
_MAX_DENSITY_TO_COMPRESS = 0.25


class TableCache:
    """A thread-safe LRU cache that stores large, mostly zero tables in sparse form.

    Args:
        max_bytes: Limit on the total size of the cached features.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._tables: OrderedDict[str, LabeledTable] = OrderedDict()
        self._lock = threading.Lock()
        self._dataset_locks: dict[str, threading.Lock] = {}

    def load_table(self, dataset: Dataset) -> LabeledTable:
        """Return the table of `dataset`. Concurrent requests for it wait for a single read."""
        key = dataset.content_hash
        with self._dataset_locks.setdefault(key, threading.Lock()):
            table = self._tables.get(key) or _compress_table(dataset.load_table())
            with self._lock:
                self._tables[key] = table
                self._tables.move_to_end(key)
                while sum(map(_count_bytes, self._tables.values())) > self._max_bytes:
                    self._tables.popitem(last=False)
        return table


def _compress_table(table: LabeledTable) -> LabeledTable:
    rows = table.rows
    # SciPy's sparse arrays do not support float16.
    if rows.nbytes < _MIN_BYTES_TO_COMPRESS or rows.itemsize < 4:
        return table
    is_nonzero = rows != 0
    if np.count_nonzero(is_nonzero) > _MAX_DENSITY_TO_COMPRESS * rows.size:
        return table
    # ADBench's arrays are column-major, and scanning in memory order is several times faster.
    column_indices, row_indices = (indices.astype(np.int32) for indices in np.nonzero(is_nonzero.T))
    entries = rows[row_indices, column_indices], (row_indices, column_indices)
    return table._replace(rows=scipy.sparse.csr_array(entries, rows.shape))


def _count_bytes(table: LabeledTable) -> int:
    rows = table.rows
    return rows.data.nbytes + rows.indices.nbytes if scipy.sparse.issparse(rows) else rows.nbytes
