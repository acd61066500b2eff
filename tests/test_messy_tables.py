"""False alarms and recall of both default estimators on ordered tables and extreme values."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tests.demo_data import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
COLUMNS = ["level", "drift", "load", "hum"]
N_TRAINING_ROWS = 640


@pytest.fixture(params=METHODS)
def detector(request):
    return METHODS[request.param](random_state=0)


def generate_table(seed, n_rows=N_TRAINING_ROWS):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n_rows, 4)), columns=COLUMNS)


def generate_series(seed):
    values = lfilter([1], [1, -0.96], generate_table(seed, n_rows=4300), axis=0)[300:]
    index = pd.date_range("2025-08-11", periods=len(values), freq="10s", unit="s", name="read")
    return pd.DataFrame(values, index, COLUMNS)


def compute_flagged_fraction(detector, rows):
    return np.mean(detector.predict(rows) == -1)


@pytest.mark.parametrize("time_source", ["index", "epoch", "dependence"])
def test_stationary_series_keeps_its_false_alarm_rate(detector, time_source):
    series = generate_series(seed=5)
    table = {
        "index": series,
        "epoch": series.assign(logged=series.index.astype(int)).reset_index(drop=True),
        "dependence": series.to_numpy(),
    }[time_source]
    assert detector.fit(table[:N_TRAINING_ROWS]).time_ordered_
    assert compute_flagged_fraction(detector, table[N_TRAINING_ROWS:]) < 0.03
    shifted = table[N_TRAINING_ROWS:].copy()
    if time_source == "dependence":
        shifted[:, 0] += 30
    else:
        shifted["level"] += 30
    assert compute_flagged_fraction(detector, shifted) > 0.95


@pytest.mark.parametrize("has_index", [False, True])
def test_shuffled_series_with_timestamps_keeps_its_false_alarm_rate(detector, has_index):
    series = generate_series(seed=5) if has_index else generate_series(seed=5).reset_index()
    assert detector.fit(series[:N_TRAINING_ROWS].sample(frac=1, random_state=0)).time_ordered_
    assert compute_flagged_fraction(detector, series[N_TRAINING_ROWS:]) < 0.03


def test_independent_rows_with_unsorted_timestamps_are_not_a_series(detector):
    timestamps = np.random.default_rng(0).permutation(generate_series(0).index[:N_TRAINING_ROWS])
    assert not detector.fit(generate_table(0).assign(read=timestamps)).time_ordered_


def test_series_sorted_within_groups_keep_their_false_alarm_rate(detector):
    groups = [generate_series(seed).reset_index().assign(pump=f"p{seed}") for seed in range(3)]
    detector.fit(pd.concat(group[:250] for group in groups))
    assert detector.time_ordered_
    assert compute_flagged_fraction(detector, pd.concat(group[250:] for group in groups)) < 0.03


@pytest.mark.parametrize("name", ["level", "repair_time"])
def test_table_sorted_by_a_column_keeps_its_recall(detector, name):
    training, anomalies = (generate_table(seed).rename(columns={"level": name}) for seed in (0, 1))
    assert not detector.fit(training.sort_values(name)).time_ordered_
    assert compute_flagged_fraction(detector, anomalies.assign(**{name: 6.0})) > 0.95


@pytest.mark.parametrize(("value", "count"), [(-32768, 30), (1e38, 200), (888_888, 1)])
def test_extreme_training_cells_do_not_hide_outliers_in_their_column(detector, value, count):
    training = generate_table(0)
    training.loc[training.sample(count, random_state=0).index, "level"] = value
    detector.fit(training)
    assert compute_flagged_fraction(detector, generate_table(1).assign(level=9.0)) > 0.95
    assert compute_flagged_fraction(detector, generate_table(1)) < 0.03


def test_several_survey_codes_do_not_hide_outliers(detector):
    answers = np.random.default_rng(0).choice([*range(1, 7)] * 3 + [-97, -98, -99], N_TRAINING_ROWS)
    detector.fit(generate_table(0).assign(level=answers))
    assert compute_flagged_fraction(detector, generate_table(1).assign(level=20)) > 0.95


def test_change_in_a_constant_column_scores_the_same_in_any_unit(detector):
    def compute_scores(unit):
        detector.fit(generate_table(0).assign(hum=2 * unit))
        return detector.decision_function(generate_table(1).assign(hum=2.5 * unit))

    scores = compute_scores(unit=1e-7)
    assert (scores < 0).all()
    np.testing.assert_allclose(compute_scores(unit=1e7), scores, rtol=1e-4)


@pytest.mark.parametrize("sign", [1, -1])
def test_scan_ranks_the_largest_float_first(detector, sign):
    table = generate_table(0)
    table.loc[77, "load"] = sign * np.finfo(float).max
    scores = detector.scan(table)
    assert np.isfinite(scores).all()
    assert scores.argmax() == 77


def test_booleans_score_the_same_as_zeros_and_ones(detector):
    table = generate_table(0).eval("hum = hum > 0")
    scores = detector.fit(table).anomaly_score(table)
    for dtype in (int, float):
        np.testing.assert_array_equal(detector.anomaly_score(table.astype({"hum": dtype})), scores)


def test_later_dates_written_as_numbers_are_normal(detector):
    def generate_log(seed, start):
        seconds = pd.Timestamp(start).timestamp() + np.random.default_rng(seed).integers(
            0, 20 * 86_400, N_TRAINING_ROWS
        )
        days = pd.to_datetime(seconds, unit="s").strftime("%y%m%d").astype(int)
        return generate_table(seed).assign(ts=seconds, date=days)

    detector.fit(generate_log(0, "2024-05-06"))
    assert compute_flagged_fraction(detector, generate_log(1, "2024-09-02")) < 0.03
