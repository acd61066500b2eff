"""The contract of every estimator, tested through its public methods.

Compilation dominates the run time, so the tests share one table shape and one set of settings.
"""

import copy
import functools
import pickle
import random

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError

from agni_jax import AGNI
from disent_jax import DisentAD
from oneclass_jax import use_devices
from tests.support import sample_normal

COMMON = {"batch_size": 16, "random_state": 0, "false_alarm_rate": 0.05}
PAPER = {"epochs": 25, "learning_rate": 3e-3, "width": 8, **COMMON}
ESTIMATORS = {
    "agni": AGNI(options={"steps": 300}, **COMMON),
    "disent": DisentAD(options={"steps": 300}, **COMMON),
    "agni-paper": AGNI.paper(heads=2, layers=1, feedforward=8, hidden=32, latent=8, **PAPER),
    "disent-paper": DisentAD.paper(**PAPER),
}


def sample_rows(n_rows, seed=0):
    """Return rows of seven correlated columns."""
    return sample_normal(n_rows, 1, seed=seed) + 0.3 * sample_normal(n_rows, 7, seed=seed + 100)


TRAIN, HELD_OUT = sample_rows(200), sample_rows(60, seed=1)
ANOMALIES = HELD_OUT + 8 * np.eye(7)[np.arange(60) % 7]
MIXED = np.concatenate([HELD_OUT, ANOMALIES])

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
default_estimators = pytest.mark.parametrize("name", ["agni", "disent"])
retrieving_estimators = pytest.mark.parametrize("name", ["agni", "agni-paper"])
# The paper's Disent-AD does not scale columns.
scaling_estimators = pytest.mark.parametrize("name", ["agni", "disent", "agni-paper"])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def build_detector(name, **parameters):
    return clone(ESTIMATORS[name]).set_params(**parameters)


def build_with_options(name, **options):
    return build_detector(name, options={**(ESTIMATORS[name].options or {}), **options})


@functools.cache
def get_fitted(name):
    return build_detector(name).fit(TRAIN)


@every_estimator
def test_score_is_independent_of_other_rows(name):
    score = get_fitted(name).anomaly_score
    scores, order = score(HELD_OUT), np.random.default_rng(0).permutation(60)
    chex.assert_shape(scores, (60,))
    assert scores.dtype == np.float64
    assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-7)
    assert_close(score(HELD_OUT[5:6]), scores[5])
    assert_close(score(HELD_OUT[[5] * 100]), scores[5])
    assert_close(score(HELD_OUT[order]), scores[order])
    assert_close(score(np.concatenate([np.full((1, 7), 1e6), HELD_OUT]))[1:], scores)
    assert_close(score(np.tile(HELD_OUT, (25, 1))), np.tile(scores, 25))


@every_estimator
def test_anomalies_are_flagged_and_most_normal_rows_are_not(name):
    assert (get_fitted(name).predict(ANOMALIES) == -1).mean() > 0.9
    assert (get_fitted(name).predict(sample_rows(1000, seed=2)) == -1).mean() < 0.15


@every_estimator
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_input_array_is_neither_modified_nor_referenced(name, dtype):
    rows = (100 * TRAIN + 50).astype(dtype)
    original = rows.copy()
    detector = build_detector(name).fit(rows)
    scores = detector.anomaly_score(rows)
    detector.explain(rows)
    np.testing.assert_array_equal(rows, original)
    rows[:] = 0
    np.testing.assert_array_equal(detector.anomaly_score(original), scores)


@every_estimator
def test_fit_is_determined_by_random_state(name):
    scores = get_fitted(name).anomaly_score(HELD_OUT)
    refitted = build_detector(name).fit(ANOMALIES).fit(TRAIN)
    np.testing.assert_array_equal(refitted.anomaly_score(HELD_OUT), scores)
    np.testing.assert_array_equal(clone(refitted).fit(TRAIN).anomaly_score(HELD_OUT), scores)
    assert (build_detector(name, random_state=1).fit(TRAIN).anomaly_score(HELD_OUT) != scores).any()


