"""The progress bar on standard error."""

import sys
import threading
from collections.abc import Sequence

from tqdm import tqdm

from benchmarks.harness.grouping import JobGroup


class ProgressBar:
    """A thread-safe bar weighted by estimated cost, since the longest groups start first."""

    def __init__(self, groups: Sequence[JobGroup]) -> None:
        self._finished_costs = dict.fromkeys(groups, 0.0)
        self._n_jobs, self._n_finished_jobs = sum(len(group.jobs) for group in groups), 0
        self._lock = threading.Lock()
        self._bar = tqdm(
            total=sum(group.cost for group in groups),
            bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} elapsed, {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 15,  # a log file keeps every redraw
            maxinterval=float("inf"),
            miniters=0,
            smoothing=0,
            disable=not groups,
        )

    def update_group(self, group: JobGroup, fraction: float) -> None:
        """Record that `fraction` of `group` is finished."""
        first, *others = group.jobs
        datasets = f"{len(group.jobs)} data sets" if others else first.dataset.name
        with self._lock:
            self._finished_costs[group] = fraction * group.cost
            label = (
                f"{self._n_finished_jobs}/{self._n_jobs} jobs, {first.method_name} on {datasets}"
            )
            self._bar.set_postfix_str(label, refresh=False)
            self._bar.n = sum(self._finished_costs.values())
            self._bar.update(0)

    def finish_group(self, group: JobGroup) -> None:
        """Record that all jobs of `group` are finished."""
        with self._lock:
            self._n_finished_jobs += len(group.jobs)
        self.update_group(group, 1.0)

    def log_message(self, message: str) -> None:
        """Print `message` above the bar."""
        self._bar.write(message, file=sys.stderr)

    def close(self) -> None:
        """Draw the bar's final state."""
        self._bar.close()
