import os
import signal
from importlib.metadata import PackageNotFoundError
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_info

from benchmarks.adbench.registry import METHODS
from benchmarks.common import UsageError
from benchmarks.data.splits import Splitter
from benchmarks.harness import fingerprint
from benchmarks.harness.worker import WorkerProcess

requires_pyod = pytest.mark.skipif(not find_spec("pyod"), reason="needs the benchmark extra")


@pytest.fixture
def split(build_table):
    """Anomalies near enough to the normal rows that different scores rank them differently."""
    table = build_table(64, 100)
    table.rows[table.is_anomaly, 1:] -= 1.5
    return Splitter().split_table(table, 0)


@pytest.fixture(scope="module")
def worker():
    worker = WorkerProcess()
    yield worker
    worker.close()


def test_knn_baselines_match_brute_force_distances(split):
    nearest = np.sort(cdist(split.test, split.train), axis=1)[:, :5]
    for name, scores in {"knn": nearest[:, 4], "knn-mean": nearest.mean(axis=1)}.items():
        expected = average_precision_score(split.is_anomaly, scores)
        assert METHODS[name].evaluate_split(split, 0)["aupr"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    [
        "iforest",
        *(pytest.param(name, marks=requires_pyod) for name in ["lof", "ocsvm", "pca", "ecod"]),
    ],
)
def test_baseline_scores_anomalies_higher(build_table, name):
    assert (
        METHODS[name].evaluate_split(Splitter().split_table(build_table(200, 10), 0), 0)["auroc"]
        > 0.9
    )


@pytest.mark.parametrize(
    "name",
    [
        "iforest",
        *(pytest.param(name, marks=requires_pyod) for name in ["deepsvdd", "vae", "lunar"]),
    ],
)
def test_random_baseline_is_deterministic_given_seed(worker, split, name):
    first, other, repeated = (
        worker.call_function(METHODS[name].evaluate_split, split, seed) for seed in (0, 1, 0)
    )
    assert first["aupr"] == repeated["aupr"] != other["aupr"]


@requires_pyod
@pytest.mark.parametrize("name", ["agni-paper-torch", "disent-paper-torch"])
def test_torch_training_reduces_held_out_error(split, name, unoptimized_compilation):
    trained, untrained = (METHODS[name]._build_detector(0, split.train.shape[1]) for _ in range(2))
    trained.fit(split.train)
    untrained.memory = trained.memory
    held_out = split.test[~split.is_anomaly]
    errors = [detector.decision_function(held_out).mean() for detector in (trained, untrained)]
    assert errors[0] < 0.95 * errors[1]


def test_describe_setup_reports_missing_requirement(monkeypatch):
    def version(name):
        if name == "pyod":
            raise PackageNotFoundError(name)
        return "1"

    monkeypatch.setattr(fingerprint, "version", version)
    with pytest.raises(UsageError, match=r"needs pyod.*\[benchmark\]"):
        METHODS["lunar"].describe_setup("wine", "random")
    assert "pyod" not in METHODS["knn"].describe_setup("wine", "random")["versions"]


def test_worker_limits_thread_pools_to_one_thread(worker, split):
    worker.call_function(METHODS["knn"].evaluate_split, split, 0)
    assert {pool["num_threads"] for pool in worker.call_function(threadpool_info)} == {1}


def test_worker_runs_baselines_without_importing_jax(split):
    worker = WorkerProcess()
    try:
        for name in ("knn", "iforest"):
            worker.call_function(METHODS[name].evaluate_split, split, 0)
        modules = worker.call_function(eval, "list(__import__('sys').modules)")
    finally:
        worker.close()
    assert "sklearn" in modules
    assert "jax" not in modules


def test_worker_survives_exception_and_restarts_after_crash(worker):
    first = worker.call_function(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        worker.call_function(int, "x")
    assert worker.call_function(os.getpid) == first != os.getpid()
    with pytest.raises(ChildProcessError, match="terminated abruptly"):
        worker.call_function(signal.raise_signal, signal.SIGKILL)
    assert worker.call_function(os.getpid) != first


def test_knn_under_the_scan_protocol_is_not_its_own_neighbor(build_table):
    table = build_table(64, 20)
    table.rows[table.is_anomaly, 1:] -= 1.5
    split = Splitter("scan").split_table(table, 0)
    fifth_other = np.sort(cdist(split.train, split.train), axis=1)[:, 5]
    measurement = METHODS["knn"].evaluate_split(split, 0, is_transductive=True)
    expected = average_precision_score(split.is_anomaly, fifth_other)
    assert measurement["aupr"] == pytest.approx(expected)
    assert measurement["aupr"] != METHODS["knn"].evaluate_split(split, 0)["aupr"]
