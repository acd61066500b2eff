"""Device selection and sharding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from joblib import cpu_count

from oneclass_jax.execution.padding import round_down_to_power_of_two

DEVICE_AXIS = "device"
SHARDED = PartitionSpec(DEVICE_AXIS)
REPLICATED = PartitionSpec()
ROW_AXIS = "oneclass_row_shards"
"""The mesh axis along which devices hold the same network and divide its batches."""

_MAX_ACCELERATOR_THREADS = 4
_MAX_CPU_THREADS = 8
# The files that hold a container's memory limit, in cgroup versions 2 and 1.
_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_CGROUP_MEMORY_FILES = ("memory.max", "memory/memory.limit_in_bytes")

_selected_devices: ContextVar[tuple[jax.Device, ...]] = ContextVar("devices", default=())


@contextmanager
def use_devices(devices: Sequence[jax.Device]) -> Iterator[None]:
    """Restrict this thread's training and scoring to `devices` instead of all local devices.

    Raises:
        ValueError: If `devices` is empty.
    """
    if not devices:
        raise ValueError("devices must contain at least one device")
    token = _selected_devices.set(tuple(devices))
    try:
        with jax.default_device(devices[0]):
            yield
    finally:
        _selected_devices.reset(token)


@contextmanager
def ignore_caller_mesh() -> Iterator[None]:
    """Suspend an enclosing `jax.set_mesh`, which would conflict with the mesh of `get_mesh`."""
    with jax.set_mesh(None):
        yield


def bind_devices[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Return `function` wrapped to use this thread's selected devices in any other thread."""
    devices = _selected_devices.get()
    return use_devices(devices)(function) if devices else function


def get_mesh(max_devices: int | None = None) -> Mesh:
    """Return a one-dimensional mesh of the first `max_devices` selected devices, or of all."""
    devices = _selected_devices.get() or jax.local_devices()
    return _build_mesh(tuple(devices[:max_devices]))


def get_row_sharded_mesh(n_networks: int, max_shards: int) -> Mesh:
    """Return `get_mesh(n_networks)`, extended along `ROW_AXIS` by any CPU devices that it omits.

    That axis has a power of two of devices, and at most `max_shards`.
    """
    mesh = get_mesh()
    n_shards = round_down_to_power_of_two(max(1, min(mesh.size // n_networks, max_shards)))
    if n_shards == 1 or not is_cpu(mesh):
        return get_mesh(n_networks)
    devices = mesh.devices[: n_networks * n_shards].reshape(n_networks, n_shards)
    return Mesh(devices, (DEVICE_AXIS, ROW_AXIS))


def is_cpu(mesh: Mesh) -> bool:
    """Return whether `mesh` consists of CPU devices."""
    return mesh.devices.flat[0].platform == "cpu"


def get_thread_count(mesh: Mesh) -> int:
    """Return the number of host threads that keep `mesh` busy.

    XLA runs a small CPU program on one core, so a CPU device is called from a thread for each of
    its share of the cores. An accelerator needs a few threads to prepare its inputs.
    """
    if not is_cpu(mesh):
        return min(_get_core_count(), _MAX_ACCELERATOR_THREADS)
    cores_per_device = _get_core_count() // len(jax.local_devices(backend="cpu"))
    return min(max(cores_per_device, min(mesh.size, 2)), _MAX_CPU_THREADS)


def get_free_bytes(mesh: Mesh) -> float:
    """Return the free memory per device of `mesh`, or infinity if the device does not report it."""
    if not is_cpu(mesh):
        stats = mesh.devices.flat[0].memory_stats() or {}
        return stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)
    free_bytes = psutil.virtual_memory().available
    for name in _CGROUP_MEMORY_FILES:
        path = _CGROUP_DIRECTORY / name
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free_bytes = min(free_bytes, int(limit) - psutil.Process().memory_info().rss)
    return free_bytes // mesh.size


def shard_to_mesh(tree: Any, mesh: Mesh, spec: PartitionSpec = SHARDED) -> Any:
    """Transfer a pytree to `mesh`, either `SHARDED` along its first axis or `REPLICATED`."""
    return jax.device_put(tree, NamedSharding(mesh, spec))


@cache
def _build_mesh(devices: tuple[jax.Device, ...]) -> Mesh:
    return Mesh(np.array(devices), (DEVICE_AXIS,))


@cache
def _get_core_count() -> int:
    return cpu_count()
