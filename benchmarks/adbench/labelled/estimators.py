"""This project's estimators with feedback. One fit serves every number of labels."""

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from benchmarks.adbench.estimators import EstimatorMethod
from benchmarks.adbench.labelled import splits
from benchmarks.adbench.labelled.splits import LabelledSplit, LabelledSplitter
from benchmarks.data.splits import Split
from benchmarks.harness.fingerprint import hash_source_files
from benchmarks.harness.method import RunContext, Task
from benchmarks.harness.metrics import Measurement, compute_false_alarm_rates, compute_metrics
from oneclass_jax import Detector, use_devices


@dataclass(frozen=True)
class FeedbackMethod(EstimatorMethod):
    """A `Method` that evaluates an estimator without labels and after `add_feedback`.

    Attributes:
        updates: Whether to `fit` on half of the training rows and `partial_fit` on the others.
    """

    updates: bool = False

    def get_width_bucket(self, n_columns: int) -> None:
        """Return None, since the runs are fitted one at a time."""

    def describe_setup(self, dataset: str, protocol: str) -> dict[str, Any]:
        """See `Method.describe_setup`."""
        source_hash = hash_source_files([Path(__file__), Path(splits.__file__)])
        return super().describe_setup(dataset, protocol) | {"labelled_source_hash": source_hash}

    def run_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """See `Method.run_tasks`. Its "evaluations" cover each label count and variant."""
        runs = [(task, seed) for task in tasks for seed in task.seeds]
        for n_finished, (task, seed) in enumerate(runs):
            context.report_progress(n_finished, len(runs))
            splitter = cast(LabelledSplitter, task.splitter)
            labelled = splitter.split_with_labels(task.table, seed, raw=True)
            detector = self.build_detector(task.dataset, splitter.protocol, seed)
            with use_devices(context.devices):
                evaluations = list(self._iter_evaluations(detector, labelled)) if labelled else []
            yield {"evaluations": evaluations}

    def _iter_evaluations(
        self, detector: Detector, labelled_splits: list[LabelledSplit]
    ) -> Iterator[Measurement]:
        """`fit_s` is the wall time of the last call: `fit`, `partial_fit` or `add_feedback`."""
        train = labelled_splits[0].split.train
        if self.updates:
            earlier, train = np.array_split(train, 2)
            detector.fit(earlier)
        start_time = time.perf_counter()
        detector.partial_fit(train)
        fit_s = time.perf_counter() - start_time
        for split, anomalies, noisy_anomalies in labelled_splits:
            labels = {"n_labels": len(anomalies)}
            yield labels | {"variant": "no labels"} | _evaluate_detector(detector, split, fit_s)
            variants = {"labels": anomalies}
            if len(anomalies) >= splits.LABELS_PER_WRONG_LABEL and not self.updates:
                variants["wrong labels"] = noisy_anomalies
            for variant, rows in variants.items():
                start_time = time.perf_counter()
                reviewed = copy.copy(detector).add_feedback(rows, True)
                metrics = _evaluate_detector(reviewed, split, time.perf_counter() - start_time)
                yield labels | {"variant": variant} | metrics


def _evaluate_detector(detector: Detector, split: Split, fit_s: float) -> Measurement:
    start_time = time.perf_counter()
    scores = detector.anomaly_score(split.test)
    metrics = compute_metrics(split, scores, fit_s, time.perf_counter() - start_time)
    return metrics | compute_false_alarm_rates(split.is_anomaly, detector.p_value_of(scores))
