"""Worker processes, so that the timed implementations share neither threads nor memory."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import psutil

# Workers fork from a server that has imported both libraries and initialized neither.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["benchmarks.speed.jax_runner", "benchmarks.speed.torch_runner", "torch._dynamo"]
)
_worker_state: dict[str, Any] = {}


class Timing(NamedTuple):
    """The result of one run."""

    work_s: float
    """Duration of the work itself, without creating the networks or fetching their weights."""
    total_s: float
    output: np.ndarray


class WorkerGroup:
    """Runners that share the work of one case, each in its own process.

    A runner has `run(n_units) -> (seconds, output)` and `get_peak_device_bytes()`.

    Args:
        name: Label of this configuration in the results.
        factories: Picklable functions that each create one runner. With several, each process is
            pinned to one core.
    """

    def __init__(self, name: str, factories: Sequence[Callable[[], Any]]) -> None:
        self.name = name
        self._pools = [ProcessPoolExecutor(1, _context) for _ in factories]
        core_indices = range(len(factories)) if len(factories) > 1 else [None]
        self._creations = [
            pool.submit(_create_runner, factory, core_index)
            for pool, factory, core_index in zip(self._pools, factories, core_indices, strict=True)
        ]

    def call(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Return `function(runner, *args)` for every runner, evaluated concurrently."""
        for creation in self._creations:
            creation.result()
        futures = [pool.submit(_call_with_runner, function, args) for pool in self._pools]
        return [future.result() for future in futures]

    def time_run(self, n_units: int) -> Timing:
        """Run `n_units` of work; return the slowest worker's times and the first one's output."""
        timings = self.call(_time_run, n_units)
        return max(timings, key=attrgetter("work_s"))._replace(output=timings[0].output)

    def get_peak_bytes(self) -> int:
        """Return the peak accelerator memory, or else the peak host memory beyond the imports."""
        return sum(self.call(_get_peak_bytes))

    def close(self) -> None:
        """Shut the processes down."""
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)


def call_in_worker(function: Callable[..., Any], *args: Any) -> Any:
    """Return `function(*args)`, evaluated in a new process."""
    with ProcessPoolExecutor(1, _context) as pool:
        return pool.submit(function, *args).result()


def _create_runner(factory: Callable[[], Any], core_index: int | None) -> None:
    if core_index is not None and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[core_index % len(cores)]})
    _worker_state["baseline_bytes"] = psutil.Process().memory_info().rss
    _worker_state["runner"] = factory()


def _call_with_runner(function: Callable[..., Any], args: tuple) -> Any:
    try:
        return function(_worker_state["runner"], *args)
    except Exception as error:
        # Some of PyTorch's exceptions cannot be pickled, and that error would replace them.
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def _time_run(runner: Any, n_units: int) -> Timing:
    start_time = time.perf_counter()
    work_s, output = runner.run(n_units)
    return Timing(work_s, time.perf_counter() - start_time, output)


def _get_peak_bytes(runner: Any) -> int:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return runner.get_peak_device_bytes() or host_bytes - _worker_state["baseline_bytes"]
