import chex
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from oneclass_jax.scoring.search import MISSING, Index
from tests.support import sample_normal


@jax.jit(static_argnums=3)
def find_nearest(points, is_valid, queries, k, skipped):
    return Index.from_points(points, is_valid).find_nearest(queries, k, skipped)


def assert_matches_brute_force(points, is_valid, queries, k, n_skipped):
    points, queries = np.float32(points), np.float32(queries)
    distances = np.where(is_valid, cdist(queries, points), np.inf)
    # Each query skips points that it would otherwise find, except the first, which skips none.
    skipped = np.argsort(distances)[:, : 2 * n_skipped : 2]
    skipped[0] = MISSING
    np.put_along_axis(distances[1:], skipped[1:], np.inf, axis=1)
    found = np.asarray(find_nearest(points, is_valid, queries, k, skipped))

    chex.assert_shape(found, (len(queries), k))
    # MISSING is -1, which selects the infinite distances appended here.
    distances = np.pad(distances, ((0, 0), (0, k)), constant_values=np.inf)
    expected = np.sort(distances)[:, :k]
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), expected, atol=1e-4)
    np.testing.assert_array_equal(found == MISSING, np.isinf(expected))
    for row in found:
        assert len(set(row[row != MISSING])) == (row != MISSING).sum()


@pytest.mark.parametrize("data", ["normal", "far from zero", "duplicates", "sorted", "two valid"])
@pytest.mark.parametrize(
    ("n_points", "k", "n_skipped"), [(3, 5, 1), (50, 1, 0), (1001, 4, 2), (2048, 4, 2)], ids=str
)
def test_search_matches_brute_force(n_points, k, n_skipped, data):
    points, queries = sample_normal(n_points, 3), sample_normal(20, 3, seed=1)
    is_valid = np.arange(n_points) % 7 != 1
    if data == "far from zero":
        points, queries = points + 1e4, queries + 1e4
    if data == "duplicates":
        points = points.round()
    if data == "sorted":
        points[:, 1:], points[:, 0] = 0, np.linspace(-3, 3, n_points)
    if data == "two valid":
        is_valid[3:] = False
    points[~is_valid] = np.nan
    assert_matches_brute_force(points, is_valid, queries, k, n_skipped)
