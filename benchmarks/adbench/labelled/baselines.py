"""Supervised and semi-supervised baselines, trained on the normal rows and the labels."""

import contextlib
import io
import pkgutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from benchmarks.adbench.baselines import Baseline
from benchmarks.adbench.labelled import splits
from benchmarks.adbench.labelled.splits import LabelledSplit, LabelledSplitter
from benchmarks.harness.method import RunContext, Task
from benchmarks.harness.metrics import Measurement, compute_metrics


@dataclass(frozen=True)
class SupervisedBaseline(Baseline):
    """A `Method` that runs a scikit-learn classifier, or a PyOD detector that takes labels.

    Attributes:
        seed_argument: The constructor's name for the seed.
    """

    source_paths: tuple[Path, ...] = (Path(__file__), Path(splits.__file__))
    seed_argument: str = "random_state"

    def run_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """See `Method.run_tasks`. A measurement has one of its "evaluations" per label count."""
        runs = [(task, seed) for task in tasks for seed in task.seeds]
        for n_finished, (task, seed) in enumerate(runs):
            context.report_progress(n_finished, len(runs))
            labelled = cast(LabelledSplitter, task.splitter).split_with_labels(task.table, seed)
            evaluate = context.worker.call_function
            yield {"evaluations": [evaluate(self.evaluate_labels, x, seed) for x in labelled]}

    def evaluate_labels(self, labelled: LabelledSplit, seed: int) -> Measurement:
        """Fit and score in this process. Times are CPU time."""
        split, n_labels = labelled.split, len(labelled.anomalies)
        model = pkgutil.resolve_name(self.detector)(**{self.seed_argument: seed}, **self.arguments)
        labels = np.repeat([0, 1], [len(split.train), n_labels])
        start_time = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):  # DevNet prints every epoch.
            model.fit(np.concatenate([split.train, labelled.anomalies]), labels)
        fit_s = time.process_time() - start_time
        if hasattr(model, "decision_function"):
            scores = model.decision_function(split.test)
        else:
            scores = model.predict_proba(split.test)[:, 1]
        metrics = compute_metrics(split, scores, fit_s, time.process_time() - start_time - fit_s)
        return {"n_labels": n_labels, "variant": "labels", **metrics}
