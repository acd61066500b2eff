"""The published AGNI, scored at several training lengths of one run."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from benchmarks.adbench.estimators import EstimatorMethod, shuffle_test_rows
from benchmarks.data.splits import Split
from benchmarks.harness.method import RunContext, Task
from benchmarks.harness.metrics import Measurement, compute_metrics
from oneclass_jax import Recipe, use_devices
from oneclass_jax.training.batching import Member, Table
from oneclass_jax.training.engine import train

EPOCH_COUNTS = (10, 30, 100, 300, 1000, 2000)


def format_epoch_label(protocol: str, epoch_count: int) -> str:
    """Return the method label of the runs under `protocol` after `epoch_count` epochs."""
    return f"{protocol} {epoch_count}"


class _Run(NamedTuple):
    """One network. `split` is scaled, and `measurements` receives one entry per epoch count."""

    protocol: str
    recipe: Recipe
    member: Member
    split: Split
    measurements: dict[str, Measurement]


@dataclass(frozen=True)
class EpochCurve:
    """A `Method` that interrupts training to score the test rows.

    The learning rate is constant, so each result is that of a fit with that many `epochs`.

    Attributes:
        estimator: The benchmark method of `AGNI.paper` whose settings to use.
        epoch_counts: The training lengths, in increasing order.
    """

    estimator: EstimatorMethod
    epoch_counts: Sequence[int] = EPOCH_COUNTS
    relative_cost: ClassVar[float] = 10_000
    runs_on_devices: ClassVar[bool] = True

    def get_width_bucket(self, n_columns: int) -> int:
        """See `Method.get_width_bucket`. Only tables of equal width are stacked."""
        return n_columns

    def describe_setup(self, dataset: str, protocol: str) -> dict[str, Any]:
        """See `Method.describe_setup`."""
        return self.estimator.describe_setup(dataset, protocol) | {"epochs": [*self.epoch_counts]}

    def run_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """See `Method.run_tasks`. The measurement is the last length's, and "rescored" has all."""
        runs = [self._prepare_run(task, seed) for task in tasks for seed in task.seeds]
        runs_by_recipe = defaultdict(list)
        for run in runs:
            runs_by_recipe[run.recipe].append(run)
        with use_devices(context.devices):
            for recipe, stacked_runs in runs_by_recipe.items():
                self._measure_runs(recipe, stacked_runs, context)
        for run in runs:
            yield [*run.measurements.values()][-1] | {"rescored": run.measurements}

    def _prepare_run(self, task: Task, seed: int) -> _Run:
        protocol = task.splitter.protocol
        split = shuffle_test_rows(task.splitter.split_table(task.table, seed, raw=True), seed)
        detector = self.estimator.build_detector(task.dataset, protocol, seed)
        encoder, job = detector._prepare_fit(split.train)
        scaling = job.fit_scaling()
        split = split._replace(
            train=scaling.encode(job.rows), test=scaling.encode(encoder.transform(split.test))
        )
        return _Run(protocol, job.recipe, Member(Table(split.train), job.seed), split, {})

    def _measure_runs(self, recipe: Recipe, runs: list[_Run], context: RunContext) -> None:
        model: Any = recipe.model
        networks, fit_s = None, 0.0
        for epoch_count in self.epoch_counts:
            start_time = time.perf_counter()
            networks = train(
                model,
                replace(recipe.training, epochs=epoch_count),
                [run.member for run in runs],
                initial_networks=networks,
                checkpoint_dir=context.checkpoint_directory,
                progress=context.report_progress,
            )
            fit_s += (time.perf_counter() - start_time) * len(context.devices) / len(runs)
            for run, network in zip(runs, networks, strict=True):
                start_time = time.perf_counter()
                scores = model.score_in_batches(network.state.params, run.split.test)
                run.measurements[format_epoch_label(run.protocol, epoch_count)] = compute_metrics(
                    run.split, scores, fit_s, time.perf_counter() - start_time
                )