@every_estimator
@pytest.mark.parametrize("random_state", [0, None])
def test_global_random_state_is_unchanged(name, random_state):
    def get_states():
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    before = get_states()
    build_detector(name, random_state=random_state).fit(TRAIN).predict(HELD_OUT)
    assert get_states() == before


@every_estimator
def test_fit_predict_equals_fit_then_predict(name):
    flags = build_detector(name).fit_predict(TRAIN)
    np.testing.assert_array_equal(flags, get_fitted(name).predict(TRAIN))
    assert 0 < (flags == -1).mean() < 0.1


@every_estimator
def test_signs_follow_scikit_learn(name):
    detector = get_fitted(name)
    scores, flags = detector.anomaly_score(MIXED), detector.predict(MIXED)
    assert is_outlier_detector(detector)
    assert set(flags) == {-1, 1}
    np.testing.assert_array_equal(detector.score_samples(MIXED), -scores)
    np.testing.assert_array_equal(detector.decision_function(MIXED), -scores - detector.offset_)
    np.testing.assert_array_equal(flags == -1, detector.decision_function(MIXED) < 0)
    np.testing.assert_array_equal(flags == -1, detector.p_value(MIXED) <= 0.05)
    assert (np.diff(detector.p_value(MIXED)[np.argsort(scores)]) <= 0).all()


@default_estimators
def test_held_out_false_alarm_rate_matches_the_setting(name):
    detector = build_detector(name).fit(sample_rows(2000, seed=3))
    assert 0.03 < (detector.predict(sample_rows(5000, seed=4)) == -1).mean() < 0.07


@default_estimators
def test_center_of_a_sparse_sphere_is_flagged(name):
    points = np.vstack([sample_normal(100, 3), -sample_normal(100, 3)])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    sphere = np.hstack([points, points, np.zeros((200, 1))])
    assert build_detector(name).fit(sphere).predict(np.zeros((1, 7))).tolist() == [-1]


@default_estimators
def test_one_wrong_cell_among_thirty_is_flagged_and_attributed(name):
    rows = sample_normal(1500, 31, seed=3)
    rows[:, 1::2] = rows[:, :-1:2] + 0.2 * rows[:, 1::2]
    train, wrong = rows[:1470], rows[1470:]
    wrong[range(30), range(30)] += np.where(wrong[range(30), range(30)] > 0, -2, 2)
    detector = build_detector(name).fit(train)
    assert (detector.p_value(wrong) <= 0.01).mean() >= 0.9
    top_pairs = detector.explain(wrong).to_numpy().argmax(axis=1) // 2
    assert (top_pairs == np.arange(30) // 2).mean() >= 0.9


@default_estimators
def test_center_of_a_ring_is_flagged(name):
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (600, 1))
    ring = np.cos(angles + np.arange(7)) + 0.03 * sample_normal(600, 7)
    assert build_detector(name).fit(ring).predict(np.zeros((1, 7))).tolist() == [-1]


@default_estimators
def test_top_contribution_is_the_column_that_violates_the_correlation(name):
    # No value here is rare in its own column.
    rows = np.ones((7, 7)) - 2 * np.eye(7)
    assert get_fitted(name).explain(rows).idxmax(axis=1).tolist() == list(range(7))


@every_estimator
def test_false_alarm_rate_changes_without_refit(name):
    detector = copy.copy(get_fitted(name)).set_params(false_alarm_rate=0.4)
    assert detector.threshold_ < get_fitted(name).threshold_
    np.testing.assert_array_equal(
        detector.anomaly_score(MIXED), get_fitted(name).anomaly_score(MIXED)
    )
    np.testing.assert_array_equal(detector.predict(MIXED) == -1, detector.p_value(MIXED) <= 0.4)


