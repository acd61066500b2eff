"""This project's estimators as benchmark methods. All runs of one call are fitted together."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

import oneclass_jax
from benchmarks.data.splits import Split
from benchmarks.harness.fingerprint import get_versions, hash_source_files
from benchmarks.harness.method import RunContext, Task
from benchmarks.harness.metrics import Measurement, compute_false_alarm_rates, compute_metrics
from oneclass_jax.execution.padding import get_padded_width
from oneclass_jax.fitting.stacking import MAX_STACKED_WIDTH

_LIBRARY_PACKAGES = ("agni_jax", "disent_jax", "oneclass_jax")


class Batching(NamedTuple):
    """The test batches within which the paper's AGNI retrieves neighbors.

    Attributes:
        size: Rows per batch. None uses the paper's rule.
        shuffled: Whether to shuffle the test rows. In file order the rows of a batch mostly
            share one label, which leaks into the scores.
    """

    size: int | None = None
    shuffled: bool = True


class _Run(NamedTuple):
    """One detector and its data. The test rows are gathered only when they are scored."""

    seed: int
    detector: Any
    train: np.ndarray
    build_split: Callable[[], Split]


@dataclass(frozen=True)
class EstimatorMethod:
    """A `Method` that fits one of this project's estimators on the JAX devices.

    Attributes:
        constructor: The estimator's class or factory.
        arguments: Keyword arguments of `constructor`.
        dataset_settings: Maps (data set name, protocol) to further keyword arguments.
        scales_columns: Whether the estimator scales columns itself, and so gets raw ones.
        batching: Batches for `in_batch_score`. None uses `anomaly_score`.
        rescorings: Further batchings to evaluate on the same fit, by label.
        checkpoints: Whether to save checkpoints. Saving counts in `fit_s`.
        relative_cost: Approximate run time relative to kNN's.
    """

    constructor: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    dataset_settings: Callable[[str, str], Mapping[str, Any]] | None = None
    scales_columns: bool = True
    batching: Batching | None = None
    rescorings: Mapping[str, Batching] = field(default_factory=dict)
    checkpoints: bool = False
    relative_cost: float = 10.0
    runs_on_devices: ClassVar[bool] = True

    def get_width_bucket(self, n_columns: int) -> int | None:
        """See `Method.get_width_bucket`. The papers' recipes stack only narrow tables."""
        is_paper = self.dataset_settings is not None
        return None if is_paper and n_columns > MAX_STACKED_WIDTH else get_padded_width(n_columns)

    def describe_setup(self, dataset: str, protocol: str) -> dict[str, Any]:
        """See `Method.describe_setup`."""
        return {
            "detector": self.constructor.__qualname__,
            "settings": self.build_detector(dataset, protocol, seed=0).settings(),
            "scales_columns": self.scales_columns,
            "batching": self.batching,
            "rescorings": dict(self.rescorings),
            "platform": jax.default_backend(),
            "versions": get_versions("jax", "jaxlib", "flax", "optax"),
            "source_hash": _hash_library_source(),
        }

    def run_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """See `Method.run_tasks`. Each run's `fit_s` is an equal part of one `fit_together`."""
        if tasks[0].splitter.get_protocol().is_transductive:
            yield from self._scan_tasks(tasks, context)
            return
        runs = deque(self._prepare_run(task, seed) for task in tasks for seed in task.seeds)
        details = {
            "resumed": context.checkpoint_directory.exists(),
            "devices": len(context.devices),
            "stacked_runs": len(runs),
        }
        with oneclass_jax.use_devices(context.devices):
            start_time = _read_device_clock(context)
            oneclass_jax.fit_together(
                [run.detector for run in runs],
                [run.train for run in runs],
                checkpoint_dir=context.checkpoint_directory if self.checkpoints else None,
                progress=context.report_progress,
            )
            fit_s = (_read_device_clock(context) - start_time) / len(runs)
        for task in tasks:
            # All seeds or none, because a checkpoint covers all of a task's seeds.
            yield from [
                self._evaluate_run(runs.popleft(), fit_s, context) | details for _ in task.seeds
            ]

    def _scan_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """Run `Detector.scan` on one table at a time. Its time counts as `fit_s`."""
        pairs = [(task, seed) for task in tasks for seed in task.seeds]
        for n_finished, (task, seed) in enumerate(pairs):
            context.report_progress(n_finished, len(pairs))
            run = self._prepare_run(task, seed)
            with oneclass_jax.use_devices(context.devices):
                start_time = _read_device_clock(context)
                scores = run.detector.scan(run.train)
                fit_s = _read_device_clock(context) - start_time
            yield compute_metrics(run.build_split(), scores, fit_s, 0) | {
                "devices": len(context.devices),
                "fitted_settings": run.detector.settings(),
            }

    def _prepare_run(self, task: Task, seed: int) -> _Run:
        detector = self.build_detector(task.dataset, task.splitter.protocol, seed)
        return _Run(
            seed, detector, *task.splitter.split_lazily(task.table, seed, self.scales_columns)
        )

    def _evaluate_run(self, run: _Run, fit_s: float, context: RunContext) -> Measurement:
        evaluate = partial(_evaluate_batching, run, run.build_split(), fit_s, context)
        return evaluate(self.batching) | {
            "fitted_settings": run.detector.settings(),
            "rescored": {label: evaluate(batching) for label, batching in self.rescorings.items()},
        }

    def build_detector(self, dataset: str, protocol: str, seed: int) -> Any:
        """Return the unfitted estimator of one run."""
        overrides = self.dataset_settings(dataset, protocol) if self.dataset_settings else {}
        return self.constructor(**{**self.arguments, **overrides}, random_state=seed)


def shuffle_test_rows(split: Split, seed: int) -> Split:
    """Return `split` with its test rows and their labels in a random order."""
    order = np.random.default_rng(seed).permutation(len(split.test))
    return Split(split.train, split.test[order], split.is_anomaly[order])


def _evaluate_batching(
    run: _Run, split: Split, fit_s: float, context: RunContext, batching: Batching | None
) -> Measurement:
    compute_scores = run.detector.anomaly_score
    if batching:
        compute_scores = partial(run.detector.in_batch_score, batch_size=batching.size)
    if batching and batching.shuffled:
        split = shuffle_test_rows(split, run.seed)
    with oneclass_jax.use_devices(context.devices):
        start_time = _read_device_clock(context)
        scores = np.asarray(compute_scores(split.test))
        score_s = _read_device_clock(context) - start_time
    alarm_rates = compute_false_alarm_rates(split.is_anomaly, run.detector.p_value_of(scores))
    return compute_metrics(split, scores, fit_s, score_s) | alarm_rates


def _read_device_clock(context: RunContext) -> float:
    """Return wall time multiplied by the device count, so more devices do not lower a cost."""
    return time.perf_counter() * len(context.devices)


@cache
def _hash_library_source() -> str:
    directories = [Path(import_module(package).__path__[0]) for package in _LIBRARY_PACKAGES]
    paths = [path for directory in directories for path in directory.rglob("*.py")]
    return hash_source_files([Path(__file__), *paths])
