"""Both default estimators on raw frames: types, missing values, time order, scans and reasons."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from agni_jax.cli.orders import normal_orders
from oneclass_jax.reasons import reasons
from oneclass_jax.table import ColumnsLeftOut
from tests.demo_data import (
    ANOMALIES,
    ANOMALY_COLUMNS,
    METHODS,
    NEW,
    NORMAL,
    build_detector,
    get_fitted_detector,
)

parametrize_methods = pytest.mark.parametrize("name", METHODS)


@parametrize_methods
def test_injected_anomalies_are_flagged_and_attributed(name):
    # They include an unseen category, and a missing value where training had none.
    anomalies = NEW.loc[list(ANOMALIES)]
    assert (get_fitted_detector(name).predict(anomalies) == -1).all()
    assert get_fitted_detector(name).explain(anomalies).idxmax(axis=1).tolist() == ANOMALY_COLUMNS
    assert [
        row[0].column for row in reasons(get_fitted_detector(name), anomalies)
    ] == ANOMALY_COLUMNS


def test_settings_are_those_of_the_last_fit():
    detector = get_fitted_detector("disent")
    assert detector.settings()["scaling"] == "none"
    assert detector.settings(*NORMAL.shape)["scaling"] == "soft"
    assert clone(detector).fit(NORMAL).set_params(width=4).settings() == detector.settings()


@parametrize_methods
def test_missing_values_are_normal_if_training_had_them(name):
    incomplete = NEW[NEW["rating"] == ""]
    assert np.isfinite(get_fitted_detector(name).anomaly_score(incomplete)).all()
    assert (get_fitted_detector(name).predict(incomplete) == -1).mean() < 0.1


@parametrize_methods
def test_results_use_the_input_names_and_units(name):
    detector = get_fitted_detector(name)
    contributions, expected = detector.explain(NEW), detector.reconstruct(NEW)
    assert list(contributions.columns) == list(expected.columns) == list(NORMAL.columns)
    # The two are float32 sums in different orders.
    np.testing.assert_allclose(
        contributions.sum(axis=1), detector.anomaly_score(NEW), rtol=1e-6, atol=1e-5
    )
    assert (contributions["order"] == 0).all()
    assert (expected["product"] == NEW["product"]).mean() > 0.95
    assert (expected["unit_price"] / NEW["unit_price"]).median() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", ["explain", "reconstruct"])
def test_explanations_accept_empty_and_unparseable_tables(method):
    compute_result = getattr(get_fitted_detector("disent"), method)
    assert compute_result(NEW[:0]).shape == (0, len(NORMAL.columns))
    unparseable = NEW[:9].assign(total="ERR")
    assert compute_result(unparseable).shape == (9, len(NORMAL.columns))
    with pytest.raises(ValueError, match="'total' should hold numbers"):
        get_fitted_detector("disent").predict(unparseable)


@parametrize_methods
def test_imputation_reduces_the_error_of_the_expected_value(name):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 1)) + 0.1 * rng.normal(size=(700, 4))
    detector, row = METHODS[name](random_state=0).fit(rows), np.array([[6.0, 0, 0, 0]])
    [[reason, *_]] = reasons(detector, row)
    assert abs(float(reason.expected)) < abs(detector.reconstruct(row)[0].item())


@parametrize_methods
def test_imputed_training_row_does_not_retrieve_its_original(name):
    rows, model = (
        get_fitted_detector(name).encoder_.transform(NORMAL[:50]),
        get_fitted_detector(name).model_,
    )
    [neighbors] = model.assess(rows + 1e-3, ["neighbors"], originals=rows)
    assert (neighbors != np.arange(50)[:, None]).all()
    assert (model.assess(rows + 1e-3, ["neighbors"])[0][:, 0] == np.arange(50)).all()


@parametrize_methods
def test_columns_match_by_name_in_pandas_and_polars(name):
    scores = get_fitted_detector(name).anomaly_score(NEW)
    np.testing.assert_array_equal(
        get_fitted_detector(name).anomaly_score(NEW.iloc[:, ::-1]), scores
    )
    frame = pytest.importorskip("polars").from_pandas(NEW)
    np.testing.assert_array_equal(get_fitted_detector(name).anomaly_score(frame), scores)


@parametrize_methods
def test_pipeline_clone_and_joblib_preserve_scores(name, tmp_path):
    pipeline = clone(make_pipeline(FunctionTransformer(), build_detector(name))).fit(NORMAL)
    joblib.dump(pipeline, tmp_path / "pipeline")
    loaded = joblib.load(tmp_path / "pipeline")
    np.testing.assert_array_equal(
        loaded.score_samples(NEW), get_fitted_detector(name).score_samples(NEW)
    )


@parametrize_methods
def test_ids_are_ignored_and_later_timestamps_are_normal(name):
    orders = normal_orders(60_000)
    orders["date"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(15 * np.arange(60_000), "s")
    detector = METHODS[name](options={"max_stored": 700, "steps": 100}, random_state=0)
    with pytest.warns(ColumnsLeftOut, match="'order'"):
        detector.fit(orders[:50_000])
    assert detector.time_ordered_
    assert len(detector.encoder_.feature_column_indices_) < 40
    assert 0 < (detector.predict(orders[50_000:]) == -1).mean() < 0.02


@parametrize_methods
def test_scan_ranks_a_dense_outlying_cluster_first(name):
    table, cluster = NORMAL.copy(), np.arange(0, 700, 50)
    table.loc[cluster, "date":] = table.loc[0, "date":].to_numpy()
    table.loc[cluster, ["quantity", "delivery_days"]] = 40
    assert set(np.argsort(-build_detector(name).scan(table))[: len(cluster)]) == set(cluster)


def test_time_series_calibrates_on_contiguous_folds(shared):
    table = pd.read_csv(shared / "data/tables/skab_valve.csv", sep=";")
    # The rows after the fault are labeled normal too, but the valve has not warmed up again.
    later = table[400 : table["anomaly"].argmax()]

    def measure_false_alarm_rate(time_ordered):
        types = dict.fromkeys(["datetime", "anomaly", "changepoint"], "ignore")
        detector = METHODS["disent"](column_types=types, time_ordered=time_ordered, random_state=0)
        return (detector.fit(table[:400]).p_value(later) <= 0.05).mean()

    assert measure_false_alarm_rate(None) < 0.07 < measure_false_alarm_rate(False)


def test_global_transform_output_does_not_change_scores():
    with config_context(transform_output="pandas"):
        row_reasons = reasons(get_fitted_detector("disent"), NEW[:3])
    assert row_reasons == reasons(get_fitted_detector("disent"), NEW[:3])
