import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from oneclass_jax.table import TableEncoder

pytestmark = pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
RNG = np.random.default_rng(0)
INDEPENDENT = pd.DataFrame(RNG.normal(size=(480, 3)), columns=list("uvw"))
HOURS = pd.date_range("2026-06-01", periods=480, freq="h")


def generate_series(n_rows, n_columns, correlation=0.95, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n_rows + 200, n_columns))
    return lfilter([1], [1, -correlation], noise, axis=0)[200:]


def find_series_starts(table, column_types=None):
    encoder = TableEncoder(column_types).fit(table)
    return encoder.series_starts_.tolist() if encoder.in_time_order_ else None


@pytest.mark.parametrize(
    "index",
    [
        HOURS,
        HOURS[::-1].tz_localize("Asia/Tokyo"),
        HOURS.to_period(),
        HOURS - HOURS[0],
        HOURS.astype(str),
        pd.MultiIndex.from_arrays([["a"] * 480, HOURS]),
    ],
)
def test_sorted_time_index_is_time_order(index):
    table = INDEPENDENT.set_axis(index)
    assert find_series_starts(table) == [0]
    assert find_series_starts(table.sample(frac=1, random_state=0)) is None


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", HOURS),
        ("x", HOURS.as_unit("s").astype(int)),
        ("t", 0.5 * np.arange(480)),
        ("elapsed_s", np.random.default_rng(0).lognormal(0, 1.5, 480).cumsum()),
        ("time", 0.1 * np.arange(480) + 900 * (np.arange(480) > 465)),
    ],
)
@pytest.mark.parametrize("is_ignored", [False, True])
def test_sorted_time_column_is_time_order(name, cells, is_ignored):
    table = INDEPENDENT.assign(**{name: cells})
    assert find_series_starts(table, {name: "ignore"} if is_ignored else None) == [0]
    assert TableEncoder().fit(table).types_[name] != "number"


@pytest.mark.parametrize("group_size", [6, 160])
def test_timestamps_sorted_within_groups_give_one_series_per_group(group_size):
    groups, steps = np.divmod(np.arange(480), group_size)
    table = INDEPENDENT.assign(device=[f"d{group}" for group in groups], at=HOURS[steps])
    assert find_series_starts(table) == list(range(0, 480, group_size))


def test_interleaved_groups_with_offset_clocks_are_time_order():
    steps, groups = np.divmod(np.arange(480), 2)
    table = INDEPENDENT.assign(device=groups, at=HOURS[steps + 200 * groups])
    assert find_series_starts(table) == [0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(200, 3), (500, 1), (20_000, 5), (400, 100)])
def test_dependent_rows_are_time_order_until_shuffled(shape, seed):
    series = generate_series(*shape, seed=seed)
    assert find_series_starts(series) == [0]
    assert find_series_starts(np.random.default_rng(seed).permutation(series)) is None


@pytest.mark.parametrize("n_groups", [2, 6])
def test_alternating_series_without_timestamps_are_time_order(n_groups):
    probes = [f"probe {index % n_groups}" for index in range(480)]
    table = pd.DataFrame(generate_series(480 // n_groups, 3 * n_groups).reshape(480, 3))
    assert find_series_starts(table.assign(probe=probes)) == [0]
    assert find_series_starts(INDEPENDENT.assign(probe=probes)) is None
    subjects = np.arange(480) // 24
    offsets = np.random.default_rng(0).normal(0, 9, (20, 3))[subjects]
    assert (
        find_series_starts((INDEPENDENT + offsets).assign(probe=probes, subject=subjects)) is None
    )


def test_slow_drift_under_measurement_noise_is_time_order():
    drift = generate_series(480, 3, correlation=0.99)
    assert find_series_starts(drift + 2 * INDEPENDENT) == [0]


def test_dependence_is_found_among_other_columns():
    series = pd.DataFrame(generate_series(480, 2), columns=["a", "b"])
    assert find_series_starts(INDEPENDENT.join(series).astype(str)) == [0]
    assert find_series_starts(np.column_stack([np.arange(480), series["a"]])) == [0]
    assert find_series_starts(series.assign(unit=np.repeat(["p", "q"], 240))) == [0, 240]


@pytest.mark.parametrize("keys", [["u"], ["square"], ["grade"], ["grade", "u"], ["rank", "grade"]])
def test_sorting_by_columns_is_not_time_order(keys):
    u, v, w = INDEPENDENT.to_numpy().T
    table = INDEPENDENT.assign(
        near=u + 0.05 * v, square=u**2, grade=np.round(w), rank=RNG.integers(12, size=480)
    )
    assert find_series_starts(table.sort_values(keys)) is None
    assert find_series_starts(table.sort_values(keys).to_numpy()) is None


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("name", "median"), [("time", 9000), ("cpu_time", 3), ("turnover", 2e9)])
def test_sorted_measurement_that_resembles_a_clock_stays_a_number(name, median, order):
    values = np.sort(median * np.random.default_rng(0).lognormal(0, 0.15, 480))[::order]
    encoder = TableEncoder().fit(INDEPENDENT.assign(**{name: values}))
    assert encoder.types_[name] == "number"
    assert not encoder.in_time_order_


@pytest.mark.parametrize(("n_classes", "has_label"), [(2, False), (12, False), (60, True)])
def test_sorting_by_class_is_not_time_order(n_classes, has_label):
    labels = np.arange(480) * n_classes // 480
    table = INDEPENDENT + RNG.normal(0, 20, (n_classes, 3))[labels]
    if has_label:
        table["label"] = [f"class {label}" for label in labels]
    assert find_series_starts(table) is None


@pytest.mark.parametrize("suite", ["adbench", "tuning"])
def test_shuffled_benchmark_tables_are_not_time_order(shared, suite):
    paths = [path for path in (shared / "data" / suite).glob("*.npz") if path.stat().st_size < 1e6]
    assert paths
    for path in paths:
        rows = np.random.default_rng(0).permutation(np.load(path)["X"])
        assert find_series_starts(rows) is None, path.name


@pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
@pytest.mark.parametrize("name", ["date_of_birth", "hired"])
def test_date_that_is_an_attribute_of_a_person_makes_no_series(name):
    rng, today = np.random.default_rng(0), pd.Timestamp("2026-06-01")
    days = rng.integers(400, 15_000, 500)
    table = pd.DataFrame({name: today - pd.to_timedelta(days, "D"), "years": days / 365})
    if name == "hired":
        table["reviewed"] = today - pd.to_timedelta(rng.integers(0, 90, 500), "D")
    assert not TableEncoder().fit(table).in_time_order_
