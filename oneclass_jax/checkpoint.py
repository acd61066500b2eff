"""Arrays and training checkpoints on disk. This is the only module that imports Orbax."""

__lazy_modules__ = ["orbax.checkpoint"]  # Its import takes half a second, and most fits skip it.

import glob
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as orbax

_STATE_KEY = "state"
# Orbax numbers its operations process-wide, so threads must not use it concurrently.
_orbax_lock = threading.Lock()


def write_arrays(directory: Path, arrays: dict[str, Any]) -> None:
    """Write nested dictionaries of arrays to `directory`, which must not exist."""
    _call_orbax(lambda path: orbax.save_checkpointables(path, {_STATE_KEY: arrays}), directory)


def read_arrays(directory: Path) -> dict[str, Any]:
    """Return the arrays that `write_arrays` wrote to `directory`."""
    return _call_orbax(orbax.load_checkpointables, directory)[_STATE_KEY]


def save_checkpoint(directory: Path, tree: Any, step: int) -> None:
    """Write the pytree `tree` as checkpoint `step`, and then delete the earlier checkpoints."""

    def save_if_new(path: Path) -> None:
        with _open_checkpointer(path) as checkpointer:
            if checkpointer.latest is None or checkpointer.latest.step != step:
                arrays = _flatten_tree(tree)
                checkpointer.save_checkpointables(step, {_STATE_KEY: arrays}, force=True)

    _call_orbax(save_if_new, directory)


def restore_checkpoint(directory: Path, template: Any) -> Any:
    """Return the latest checkpoint in the structure of `template`, or `template` if none exists."""

    def restore_latest(path: Path) -> Any:
        for released in path.glob("step-*"):  # As version 0.1.0 named them.
            if (step := released.name.removeprefix("step-")).isdigit():
                released.rename(path / step)
        with _open_checkpointer(path) as checkpointer:
            if checkpointer.latest is None:
                return template
            arrays = checkpointer.load_checkpointables()[_STATE_KEY]
        leaves = [arrays[key] for key in _flatten_tree(template)]
        return jax.tree.unflatten(jax.tree.structure(template), leaves)

    return _call_orbax(restore_latest, directory)


def _flatten_tree(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _open_checkpointer(directory: Path) -> Any:
    return orbax.training.Checkpointer(
        directory,
        preservation_policy=orbax.training.preservation_policies.LatestN(1),
        cleanup_tmp_directories=True,
    )


def _call_orbax[T](function: Callable[[Path], T], directory: Path) -> T:
    """Return `function(directory)`, called with an absolute path in a configured Orbax context."""
    path = Path(directory).resolve()
    context = orbax.Context()
    # Each host trains its own networks, so Orbax must not wait for the others.
    context.multiprocessing.primary_host = jax.process_index()
    context.multiprocessing.active_processes = {jax.process_index()}
    # Orbax globs the unescaped path to merge OCDBT files, so a name like "run[1]" would lose them.
    context.array.saving.use_ocdbt = not glob.has_magic(str(path))

    def call_in_context() -> T:
        with _orbax_lock, context:
            return function(path)

    # Orbax unsets the asyncio event loop of the thread that it runs in.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call_in_context).result()
