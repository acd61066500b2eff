"""Detectors from other libraries, each run on one CPU core. This module does not import JAX."""

import inspect
import pkgutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

from benchmarks.common import UsageError
from benchmarks.data.splits import Split
from benchmarks.harness.fingerprint import get_versions, hash_source_files
from benchmarks.harness.method import RunContext, Task
from benchmarks.harness.metrics import Measurement, compute_metrics


class KNNDetector:
    """Scores a row by the "largest" or the "mean" distance to its nearest training rows."""

    def __init__(self, n_neighbors: int, reduction: str) -> None:
        self.index = NearestNeighbors(n_neighbors=n_neighbors)
        self.reduce: Any = {"largest": np.max, "mean": np.mean}[reduction]

    def fit(self, rows: np.ndarray) -> None:
        """Index the training `rows`."""
        self.index.fit(rows)

    def decision_function(self, rows: np.ndarray) -> np.ndarray:
        """Return one score per row; higher is more anomalous."""
        distances, _ = self.index.kneighbors(rows)
        return self.reduce(distances, axis=1)

    @property
    def decision_scores_(self) -> np.ndarray:
        """The scores of the training rows, none of which is its own neighbor."""
        distances, _ = self.index.kneighbors()
        return self.reduce(distances, axis=1)


class IsolationForestDetector:
    """scikit-learn's isolation forest, with PyOD's sign convention."""

    def __init__(self, random_state: int) -> None:
        self.forest = IsolationForest(random_state=random_state)

    def fit(self, rows: np.ndarray) -> None:
        """Fit the forest on the training `rows`."""
        self.forest.fit(rows)

    def decision_function(self, rows: np.ndarray) -> np.ndarray:
        """Return one score per row; higher is more anomalous."""
        return -self.forest.score_samples(rows)


@dataclass(frozen=True)
class Baseline:
    """A `Method` that runs a class with PyOD's interface in a worker process.

    Attributes:
        detector: The class as `module:Class`, so that only the worker imports it.
        arguments: Keyword arguments of its constructor.
        relative_cost: Approximate run time relative to kNN's.
        requirements: Libraries that it needs from the `benchmark` extra.
        source_paths: Other source files of this project that it runs.
    """

    detector: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    relative_cost: float = 1.0
    requirements: tuple[str, ...] = ()
    source_paths: tuple[Path, ...] = ()
    runs_on_devices: ClassVar[bool] = False

    def get_width_bucket(self, n_columns: int) -> None:
        """Return None, since baselines do not stack tables."""

    def describe_setup(self, dataset: str, protocol: str) -> dict[str, Any]:
        """See `Method.describe_setup`. Raises `UsageError` if a requirement is not installed."""
        try:
            versions = get_versions(*self.requirements)
        except PackageNotFoundError as error:
            raise UsageError(
                f"{self.detector} needs {error.name}: install the benchmark extra "
                "with pip install -e '.[benchmark]'"
            ) from error
        return {
            "detector": self.detector,
            "settings": dict(self.arguments),
            "versions": versions,
            "source_hash": hash_source_files([Path(__file__), *self.source_paths]),
        }

    def run_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """See `Method.run_tasks`."""
        runs = [(task, seed) for task in tasks for seed in task.seeds]
        for n_finished, (task, seed) in enumerate(runs):
            context.report_progress(n_finished, len(runs))
            yield context.worker.call_function(
                self.evaluate_split,
                task.splitter.split_table(task.table, seed),
                seed,
                task.splitter.get_protocol().is_transductive,
            )

    def evaluate_split(self, split: Split, seed: int, is_transductive: bool = False) -> Measurement:
        """Fit and score in this process. Times are CPU time, which excludes waiting for a core."""
        detector = self._build_detector(seed, n_columns=split.train.shape[1])
        start_time = time.process_time()
        detector.fit(split.train)
        fit_s = time.process_time() - start_time
        # Scored as a new row, a training row would be its own nearest neighbor.
        scores = getattr(detector, "decision_scores_", None) if is_transductive else None
        if scores is None:
            scores = detector.decision_function(split.test)
        return compute_metrics(split, scores, fit_s, time.process_time() - start_time - fit_s)

    def _build_detector(self, seed: int, n_columns: int) -> Any:
        constructor = pkgutil.resolve_name(self.detector)
        parameters = inspect.signature(constructor).parameters
        optional = {"random_state": seed, "n_features": n_columns, "verbose": 0}
        supported = {name: value for name, value in optional.items() if name in parameters}
        return constructor(**supported, **self.arguments)


def build_pyod_baseline(detector: str, relative_cost: float) -> Baseline:
    """Return the baseline for `detector`, given as `module:Class` under `pyod.models`."""
    return Baseline(f"pyod.models.{detector}", {}, relative_cost, requirements=("pyod", "torch"))
