"""The neighbor index of an ensemble: exact for few stored rows, and partitioned for many.

A partitioned index assigns each query to its nearest centroid, and searches only that cell's
candidates. Candidate lists overlap, so queries near a boundary keep their neighbors. The cell
depends on the query alone, so a row's neighbors do not depend on the other rows in its batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from oneclass_jax.execution.padding import (
    get_table_capacity,
    pad_rows,
    pad_to_shape,
    round_down_to_power_of_two,
)
from oneclass_jax.execution.streaming import map_blocks
from oneclass_jax.scoring.search import (
    INVALID_POINT_PENALTY,
    MISSING,
    select_nearest,
    shortlist_by_column,
)

# The candidate lists together have this many entries per stored row, or more.
_OVERLAP = 4
_KMEANS_ROWS_PER_CELL = 64
_KMEANS_ITERATIONS = 4
# Further copies of a row add nothing to a query's neighbors, and would displace other candidates.
_MAX_COPIES = 32

_CPU_QUERIES_PER_BLOCK = 64
_ACCELERATOR_QUERIES_PER_BLOCK = 128
_ACCELERATOR_VALUES_PER_STEP = 1 << 27


class Partition(NamedTuple):
    """Cells, and the stored rows that are searched for a query in each.

    Attributes:
        centroids: Shape `(n_cells, n_columns)`.
        candidates: Row indices, shape `(n_cells, n_candidates)`, padded with `MISSING`.
    """

    centroids: np.ndarray
    candidates: np.ndarray

    @classmethod
    def fit(
        cls, rows: np.ndarray, indices: np.ndarray, width: int, max_candidates: int
    ) -> "Partition":
        """Partition `rows[indices]` for an index of `width` columns, if one cell is too small."""
        if len(indices) > max_candidates:
            indices = indices[_count_earlier_copies(rows[indices]) < _MAX_COPIES]
        origin = rows[indices].mean(axis=0, keepdims=True)
        if len(indices) <= max_candidates:
            return cls(origin, indices[None].astype(np.int32))
        points = rows[indices] - origin
        n_cells = _get_cell_count(get_table_capacity(len(rows), width), max_candidates)
        centroids = _fit_centroids(points, min(n_cells, len(points)))
        distances = np.sqrt(_compute_squared_distances(centroids, points))
        # A row joins the cells that are nearly as close as its own, however isolated it is.
        margins = distances - 0.99 * distances.min(axis=0)
        candidates = np.sort(np.argpartition(margins, max_candidates)[:, :max_candidates])
        return cls(centroids + origin, indices[candidates].astype(np.int32))


class NeighborIndex(NamedTuple):
    """Stored rows and their `Partition`, padded to shapes that depend on little but the width.

    Attributes:
        rows: The stored rows, shape `(capacity, width)`.
        centroids: Shape `(n_cells, width)`. Unused cells repeat the first, which wins every tie.
        candidates: Shape `(n_cells, n_candidates)`, padded with `MISSING`.
        half_squares: Half of each candidate's squared distance from its cell's centroid.
    """

    rows: Float[Array | np.ndarray, "stored width"]
    centroids: Float[Array | np.ndarray, "cells width"]
    candidates: Int[Array | np.ndarray, "cells candidates"]
    half_squares: Float[Array | np.ndarray, "cells candidates"]

    @classmethod
    def from_partition(
        cls, rows: np.ndarray, partition: Partition, width: int, max_candidates: int
    ) -> "NeighborIndex":
        """Index `rows`, padded to `width` columns, with a result of `Partition.fit`."""
        capacity = get_table_capacity(len(rows), width)
        n_cells = max(_get_cell_count(capacity, max_candidates), len(partition.centroids))
        candidates = np.full((n_cells, min(max_candidates, capacity)), MISSING, np.int32)
        half_squares = np.full(candidates.shape, INVALID_POINT_PENALTY, rows.dtype)
        for cell, (centroid, indices) in enumerate(zip(*partition, strict=True)):
            offsets = rows[indices] - centroid
            candidates[cell, : len(indices)] = indices
            half_squares[cell, : len(indices)] = np.einsum("rc,rc->r", offsets, offsets) / 2
        centroids = pad_rows(partition.centroids, n_cells)
        centroids[len(partition.centroids) :] = centroids[0]
        return cls(
            pad_to_shape(rows, (capacity, width)),
            pad_to_shape(centroids, (n_cells, width)),
            candidates,
            half_squares,
        )

    @property
    def is_partitioned(self) -> bool:
        """Whether more than one cell is in use."""
        return bool((np.asarray(self.candidates)[1:, 0] != MISSING).any())

    def get_partition(self, n_columns: int) -> Partition:
        """Return the partition that `from_partition` was given."""
        candidates = np.asarray(self.candidates)
        n_cells, n_candidates = (np.sum(x != MISSING) for x in (candidates[:, 0], candidates[0]))
        centroids = np.asarray(self.centroids)[:n_cells, :n_columns]
        return Partition(centroids, candidates[:n_cells, :n_candidates])

    def find_nearest(
        self,
        queries: Float[Array, "rows width"],
        k: int,
        skipped: Int[Array, "rows skips"],
        n_queries: Int[Array, ""] | None = None,
    ) -> Int[Array, "rows k"]:
        """Return the indices of each query's `k` nearest rows, nearest first.

        Args:
            queries: Scaled and padded rows.
            k: The number of neighbors. If too few rows exist, `MISSING` fills the rest.
            skipped: Indices of stored rows to exclude for each query.
            n_queries: If given, the later queries are padding, and their results are arbitrary.
        """
        index, queries = jax.tree.map(jnp.asarray, lax.stop_gradient((self, queries)))
        (n_cells, n_candidates), width = index.candidates.shape, queries.shape[1]
        if n_queries is None:
            n_queries, cells = jnp.asarray(len(queries)), index._assign_cells(queries)
        else:
            cells = map_blocks(index._assign_cells, n_queries, _get_assign_block_size(), queries)
        cells = jnp.where(jnp.arange(len(queries)) < n_queries, cells, n_cells)

        block_size, blocks_per_step = _CPU_QUERIES_PER_BLOCK, 1
        if jax.default_backend() != "cpu":
            block_size = _ACCELERATOR_QUERIES_PER_BLOCK
            block_cost = n_candidates * max(block_size, width)
            blocks_per_step = max(1, _ACCELERATOR_VALUES_PER_STEP // block_cost)
        block_size = min(block_size, len(queries))
        max_blocks = len(queries) // block_size + min(n_cells, len(queries))
        blocks_per_step = min(blocks_per_step, max_blocks)
        max_blocks += -max_blocks % blocks_per_step
        slots, n_blocks = _group_by_cell(cells, n_cells, block_size)
        query_indices = jnp.zeros(max_blocks * block_size, jnp.int32)
        query_indices = query_indices.at[slots].set(
            jnp.arange(len(queries), dtype=jnp.int32), mode="drop", wrap_negative_indices=False
        )

        def search_block(indices: Int[Array, " block"]) -> Array:
            return index._search_cell(cells[indices[0]], queries[indices], k, skipped[indices])

        def search_blocks(indices: Int[Array, "blocks block"]) -> Array:
            if len(indices) == 1:  # A batch axis would slow the CPU's matrix product.
                return search_block(indices[0])[None]
            return jax.vmap(search_block)(indices)

        blocks = query_indices.reshape(max_blocks, block_size)
        return map_blocks(search_blocks, n_blocks, blocks_per_step, blocks).reshape(-1, k)[slots]

    def find_nearest_unpartitioned(
        self,
        queries: Float[Array, "rows width"],
        k: int,
        skipped: Int[Array, "rows skips"],
        n_queries: Int[Array, ""],
    ) -> Int[Array, "rows k"]:
        """Return `find_nearest` for an index with one cell in use, from a smaller program."""
        # No gather has to be amortized here, and a small block is quick for a single row.
        block_size = _CPU_QUERIES_PER_BLOCK // 2
        if jax.default_backend() != "cpu":
            block_cost = max(self.candidates.shape[1], queries.shape[1])
            block_size = round_down_to_power_of_two(_ACCELERATOR_VALUES_PER_STEP // block_cost)

        def search_block(block: Array, block_skipped: Array) -> Array:
            return self._search_cell(0, block, k, block_skipped)

        return map_blocks(search_block, n_queries, block_size, queries, skipped)

    def gather_rows(self, indices: Int[Array, "rows k"]) -> Float[Array, "rows k width"]:
        """Return the rows at `indices`, after `fill_missing`."""
        return jnp.asarray(self.rows).at[fill_missing(indices)].get(mode="promise_in_bounds")

    def _assign_cells(self, queries: Float[Array, "rows width"]) -> Int[Array, " rows"]:
        offsets = self.centroids - self.centroids[:1]
        products = jnp.matmul(queries - self.centroids[:1], offsets.T, precision="highest")
        return jnp.argmax(products - (offsets**2).sum(axis=1)[None] / 2, axis=1).astype(jnp.int32)

    def _search_cell(self, cell: Array | int, queries: Array, k: int, skipped: Array) -> Array:
        # Centering avoids cancellation when the cell is far from zero.
        candidates, origin = jnp.asarray(self.candidates)[cell], self.centroids[cell][None]
        points = jnp.take(self.rows, candidates, axis=0, mode="clip") - origin
        offsets = queries - origin
        similarity = jnp.matmul(points, offsets.T, precision="highest")
        similarity -= self.half_squares[cell][:, None] + (offsets**2).sum(axis=1)[None] / 2
        # One extra neighbor compensates for the shortlist's rounding.
        count = min(k + skipped.shape[1] + 1, len(candidates))
        similarity, indices = shortlist_by_column(similarity, count)
        return select_nearest(similarity.T, candidates[indices.T], k, skipped)


def fill_missing[Indices: (Array, np.ndarray)](indices: Indices) -> Indices:
    """Replace each `MISSING` index by the row's nearest neighbor, or by 0 if it has none."""
    xp = indices.__array_namespace__()
    return xp.where(indices == MISSING, xp.maximum(indices[:, :1], 0), indices)


