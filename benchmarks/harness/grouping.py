"""Grouping of jobs into the units that the scheduler dispatches."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from benchmarks.harness.jobs import Job

_BYTES_PER_CELL = 8
# A baseline's split exists in the parent, in serialized form and in the worker.
_BASELINE_COPIES = 3


@dataclass(frozen=True, eq=False)
class JobGroup:
    """Jobs of one method that run in one call of `Method.run_tasks`."""

    jobs: tuple[Job, ...]

    @cached_property
    def runs_on_devices(self) -> bool:
        """Whether the group computes on JAX devices rather than in a worker process."""
        return self.jobs[0].method.runs_on_devices

    @cached_property
    def width_bucket(self) -> int | None:
        """The padded width of the tables, or None if the method does not stack tables."""
        return self.jobs[0].method.get_width_bucket(self.jobs[0].split_shape[1])

    @cached_property
    def program_key(self) -> Hashable | None:
        """Equal for groups that share compiled programs. None if the group shares none."""
        return None if self.width_bucket is None else (id(self.jobs[0].method), self.width_bucket)

    @cached_property
    def cost(self) -> float:
        """The sum of the jobs' costs."""
        return sum(job.cost for job in self.jobs)

    @cached_property
    def host_bytes(self) -> int:
        """Estimated host memory while the group runs, with every table padded to the largest."""
        n_rows = max(job.split_shape[0] for job in self.jobs)
        split_bytes = n_rows * (self.width_bucket or self.jobs[0].split_shape[1]) * _BYTES_PER_CELL
        if not self.runs_on_devices:
            return _BASELINE_COPIES * split_bytes
        # Every run holds about two copies of its training half, and one is scored at a time.
        return (sum(len(job.seeds) for job in self.jobs) + 1) * split_bytes


def group_jobs_for_cpu(jobs: Sequence[Job], max_bytes: int) -> list[JobGroup]:
    """Return a group per job, or per seed if a stackable job's `host_bytes` exceed `max_bytes`.

    A CPU core trains such networks one at a time, so holding all seeds would only use memory.
    """
    groups: list[JobGroup] = []
    for job in jobs:
        group = JobGroup((job,))
        is_split = group.program_key is not None and group.host_bytes > max_bytes
        groups += _split_by_seed(job) if is_split else [group]
    return groups


def group_jobs_for_accelerator(jobs: Sequence[Job], max_bytes: int) -> list[JobGroup]:
    """Stack the jobs that share compiled programs, and split each baseline job by seed.

    A group's `host_bytes` exceeds `max_bytes` only if it has a single job. Splitting lets the
    seeds of a long baseline job use separate CPU cores.
    """
    groups: list[JobGroup] = []
    stacks: dict[Hashable, list[JobGroup]] = defaultdict(list)
    # Sorting keeps tables of similar length together, which reduces the row padding.
    for job in sorted(jobs, key=lambda job: -job.split_shape[0]):
        group = JobGroup((job,))
        if not group.runs_on_devices:
            groups += _split_by_seed(job)
        elif group.program_key is None:
            groups.append(group)
        else:
            stack = stacks[group.program_key]
            if stack and (extended := JobGroup((*stack[-1].jobs, job))).host_bytes <= max_bytes:
                stack[-1] = extended
            else:
                stack.append(group)
    return groups + [group for stack in stacks.values() for group in stack]


def _split_by_seed(job: Job) -> list[JobGroup]:
    return [JobGroup((replace(job, seeds=(seed,)),)) for seed in job.seeds]
