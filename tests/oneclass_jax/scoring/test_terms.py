import chex
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import seuclidean

from oneclass_jax.scoring.terms import (
    Prediction,
    compute_learned_distance,
    compute_ridge_residual,
    compute_student_t_nll,
)
from tests.support import sample_normal

pytestmark = pytest.mark.usefixtures("float64")


def test_student_t_nll_matches_scipy_up_to_a_constant():
    values, mean, scale = (
        5 * sample_normal(50),
        sample_normal(50, seed=1),
        np.exp(sample_normal(50, seed=2)),
    )
    expected = stats.t.logpdf(0, 4) - stats.t.logpdf(values, 4, mean, scale)
    np.testing.assert_allclose(compute_student_t_nll(values, Prediction(mean, scale), 4), expected)


@pytest.mark.parametrize("n_neighbors", [1, 6])
def test_learned_distance_matches_scipy_seuclidean(n_neighbors):
    offsets, scales = sample_normal(20, n_neighbors, 4), np.exp(sample_normal(20, 4, seed=1))
    distances = compute_learned_distance(offsets, scales)
    chex.assert_shape(distances, (20,))
    for distance, row_offsets, row_scales in zip(distances, offsets, scales, strict=True):
        lengths = sorted(seuclidean(offset, np.zeros(4), row_scales**2) for offset in row_offsets)
        np.testing.assert_allclose(distance, np.mean(lengths[:2]))


@pytest.mark.parametrize(("n_neighbors", "n_columns"), [(1, 3), (16, 1), (16, 3), (16, 40)])
@pytest.mark.parametrize("shift", [0, 5])
def test_ridge_residual_matches_direct_solution(n_neighbors, n_columns, shift):
    offsets = shift + sample_normal(50, n_neighbors, n_columns)
    gram = offsets @ offsets.mT
    penalty = 0.25 * np.trace(gram, axis1=1, axis2=2)[:, None, None] / n_neighbors
    expected = np.linalg.inv(gram + penalty * np.eye(n_neighbors)).sum(axis=(1, 2)) ** -0.5
    np.testing.assert_allclose(compute_ridge_residual(offsets).sum(axis=1), expected, rtol=0.01)


def test_ridge_residual_is_zero_among_duplicates():
    np.testing.assert_array_equal(compute_ridge_residual(np.zeros((2, 16, 3))), 0)
