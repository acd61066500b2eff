"""Execution of jobs on this machine. Each result is stored as soon as it exists."""

import shutil
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import psutil
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.data.cache import TableCache
from benchmarks.harness.fingerprint import compute_fingerprint
from benchmarks.harness.grouping import JobGroup
from benchmarks.harness.jobs import Job
from benchmarks.harness.memory import MemoryMonitor, release_free_memory
from benchmarks.harness.method import RunContext, Task
from benchmarks.harness.progress import ProgressBar
from benchmarks.harness.scheduler import Scheduler, Slot
from benchmarks.harness.store import RecordStore
from benchmarks.harness.worker import WorkerProcess

# How long an interrupted command waits for its fits to save a checkpoint.
_SHUTDOWN_TIMEOUT_S = 3.0
_HOST_BYTES_PER_CORE = 1 << 30
_TABLE_CACHE_BYTES = 256 << 20


class Failure(TypedDict):
    """A job that raised an exception. `error` is its type and the first line of its message."""

    dataset: str
    method: str
    error: str
    traceback: str


class _CancelledError(Exception):
    """Raised from the progress callback to end a fit when the command is stopping."""


def run_jobs(
    jobs: Sequence[Job],
    devices: Sequence[Any],
    store: RecordStore,
    checkpoint_root: Path,
    keep_order: bool = False,
) -> list[Failure]:
    """Run `jobs` on `devices` and the CPU cores, and save their records in `store`.

    Checkpoints go in subdirectories of `checkpoint_root`. `keep_order` is passed to `Scheduler`.

    Returns:
        The jobs that raised an exception. They do not affect the other jobs.
    """
    n_cores = cpu_count()
    max_bytes = min(n_cores * _HOST_BYTES_PER_CORE, psutil.virtual_memory().available // 2)
    scheduler = Scheduler(jobs, devices, n_cores, max_bytes, keep_order)
    runner = _GroupRunner(scheduler, store, checkpoint_root)
    monitor = MemoryMonitor()
    try:
        with threadpool_limits(1):
            scheduler.dispatch_groups(runner.run_group)
    finally:
        monitor.close()
        runner.close()
    elapsed_s = time.time() - psutil.Process().create_time()
    print(
        f"Wall time since process start: {elapsed_s:.0f} s. "
        f"Peak memory of all processes: {monitor.peak_bytes / 1e9:.2f} GB.",
        file=sys.stderr,
    )
    return list(runner.failures.values())


class _GroupRunner:
    """The state that the scheduler's threads share."""

    def __init__(self, scheduler: Scheduler, store: RecordStore, checkpoint_root: Path) -> None:
        self.failures: dict[tuple[str, str], Failure] = {}
        self._store, self._checkpoint_root = store, checkpoint_root
        self._workers = {slot: WorkerProcess() for slot in scheduler.slots}
        self._tables = TableCache(_TABLE_CACHE_BYTES)
        self._progress = ProgressBar(scheduler.groups)
        self._is_stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def run_group(self, group: JobGroup, slot: Slot) -> None:
        """Run `group` in `slot`, recording a failure for each job that raises."""
        self._threads.append(threading.current_thread())
        self._run_isolated(group.jobs, group, slot)
        release_free_memory()
        if not self._is_stopping.is_set():
            self._progress.finish_group(group)

    def close(self) -> None:
        """Cancel the running groups, kill the workers and wait for checkpoints to be saved."""
        self._is_stopping.set()
        for worker in self._workers.values():
            worker.close()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_S
        for thread in self._threads:
            thread.join(deadline - time.monotonic())
        self._progress.close()

    def _run_isolated(self, jobs: Sequence[Job], group: JobGroup, slot: Slot) -> None:
        """Run `jobs` together. After an exception, rerun each unfinished job on its own."""

        def report_progress(n_finished: int, n_total: int) -> None:
            if self._is_stopping.is_set():
                raise _CancelledError
            self._progress.update_group(group, n_finished / n_total)

        keys = [key for job in jobs for key in job.keys]
        checkpoint_directory = self._checkpoint_root / compute_fingerprint(keys)
        context = RunContext(
            slot.devices, self._workers[slot], checkpoint_directory, report_progress
        )
        failure = None
        try:
            self._run_together(jobs, context)
        except Exception as error:
            if self._is_stopping.is_set():
                return
            # Only text is kept: the exception's frames reference the tables and the models.
            failure = _describe_failure(jobs[0], error)
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
        if failure and len(jobs) == 1:
            self.failures[failure["dataset"], failure["method"]] = failure
            self._progress.log_message("{method} failed on {dataset}: {error}".format(**failure))
        elif failure:
            self._progress.log_message(
                f"{failure['method']} failed on {len(jobs)} stacked data sets "
                f"({failure['error']}); running them separately."
            )
            for job in jobs:
                if len(self._store.load_records(job.keys)) < len(job.keys):
                    self._run_isolated([job], group, slot)

    def _run_together(self, jobs: Sequence[Job], context: RunContext) -> None:
        tasks = [
            Task(job.dataset.name, self._tables.load_table(job.dataset), job.splitter, job.seeds)
            for job in jobs
        ]
        runs = [
            (job, task, seed) for job, task in zip(jobs, tasks, strict=True) for seed in job.seeds
        ]
        measurements = jobs[0].method.run_tasks(tasks, context)
        for (job, task, seed), measurement in zip(runs, measurements, strict=True):
            self._store.save_record(job.build_record(seed, measurement, task.table.rows.shape))


def _describe_failure(job: Job, error: Exception) -> Failure:
    first_line = str(error).strip().partition("\n")[0]
    return Failure(
        dataset=job.dataset.name,
        method=job.method_name,
        error=f"{type(error).__name__}: {first_line}",
        traceback="".join(traceback.format_exception(error)),
    )
