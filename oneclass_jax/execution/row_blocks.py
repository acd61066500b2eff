"""The rows of a training batch, divided among CPU devices and into cache-sized blocks.

Under a mesh with `ROW_AXIS`, the devices along it hold the same network and batch, and each
evaluates a shard of the rows. The batch's gradient is the mean of the devices' gradients.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax
from jaxtyping import Array

from oneclass_jax.execution.devices import ROW_AXIS
from oneclass_jax.execution.padding import pad_to_multiple


def count_row_shards() -> int:
    """Return the size of `ROW_AXIS` in the function being traced, or 1 without that axis."""
    return jax.sharding.get_abstract_mesh().shape.get(ROW_AXIS, 1)


def map_row_blocks(function: Callable[[Array], Any], rows: Array, max_block_size: int) -> Any:
    """Return `function(rows)` on every device, if each output has one independent entry per row.

    >>> map_row_blocks(lambda rows: rows + 1, jax.numpy.arange(5), max_block_size=2).tolist()
    [1, 2, 3, 4, 5]
    """
    n_shards = count_row_shards()
    n_blocks = -(-len(rows) // (n_shards * max_block_size))
    padded = pad_to_multiple(rows, 0, n_shards * n_blocks, "edge")
    shards = padded.reshape(n_shards, n_blocks, -1, *rows.shape[1:])
    blocks = shards[lax.axis_index(ROW_AXIS) if n_shards > 1 else 0]
    if n_blocks == 1:
        outputs = function(blocks[0])
    else:
        outputs = jax.tree.map(lambda x: lax.collapse(x, 0, 2), lax.map(function, blocks))
    if n_shards > 1:
        outputs = jax.tree.map(partial(lax.all_gather, axis_name=ROW_AXIS, tiled=True), outputs)
    return jax.tree.map(lambda x: x[: len(rows)], outputs)
