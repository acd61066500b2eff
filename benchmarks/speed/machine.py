"""Describes the hardware and library versions, and measures the peak matrix-product rate."""

import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import torch
from joblib import cpu_count


class Machine(NamedTuple):
    """The machine that both libraries run on."""

    device: str
    """PyTorch's device type: "cpu" or "cuda"."""
    n_cores: int
    peak_flops: float
    description: str


def measure_machine() -> Machine:
    """Return this machine's description. Exits if only one of the libraries detects a GPU."""
    on_gpu = jax.default_backend() == "gpu"
    if on_gpu != torch.cuda.is_available():
        raise SystemExit("only one of JAX and PyTorch detects a GPU; install GPU builds of both")
    device, size = ("cuda", 8192) if on_gpu else ("cpu", 2048)
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    jax_matrix, torch_matrix = jnp.ones((size, size)), torch.ones(size, size, device=device)
    seconds = min(
        _measure_min_seconds(lambda: (jax_matrix @ jax_matrix).block_until_ready()),
        _measure_min_seconds(lambda: (torch_matrix @ torch_matrix)[0, 0].item()),
    )
    name = (
        torch.cuda.get_device_name() if on_gpu else f"{_get_processor_name()}, {cpu_count()} cores"
    )
    versions = f"Python {platform.python_version()}, jax {version('jax')}, torch {version('torch')}"
    peak_flops = 2 * size**3 / seconds
    return Machine(
        device, cpu_count(), peak_flops, f"{name}; {versions}; peak {peak_flops / 1e9:,.0f} GFLOP/s"
    )


def _measure_min_seconds(call: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(6):
        start_time = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def _get_processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
