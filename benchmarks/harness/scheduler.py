"""Assignment of job groups to the local devices and CPU cores."""

import enum
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.harness.grouping import JobGroup, group_jobs_for_accelerator, group_jobs_for_cpu
from benchmarks.harness.jobs import Job

_MIN_THREADS_PER_ACCELERATOR, _MAX_THREADS_PER_ACCELERATOR = 2, 8


@dataclass(frozen=True, eq=False)
class Slot:
    """Capacity for one running group. A slot without `devices` runs only baselines."""

    devices: tuple[Any, ...] = ()


class _Priority(enum.IntEnum):
    """A slot takes the pending group with the lowest value, and among those the costliest."""

    COMPILED_HERE = enum.auto()
    NOT_COMPILED = enum.auto()
    BASELINE = enum.auto()
    COMPILED_ELSEWHERE = enum.auto()


class Scheduler:
    """Groups jobs and decides where and when each group runs.

    On a CPU a group is at most one job, and each device runs one at a time. On an accelerator,
    jobs that share compiled programs are stacked, each device runs several stacked groups
    concurrently, and the baselines run on the remaining CPU cores.

    Args:
        jobs: The jobs to run.
        devices: The local JAX devices.
        n_cores: The number of CPU cores.
        max_bytes: Limit on the total `host_bytes` of the running groups. A larger group runs alone.
        keep_order: Whether groups start in the order of `jobs`, whatever their cost and programs.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        devices: Sequence[Any],
        n_cores: int,
        max_bytes: int,
        keep_order: bool = False,
    ) -> None:
        self._is_cpu, self._max_bytes = devices[0].platform == "cpu", max_bytes
        if self._is_cpu:
            self.groups = group_jobs_for_cpu(jobs, max_bytes // (4 * len(devices)))
            self.slots = _create_cpu_slots(self.groups, devices)
        else:
            # Half of the cores compile and do the estimators' host work.
            n_threads = n_cores // (2 * len(devices))
            n_threads = min(
                max(n_threads, _MIN_THREADS_PER_ACCELERATOR), _MAX_THREADS_PER_ACCELERATOR
            )
            self.groups = group_jobs_for_accelerator(jobs, max_bytes // (n_threads * len(devices)))
            n_device_groups = sum(group.runs_on_devices for group in self.groups)
            device_sets = _partition_devices(devices, min(len(devices), n_device_groups))
            self.slots = [Slot(subset) for subset in device_sets for _ in range(n_threads)]
            self.slots += [Slot() for _ in range(max(1, n_cores - len(self.slots)))]
        self._pending = sorted(self.groups, key=lambda group: -group.cost)
        self._keep_order = keep_order
        if keep_order:
            indices = {key: index for index, job in enumerate(jobs) for key in job.keys}
            self._pending.sort(key=lambda group: indices[group.jobs[0].keys[0]])
        self._running: dict[Slot, JobGroup] = {}
        self._started_keys: set[Hashable] = set()
        self._compiled_keys: dict[tuple, set[Hashable]] = defaultdict(set)

    def dispatch_groups(self, run_group: Callable[[JobGroup, Slot], None]) -> None:
        """Call `run_group` for every group, each in a daemon thread, and wait for all of them.

        The calling thread only waits, so it receives Ctrl-C immediately.
        """
        released_slots: queue.SimpleQueue[Slot] = queue.SimpleQueue()

        def run_and_release(group: JobGroup, slot: Slot) -> None:
            try:
                run_group(group, slot)
            finally:
                released_slots.put(slot)

        while self._pending or self._running:
            if assignment := self.assign_group():
                threading.Thread(target=run_and_release, args=assignment, daemon=True).start()
            else:
                self.release_slot(released_slots.get())

    def assign_group(self) -> tuple[JobGroup, Slot] | None:
        """Mark one pending group as running in an idle slot. Return None if none can start."""
        free_bytes = self._max_bytes - sum(group.host_bytes for group in self._running.values())
        groups = [
            group for group in self._pending if group.host_bytes <= free_bytes or not self._running
        ]
        idle_slots = [slot for slot in self.slots if slot not in self._running]
        for slot in sorted(idle_slots, key=lambda slot: len(self._get_concurrent_groups(slot))):
            if group := self._select_group(groups, slot):
                self._pending.remove(group)
                self._running[slot] = group
                self._started_keys.add(group.program_key)
                return group, slot
        return None

    def release_slot(self, slot: Slot) -> None:
        """Mark the group in `slot` as finished."""
        self._compiled_keys[slot.devices].add(self._running.pop(slot).program_key)

    def _get_concurrent_groups(self, slot: Slot) -> list[JobGroup]:
        """Return the groups that are computing on the devices of `slot`."""
        return [
            group
            for other, group in self._running.items()
            if group.runs_on_devices and other.devices == slot.devices
        ]

    def _select_group(self, groups: Sequence[JobGroup], slot: Slot) -> JobGroup | None:
        running_keys = {group.program_key for group in self._get_concurrent_groups(slot)}
        compiled_keys = self._compiled_keys[slot.devices]
        # A long baseline must not block an accelerator slot that a pending group will need.
        accepts_baselines = (
            self._is_cpu
            or not slot.devices
            or not any(group.runs_on_devices for group in self._pending)
        )

        def get_priority(group: JobGroup) -> _Priority | None:
            if not group.runs_on_devices:
                return _Priority.BASELINE if accepts_baselines else None
            # A method that does not stack sizes its batches for the device's whole memory.
            if not slot.devices or None in running_keys:
                return None
            if group.program_key is None:
                return None if running_keys else _Priority.NOT_COMPILED
            if group.program_key in compiled_keys:
                return _Priority.COMPILED_HERE
            if group.program_key in running_keys:  # being compiled for these devices
                return None
            is_started = group.program_key in self._started_keys
            return _Priority.COMPILED_ELSEWHERE if is_started else _Priority.NOT_COMPILED

        priorities = {group: priority for group in groups if (priority := get_priority(group))}
        if self._keep_order:
            return next(iter(priorities), None)
        return min(priorities, key=priorities.__getitem__, default=None)


def _create_cpu_slots(groups: Sequence[JobGroup], devices: Sequence[Any]) -> list[Slot]:
    """Return one slot per device. With fewer groups than devices, estimators share the surplus."""
    n_device_slots = min(len(devices), sum(group.runs_on_devices for group in groups))
    n_baseline_slots = min(len(devices), len(groups)) - n_device_slots
    device_sets = _partition_devices(devices[: len(devices) - n_baseline_slots], n_device_slots)
    return [*map(Slot, device_sets), *(Slot() for _ in range(n_baseline_slots))]


def _partition_devices(devices: Sequence[Any], n_subsets: int) -> list[tuple[Any, ...]]:
    return [tuple(devices[index::n_subsets]) for index in range(n_subsets)]
