"""Both default estimators on mixed tables: wrong cells, valid novelties and reasons."""

import functools

import chex
import jax
import numpy as np
import pandas as pd
import pytest

from oneclass_jax import Batch
from oneclass_jax.reasons import reasons
from oneclass_jax.table.relational import RelationalEncoder
from tests.demo_data import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
parametrize_methods = pytest.mark.parametrize("name", METHODS)

STATES = np.array(["Texas", "Ohio", "Maine", "Utah", "Idaho"])


def generate_rentals(seed, n_rows, start="2026-01-05"):
    rng = np.random.default_rng(seed)
    cities, machines = rng.integers(0, 40, n_rows), rng.integers(0, 150, n_rows)
    is_new_customer = rng.random(n_rows) < 0.1
    customers = np.where(is_new_customer, rng.integers(10**5, 10**6, n_rows), machines % 60)
    starts = pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, 120, n_rows), "D")
    days, rates = rng.integers(1, 8, n_rows), rng.lognormal(3, 1, n_rows).round(2)
    load = rng.uniform(0, 1, n_rows)
    return pd.DataFrame(
        {
            "customer": [f"C{number}" for number in customers],
            "status": rng.choice(["returned", "extended"], n_rows),
            "city": [f"city {number}" for number in cities],
            "state": STATES[cities % 5],
            "machine": [f"M{number}" for number in machines],
            "celsius": (40 + machines % 10 * 6 + rng.normal(0, 0.5, n_rows)).round(1),
            "start": starts,
            "end": starts + pd.to_timedelta(days, "D"),
            "units": (units := rng.integers(1, 6, n_rows)),
            "rate": rates,
            "total": (units * rates).round(2),
            "load": load.round(3),
            "fuel": (10 + 30 * load**2 + rng.normal(0, 0.3, n_rows)).round(2),
        }
    )


TRAINING, LATER = generate_rentals(0, 2000), generate_rentals(1, 1000, start="2026-05-05")
# By kind: the columns that may be the first reason, and the change of the first of them.
ERRORS = {
    "misspelling": (["status"], lambda x: x["status"].str.replace("e", "", n=1)),
    "dependency": (
        ["state", "city"],
        lambda x: x["state"].map(dict(zip(STATES, np.roll(STATES, 1), strict=True))),
    ),
    "group baseline": (["celsius", "machine"], lambda x: (x["celsius"] - 10) % 60 + 40),
    "past date": (["start"], lambda x: x["start"] - pd.DateOffset(years=126)),
    "future date": (["end"], lambda x: x["end"] + pd.DateOffset(years=73)),
    "date order": (["end", "start"], lambda x: x["start"] - pd.Timedelta(days=2)),
    "product": (["total", "rate", "units"], lambda x: x["total"] * 1.1),
    "regression": (["fuel", "load"], lambda x: (x["fuel"] + 5) % 30 + 10),
    "missing": (["load"], lambda x: np.nan),
}


@functools.cache
def get_detector(name):
    return METHODS[name](random_state=0).fit(TRAINING)


def inject_error(kind):
    columns, change = ERRORS[kind]
    return LATER[:100].assign(**{columns[0]: change})


def compute_flagged_fraction(detector, rows):
    return np.mean(detector.predict(rows) == -1)


@parametrize_methods
@pytest.mark.parametrize("kind", ERRORS)
def test_wrong_cell_is_flagged_and_is_the_first_reason(name, kind):
    detector, rows = get_detector(name), inject_error(kind)
    assert compute_flagged_fraction(detector, rows) >= 0.9
    assert (
        np.isin([row[0].column for row in reasons(detector, rows)], ERRORS[kind][0]).mean() >= 0.9
    )
    np.testing.assert_allclose(
        detector.explain(rows).sum(axis=1), detector.anomaly_score(rows), rtol=1e-5, atol=1e-4
    )


@parametrize_methods
def test_later_rows_and_new_customers_keep_the_false_alarm_rate(name):
    is_flagged = get_detector(name).predict(LATER) == -1
    assert 0.002 < is_flagged.mean() < 0.025
    assert is_flagged[~LATER["customer"].isin(TRAINING["customer"])].mean() < 0.05


@parametrize_methods
def test_large_valid_amounts_are_normal(name):
    large = LATER[:200].assign(rate=TRAINING["rate"].quantile(0.995).round(2))
    rows = large.eval("total = rate * units")
    assert compute_flagged_fraction(get_detector(name), rows) < 0.15


@parametrize_methods
def test_reasons_name_a_valid_value_and_its_source(name):
    row = LATER[LATER["state"] == "Texas"][:1]
    assert reasons(get_detector(name), row[:0]) == reasons(get_detector(name), []) == []
    [[reason]] = reasons(get_detector(name), row.assign(state="Ohio"))
    assert str(reason) == f"state = Ohio (expected Texas, given city = {row['city'].item()})"
    [[reason]] = reasons(get_detector(name), row.assign(units=3, rate=20.5, total=615.0))
    assert str(reason) == "total = 615 (expected 61.5, given units = 3, rate = 20.5)"
    [[reason]] = reasons(get_detector(name), row.assign(units=3, rate=-20.5, total=61.5))
    assert str(reason) == "rate = -20.5 (expected 20.5, given total = 61.5, units = 3)"
    [[reason]] = reasons(get_detector(name), row.assign(status="retruned"))
    assert str(reason) == "status = retruned (expected returned)"


