"""Jobs, the keys of their runs, and their partitioning across machines."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.data import splits
from benchmarks.data.loading import Dataset
from benchmarks.data.splits import Splitter
from benchmarks.harness import metrics
from benchmarks.harness.fingerprint import compute_fingerprint, hash_source_files
from benchmarks.harness.method import Method
from benchmarks.harness.metrics import Measurement

Record = dict[str, Any]
"""One finished run: its key, measurement and setup, as JSON values."""


@dataclass(frozen=True)
class Job:
    """One method on one data set, with one run per seed.

    `setup` holds everything except the seed that determines a run's result.
    """

    dataset: Dataset
    method_name: str
    method: Method
    splitter: Splitter
    seeds: tuple[int, ...]
    setup: Mapping[str, Any]

    def get_key(self, seed: int) -> str:
        """Return the fingerprint under which the run for `seed` is stored."""
        return compute_fingerprint([self.dataset.name, self.method_name, self.setup, seed])

    @cached_property
    def keys(self) -> list[str]:
        """The key of each run, in the order of `seeds`."""
        return [self.get_key(seed) for seed in self.seeds]

    @cached_property
    def split_shape(self) -> tuple[int, int]:
        """The expected shape of a split's training and test rows together."""
        return self.splitter.get_output_shape(*self.dataset.expected_shape)

    @property
    def cost(self) -> float:
        """Estimated run time in arbitrary units. The offsets model the fixed cost per table."""
        n_rows, n_columns = self.split_shape
        return self.method.relative_cost * len(self.seeds) * (n_rows + 5_000) * (n_columns + 100)

    def build_record(self, seed: int, measurement: Measurement, shape: Sequence[int]) -> Record:
        """Return the record of the run for `seed`. `shape` is that of the loaded table."""
        return {
            "key": self.get_key(seed),
            "dataset": self.dataset.name,
            "method": self.method_name,
            "protocol": self.splitter.protocol,
            "seed": seed,
            **measurement,
            "source": self.dataset.source,
            "shape": list(shape),
            "setup": self.setup,
        }


def plan_jobs(
    datasets: Sequence[Dataset], methods: Mapping[str, Method], splitter: Splitter, n_seeds: int
) -> list[Job]:
    """Return a job with seeds 0 to `n_seeds - 1` for every data set and method."""
    harness_hash = hash_source_files([Path(splits.__file__), Path(metrics.__file__)])
    jobs = []
    for dataset in datasets:
        for name, method in methods.items():
            setup = {
                "data_hash": dataset.content_hash,
                "split": asdict(splitter),
                "harness_hash": harness_hash,
                **method.describe_setup(dataset.name, splitter.protocol),
            }
            jobs.append(Job(dataset, name, method, splitter, tuple(range(n_seeds)), setup))
    return jobs


def get_pending_jobs(jobs: Sequence[Job], finished_keys: Container[str]) -> list[Job]:
    """Return `jobs` restricted to their unfinished seeds, in order of decreasing cost."""
    pending_jobs = [
        replace(job, seeds=seeds)
        for job in jobs
        if (seeds := tuple(seed for seed in job.seeds if job.get_key(seed) not in finished_keys))
    ]
    return sorted(pending_jobs, key=lambda job: -job.cost)


def partition_jobs(jobs: Sequence[Job], n_partitions: int) -> list[list[Job]]:
    """Assign each job, in order, to the partition with the lowest total cost so far."""
    partitions: list[list[Job]] = [[] for _ in range(n_partitions)]
    for job in jobs:
        min(partitions, key=lambda partition: sum(other.cost for other in partition)).append(job)
    return partitions
