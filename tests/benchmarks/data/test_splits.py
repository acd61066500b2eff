import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from benchmarks.adbench.registry import METHODS
from benchmarks.data.catalog import CATALOG
from benchmarks.data.loading import collect_datasets
from benchmarks.data.splits import Splitter


def get_indices(splitter, table, seed=0):
    """Return the table indices of the training rows and of the test rows."""
    split = splitter.split_table(table, seed, raw=True)
    train, test = split.train[:, 0].astype(int), split.test[:, 0].astype(int)
    assert_array_equal(split.is_anomaly, table.is_anomaly[test])
    return train, test


@pytest.mark.parametrize("protocol", ["random", "disent"])
def test_split_trains_on_seeded_half_of_normal_rows(build_table, protocol):
    table, splitter = build_table(200, 30), Splitter(protocol)
    train, test = get_indices(splitter, table)
    assert len(train) == 100
    assert not table.is_anomaly[train].any()
    assert sorted([*train, *test]) == list(range(230))
    assert table.is_anomaly[test[:100]].any(), "the test rows are shuffled"
    assert_array_equal(get_indices(splitter, table)[0], train)
    assert set(get_indices(splitter, table, seed=1)[0]) != set(train)


def test_paper_protocol_preserves_file_order(build_table):
    table = build_table(1_200, 50)
    normals, anomalies = np.flatnonzero(~table.is_anomaly), np.flatnonzero(table.is_anomaly)
    train, test = get_indices(Splitter("paper"), table, seed=3)
    assert_array_equal(train, normals[:600])
    assert_array_equal(test, [*normals[600:], *anomalies])


def test_paper_protocol_resamples_small_dataset(build_table):
    train, test = get_indices(Splitter("paper"), build_table(200, 30))
    assert len(train) + len(test) == 1_000
    assert set(train) & set(test)


@pytest.mark.parametrize(
    ("protocol", "n_sampled"), [("random", 50_000), ("paper", 50_000), ("disent", 60_000)]
)
def test_large_dataset_is_sampled_without_replacement(build_table, protocol, n_sampled):
    train, test = get_indices(Splitter(protocol), build_table(59_000, 1_000))
    assert len(train) + len(test) == len({*train, *test}) == n_sampled


def test_scaling_uses_only_training_rows(build_table):
    table = build_table(200, 30)
    table.rows[:, 2] = np.where(table.is_anomaly, 5.0, 0.1)  # constant in training
    raw, scaled = Splitter().split_table(table, 0, raw=True), Splitter().split_table(table, 0)
    scaler = StandardScaler().fit(raw.train)
    assert_allclose(scaled.train, scaler.transform(raw.train), atol=1e-12)
    assert_allclose(scaled.test, scaler.transform(raw.test), atol=1e-12)


def test_disent_protocol_does_not_scale_columns(build_table):
    table = build_table(200, 30)
    train = Splitter("disent").split_table(table, 0).train
    assert_array_equal(train, table.rows[train[:, 0].astype(int)])


@pytest.mark.parametrize(("n_anomalies", "n_moved"), [(100, 10), (9, 4), (1, 0)])
def test_contamination_is_bounded_by_fraction_and_half_of_anomalies(
    build_table, n_anomalies, n_moved
):
    table = build_table(380, n_anomalies)
    clean, _ = get_indices(Splitter(), table)
    train, test = get_indices(Splitter(contamination=0.05), table)
    assert table.is_anomaly[train].sum() == n_moved
    assert set(train[~table.is_anomaly[train]]) == set(clean)
    assert sorted([*train, *test]) == list(range(380 + n_anomalies))


def test_noise_columns_leave_original_columns_unchanged(build_table):
    table = build_table(4_000, 400, n_columns=4)
    original, noisy = (
        Splitter().split_table(table, 0),
        Splitter(noise_columns=1.5).split_table(table, 0),
    )
    assert_allclose(noisy.train[:, :4], original.train, atol=1e-12)
    assert_allclose(noisy.test[:, :4], original.test, atol=1e-12)
    noise = Splitter(noise_columns=1.5).split_table(table, 0, raw=True).test[:, 4:]
    assert_allclose(np.cov(noise.T), np.eye(6), atol=0.1)
    assert_allclose(noise[noisy.is_anomaly].mean(axis=0), 0, atol=0.2)


def test_knn_under_the_paper_protocol_matches_the_reference(shared):
    reference = pd.read_csv(shared / "reference/knn.csv", index_col="name")
    names = [name for name in reference.index if 1_000 <= CATALOG[name].n_rows <= 50_000]
    datasets, _ = collect_datasets(names, [shared / "data/adbench"], None)
    measured = {
        dataset.name: METHODS["knn"].evaluate_split(
            Splitter("paper").split_table(dataset.load_table(), 0), 0
        )["auroc"]
        for dataset in datasets
    }
    expected = reference.loc[names, "paper_protocol_kth_auroc"].to_dict()
    assert measured == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("max_rows", "n_rows", "n_anomalies"), [(None, 1003, 3), (100, 100, 1)])
def test_scan_protocol_trains_and_tests_on_a_stratified_sample(
    build_table, max_rows, n_rows, n_anomalies
):
    table = build_table(1000, 3)
    train, test = get_indices(Splitter("scan", max_rows=max_rows), table)
    assert_array_equal(train, test)
    assert len(set(train)) == len(train) == n_rows
    assert table.is_anomaly[train].sum() == n_anomalies