@parametrize_methods
def test_expected_cells_are_values_that_their_columns_can_hold(name):
    expected = get_detector(name).reconstruct(LATER)
    for column in ("customer", "status", "city", "state", "machine", "units"):
        assert expected[column].isin(TRAINING[column]).all()
    assert (expected["rate"] >= 0).all()
    np.testing.assert_array_equal(expected["rate"], expected["rate"].round(2))
    assert (expected["end"] - LATER["start"]).dt.days.between(1, 7).all()


@parametrize_methods
def test_no_prediction_reads_its_own_column(name):
    detector = get_detector(name)
    features = detector.encoder_.transform(LATER[:8])
    is_fuel = detector.encoder_.feature_column_indices_ == TRAINING.columns.get_loc("fuel")
    trained = detector.model_
    rows = np.zeros((8, len(trained.fitted.is_column)), np.float32)
    rows[:, : len(is_fuel)] = features
    changed = rows.copy()
    changed[:, np.flatnonzero(is_fuel)] += 3
    assess = jax.jit(trained.model.assess_retrieved)
    neighbors = detector.assess_features(features, "neighbors")
    before, after = (assess(trained.fitted, x, neighbors).expected for x in (rows, changed))
    is_changed = np.abs(before - after).max(axis=0)[: len(is_fuel)] > 1e-5
    assert is_changed.any()
    assert not is_changed[is_fuel].any()


@parametrize_methods
def test_pure_functions_give_the_scores_and_train_without_padding(name):
    detector = get_detector(name)
    trained, expert = detector.model_, detector.model_.model.expert
    rows = trained.scaling.encode(detector.encoder_.transform(LATER[:8]))
    scores = jax.jit(trained.model.score)(jax.device_put(trained.fitted), rows)
    np.testing.assert_allclose(scores, detector.anomaly_score(LATER[:8]), atol=1e-3)
    batch, key = Batch.of(rows)._replace(nearest=np.stack([rows[::-1]] * 8, 1)), jax.random.key(0)
    gradients = jax.jit(jax.grad(expert.loss))(jax.jit(expert.init)(key, batch), batch, key)
    chex.assert_tree_all_finite(gradients)
    is_target = np.any(gradients["output_bias"], axis=1)
    assert is_target.sum() == sum(spec.is_target for spec in expert.variables.specs)


@parametrize_methods
def test_training_adds_to_the_closed_form_checks(name):
    untrained = METHODS[name](learning_rate=1e-9, options={"steps": 1}, random_state=0)
    assert compute_flagged_fraction(untrained.fit(TRAINING), inject_error("regression")) < 0.7


@parametrize_methods
def test_scan_is_not_misled_by_its_own_errors(name):
    wrong = [inject_error(kind)[3 * index :][:3] for index, kind in enumerate(ERRORS)]
    table = pd.concat([TRAINING, *wrong, LATER[100:]], ignore_index=True)
    n_errors = 3 * len(ERRORS)
    top = np.argsort(-METHODS[name](random_state=0).scan(table))[:n_errors]
    assert np.isin(top, len(TRAINING) + np.arange(n_errors)).mean() > 0.85


@parametrize_methods
def test_saved_model_keeps_its_scores_reasons_and_stored_cells(name, tmp_path):
    detector, rows = get_detector(name), pd.concat([inject_error(kind)[:2] for kind in ERRORS])
    detector.save(tmp_path / "model")
    loaded = METHODS[name].load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.anomaly_score(rows), detector.anomaly_score(rows))
    assert reasons(loaded, rows) == reasons(detector, rows)
    pd.testing.assert_frame_equal(loaded.get_stored_table(), TRAINING, check_dtype=False)


@parametrize_methods
def test_attention_is_by_column_and_sums_to_one(name):
    weights, labels = get_detector(name).attention(LATER[:3]), get_detector(name).attention_labels_
    assert weights.shape[2:] == (len(labels), len(labels))
    assert set(labels) == set(TRAINING.columns)
    np.testing.assert_allclose(weights.sum(axis=3), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("table", "arguments", "is_relational"),
    [
        (TRAINING, {}, True),
        (TRAINING[["units", "rate", "total"]], {}, True),
        (TRAINING[["load", "celsius"]], {}, False),
        (TRAINING[["units", "rate", "total"]].to_numpy(), {}, False),
        (TRAINING, {"recipe": "paper"}, False),
        (TRAINING, {"options": {"max_tokens": 8}}, False),
        (TRAINING, {"options": {"scaling": "standard"}}, False),
        (TRAINING, {"mask_ratio": 0.3, "options": {"hidden": 8}}, True),
    ],
)
def test_encoding_follows_the_table_and_the_settings(table, arguments, is_relational):
    encoder, _ = METHODS["agni"](**arguments)._prepare_fit(table)
    assert isinstance(encoder, RelationalEncoder) == is_relational


def test_errors_in_taxi_trips_are_flagged(shared):
    trips = pd.read_csv(shared / "data/tables/taxis.csv", parse_dates=["pickup", "dropoff"])
    is_early = trips["pickup"] < "2019-03-21"
    detector, later = (
        METHODS["agni"](random_state=0).fit(trips[is_early]),
        trips[~is_early].dropna(),
    )
    boroughs = np.where(later["pickup_borough"] == "Queens", "Manhattan", "Queens")
    assert compute_flagged_fraction(detector, later) < 0.02
    for rows in (
        later.eval("total = total + 10"),
        later.assign(pickup=later["dropoff"], dropoff=later["pickup"]),
        later.assign(pickup_borough=boroughs),
    ):
        assert compute_flagged_fraction(detector, rows) > 0.9
