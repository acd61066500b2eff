"""The first program of scoring: feature scaling, duplicate lookup and neighbor search."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from oneclass_jax.execution.devices import get_mesh
from oneclass_jax.execution.padding import round_down_to_power_of_two
from oneclass_jax.execution.streaming import Chunk, get_block_size, map_blocks
from oneclass_jax.scoring.neighbors import NeighborIndex
from oneclass_jax.scoring.scaling import Compression, Scaling
from oneclass_jax.scoring.search import MISSING
from oneclass_jax.scoring.stored import DuplicateIndex

_MAX_SKIPPED = 2
_ROW_COST = 32  # Per column.
# A partitioned search pads each cell's queries to whole blocks, so it needs many rows per call.
_PARTITIONED_CHUNK_SIZE = 16_384
_MAX_CHUNK_VALUES = 1 << 23
_MAX_PARTS = 32


class RetrievalState(NamedTuple):
    """The arrays of retrieval. They stay on the device, and None omits a step.

    Attributes:
        compression: The part of scaling that runs on the device.
        duplicate_index: The stored rows that a row must not retrieve.
        neighbor_index: The stored rows to search.
    """

    compression: Compression | None
    duplicate_index: DuplicateIndex | None
    neighbor_index: NeighborIndex | None


class Retriever(NamedTuple):
    """The host side of retrieval.

    Attributes:
        scaling: The transform from features to the model's input.
        width: The padded number of columns.
        n_neighbors: The number of neighbors to find, if `state` has a neighbor index.
        is_partitioned: Whether that index has several cells.
        state: The arrays, replicated on the devices.
    """

    scaling: Scaling
    width: int
    n_neighbors: int
    is_partitioned: bool
    state: RetrievalState

    def get_chunk_capacity(self, n_rows: int, part_size: int) -> int:
        """Return the rows per device and call for `n_rows` rows, a multiple of `part_size`."""
        if not self.is_partitioned or n_rows <= part_size * get_mesh().size:
            return part_size
        capacity = min(_PARTITIONED_CHUNK_SIZE, _MAX_CHUNK_VALUES // self.width)
        # A power of two, so that every block size divides it.
        return part_size * min(round_down_to_power_of_two(capacity // part_size), _MAX_PARTS)

    def retrieve(
        self,
        chunk: Chunk,
        rows: np.ndarray,
        part_size: int,
        originals: np.ndarray | None = None,
        is_stored: np.ndarray | None = None,
    ) -> list[tuple[Array, Array]]:
        """Start retrieval for the rows of `chunk`.

        One duplicate of each row is excluded, so that a training row is not its own neighbor.

        Args:
            chunk: The rows to process.
            rows: All unscaled features, shape `(n_rows, n_features)`.
            part_size: The rows per device in each part of the result.
            originals: If `rows` were imputed, the rows whose duplicates are excluded instead.
            is_stored: Where True, two duplicates are excluded, which matches the scoring of a
                held-out row. Shape `(n_rows,)`.

        Returns:
            For each part, on the device, the scaled rows and the indices of their neighbors.
            Without a neighbor index, those are the duplicates for the model's search to exclude.
        """
        scale = self.scaling.encode if self.state.compression is None else self.scaling.standardize
        queries = chunk.pad(scale(rows[chunk.span]), self.width)
        keys = queries
        if originals is not None:
            keys = chunk.pad(scale(originals[chunk.span]), self.width)
        skip_counts = np.ones(chunk.span.stop - chunk.span.start, np.int32)
        if is_stored is not None:
            skip_counts += is_stored[chunk.span]
        block_size = min(part_size, get_block_size(_ROW_COST * self.width, chunk.mesh))
        function = _RetrieveFunction(self.n_neighbors, self.is_partitioned, block_size, part_size)
        parts = chunk.call(function, self.state, queries, keys, chunk.pad(skip_counts))
        return parts[: -(-chunk.rows_per_device // part_size)]


@dataclass(frozen=True)
class _RetrieveFunction:
    quick_compile = is_search = True

    n_neighbors: int
    is_partitioned: bool
    block_size: int
    part_size: int

    def __call__(self, state: RetrievalState, n_rows: Array, *arrays: Array) -> list[Any]:
        def prepare_block(rows: Array, keys: Array, skip_counts: Array) -> tuple[Array, Array]:
            if state.compression is not None:
                rows, keys = state.compression.transform(rows), state.compression.transform(keys)
            if state.duplicate_index is None:
                return rows, jnp.full((len(rows), _MAX_SKIPPED), MISSING)
            duplicates = state.duplicate_index.find_duplicates(keys, _MAX_SKIPPED)
            is_skipped = jnp.arange(_MAX_SKIPPED)[None] < skip_counts[:, None]
            return rows, jnp.where(is_skipped, duplicates, MISSING)

        rows, indices = map_blocks(prepare_block, n_rows, self.block_size, *arrays)
        if (index := state.neighbor_index) is not None:
            search = index.find_nearest if self.is_partitioned else index.find_nearest_unpartitioned
            indices = search(rows, self.n_neighbors, indices, n_rows)
        # With run-time offsets, all parts share one kernel.
        starts = lax.optimization_barrier(
            [*np.arange(0, len(rows), self.part_size, dtype=np.int32)]
        )
        slice_part = partial(
            lax.dynamic_slice_in_dim, slice_size=self.part_size, allow_negative_indices=False
        )
        return [(slice_part(rows, start), slice_part(indices, start)) for start in starts]