@every_estimator
def test_rate_below_minimum_warns_and_still_flags(name):
    detector = copy.copy(get_fitted(name)).set_params(false_alarm_rate=1e-4)
    with pytest.warns(UserWarning, match="200 training rows are too few"):
        assert detector.predict(100 * ANOMALIES[:1]).tolist() == [-1]
    assert detector.false_alarm_rate_ == 1 / 201


@every_estimator
def test_contributions_sum_to_the_score(name):
    contributions = get_fitted(name).explain(MIXED)
    chex.assert_shape(contributions.to_numpy(), (120, 7))
    np.testing.assert_allclose(
        contributions.sum(axis=1), get_fitted(name).anomaly_score(MIXED), rtol=1e-5, atol=1e-5
    )


@scaling_estimators
def test_extreme_scales_reconstruct_in_original_units_and_score_finitely(name):
    scale, shift = np.array([1e12, 1e-12, 1, 100, 1, 1, 1]), np.array([0, 0, 1e6, 50, 0, 0, 0])
    detector = build_detector(name).fit(TRAIN * scale + shift)
    rows = HELD_OUT * scale + shift
    expected = (detector.reconstruct(rows).to_numpy() - shift) / scale
    assert (((expected - HELD_OUT) ** 2).mean(axis=0) < HELD_OUT.var(axis=0) / 2).all()
    rows[3, 1] = 1e30
    scores = detector.anomaly_score(rows)
    assert np.isfinite(scores).all()
    assert scores.argmax() == 3


def test_float32_overflow_without_scaling_raises():
    with pytest.raises(FloatingPointError, match="scale the columns"):
        build_detector("disent-paper").fit(TRAIN * 1e30)


@every_estimator
def test_reconstruction_error_is_below_the_variance(name):
    expected = get_fitted(name).reconstruct(HELD_OUT).to_numpy()
    chex.assert_shape(expected, (60, 7))
    assert ((expected - HELD_OUT) ** 2).mean() < HELD_OUT.var() / 2


@every_estimator
def test_attention_weights_sum_to_one_per_query(name):
    weights = get_fitted(name).attention(MIXED)
    chex.assert_shape(weights, (120, None, weights.shape[-1], weights.shape[-1]))
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(axis=-1), 1, rtol=1e-5)


@every_estimator
def test_frame_columns_and_index_are_preserved(name):
    columns, index = list("abcdefg"), range(100, 160)
    detector = build_detector(name).fit(pd.DataFrame(TRAIN, columns=columns))
    frame = pd.DataFrame(HELD_OUT, index, columns)
    for result in (detector.explain(frame), detector.reconstruct(frame)):
        assert (list(result.columns), list(result.index)) == (columns, list(index))
    np.testing.assert_allclose(
        detector.anomaly_score(frame), get_fitted(name).anomaly_score(HELD_OUT)
    )
    with pytest.raises(ValueError, match=r"(?s)missing.*\bc\b"):
        detector.anomaly_score(frame.drop(columns="c"))


@retrieving_estimators
def test_neighbors_are_indices_into_the_training_data(name):
    detector = build_with_options(name, max_stored=50).fit(TRAIN)
    indices = detector.neighbors(TRAIN)
    chex.assert_shape(indices, (200, None))
    assert 0 <= indices.min() < 100 < indices.max() < 200
    assert (indices != np.arange(200)[:, None]).all()
    # A slightly perturbed row is not a duplicate, so it should retrieve the original.
    retrieved = np.unique(indices)
    found = detector.neighbors(TRAIN[retrieved] + 1e-5)
    assert (found == retrieved[:, None]).any(axis=1).mean() > 0.7


@every_estimator
@pytest.mark.parametrize("n_rows", [5, 16, 17, 18])
def test_partial_last_batch_affects_the_fit(name, n_rows):
    rows = TRAIN[:n_rows]
    detector = build_detector(name).fit(rows)
    chex.assert_shape(detector.training_scores_, (n_rows,))
    modified = np.concatenate([rows[:-1], HELD_OUT[:1]])
    scores = detector.anomaly_score(HELD_OUT)
    assert np.isfinite(scores).all()
    assert (build_detector(name).fit(modified).anomaly_score(HELD_OUT) != scores).any()


