"""`partial_fit`: accuracy, calibration, new values, bounded size and surviving feedback."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from sklearn.metrics import roc_auc_score

from agni_jax.cli.orders import normal_orders
from disent_jax import DisentAD
from oneclass_jax import Detector
from oneclass_jax.updating import incremental
from oneclass_jax.updating.extension import recover_features
from tests.demo_data import ANOMALIES, METHODS, NEW, NORMAL, get_fitted_detector
from tests.support import REPOSITORY, sample_normal


def sample_rows(row_count, seed, shift=0):
    """Return 8 columns that depend on 3 factors, of which the first is shifted by `shift`."""
    factors = sample_normal(row_count, 3, seed=seed) + np.array([shift, 0, 0])
    return factors @ sample_normal(3, 8) + 0.3 * sample_normal(row_count, 8, seed=seed + 100)


FIRST, SECOND = sample_rows(1500, 1), sample_rows(1500, 2, shift=6)
HELD_OUT = np.vstack([sample_rows(3000, 3), sample_rows(3000, 4, shift=6)])


@functools.cache
def fit_detector():
    return DisentAD(random_state=0).partial_fit(FIRST)


@pytest.fixture
def detector():
    return copy.copy(fit_detector())


def compute_flag_rate(detector, rows):
    return np.mean(detector.predict(rows) == -1)


def test_unfitted_detector_is_fitted(detector):
    expected = DisentAD(random_state=0).fit(FIRST).training_scores_
    np.testing.assert_array_equal(detector.training_scores_, expected)


def test_brief_update_matches_a_fresh_fit_and_is_calibrated(detector):
    assert compute_flag_rate(detector, SECOND) > 0.8
    fresh = DisentAD(random_state=0).fit(np.vstack([FIRST, SECOND]))
    detector.partial_fit(SECOND)
    rows = np.vstack([HELD_OUT, HELD_OUT[::6] + 0.6 * sample_normal(1000, 8, seed=5)])
    updated_auroc, fresh_auroc = (
        roc_auc_score(np.arange(7000) >= 6000, x.anomaly_score(rows)) for x in (detector, fresh)
    )
    assert updated_auroc > fresh_auroc - 0.005
    assert 0.005 < compute_flag_rate(detector, HELD_OUT) < 0.015
    assert detector.model_.losses.shape[1] <= fresh.model_.losses.shape[1] / 3
    assert detector.settings() == fresh.settings()


def test_networks_continue_and_stored_rows_keep_their_folds(detector, tmp_path):
    before = detector.model_
    detector.save(tmp_path / "model")
    after = Detector.load(tmp_path / "model").partial_fit(FIRST[:1] + 0.1).model_
    np.testing.assert_array_equal(after.stored.folds[:-1], before.stored.folds)
    assert (
        after.losses[:, :5].mean()
        < (before.losses[:, :5].mean() + before.losses[:, -5:].mean()) / 2
    )


def test_stored_rows_are_a_bounded_sample_of_all_rows(tmp_path):
    detector, batches = DisentAD(options={"max_stored": 400}, random_state=0), []
    for seed in range(4):
        batches.append(sample_rows(600, 10 + seed))
        detector.partial_fit(batches[-1]).save(tmp_path / "model")
        detector = Detector.load(tmp_path / "model")
    model = detector.model_
    indices = model.stored.training_indices
    np.testing.assert_allclose(np.bincount(indices // 600), 100, atol=30)
    assert len(indices) == len(detector.training_scores_) == 400
    np.testing.assert_allclose(
        model.stored.rows, model.scaling.encode(np.vstack(batches)[indices]), atol=1e-4
    )
    assert (detector.partial_fit(SECOND[:20]).model_.stored.training_indices >= 2400).sum() == 20


def test_recovered_features_keep_ties_with_the_new_rows():
    rows = np.where(sample_normal(300, 8) < 1, 0.1, FIRST[:300])
    rows[:10, 0] = -9999
    features = recover_features(DisentAD(random_state=0).fit(rows).model_, np.full((1, 8), 0.1))
    np.testing.assert_array_equal(features == 0.1, rows == 0.1)
    np.testing.assert_allclose(features, rows, atol=1e-5)


def test_feedback_survives_and_confirmed_anomalies_are_not_learned(detector):
    anomalies, false_alarms = sample_rows(10, 6, shift=-9), sample_rows(3, 7) + 15 * np.eye(8)[7]
    detector.add_feedback(np.vstack([anomalies, FIRST[:2]]), True).add_feedback(false_alarms, False)
    detector.partial_fit(np.vstack([anomalies, SECOND]))
    assert len(detector.model_.stored.rows) == len(FIRST) - 2 + len(SECOND)
    assert compute_flag_rate(detector, anomalies) == 1
    assert compute_flag_rate(detector, false_alarms) == 0
    assert 0.004 < compute_flag_rate(detector, HELD_OUT) < 0.016


def test_time_series_keeps_contiguous_folds():
    series = np.cumsum(sample_normal(900, 8), axis=0)
    detector = DisentAD(random_state=0).fit(series[:600]).partial_fit(series[600:])
    assert detector.time_ordered_
    assert np.count_nonzero(np.diff(detector.model_.stored.folds)) <= 6


def test_time_series_stays_calibrated_after_an_update_and_feedback():
    """Adjacent rows are nearly equal, so calibration must not compare a row with its own fold."""
    series = scipy.signal.lfilter([0.3], [1, -0.95], sample_normal(6000, 8), axis=0)
    detector = DisentAD(random_state=0).fit(series[:1000]).partial_fit(series[1000:1500])
    detector.add_feedback(sample_normal(10, 8, seed=1) + 1, True)
    assert detector.time_ordered_
    assert 0.01 < np.mean(detector.p_value(series[1500:]) <= 0.1) < 0.15


def test_update_with_confirmed_anomalies_only_adds_no_row(detector):
    detector.add_feedback(SECOND[:2], True).partial_fit(SECOND[:2])
    assert (len(detector.model_.stored.rows), detector.n_samples_seen_) == (1500, 1502)


def test_failure_leaves_the_detector_unchanged(monkeypatch):
    detector = copy.copy(get_fitted_detector("disent"))
    expected = detector.anomaly_score(NEW)

    def raise_divergence(*arguments):
        raise FloatingPointError

    monkeypatch.setattr(incremental, "fit_jobs", raise_divergence)
    with pytest.raises(FloatingPointError):
        detector.partial_fit(NORMAL.assign(shipping="drone"))
    with pytest.raises(ValueError, match="total"):
        detector.partial_fit(NORMAL.drop(columns="total"))
    np.testing.assert_array_equal(detector.anomaly_score(NEW), expected)


def build_changed_orders(row_count, seed):
    """Return orders with a new shipping method and with missing weights."""
    orders = normal_orders(row_count, seed=seed)
    orders.loc[::2, "weight_kg"] = np.nan
    return orders.assign(shipping="pickup", delivery_days=2 + orders.index % 2)


@pytest.mark.parametrize("source", [*METHODS, "format-1.disent", "format-2.disent"])
def test_new_category_values_and_missing_values_become_known(source, tmp_path):
    if source in METHODS:
        detector = copy.copy(get_fitted_detector(source))
    else:
        detector = Detector.load(REPOSITORY / "tests/models" / source)
    changed, injected = build_changed_orders(200, seed=3), NEW.loc[list(ANOMALIES)]
    column_types = detector.column_types_
    assert compute_flag_rate(detector, changed) > 0.95
    detector.add_feedback(injected[:1], True).partial_fit(build_changed_orders(300, seed=2))
    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.explain(changed), detector.explain(changed))
    assert loaded.column_types_ == column_types
    assert compute_flag_rate(loaded, changed) < 0.05
    assert compute_flag_rate(loaded, NEW.drop(list(ANOMALIES))) < 0.04
    assert (loaded.predict(injected.iloc[[0, 3]]) == -1).all()
