import numpy as np
import pytest
from sklearn.linear_model import Ridge

from oneclass_jax.execution.padding import pad_to_shape
from oneclass_jax.scoring.cell_statistics import CellStatistics


def generate_correlated_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, 1)) + 0.3 * rng.normal(size=(n_rows, 5))
    return (0.9 * rows).astype(np.float32)


def test_tail_depth_approximates_the_empirical_tail_probability():
    rows = np.random.default_rng(0).standard_t(5, (4000, 1)).astype(np.float32)
    queries = np.quantile(rows, [0.002, 0.02, 0.2, 0.5, 0.9, 0.99])[:, None].astype(np.float32)
    tails = np.minimum((queries >= rows.T).mean(axis=1), (queries <= rows.T).mean(axis=1))
    depths = CellStatistics.fit(rows, 1).compute_tail_depth(queries)[:, 0]
    np.testing.assert_allclose(depths, -np.log(2 * tails), atol=0.3)


def test_tail_depth_counts_ties_despite_rounding():
    rows = (np.arange(1000)[:, None] < 20).astype(np.float32)
    queries = np.array([[-1e-6], [1e-6], [1], [2]], np.float32)
    depths = CellStatistics.fit(rows, 1).compute_tail_depth(queries)[:, 0]
    np.testing.assert_allclose(depths, [0, 0, np.log(500 / 20), np.log(500)], rtol=0.02)


def test_residual_matrix_is_proportional_to_ridge_regressions():
    rows = generate_correlated_rows(500, seed=0)
    matrix = CellStatistics.fit(rows, 5).residual_matrix
    regression = Ridge(alpha=0.01 * len(rows)).fit(rows[:, 1:], rows[:, 0])
    np.testing.assert_allclose(-matrix[1:, 0] / matrix[0, 0], regression.coef_, atol=1e-3)


def test_cell_excess_selects_a_cell_that_is_within_its_range():
    statistics = CellStatistics.fit(generate_correlated_rows(2000, seed=0), 16)
    normal_rows = pad_to_shape(generate_correlated_rows(1000, seed=1), (1000, 16))
    assert np.mean(statistics.compute_cell_excess(normal_rows).any(axis=1)) < 0.02
    row = pad_to_shape(np.array([[1, 1, -1.5, 1, 1]], np.float32), (1, 16))
    [excess] = statistics.compute_cell_excess(row)
    assert excess.argmax() == 2
    assert not excess[5:].any()
    assert not statistics.compute_tail_depth(normal_rows)[:, 5:].any()


@pytest.mark.parametrize(("n_rows", "n_columns"), [(1, 3), (2, 40), (10, 300)])
def test_terms_are_finite_for_degenerate_tables(n_rows, n_columns):
    rows = np.random.default_rng(0).normal(size=(n_rows, n_columns)).astype(np.float32)
    rows[:, 0], rows[:, 1] = 0, 1e6 * rows[:, 2]
    statistics = CellStatistics.fit(rows, n_columns)
    for compute_term in (statistics.compute_tail_depth, statistics.compute_cell_excess):
        assert np.isfinite(compute_term(rows + 1)).all()
