"""The benchmark's steps, from parsed options to result tables and files."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax

from benchmarks.adbench.labelled.registry import LABELLED_METHODS
from benchmarks.adbench.labelled.report import LabelledResults, render_labelled_report
from benchmarks.adbench.labelled.splits import LabelledSplitter
from benchmarks.adbench.registry import METHODS
from benchmarks.adbench.report import render_report
from benchmarks.adbench.results import Results
from benchmarks.arguments import check_names
from benchmarks.common import UsageError
from benchmarks.data.loading import collect_datasets
from benchmarks.data.splits import Splitter
from benchmarks.harness.distributed import gather_messages, join_cluster
from benchmarks.harness.fingerprint import compute_fingerprint
from benchmarks.harness.jobs import Job, Record, get_pending_jobs, partition_jobs, plan_jobs
from benchmarks.harness.runner import Failure, run_jobs
from benchmarks.harness.store import RecordStore


def run_benchmark(options: argparse.Namespace) -> int:
    """Run the pending jobs, write the result files and print the report.

    Returns:
        The exit code: 1 if a job failed on any machine, otherwise 0.

    Raises:
        UsageError: If the options are invalid or differ between machines.
    """
    splitter = Splitter(
        options.protocol, options.contamination, options.noise_columns, options.max_rows
    )
    registry, results_type, render = METHODS, Results, render_report
    if label_counts := options.labelled_anomalies:
        splitter = LabelledSplitter(
            **vars(splitter), label_counts=label_counts, max_training_rows=options.max_training_rows
        )
        registry, results_type, render = LABELLED_METHODS, LabelledResults, render_labelled_report
    check_names("method", options.methods, registry)
    _check_writable(options.out)
    if options.distributed or options.coordinator:
        join_cluster(options.coordinator, options.num_processes, options.process_id)
    datasets, missing = collect_datasets(options.datasets, options.data_dir, options.mirror)
    methods = {name: registry[name] for name in options.methods}
    jobs = plan_jobs(datasets, methods, splitter, options.seeds)
    keys = [key for job in jobs for key in job.keys]
    if len(set(gather_messages(compute_fingerprint(keys)))) > 1:
        raise UsageError("the machines differ in their options, data, code or library versions")

    store = RecordStore(options.out / "runs")
    finished = _synchronize_records(store, keys)
    print(f"{len(finished)} of {len(keys)} runs are already in {options.out}.", file=sys.stderr)
    try:
        failures = _run_local_partition(get_pending_jobs(jobs, finished), store, options.out)
        records = _synchronize_records(store, keys)
    except KeyboardInterrupt:
        records = store.load_records(keys)
        results_type(jobs, list(records.values()), [], missing).write_files(options.out)
        raise
    if jax.process_index() == 0:
        results = results_type(jobs, list(records.values()), failures, missing)
        results.write_files(options.out)
        print(render(results))
        print(f"Wrote {options.out / 'results.csv'}.", file=sys.stderr)
    return 1 if failures else 0


def _check_writable(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise UsageError(f"cannot write to {directory}: {error.strerror}") from error


def _synchronize_records(store: RecordStore, keys: Sequence[str]) -> dict[str, Record]:
    """Return the records of all machines. Each stores a copy, so no shared disk is needed."""
    local = store.load_records(keys)
    merged = {key: record for records in gather_messages(local) for key, record in records.items()}
    for key in merged.keys() - local.keys():
        store.save_record(merged[key])
    return {key: merged[key] for key in keys if key in merged}


def _run_local_partition(
    pending_jobs: Sequence[Job], store: RecordStore, output_directory: Path
) -> list[Failure]:
    """Run this machine's partition of `pending_jobs`, and return the failures of all machines."""
    jobs = partition_jobs(pending_jobs, jax.process_count())[jax.process_index()]
    local_failures = run_jobs(jobs, jax.local_devices(), store, output_directory / "checkpoints")
    return [failure for failures in gather_messages(local_failures) for failure in failures]
