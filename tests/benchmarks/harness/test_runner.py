"""The runner on a mock accelerator, with a mock estimator and real worker processes."""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import oneclass_jax
from benchmarks.adbench.estimators import EstimatorMethod
from benchmarks.adbench.registry import METHODS
from benchmarks.data.loading import Dataset
from benchmarks.data.splits import Splitter
from benchmarks.harness import runner
from benchmarks.harness.jobs import plan_jobs
from benchmarks.harness.store import RecordStore


class Accelerator(NamedTuple):
    platform: str = "gpu"


class CentroidDetector:
    """Fails to fit a table with 7 columns, and to score one with 8."""

    def __init__(self, random_state):
        pass

    def fit(self, rows):
        if rows.shape[1] == 7:
            raise FloatingPointError("training diverged")
        self.center = rows.mean(axis=0)

    def anomaly_score(self, rows):
        return np.linalg.norm(rows - self.center, axis=1) * (np.nan if rows.shape[1] == 8 else 1)

    def p_value_of(self, scores):
        return np.ones(len(scores))

    def settings(self):
        return {}


@pytest.fixture
def run_on_accelerator(monkeypatch, tmp_path):
    """Return the records, the failures, and the table widths of each `fit_together` call."""
    calls = []

    def fit_together(detectors, tables, checkpoint_dir, progress):
        calls.append(sorted(table.shape[1] for table in tables))
        progress(1, 2)
        for detector, table in zip(detectors, tables, strict=True):
            detector.fit(table)

    monkeypatch.setattr(oneclass_jax, "fit_together", fit_together)
    monkeypatch.setattr(oneclass_jax, "use_devices", nullcontext)
    monkeypatch.setattr(runner, "cpu_count", lambda: 1)

    def run(datasets, **baselines):
        methods = {"centroid": EstimatorMethod(CentroidDetector), **baselines}
        jobs, store = plan_jobs(datasets, methods, Splitter(), 2), RecordStore(tmp_path)
        failures = runner.run_jobs(jobs, [Accelerator()], store, tmp_path / "checkpoints")
        records = store.load_records(key for job in jobs for key in job.keys)
        return list(records.values()), failures, sorted(calls)

    return run


@pytest.fixture
def build_dataset(build_table):
    def build(n_columns):
        table = build_table(40 + n_columns, 10, n_columns)
        return Dataset(str(n_columns), "mock", str(n_columns), table.rows.shape, lambda: table)

    return build


def test_stacked_runs_are_recorded_under_their_own_dataset_and_seed(
    run_on_accelerator, build_dataset
):
    datasets = {str(n_columns): build_dataset(n_columns) for n_columns in (3, 20, 16)}
    records, failures, calls = run_on_accelerator(list(datasets.values()))
    assert (len(records), failures, calls) == (6, [], [[3, 3, 16, 16], [20, 20]])
    for record in records:
        table = datasets[record["dataset"]].load_table()
        split = Splitter().split_table(table, record["seed"], raw=True)
        distances = np.linalg.norm(split.test - split.train.mean(axis=0), axis=1)
        assert record["auroc"] == pytest.approx(roc_auc_score(split.is_anomaly, distances))
        assert record["shape"] == list(table.rows.shape)
        assert record["stacked_runs"] == (2 if record["dataset"] == "20" else 4)


@pytest.mark.parametrize(
    ("failing_width", "message"), [(6, "ZeroDivisionError"), (7, "diverged"), (8, "NaN")]
)
def test_failure_in_loading_fitting_or_scoring_is_isolated(
    run_on_accelerator, build_dataset, failing_width, message
):
    failing = build_dataset(failing_width)
    if failing_width == 6:
        failing = replace(failing, load_table=lambda: 1 / 0)
    records, (failure,), _ = run_on_accelerator([build_dataset(3), failing, build_dataset(12)])
    assert [record["dataset"] for record in records] == ["3", "3", "12", "12"]
    assert failure["dataset"] == str(failing_width)
    assert message in failure["error"]


def test_baseline_split_by_seed_is_reported_once_per_dataset(run_on_accelerator, build_dataset):
    knn = replace(METHODS["knn"], arguments={"n_neighbors": 25, "reduction": "mean"})
    records, (failure,), _ = run_on_accelerator([build_dataset(3), build_dataset(20)], knn=knn)
    assert [(r["dataset"], r["seed"]) for r in records if r["method"] == "knn"] == [
        ("20", 0),
        ("20", 1),
    ]
    assert (failure["dataset"], failure["method"]) == ("3", "knn")
