"""The ensemble and its calibration, with a network that only memorizes its training rows."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors

from oneclass_jax import AdamW, Ensemble, Expert, Recipe, Training, Verdict
from oneclass_jax.fitting.jobs import FitJob, fit_jobs
from oneclass_jax.fitting.time_order import TimeOrder
from oneclass_jax.scoring.calibration import Calibration
from tests.support import sample_normal

N_ROWS = 90
# The first column is the row index.
ROWS = np.column_stack([np.arange(N_ROWS), 30 * sample_normal(N_ROWS, 2)])


@dataclass(frozen=True)
class MemorizingExpert(Expert):
    """Predicts 1 for a row whose index it trained on, and 0 for any other."""

    n_neighbors = 2

    def init(self, key, batch):
        return jnp.zeros(N_ROWS)

    def loss(self, params, batch, key):
        return batch.mean((params[batch.rows[:, 0].astype(int)] - 1) ** 2)

    def judge(self, params, rows, nearest):
        expected = jnp.broadcast_to(params[rows[:, :1].astype(int)], rows.shape)
        return Verdict(
            -expected[:, None], jnp.ones_like(rows), expected, jnp.ones((len(rows), 1, 1, 1))
        )


TERMS = ("network", "learned", "distance", "center", "ridge")
ZERO_WEIGHTS = {f"{term}_weight": 0 for term in TERMS}


def fit_ensemble(rows, term="distance", max_stored=10_000, **settings):
    settings |= ZERO_WEIGHTS | {f"{term}_weight": 1}
    training = Training(AdamW(0.1, anneal=True), batch_size=64, steps=200)
    recipe = Recipe(Ensemble(MemorizingExpert(), **settings), training, "none", max_stored)
    return fit_jobs([FitJob(recipe, rows, seed=0)], None, None)[0]


def compute_knn_distance(stored, rows=None, n_neighbors=3):
    """Return the mean neighbor distance of `rows` or, if None, of each stored row."""
    return NearestNeighbors(n_neighbors=n_neighbors).fit(stored).kneighbors(rows)[0].mean(axis=1)


def compute_neighbor_offsets(rows):
    """Return the absolute offsets of `rows` or, if None, of `ROWS` to their 16 nearest `ROWS`."""
    _, indices = NearestNeighbors(n_neighbors=16).fit(ROWS).kneighbors(rows)
    return np.abs(ROWS[indices] - (ROWS if rows is None else rows)[:, None])


@pytest.mark.parametrize("scoring_members", [None, 1, 2])
def test_training_scores_are_out_of_fold_and_new_rows_get_a_mean(scoring_members):
    model, scores = fit_ensemble(ROWS, "network", scoring_members=scoring_members)
    is_trained_on = model.params > 0.5
    assert (is_trained_on.sum(axis=0) == 2).all()
    assert is_trained_on.sum(axis=1).tolist() == [60, 60, 60]
    np.testing.assert_array_equal(scores, 0)
    expected = is_trained_on[:scoring_members].mean(axis=0)
    np.testing.assert_allclose(model.assess(ROWS, ["expected"])[0][:, 0], expected, atol=0.03)


DISTANCES = {
    "distance": lambda rows=None: compute_knn_distance(ROWS, rows),
    "learned": lambda rows=None: compute_knn_distance(ROWS, rows, n_neighbors=2),
    "center": lambda rows=ROWS: np.linalg.norm(rows - ROWS.mean(axis=0), axis=1),
    "gap": lambda rows=None: compute_neighbor_offsets(rows).min(axis=1).sum(axis=1),
    "root": lambda rows=None: np.sqrt(compute_neighbor_offsets(rows) + 0.01).sum(2).min(axis=1),
}


@pytest.mark.parametrize("term", DISTANCES)
def test_distance_terms_are_normalized_on_the_training_rows(term):
    model, scores = fit_ensemble(ROWS, term)
    training_distances, held_out = DISTANCES[term](), ROWS + 3 * sample_normal(N_ROWS, 3, seed=1)
    scale = np.quantile(training_distances, 0.9) - np.median(training_distances)
    np.testing.assert_allclose(
        scores, (training_distances - training_distances.mean()) / scale, atol=1e-4
    )
    np.testing.assert_allclose(model.compute_scores(ROWS), scores, atol=1e-4)
    expected = (DISTANCES[term](held_out) - training_distances.mean()) / scale
    np.testing.assert_allclose(model.compute_scores(held_out), expected, atol=1e-4)


def test_calibration_includes_rows_outside_the_stored_sample():
    model, scores = fit_ensemble(ROWS, max_stored=30)
    stored = model.stored.training_indices
    distances = compute_knn_distance(ROWS[stored], ROWS)
    distances[stored] = compute_knn_distance(ROWS[stored])
    assert np.corrcoef(scores, distances)[0, 1] > 1 - 1e-8


@pytest.mark.parametrize("term", ["distance", "tail"])
@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_false_alarm_rate_holds_with_duplicate_rows(decimals, term):
    train, held_out = (
        sample_normal(n_rows, 3, seed=n_rows).round(decimals) for n_rows in (2000, 8000)
    )
    model, scores = fit_ensemble(train, term)
    flagged_fraction = (
        Calibration(np.sort(scores)).compute_p_values(model.compute_scores(held_out)) <= 0.05
    ).mean()
    assert 0.005 < flagged_fraction < 0.065


def test_contiguous_folds_exclude_adjacent_rows_within_each_series():
    rows = np.column_stack([np.arange(N_ROWS) % 45, 1000 * (np.arange(N_ROWS) // 45), np.zeros(90)])
    ensemble = Ensemble(MemorizingExpert(), **ZERO_WEIGHTS | {"distance_weight": 1})
    recipe = Recipe(ensemble, Training(AdamW(0.1, anneal=True), 64, steps=1), "none")
    [(_, scores)] = fit_jobs(
        [FitJob(recipe, rows, 0, False, TimeOrder(np.arange(N_ROWS), np.array([0, 45])))],
        None,
        None,
    )
    is_same_fold = (rows[:, 0] // 15)[:, None] == (rows[:, 0] // 15)[None]
    expected = np.sort(np.where(is_same_fold, np.inf, cdist(rows, rows)))[:, :3].mean(axis=1)
    # The safety margin of a time series stretches the scores, and keeps their order.
    np.testing.assert_array_equal(*(rankdata(x.round(3)) for x in (scores, expected)))


def test_constant_table_flags_only_different_rows():
    model, scores = fit_ensemble(np.ones((50, 3)))
    rows = np.array([[1.0, 1, 1], [1, 1, 2]])
    assert Calibration(np.sort(scores)).compute_p_values(model.compute_scores(rows)).tolist() == [
        1,
        1 / 51,
    ]


@pytest.mark.parametrize("settings", [{"folds": 1}, {"network_weight": -1}, ZERO_WEIGHTS])
def test_invalid_setting_error_names_the_setting(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Ensemble(MemorizingExpert(), **settings)
