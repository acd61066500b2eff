import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from benchmarks.data import cache
from benchmarks.data.loading import Dataset
from benchmarks.data.splits import Splitter


def test_cache_evicts_least_recently_used_table(build_table):
    table, reads = build_table(90, 10), []
    tables = cache.TableCache(2 * table.rows.nbytes)

    def build_dataset(name):
        return Dataset(name, "mock", name, table.rows.shape, lambda: reads.append(name) or table)

    for name in "abacab":
        assert tables.load_table(build_dataset(name)) is table
    assert reads == ["a", "b", "c", "b"]


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_sparse_storage_gives_identical_splits(build_table, monkeypatch, dtype, order):
    monkeypatch.setattr(cache, "_MIN_BYTES_TO_COMPRESS", 0)
    table = build_table(90, 10, n_columns=30)
    table = table._replace(rows=np.array(table.rows * (abs(table.rows) > 2), dtype, order=order))
    stored = cache.TableCache(1 << 20).load_table(Dataset("a", "mock", "a", None, lambda: table))
    assert scipy.sparse.issparse(stored.rows)
    splitter = Splitter(contamination=0.05, noise_columns=0.5)
    for actual, expected in zip(
        *(splitter.split_table(t, 0) for t in (stored, table)), strict=True
    ):
        assert_array_equal(actual, expected, strict=True)
