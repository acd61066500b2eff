import json
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

import oneclass_jax
from benchmarks.adbench import estimators
from benchmarks.adbench.registry import METHODS
from benchmarks.data.loading import collect_datasets
from benchmarks.data.splits import Splitter
from benchmarks.harness.method import RunContext, Task
from disent_jax import DisentAD


@pytest.fixture
def run_with_mock(monkeypatch, tmp_path):
    """Run a method with a mock detector that records its inputs and advances a mock clock."""
    created_detectors, clock = [], SimpleNamespace(now=0.0)

    class Detector:
        def __init__(self, **arguments):
            self.arguments = arguments
            created_detectors.append(self)

        def anomaly_score(self, rows):
            clock.now += 1
            self.scored, self.in_batch = rows, False
            return rows[:, 1:].sum(axis=1)

        def in_batch_score(self, rows, batch_size):
            scores = self.anomaly_score(rows)
            self.in_batch = True
            return scores * np.arange(len(rows)) if batch_size == 4 else scores

        def scan(self, rows):
            self.trained_on = rows
            return self.anomaly_score(rows)

        def settings(self):
            return self.arguments

        def p_value_of(self, scores):
            return np.full(len(scores), 0.03)

    def fit_together(detectors, tables, checkpoint_dir, progress):
        clock.now += 30
        for detector, table in zip(detectors, tables, strict=True):
            detector.trained_on = table

    monkeypatch.setattr(oneclass_jax, "fit_together", fit_together)
    monkeypatch.setattr(estimators, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def run(name, task, n_devices=1, **fields):
        devices = jax.local_devices()[:n_devices]
        context = RunContext(devices, None, tmp_path / "absent", lambda *counts: None)
        method = replace(METHODS[name], constructor=Detector, **fields)
        return list(method.run_tasks([task], context)), created_detectors

    return run


@pytest.mark.parametrize(
    ("name", "protocol", "is_standardized"),
    [
        ("agni", "random", False),
        ("disent-paper", "random", True),
        ("disent-paper", "disent", False),
    ],
)
def test_each_seed_trains_on_its_own_split(
    run_with_mock, build_table, name, protocol, is_standardized
):
    task = Task("wine", build_table(100, 10), Splitter(protocol), seeds=[3, 4])
    _, detectors = run_with_mock(name, task)
    for seed, detector in zip(task.seeds, detectors, strict=True):
        split = task.splitter.split_table(task.table, seed, raw=True)
        assert detector.arguments["random_state"] == seed
        assert np.allclose(detector.trained_on.std(axis=0), 1) == is_standardized
        assert_array_equal(detector.trained_on.argsort(axis=0), split.train.argsort(axis=0))
        assert not detector.in_batch


def test_in_batch_scoring_shuffles_rows_and_labels_together(run_with_mock, build_table):
    task = Task("wine", build_table(1_000, 100), Splitter("paper"), seeds=[0])
    (measured,), (detector,) = run_with_mock("agni-paper", task)
    is_anomaly = task.table.is_anomaly[detector.scored[:, 0].astype(int)]
    assert detector.in_batch
    assert is_anomaly[:100].any()
    assert measured["auroc"] == pytest.approx(
        roc_auc_score(is_anomaly, detector.scored[:, 1:].sum(axis=1))
    )


def test_rescorings_reuse_one_fit(run_with_mock, build_table):
    task = Task("wine", build_table(1_000, 100), Splitter("paper"), seeds=[0])
    batchings = {"small": estimators.Batching(4), "in order": estimators.Batching(shuffled=False)}
    (measured,), (detector,) = run_with_mock("agni-paper", task, rescorings=batchings)
    assert measured["rescored"]["small"]["auroc"] != measured["auroc"]
    assert_array_equal(detector.scored, task.splitter.split_table(task.table, 0, raw=True).test)


@pytest.mark.parametrize("n_devices", [1, 2])
def test_times_are_device_seconds_per_run(run_with_mock, build_table, n_devices):
    measured, _ = run_with_mock(
        "agni", Task("wine", build_table(100, 10), Splitter(), [0, 1, 2]), n_devices
    )
    assert [(run["fit_s"], run["score_s"]) for run in measured] == [(10 * n_devices, n_devices)] * 3
    assert (measured[0]["false_alarms_at_0.01"], measured[0]["false_alarms_at_0.05"]) == (0, 1)


def test_dataset_settings_are_passed_to_estimator():
    def get_settings(name, dataset, protocol):
        return METHODS[name].describe_setup(dataset, protocol)["settings"]

    satellite = DisentAD.paper(row_norm="standard", patches=True, batch_size=512).settings()
    assert get_settings("disent-paper", "satellite", "disent") == satellite
    assert get_settings("disent-paper", "satellite", "random") != satellite
    assert get_settings("agni-paper", "census", "random") != get_settings(
        "agni-paper", "wine", "random"
    )


def test_variant_runs_end_to_end_and_resumes_from_checkpoint(
    run_benchmark, monkeypatch, output_directory
):
    arguments = {"row_norm": "none", "epochs": 3}
    variant = replace(METHODS["disent-paper"], arguments=arguments)
    monkeypatch.setitem(METHODS, "variant", variant)
    result = run_benchmark("--datasets builtin-wine --methods variant --seeds 1")
    assert result.exit_code == 0, result.stdout
    (run,) = json.loads((output_directory / "results.json").read_text())["runs"]
    assert not run["resumed"]
    assert not list(output_directory.glob("checkpoints/*"))

    def raise_interrupt(completed, total):
        raise InterruptedError

    (wine,), _ = collect_datasets(["builtin-wine"], [], None)
    task = Task(wine.name, wine.load_table(), Splitter(), seeds=[0])
    context = RunContext(
        jax.local_devices(), None, output_directory / "interrupted", raise_interrupt
    )
    with pytest.raises(InterruptedError):
        next(variant.run_tasks([task], context))
    (resumed,) = variant.run_tasks([task], replace(context, report_progress=None))
    assert resumed["resumed"]
    assert resumed["aupr"] == run["aupr"]


def test_report_compares_default_estimators_with_knn(
    run_benchmark, data_directory, output_directory, short_training
):
    result = run_benchmark(
        "--methods agni,disent,knn-mean --seeds 1 --datasets glass,wine --data-dir", data_directory
    )
    assert result.exit_code == 0, result.stdout
    means = pd.read_csv(output_directory / "results.csv").groupby("method")["auroc"].mean()
    assert means.min() > 0.8
    difference_lines = result.stdout.partition("Difference from knn-mean on 2 sets")[2].splitlines()
    method, difference = difference_lines[2].split()[:2]
    assert method == "agni"
    # On small sets the difference can lie halfway between two printed values.
    assert float(difference) == pytest.approx(means["agni"] - means["knn-mean"], abs=6e-5)
    assert set(pd.read_csv(output_directory / "alarms.csv")["method"]) == {"agni", "disent"}


def test_scan_protocol_scans_the_raw_table_with_its_anomalies(run_with_mock, build_table):
    table = build_table(60, 20)
    measurements, detectors = run_with_mock("agni", Task("x", table, Splitter("scan"), [0, 1]))
    expected = roc_auc_score(table.is_anomaly, table.rows[:, 1:].sum(axis=1))
    assert [run["auroc"] for run in measurements] == pytest.approx([expected] * 2)
    assert_array_equal(np.unique(detectors[0].trained_on, axis=0), np.unique(table.rows, axis=0))
