import chex
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from oneclass_jax.scoring.neighbors import NeighborIndex, Partition
from oneclass_jax.scoring.search import MISSING
from tests.support import sample_normal

K, WIDTH, MAX_CANDIDATES = 16, 16, 2048


def build_index(rows):
    rows = np.float32(rows)
    partition = Partition.fit(rows, np.arange(len(rows)), WIDTH, MAX_CANDIDATES)
    return NeighborIndex.from_partition(rows, partition, WIDTH, MAX_CANDIDATES)


@jax.jit
def search(index, queries, skipped):
    return index.find_nearest(queries, K, skipped)


def find_nearest(index, queries, skipped=None, search=search):
    skipped = np.full((len(queries), 1), MISSING) if skipped is None else skipped
    padded = np.pad(np.float32(queries), ((0, 0), (0, WIDTH - queries.shape[1])))
    return np.asarray(search(index, padded, skipped))


def compute_recall(rows, queries, found):
    distances = cdist(np.float32(queries), np.float32(rows))
    kth_distances = np.partition(distances, K - 1)[:, K - 1 : K]
    return (np.take_along_axis(distances, found, 1) <= kth_distances + 1e-4).mean()


@pytest.mark.parametrize("n_rows", [3, 17, 500, 2048])
@pytest.mark.parametrize("data", ["normal", "far from zero", "duplicates"])
def test_search_of_one_cell_matches_brute_force(n_rows, data):
    offset = 1e4 if data == "far from zero" else 0
    rows, queries = offset + sample_normal(n_rows, 3), offset + sample_normal(200, 3, seed=1)
    rows = rows.round() if data == "duplicates" else rows
    distances = cdist(np.float32(queries), np.float32(rows))
    skipped = distances.argmin(axis=1, keepdims=True)
    np.put_along_axis(distances, skipped, np.inf, axis=1)
    index = build_index(rows)
    found = find_nearest(index, queries, skipped)

    assert not index.is_partitioned
    chex.assert_shape(found, (200, K))
    # MISSING is -1, which selects the infinite distances appended here.
    distances = np.pad(distances, ((0, 0), (0, K)), constant_values=np.inf)
    expected = np.sort(distances)[:, :K]
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), expected, atol=1e-4)
    assert all(len(set(row[row != MISSING])) == min(K, n_rows - 1) for row in found)


@pytest.mark.parametrize("data", ["normal", "mostly one row", "tight cluster and outliers"])
def test_partitioned_search_finds_nearly_all_neighbors(data):
    rows = sample_normal(20_200, 5)
    if data == "mostly one row":
        rows[np.arange(len(rows)) % 4 > 0] = 0
    if data == "tight cluster and outliers":
        rows[np.arange(len(rows)) % 50 > 0] *= 0.02
    index = build_index(rows[200:])
    assert index.is_partitioned
    assert compute_recall(rows[200:], rows[:200], find_nearest(index, rows[:200])) > 0.98


def test_partitioned_search_is_independent_of_the_batch():
    index, queries = build_index(sample_normal(10_000, 16)), sample_normal(200, 16, seed=1)
    expected = find_nearest(index, queries)
    np.testing.assert_array_equal(find_nearest(index, queries[::-1])[::-1], expected)
    np.testing.assert_array_equal(find_nearest(index, queries[[7] * 200]), expected[[7] * 200])


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_unpartitioned_search_equals_the_general_one(backend, monkeypatch):
    index, queries = build_index(sample_normal(900, 4)), sample_normal(128, 4, seed=1)
    expected = find_nearest(index, queries)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    @jax.jit
    def search(index, queries, skipped):
        return index.find_nearest_unpartitioned(queries, K, skipped, n_queries=np.int32(70))

    np.testing.assert_array_equal(find_nearest(index, queries, search=search)[:70], expected[:70])


def test_accelerator_block_layout_finds_the_same_neighbors(monkeypatch):
    index, queries = build_index(sample_normal(5000, 4)), sample_normal(200, 4, seed=1)
    expected = find_nearest(index, queries)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    retraced = jax.jit(lambda index, queries, skipped: index.find_nearest(queries, K, skipped))
    np.testing.assert_array_equal(find_nearest(index, queries, search=retraced), expected)


@pytest.mark.parametrize("n_rows", [100, 5000])
def test_partition_round_trips_through_the_index(n_rows):
    rows = np.float32(sample_normal(n_rows, 3))
    expected = Partition.fit(rows, np.arange(n_rows), WIDTH, MAX_CANDIDATES)
    chex.assert_trees_all_equal(build_index(rows).get_partition(3), expected)
