"""Drift is reported for real changes, and rarely for samples of the training distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import fisher_exact

from agni_jax.cli.orders import normal_orders
from oneclass_jax import Detector, TableEncoder
from oneclass_jax.drift import DriftMonitor, Profile, measure_drift, update_profiles
from oneclass_jax.drift.conditions import N_CONDITIONS
from oneclass_jax.fitting.time_order import TimeOrder
from tests.demo_data import NEW, NORMAL, get_fitted_detector
from tests.support import REPOSITORY, sample_normal

pytestmark = pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")


def fit_profiles(table):
    encoder = TableEncoder().fit(table)
    order = TimeOrder(np.arange(len(table)), encoder.series_starts_)
    profile = Profile.fit(encoder.read_table(table), order if encoder.in_time_order_ else None)
    return encoder, (profile,)


def list_drifted(drift):
    return drift.index[drift["has_drifted"]].tolist()


def sample_trips(n_rows, seed, start="2027-01-01", n_days=30):
    rng = np.random.default_rng(seed)
    minutes = 1440 * rng.integers(n_days, size=n_rows) + rng.normal(800, 200, n_rows).round()
    return pd.DataFrame(
        {
            "start": pd.Timestamp(start) + pd.to_timedelta(minutes, "min"),
            "fare": (2 * rng.lognormal(2.3, 0.55, n_rows)).round() / 2,
            "toll": np.where(rng.random(n_rows) < 0.2, 5.76, 0),
            "rating": np.where(rng.random(n_rows) < 0.2, np.nan, rng.integers(1, 6, n_rows)),
            "payment": rng.choice(["Card", "Cash", "App"], n_rows, p=[0.6, 0.3, 0.1]),
            "zone": rng.choice([f"z{index}" for index in range(30)], n_rows),
            "customer": [f"c{index}" for index in rng.zipf(1.4, n_rows)],
        }
    )


def sample_series(n_rows, seed, autocorrelation):
    return lfilter([1], [1, -autocorrelation], sample_normal(n_rows + 500, 5, seed=seed), 0)[500:]


def sample_order_lines(n_rows, seed):
    """Each order has several lines, and no order occurs in both halves of the table."""
    rng = np.random.default_rng(seed)
    orders = np.repeat(np.arange(n_rows), rng.integers(1, 10, n_rows))[:n_rows]
    return pd.DataFrame(
        {
            "order": [f"o{order}" for order in orders],
            "carrier": rng.choice(list("abcd"), n_rows)[orders],
            "discount": rng.random(n_rows)[orders],
            "price": rng.lognormal(size=n_rows),
        }
    )


@pytest.fixture(scope="module")
def trips():
    return fit_profiles(sample_trips(3000, seed=0))


@pytest.mark.parametrize(
    ("sample_table", "n_training_rows"),
    [
        (sample_trips, 60),
        (sample_trips, 1000),
        (sample_order_lines, 600),
        (lambda n_rows, seed: sample_normal(n_rows, 40, seed=seed), 200),
        (lambda n_rows, seed: sample_series(n_rows, seed, 0.8), 100),
        (lambda n_rows, seed: sample_series(n_rows, seed, 0.99), 1000),
    ],
)
def test_undrifted_samples_of_any_size_are_silent(sample_table, n_training_rows):
    has_notice = []
    for seed in range(10):
        table = sample_table(n_training_rows + 2000, seed)
        fitted, later = fit_profiles(table[:n_training_rows]), table[n_training_rows:]
        has_notice += [
            measure_drift(*fitted, later[:n_rows])["has_drifted"].any()
            for n_rows in (1, 30, 200, 2000)
        ]
    assert np.mean(has_notice) <= 0.05


def replace_fraction(column, fraction, value):
    return column.astype(object).mask(np.arange(len(column)) < fraction * len(column), value)


@pytest.mark.parametrize(
    ("name", "change", "description"),
    [
        ("fare", lambda fare: 1.2 * fare, "(above|at least) "),
        ("fare", lambda fare: fare / 1.2, "(below|at most) "),
        ("fare", lambda fare: replace_fraction(fare, 0.08, None), r"missing in 8% .*expected 0%"),
        ("fare", lambda fare: replace_fraction(fare, 0.7, "ERR"), "unparseable in 70%"),
        ("rating", lambda rating: rating.fillna(3), r"missing in 0% .*expected 20%"),
        ("toll", lambda toll: toll.replace(5.76, 6.12), "above 5.76 in "),
        ("payment", lambda payment: replace_fraction(payment, 0.3, "App"), "'App' in 3"),
        ("payment", lambda payment: replace_fraction(payment, 0.1, None), "missing in 10%"),
        ("payment", lambda payment: replace_fraction(payment, 0.1, "Gift"), "a new value"),
        ("zone", lambda zone: "z" + (zone.str[1:].astype(int) // 2).astype(str), "one of several"),
        ("customer", lambda customer: "x" + customer, "a new value in 100%"),
        ("start", lambda start: start + pd.Timedelta(hours=3), r"(after|from) \d\d:\d\d"),
        ("start", lambda start: replace_fraction(start, 0.1, None), "missing in 10%"),
    ],
)
def test_change_is_attributed_to_its_column(trips, name, change, description):
    rows = sample_trips(2000, seed=1, start="2027-06-01")
    drift = measure_drift(*trips, rows.assign(**{name: change(rows[name])}))
    assert list_drifted(drift) == [name]
    assert drift.loc[[name], "change"].str.match(description).all(), drift.loc[name, "change"]


def test_trifles_few_anomalies_other_dtypes_and_one_evening_are_not_drift(trips):
    rows = sample_trips(20_000, seed=1, start="2031-07-01", n_days=1)
    rows = rows[rows["start"].dt.hour >= 14].astype({"toll": np.float32})
    rows["fare"] = replace_fraction(rows["fare"] + 0.01 * (rows.index % 2), 0.02, 1e6)
    rows["payment"] = replace_fraction(rows["payment"], 0.02, "Gift")
    drift = measure_drift(*trips, rows)
    assert not list_drifted(drift)
    assert drift.loc["payment", "p_value"] < 1e-6


def test_effect_size_is_cohens_h_and_p_value_is_near_fishers():
    training, rows = (np.repeat([0.0, 1.0], counts)[:, None] for counts in ([800, 200], [130, 70]))
    # Evenly spread values have no dependence that would widen the test.
    encoder, profiles = fit_profiles(training.reshape(5, -1).T.reshape(-1, 1))
    [result] = measure_drift(encoder, profiles, rows).itertuples()
    assert result.effect_size == pytest.approx(2 * (np.arcsin(0.35**0.5) - np.arcsin(0.2**0.5)))
    expected = N_CONDITIONS * fisher_exact([[800, 200], [130, 70]]).pvalue
    assert result.p_value == pytest.approx(expected, rel=0.3)


def test_slow_series_that_jumps_out_of_range_has_drifted():
    table = sample_series(1500, 0, 0.998)
    table[1000:, 2] += 5 * np.ptp(table[:1000, 2])
    assert list_drifted(measure_drift(*fit_profiles(table[:1000]), table[1000:])) == [2]


def test_sorted_training_column_is_still_compared():
    fitted = fit_profiles(sample_trips(3000, seed=0).sort_values("fare"))
    rows = sample_trips(1000, seed=1)
    assert list_drifted(measure_drift(*fitted, rows.assign(fare=1.2 * rows["fare"]))) == ["fare"]


def test_result_for_a_sampled_table_does_not_depend_on_chunks(trips, monkeypatch):
    monkeypatch.setattr("oneclass_jax.drift.monitor._MAX_SAMPLE_ROWS", 300)
    rows = sample_trips(2000, seed=1)
    rows.loc[1500:, "fare"] = np.nan
    monitor = DriftMonitor(*trips, len(rows))
    for start, stop in [(0, 1), (1, 700), (700, 2000)]:
        monitor.add_rows(rows[start:stop])
    pd.testing.assert_frame_equal(monitor.compare_columns(), measure_drift(*trips, rows))
    assert list_drifted(monitor.compare_columns()) == ["fare"]


def test_update_accepts_a_change_and_notices_the_next(trips):
    def sample_fares(n_rows, factor, seed):
        rows = sample_trips(n_rows, seed)
        return rows.assign(fare=factor * rows["fare"])

    def update(profiles, rows):
        return update_profiles(profiles, encoder.read_table(rows), time_ordered=False)

    encoder, profiles = trips
    profiles = update(profiles, sample_fares(5, 1.5, seed=1))
    assert list_drifted(measure_drift(encoder, profiles, sample_fares(1000, 1.5, 2))) == ["fare"]
    for seed in (3, 4):
        profiles = update(profiles, sample_fares(500, 1.5, seed))
    assert [profile.n_rows for profile in profiles] == [4005, 500]
    for factor, expected in [(1, []), (1.5, []), (2.2, ["fare"])]:
        drift = measure_drift(encoder, profiles, sample_fares(1000, factor, seed=5))
        assert list_drifted(drift) == expected


def test_detector_measures_the_same_drift_after_loading(tmp_path):
    detector, rows = get_fitted_detector("disent"), NEW.assign(rating="")
    detector.save(tmp_path / "model")
    drift = Detector.load(tmp_path / "model").measure_drift(rows.to_dict("records"))
    pd.testing.assert_frame_equal(drift, detector.measure_drift(rows))
    assert drift.index.tolist() == NORMAL.columns.drop("order").tolist()
    assert list_drifted(drift) == ["rating"]


@pytest.mark.parametrize("name", ["format-1.agni", "format-2.disent"])
def test_released_model_is_compared_with_its_stored_rows(name):
    detector = Detector.load(REPOSITORY / "tests/models" / name)
    rows = normal_orders(3000, seed=9)
    drift = detector.measure_drift(rows)
    assert not list_drifted(drift)
    assert drift.index[drift["effect_size"].isna()].tolist() == ["date"]
    drift = detector.measure_drift(rows.assign(product="pen", quantity=rows["quantity"] + 4))
    assert list_drifted(drift) == ["product", "quantity"]


def test_model_without_profile_raises(trips):
    with pytest.raises(ValueError, match=r"stores no training rows.*fit it again"):
        measure_drift(trips[0], (), sample_trips(10, seed=1))


def test_fare_rise_is_noticed_in_real_taxi_trips(shared):
    table = pd.read_csv(shared / "data/tables/taxis.csv").sort_values("pickup")
    fitted, later = fit_profiles(table[:4000]), table[4000:]
    assert not list_drifted(measure_drift(*fitted, later))
    assert list_drifted(measure_drift(*fitted, later.assign(fare=1.2 * later["fare"]))) == ["fare"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "table",
    [
        np.zeros((2, 1), np.float32),
        np.array([[1e308, np.nan], [-1e308, np.nan], [0, 1]]),
        pd.DataFrame({("a", 1): ["x", "y"], ("a", 2): [True, False]}),
        pd.DataFrame({"size": [1.5, np.inf, None] * 6, "kind": ["a", None, None] * 6}),
    ],
)
def test_degenerate_table_equals_itself(table):
    drift = measure_drift(*fit_profiles(table), table)
    assert drift["p_value"].tolist() == [1] * table.shape[1]
    np.testing.assert_allclose(drift["effect_size"], 0, atol=1e-6)