def _get_assign_block_size() -> int:
    return 256 if jax.default_backend() == "cpu" else 1 << 20


def _get_cell_count(capacity: int, max_candidates: int) -> int:
    return 1 if capacity <= max_candidates else _OVERLAP * -(-capacity // max_candidates)


def _group_by_cell(
    cells: Int[Array, " rows"], n_cells: int, block_size: int
) -> tuple[Int[Array, " rows"], Int[Array, ""]]:
    """Return a slot for each row such that no block mixes cells, and the number of blocks.

    Rows whose cell is `n_cells` are padding, and get slot -1.
    """
    sorted_cells, order = lax.sort_key_val(cells, jnp.arange(len(cells), dtype=jnp.int32))
    counts = jnp.bincount(cells, length=n_cells + 1)[:-1]
    gaps = -counts % block_size
    sorted_slots = jnp.arange(len(cells)) + (jnp.cumsum(gaps) - gaps)[sorted_cells]
    sorted_slots = jnp.where(sorted_cells < n_cells, sorted_slots, -1)
    return sorted_slots.at[order].set(sorted_slots), (counts + gaps).sum() // block_size


def _count_earlier_copies(rows: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of equal rows before it."""
    keys = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    order = np.argsort(keys, kind="stable")
    ranks = np.arange(len(rows))
    is_first = np.append(True, keys[order[1:]] != keys[order[:-1]])
    counts = np.empty_like(ranks)
    counts[order] = ranks - np.maximum.accumulate(ranks * is_first)
    return counts


def _fit_centroids(points: np.ndarray, n_cells: int) -> np.ndarray:
    """Run a few k-means steps from random rows, which keeps the cells about equally full."""
    rng = np.random.default_rng(0)
    sample = points[rng.permutation(len(points))[: _KMEANS_ROWS_PER_CELL * n_cells]]
    centroids = sample[:n_cells]
    for _ in range(_KMEANS_ITERATIONS):
        cells = _compute_squared_distances(centroids, sample).argmin(axis=0)
        membership = (cells == np.arange(n_cells)[:, None]).astype(points.dtype)
        centroids = (membership @ sample + centroids) / (membership.sum(axis=1)[:, None] + 1)
    return centroids


def _compute_squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    squares = -2 * left @ right.T
    squares += np.einsum("rc,rc->r", left, left)[:, None]
    squares += np.einsum("rc,rc->r", right, right)
    return np.maximum(squares, 0, out=squares)
