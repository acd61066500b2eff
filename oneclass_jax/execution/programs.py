"""Compiled programs: their compiler options, and the cache that shares them between fits."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from oneclass_jax.execution.devices import ROW_AXIS, SHARDED, is_cpu
from oneclass_jax.execution.traces import cache_trace

_QUICK_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {"xla_backend_optimization_level": 1},
    "gpu": {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
}

# By default XLA also sends reductions to its kernel library, and fuses them into matrix products.
# That is fast for a search's long reductions, and up to twice as slow for a small network's.
_SMALL_NETWORK_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT"}

# With AVX-512, XLA's loops use only half of each register by default. Eigen's matrix products are
# also faster there than the kernel library's, except by the transpose of a large matrix.
_AVX512_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_EIGEN_PRODUCT_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
# XLA aborts when a collective exceeds its timeout, as it would after the process was suspended.
_CPU_COLLECTIVE_OPTIONS: dict[str, Any] = {
    f"xla_cpu_collective_{name}_seconds": 2**31 - 1
    for name in ("timeout", "call_warn_stuck", "call_terminate_timeout")
}

_function_cache_lock = threading.Lock()
# Lowering needs the GIL and compiling does not, so in turns the first program compiles sooner.
_lowering_lock = threading.Lock()


class Program:
    """`jit(shard_map(function))`, with sharded outputs.

    Args:
        function: A pure function of one device's arguments.
        settings: The values that determine `function`, for `cache_trace`.
        mesh: The devices.
        in_specs: The argument of `shard_map`.
        quick_compile: Whether to trade some run time for compilation time, which suits short runs
            of small networks.
        is_search: Whether such a function is a neighbor search instead.
        trains_wide_layers: Whether it differentiates layers that exceed a CPU core's cache.
    """

    def __init__(
        self,
        function: Callable,
        settings: Any,
        mesh: Mesh,
        in_specs: Any = SHARDED,
        *,
        quick_compile: bool = False,
        is_search: bool = False,
        trains_wide_layers: bool = False,
    ) -> None:
        if quick_compile:
            function = cache_trace(function, settings)
        sharded = jax.shard_map(
            function, mesh=mesh, in_specs=in_specs, out_specs=SHARDED, check_vma=False
        )
        options = _get_compiler_options(mesh, quick_compile, is_search, trains_wide_layers)
        self.jitted = jax.jit(sharded, compiler_options=options or None)
        self._is_compiled = False

    def __call__(self, *arguments: Any) -> Any:
        """Start the program."""
        if not self._is_compiled:
            self.compile(*arguments)
        return self.jitted(*arguments)

    def compile(self, *arguments: Any) -> jax.stages.Compiled:
        """Compile for the shapes of `arguments`. Calls reuse the executable."""
        with _lowering_lock:
            lowered = self.jitted.lower(*arguments)
        compiled = lowered.compile()
        self._is_compiled = True
        return compiled


def _get_compiler_options(
    mesh: Mesh, quick_compile: bool, is_search: bool, trains_wide_layers: bool
) -> dict[str, Any]:
    options = _CPU_COLLECTIVE_OPTIONS if ROW_AXIS in mesh.shape else {}
    if quick_compile:
        options = options | _QUICK_COMPILER_OPTIONS.get(mesh.devices.flat[0].platform, {})
        return options | (_SMALL_NETWORK_CPU_OPTIONS if is_cpu(mesh) and not is_search else {})
    if is_cpu(mesh) and _has_avx512():
        return options | _AVX512_OPTIONS | ({} if trains_wide_layers else _EIGEN_PRODUCT_OPTIONS)
    return options


def _has_avx512() -> bool:
    return "X86_V4" in np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())


def get_cached_function(build: Callable[..., Any], *settings: Hashable, n_columns: int) -> Any:
    """Return the jitted function `build(*settings)`, cached separately for each `n_columns`.

    A jitted function retains every executable that it has compiled, tens of megabytes per shape.
    One function per width lets the cache evict the executables of widths no longer in use.
    """
    with _function_cache_lock:  # Threads must get the same function to share its compilation.
        return _build_function(build, settings, n_columns)


@lru_cache(maxsize=48)
def _build_function(build: Callable[..., Any], settings: tuple, n_columns: int) -> Any:
    return build(*settings)
