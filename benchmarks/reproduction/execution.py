"""Runs an experiment on the benchmark harness and writes its report."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.adbench.results import RESULT_COLUMNS
from benchmarks.common import UsageError
from benchmarks.data.catalog import SUITES
from benchmarks.data.loading import Dataset
from benchmarks.harness.jobs import Job, get_pending_jobs, plan_jobs
from benchmarks.harness.runner import run_jobs
from benchmarks.harness.store import RecordStore
from benchmarks.reproduction import tables
from benchmarks.reproduction.experiments import Experiment, Variant
from oneclass_jax.io.atomic import write_atomically


def run_variants(
    variants: Mapping[str, Variant],
    datasets: Sequence[Dataset],
    n_seeds: int,
    output_directory: Path,
    runs_in_order: bool = False,
) -> tuple[pd.DataFrame, bool]:
    """Run each variant on each data set, skipping the runs stored in `output_directory`.

    `runs_in_order` is described in `Experiment`.

    Returns:
        The finished runs, with the keys of `variants` as methods, and whether any job failed.
    """
    labeled_jobs = [
        (label, job)
        for label, (name, method, splitter) in variants.items()
        for job in plan_jobs(datasets, {name: method}, splitter, n_seeds)
    ]
    labels = {key: label for label, job in labeled_jobs for key in job.keys}
    store = RecordStore(output_directory / "runs")
    pending_jobs = get_pending_jobs([job for _, job in labeled_jobs], store.load_records(labels))
    if runs_in_order:
        pending_jobs = _order_jobs(pending_jobs, [dataset.name for dataset in datasets])
    checkpoint_root = output_directory / "checkpoints"
    failures = run_jobs(pending_jobs, jax.local_devices(), store, checkpoint_root, runs_in_order)
    records = [
        record | measurement | {"method": label}
        for key, record in store.load_records(labels).items()
        for label, measurement in {labels[key]: {}, **record.get("rescored", {})}.items()
    ]
    return pd.DataFrame(records, columns=RESULT_COLUMNS), bool(failures)


def write_report(
    name: str, experiment: Experiment, runs: pd.DataFrame, output_directory: Path
) -> str:
    """Write `name.md` and `name.png` in `output_directory`, and return the Markdown.

    Raises:
        UsageError: If no split in `runs` was finished by every method.
    """
    n_methods_by_split = runs.groupby(["dataset", "seed"])["method"].transform("size")
    complete_runs = runs[n_methods_by_split == runs["method"].nunique()]
    if complete_runs.empty:
        raise UsageError("no data set was finished by every method")
    n_seeds = complete_runs["seed"].nunique()
    command = name + (f" --epochs {runs['epochs'].iloc[0]}" if "epochs" in runs else "")
    parts = [
        f"# {name}\n\n{experiment.title}.\nMeans over {n_seeds} seed{'s' * (n_seeds > 1)}, "
        f"written by `python -m benchmarks.reproduction {command}`.\n\n![]({name}.png)\n",
        *_describe_omissions(experiment, complete_runs),
        *(format_table(complete_runs) for format_table in experiment.table_formatters),
    ]
    if experiment.has_metric_tables:
        parts += tables.format_metric_tables(complete_runs, tables.read_published_results(name))
    write_atomically(output_directory / f"{name}.md", (text := "\n".join(parts)).encode())
    save_figure(experiment.plot_figure(complete_runs), output_directory / f"{name}.png")
    return text


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically, as PNG."""
    figure.savefig(image := io.BytesIO(), format="png", dpi=80)
    write_atomically(path, image.getvalue())


def _order_jobs(jobs: Sequence[Job], dataset_names: Sequence[str]) -> list[Job]:
    """Split `jobs` by seed, and sort them by seed and then as in `dataset_names`."""
    single_runs = [replace(job, seeds=(seed,)) for job in jobs for seed in job.seeds]
    return sorted(single_runs, key=lambda job: (job.seeds, dataset_names.index(job.dataset.name)))


def _describe_omissions(experiment: Experiment, runs: pd.DataFrame) -> Iterator[str]:
    labels = [
        label
        for name, variant in experiment.variants.items()
        for label in [name, *getattr(variant.method, "rescorings", ())]
    ]
    datasets = [name for item in experiment.datasets for name in SUITES.get(item, [item])]
    for noun, expected, column in (("Variants", labels, "method"), ("Sets", datasets, "dataset")):
        if absent := [name for name in expected if name not in runs[column].unique()]:
            yield f"{noun} that were not run, or not in full: {', '.join(absent)}.\n"
    seed_counts = runs.groupby("dataset")["seed"].nunique()
    for count, incomplete in seed_counts[seed_counts < seed_counts.max()].groupby(seed_counts):
        yield f"Sets with only {count} of the seeds: {', '.join(incomplete.index)}.\n"
