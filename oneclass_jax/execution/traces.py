"""A persistent cache of traced functions, beside JAX's cache of executables.

JAX finds an executable by its lowered program, so a new process would still trace the function.
For a short fit, that takes longer than the training.
"""

import dataclasses
import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import joblib
import psutil
from jax import export
from jax.sharding import AbstractMesh

# A function of other classes could depend on any source file, so it is always traced.
_PROJECT_PACKAGES = ("oneclass_jax", "agni_jax", "disent_jax")
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_MAX_CACHE_BYTES = 1 << 26


def cache_trace(function: Callable, settings: Any) -> Callable:
    """Return `function`, for use under `jit`, with its trace stored in the compilation cache.

    Args:
        function: A pure function of pytrees of arrays.
        settings: Tuples and dataclasses that determine `function`, and whose `repr` shows them.
    """

    def call_function(*arguments: Any) -> Any:
        packages = _list_packages(settings)
        if not (memory := _open_cache()) or not packages <= {*_PROJECT_PACKAGES, *_LIBRARIES}:
            return function(*arguments)
        source_hashes = [_hash_source(name) for name in _PROJECT_PACKAGES if name in packages]
        if None in source_hashes:
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        key = repr((settings, structure, shapes, source_hashes, _describe_environment()))
        export_function = memory.cache(_export_function, ignore=["function", "shapes", "structure"])
        serialized, output_structure = export_function(key, function, shapes, structure)
        memory.reduce_size(_MAX_CACHE_BYTES)
        return output_structure.unflatten(export.deserialize(serialized).call(*leaves))

    return call_function


def _open_cache() -> joblib.Memory | None:
    """Return None unless JAX's cache is enabled, local and writable."""
    directory = jax.config.values["jax_compilation_cache_dir"]
    if not directory or "://" in directory or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    path = Path(directory, "traces")
    with suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return joblib.Memory(path, verbose=0) if path.is_dir() and os.access(path, os.W_OK) else None


def _export_function(
    key: str, function: Callable, shapes: list, structure: Any
) -> tuple[bytearray, Any]:
    """Return `function` serialized for flat arguments and outputs, and the outputs' structure."""
    output_structures = []

    def call_flattened(*leaves: Any) -> list[Any]:
        outputs, output_structure = jax.tree.flatten(function(*structure.unflatten(leaves)))
        output_structures.append(output_structure)
        return outputs

    # The caller is inside `shard_map`, but the trace is the same for any number of devices.
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        exported = export.export(jax.jit(call_flattened))(*shapes)
    return exported.serialize(), output_structures[0]


def _list_packages(value: Any) -> set[str]:
    """Return the top-level packages of the classes in nested tuples and dataclasses."""
    children: Any = value if isinstance(value, tuple) else ()
    if dataclasses.is_dataclass(value):
        children = vars(value).values()
    module_name = value.__module__ if callable(value) else type(value).__module__
    packages = {module_name.partition(".")[0]}.union(*map(_list_packages, children))
    return packages - {"builtins"}


def _describe_environment() -> tuple:
    versions = [sys.modules[name].__version__ for name in _LIBRARIES]
    options = jax.config.values | {"jax_default_device": None}
    return versions, sorted(options.items()), jax.default_backend()


@cache
def _hash_source(package: str) -> str | None:
    """Return None if there is no source, or it may have changed since this process imported it."""
    paths = sorted(Path(sys.modules[package].__path__[0]).rglob("*.py"))
    if not paths or max(path.stat().st_mtime for path in paths) >= psutil.Process().create_time():
        return None
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
