"""Grouping and scheduling, on mock devices. No job is run."""

import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from benchmarks.adbench.registry import METHODS
from benchmarks.data.catalog import CATALOG, SUITES
from benchmarks.data.loading import Dataset
from benchmarks.data.splits import Splitter
from benchmarks.harness.jobs import Job, get_pending_jobs, partition_jobs
from benchmarks.harness.scheduler import Scheduler

GIB = 1 << 30
MAIN_METHODS = ["agni", "disent", "knn", "knn-mean", "iforest"]


class Device(NamedTuple):
    platform: str
    id: int


def build_jobs(method_names, dataset_names=SUITES["adbench"]):
    datasets = [
        Dataset(name, "mock", name, (CATALOG[name].n_rows, CATALOG[name].n_columns), None)
        for name in dataset_names
    ]
    return [
        Job(dataset, name, METHODS[name], Splitter(), tuple(range(5)), {})
        for dataset in datasets
        for name in method_names
    ]


def build_scheduler(jobs, platform, n_devices, n_cores, max_bytes=None):
    devices = [Device(platform, index) for index in range(n_devices)]
    return Scheduler(jobs, devices, n_cores, max_bytes or n_cores * GIB)


def simulate_run(scheduler, seed=0):
    """Finish groups in a seeded random order. Return {slot: group} after each assignment."""
    rng, running, states = np.random.default_rng(seed), {}, []
    while True:
        while assignment := scheduler.assign_group():
            group, slot = assignment
            assert slot not in running
            running[slot] = group
            states.append(dict(running))
        if not running:
            return states
        slot = list(running)[rng.integers(len(running))]
        scheduler.release_slot(slot)
        del running[slot]


def get_last_assignment(state):
    return list(state.items())[-1]


@pytest.mark.parametrize(
    ("platform", "n_devices", "n_cores", "max_bytes"),
    [("cpu", 2, 2, 2 * GIB), ("gpu", 1, 16, 16 * GIB), ("gpu", 1, 1, GIB), ("tpu", 4, 32, 8 * GIB)],
)
def test_schedule_runs_each_run_once_within_limits(platform, n_devices, n_cores, max_bytes):
    jobs = build_jobs(["agni", "disent", "agni-paper", "knn"])
    states = simulate_run(build_scheduler(jobs, platform, n_devices, n_cores, max_bytes))
    keys = [
        key for state in states for job in get_last_assignment(state)[1].jobs for key in job.keys
    ]
    assert sorted(keys) == sorted(key for job in jobs for key in job.keys)
    for state in states:
        assert len(state) == 1 or sum(group.host_bytes for group in state.values()) <= max_bytes
        device_groups = [(s.devices, group) for s, group in state.items() if group.runs_on_devices]
        for devices, group in device_groups:
            assert devices
            if group.jobs[0].method_name == "agni-paper" and group.jobs[0].split_shape[1] > 32:
                assert [other for other, _ in device_groups if set(other) & set(devices)] == [
                    devices
                ]


def test_accelerator_stacks_one_group_per_method_and_bucket():
    scheduler = build_scheduler(build_jobs(MAIN_METHODS), "gpu", 1, 16, 64 * GIB)
    groups = [group for group in scheduler.groups if group.runs_on_devices]
    buckets = [16, 32, 64, 128, 256, 512, 2048]
    assert sorted((g.jobs[0].method_name, g.width_bucket) for g in groups) == [
        (name, bucket) for name in ("agni", "disent") for bucket in buckets
    ]
    for group in groups:
        assert all(job.split_shape[1] <= group.width_bucket for job in group.jobs)
        assert len({job.method_name for job in group.jobs}) == 1


def test_accelerator_overlaps_distinct_programs_and_baselines():
    states = simulate_run(build_scheduler(build_jobs(MAIN_METHODS), "gpu", 1, 16))
    initial_groups = list(states[15].values())
    keys = [group.program_key for group in initial_groups if group.runs_on_devices]
    assert (len(initial_groups), len(keys), len(set(keys))) == (16, 8, 8)


