"""`scan` on a table whose anomalies are each other's neighbors."""

import numpy as np
from scipy.stats import rankdata

from disent_jax import DisentAD
from oneclass_jax.fitting.trimming import compute_kth_distances, rescale_distances
from tests.support import sample_normal


def test_kth_distances_match_brute_force():
    rows = sample_normal(200, 3)
    distances = np.abs(rows[:, None] - rows[None]).sum(axis=2)
    np.testing.assert_allclose(compute_kth_distances(rows, 0), np.sort(distances)[:, 20], 1e-5)


def test_equal_distances_rescale_to_the_median_score():
    assert rescale_distances(np.ones(5), np.arange(11.0)).tolist() == [5] * 5


def test_scan_ranks_a_dense_cluster_high_although_it_is_trained_on(short_training):
    rows = sample_normal(500, 3)
    rows[:35] = 1.7 + 0.01 * rows[:35]
    detector = DisentAD(random_state=0)
    scores = detector.scan(rows)
    assert set(range(35)) <= set(detector.model_.stored.training_indices)
    assert np.median(detector.training_scores_[:35]) < np.median(scores)
    assert (rankdata(scores)[:35] > 0.7 * len(rows)).all()
