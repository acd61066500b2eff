"""The interface between the harness and a benchmarked method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from benchmarks.data.splits import LabeledTable, Splitter
from benchmarks.harness.metrics import Measurement
from benchmarks.harness.worker import WorkerProcess


@dataclass(frozen=True)
class Task:
    """One data set, to be split once per seed."""

    dataset: str
    table: LabeledTable
    splitter: Splitter
    seeds: Sequence[int]


@dataclass(frozen=True)
class RunContext:
    """The resources assigned to one call of `Method.run_tasks`.

    Attributes:
        devices: The JAX devices to use.
        worker: A child process for work on one CPU core.
        checkpoint_directory: Exists only if an interrupted call left a checkpoint.
        report_progress: Takes (finished, total) counts. It raises once the command is stopping.
    """

    devices: Sequence[Any]
    worker: WorkerProcess
    checkpoint_directory: Path
    report_progress: Callable[[int, int], None]


class Method(Protocol):
    """A detector that the harness can run."""

    @property
    def relative_cost(self) -> float:
        """Approximate run time relative to kNN's, for job ordering and the progress bar."""

    @property
    def runs_on_devices(self) -> bool:
        """Whether it computes on the JAX devices rather than in the worker process."""

    def get_width_bucket(self, n_columns: int) -> int | None:
        """Return the padded width at which tables can be stacked, or None if they cannot be."""

    def describe_setup(self, dataset: str, protocol: str) -> dict[str, Any]:
        """Return everything that determines the scores on a given split, as JSON values."""

    def run_tasks(self, tasks: Sequence[Task], context: RunContext) -> Iterator[Measurement]:
        """Yield one measurement per seed of each task, in order, as soon as it is available."""