def test_groups_of_one_bucket_wait_for_its_first_compilation():
    jobs = build_jobs(["agni"], ["http", "smtp", "skin"])
    scheduler = build_scheduler(jobs, "gpu", 1, 16, 8 * 50_000_000)
    assert [len(state) for state in simulate_run(scheduler)] == [1, 1, 2]


def test_groups_are_balanced_over_accelerators():
    states = simulate_run(build_scheduler(build_jobs(["agni", "disent"]), "gpu", 4, 64))
    assert sorted(slot.devices[0].id for slot in states[7]) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_cpu_splits_only_large_stackable_jobs_by_seed():
    jobs = build_jobs(["agni", "agni-paper", "knn"], ["census", "wine"])
    groups = build_scheduler(jobs, "cpu", 2, 2).groups
    assert [len(group.jobs[0].seeds) for group in groups] == [1] * 5 + [5] * 5


def test_cpu_devices_reuse_their_compiled_programs():
    states = simulate_run(build_scheduler(build_jobs(MAIN_METHODS), "cpu", 2, 2))
    assignments = [get_last_assignment(state) for state in states]
    assert {len(group.jobs) for _, group in assignments} == {1}
    compilations = {(slot, group.program_key) for slot, group in assignments if group.program_key}
    # The last pending key may be shared with an otherwise idle device.
    assert len(compilations) <= len({key for _, key in compilations}) + 1


@pytest.mark.parametrize(
    ("platform", "method_names", "expected"),
    [
        ("cpu", ["agni"], [8]),
        ("cpu", ["agni", "disent", "agni-paper"], [2, 3, 3]),
        ("cpu", ["knn", "agni", "iforest"], [6]),
        ("gpu", ["knn", "agni", "iforest"], [8]),
    ],
)
def test_surplus_devices_go_to_estimators(platform, method_names, expected):
    states = simulate_run(build_scheduler(build_jobs(method_names, ["wine"]), platform, 8, 8))
    assignments = [get_last_assignment(state) for state in states]
    device_sets = [slot.devices for slot, group in assignments if group.runs_on_devices]
    assert sorted(map(len, device_sets)) == expected
    assert len(set().union(*device_sets)) == sum(expected)


def test_long_group_does_not_block_other_slots():
    scheduler = build_scheduler(
        build_jobs(["knn"], ["census", "http", "mnist", "wine"]), "cpu", 2, 2
    )
    is_last_finished, order = threading.Event(), []

    def run_group(group, slot):
        name = group.jobs[0].dataset.name
        if name == "census":
            is_last_finished.wait(60)
        order.append(name)
        if name == "wine":
            is_last_finished.set()

    scheduler.dispatch_groups(run_group)
    assert order == ["http", "mnist", "wine", "census"]


def test_pending_jobs_keep_unfinished_seeds_in_cost_order():
    wine, thyroid, mnist = jobs = build_jobs(["knn"], ["wine", "thyroid", "mnist"])
    assert get_pending_jobs(jobs, set()) == [mnist, thyroid, wine]
    pending_jobs = get_pending_jobs(jobs, {*thyroid.keys, *mnist.keys[:3], mnist.keys[4]})
    assert pending_jobs == [wine, replace(mnist, seeds=(3,))]


def test_partition_jobs_balances_cost():
    (job,) = build_jobs(["knn"], ["wine"])
    partitions = partition_jobs([replace(job, seeds=range(n)) for n in (9, 4, 3, 2, 1, 1)], 2)
    assert [[len(job.seeds) for job in jobs] for jobs in partitions] == [[9, 1], [4, 3, 2, 1]]


def test_keep_order_starts_groups_in_the_given_order():
    jobs = build_jobs(["agni"], ["wine", "mnist", "yeast"])
    scheduler = Scheduler(jobs, [Device("cpu", 0)], 1, GIB, keep_order=True)
    assert [get_last_assignment(state)[1].jobs[0] for state in simulate_run(scheduler)] == jobs