@default_estimators
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_every_column_of_a_narrow_table_affects_the_score(name, n_columns, unoptimized_compilation):
    detector = build_detector(name).fit(TRAIN[:, :n_columns])
    assert (detector.predict(30 * np.eye(n_columns)) == -1).all()
    assert detector.predict(np.zeros((1, n_columns))).tolist() == [1]


@scaling_estimators
def test_change_in_a_constant_column_is_flagged_and_attributed(name):
    is_varying = np.arange(7) != 2
    detector = build_detector(name).fit(TRAIN * is_varying)
    rows = HELD_OUT * is_varying + 5 * ~is_varying
    assert (detector.predict(rows) == -1).all()
    assert (detector.explain(rows).idxmax(axis=1) == 2).all()


@every_estimator
def test_pickled_detector_gives_equal_results_on_any_device_count(name):
    detector, loaded = get_fitted(name), pickle.loads(pickle.dumps(get_fitted(name)))
    for method in ("anomaly_score", "predict", "explain"):
        np.testing.assert_array_equal(*(getattr(d, method)(MIXED) for d in (loaded, detector)))
    with use_devices(jax.devices()[:1]):
        scores = loaded.anomaly_score(MIXED)
    np.testing.assert_allclose(scores, detector.anomaly_score(MIXED), rtol=1e-6)


@every_estimator
@pytest.mark.parametrize(
    "method", ["anomaly_score", "p_value", "predict", "explain", "reconstruct", "attention"]
)
def test_unfitted_detector_or_invalid_rows_raise(name, method):
    with pytest.raises(NotFittedError):
        getattr(clone(get_fitted(name)), method)(HELD_OUT)
    cases = {"6 features": HELD_OUT[:, :6], "infinity": HELD_OUT + np.inf}
    if method not in ("explain", "reconstruct"):
        cases["0 sample"] = HELD_OUT[:0]
    for message, rows in cases.items():
        with pytest.raises(ValueError, match=message):
            getattr(get_fitted(name), method)(rows)


@every_estimator
def test_invalid_training_data_or_settings_raise(name):
    tables = {"0 sample": TRAIN[:0], "1 sample": TRAIN[:1], "0 feature": TRAIN[:, :0]}
    for message, rows in {**tables, "2D": TRAIN[0], "infinity": TRAIN + np.inf}.items():
        with pytest.raises(ValueError, match=message):
            build_detector(name).fit(rows)
    settings = {"batch_size": 0, "epochs": -1, "learning_rate": 0, "false_alarm_rate": 1}
    for setting, value in {**settings, "recipe": "best"}.items():
        with pytest.raises(ValueError, match=f"{setting}.*{value}"):
            build_detector(name, **{setting: value}).fit(TRAIN)
    with pytest.raises(ValueError, match="unknown setting 'depth'"):
        build_with_options(name, depth=3).fit(TRAIN)


@pytest.mark.parametrize("method", [AGNI, DisentAD])
def test_steps_override_the_epochs_of_the_recipe(method):
    training = method.paper(steps=10).settings()["training"]
    assert (training["epochs"], training["steps"]) == (None, 10)


@pytest.mark.parametrize("method", [AGNI, DisentAD])
def test_conflicting_settings_raise_an_error_that_names_both(method):
    with pytest.raises(ValueError, match=r"epochs=5 .*options\['epochs'\]=9"):
        method(epochs=5, options={"epochs": 9}).fit(TRAIN)
    with pytest.raises(ValueError, match=r"epochs=5 .*steps=9"):
        method(epochs=5, options={"steps": 9}).fit(TRAIN)
    with pytest.raises(ValueError, match=r"steps=5 .*options\['steps'\]=9"):
        method.paper(steps=5, options={"steps": 9})
    assert method(epochs=5, options={"epochs": 5}).settings()["training"]["epochs"] == 5
