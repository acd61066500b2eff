"""Fresh Python processes that run one checkout's library."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

REPOSITORY = Path(__file__).resolve().parents[2]

# The unit of ru_maxrss is bytes on macOS and kibibytes elsewhere.
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class ProcessResult(NamedTuple):
    """A process's standard output, wall time from start to exit, and peak resident memory."""

    output: str
    seconds: float
    peak_megabytes: float


@dataclass(frozen=True)
class Launcher:
    """Starts processes that import the library from `checkout`, with no compilation cache.

    Attributes:
        checkout: The repository root to measure.
        work_directory: A temporary directory for input files, shared by all checkouts.
        configures_runtime: Whether probes call `oneclass_jax.runtime.configure()` first.
    """

    checkout: Path
    work_directory: Path
    configures_runtime: bool = False

    def run_probe(
        self, name: str, cache_directory: str | None = None, **arguments: Any
    ) -> dict[str, float]:
        """Call the function `name` of `probes` with `arguments` in a new process.

        Args:
            name: The function's name.
            cache_directory: A persistent compilation cache to use.
            **arguments: The function's keyword arguments, as JSON values.

        Returns:
            The function's result, with `launch_time` (as `time.time()`) and `peak_mb`.

        Raises:
            CalledProcessError: If the process fails.
        """
        request = json.dumps([name, arguments, str(self.checkout), self.configures_runtime])
        launch_time = time.time()
        # The probes come from this repository, since another checkout's may differ.
        result = _run_module(["benchmarks.growth.probes", request], REPOSITORY, cache_directory)
        values = json.loads(result.output.splitlines()[-1])
        return values | {"launch_time": launch_time, "peak_mb": result.peak_megabytes}

    def run_agni(self, *arguments: object) -> ProcessResult:
        """Run the `agni` command with `arguments`. Raises `CalledProcessError` if it fails."""
        return _run_module(["agni_jax", *map(str, arguments)], self.checkout, None)


def _run_module(arguments: list[str], root: Path, cache_directory: str | None) -> ProcessResult:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")])),
        "AGNI_NO_CACHE": "1",
        "JAX_ENABLE_COMPILATION_CACHE": str(cache_directory is not None),
        "JAX_COMPILATION_CACHE_DIR": cache_directory or "",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",  # as the commands set it
    }
    command, start_time = [sys.executable, "-m", *arguments], time.perf_counter()
    with subprocess.Popen(
        command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        # Only wait4 reports one child's peak memory. That includes what the parent held at the
        # fork, so this process imports no large library.
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds = time.perf_counter() - start_time
    return ProcessResult(output, seconds, usage.ru_maxrss * _MAXRSS_BYTES / 1e6)
