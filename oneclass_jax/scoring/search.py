"""Exact nearest-neighbor search, as pure functions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

MISSING = -1
"""The index that is returned where too few points exist."""
INVALID_POINT_PENALTY = 1e30
"""Subtracted from the similarity of padding, which is then never returned."""

_GROUP_SIZE = 16


def top_k(values: Float[Array, "rows items"], k: int) -> tuple[Array, Int[Array, "rows k"]]:
    """Return `lax.top_k` behind a barrier; XLA uses a full sort if it sees the result sliced."""
    top_values, indices = lax.top_k(lax.stop_gradient(values), k)
    return lax.optimization_barrier(top_values), lax.optimization_barrier(indices)


class Index(NamedTuple):
    """Points arranged so that one matrix product ranks them by Euclidean distance to a query.

    Attributes:
        origin: The mean of the valid points.
        matrix: The centered points as columns, with `-norm**2 / 2` appended as the last row.
    """

    origin: Float[Array, " width"]
    matrix: Float[Array, "width+1 points"]

    @classmethod
    def from_points(
        cls, points: Float[Array, "points width"], is_valid: Bool[Array, " points"]
    ) -> "Index":
        """Index `points`. Those where `is_valid` is False are never returned by a search."""
        # Centering avoids cancellation when the points are far from zero.
        origin = jnp.mean(points, axis=0, where=is_valid[:, None])
        offsets = jnp.where(is_valid[:, None], points - origin[None], 0)
        half_squares = jnp.where(is_valid, (offsets**2).sum(axis=1) / 2, INVALID_POINT_PENALTY)
        return cls(origin, jnp.concatenate([offsets.T, -half_squares[None]]))

    def find_nearest(
        self, queries: Float[Array, "rows width"], k: int, skipped: Int[Array, "rows skips"]
    ) -> Int[Array, "rows k"]:
        """Return the indices of each query's `k` nearest points, nearest first.

        A query's `skipped` indices are excluded. If too few points remain, `MISSING` fills the row.

        >>> index = Index.from_points(jnp.array([[0.0], [1.0], [5.0]]), jnp.ones(3, bool))
        >>> index.find_nearest(jnp.array([[0.9]]), 3, skipped=jnp.array([[1]])).tolist()
        [[0, 2, -1]]
        """
        offsets = jnp.pad(queries - self.origin[None], ((0, 0), (0, 1)), constant_values=1)
        similarity = _multiply_matrices(offsets, self.matrix)
        return select_nearest(*_find_top_k_by_groups(similarity, k + skipped.shape[1]), k, skipped)


def select_nearest(
    similarity: Float[Array, "rows shortlist"],
    indices: Int[Array, "rows shortlist"],
    k: int,
    skipped: Int[Array, "rows skips"],
) -> Int[Array, "rows k"]:
    """Return each row's `k` most similar `indices` outside `skipped`, padded with `MISSING`."""
    is_skipped = (indices[:, :, None] == skipped[:, None]).any(-1)
    similarity, selected = top_k(jnp.where(is_skipped, -jnp.inf, similarity), k)
    is_valid = similarity > -INVALID_POINT_PENALTY / 2
    return jnp.where(is_valid, jnp.take_along_axis(indices, selected, 1), MISSING)


def shortlist_by_column(
    values: Float[Array, "items queries"], count: int
) -> tuple[Float[Array, "count queries"], Int[Array, "count queries"]]:
    """Return about the `count` largest of each column's non-positive `values`, and their indices.

    Values that agree in their first 4 digits may be swapped. For a `count` over 10 this is several
    times as fast as `top_k`, since it consists of maxima that vectorize over the queries.
    """
    n_items, n_queries = values.shape
    n_groups, remainder = divmod(n_items, _GROUP_SIZE)
    if remainder or n_groups < 2 * count:
        indices = _find_largest_indices(values, count)
    else:
        values = lax.optimization_barrier(values)
        maxima = values.reshape(_GROUP_SIZE, n_groups, n_queries).max(axis=0)
        offsets = n_groups * jnp.arange(_GROUP_SIZE)[None, :, None]
        members = (_find_largest_indices(maxima, count)[:, None] + offsets).reshape(-1, n_queries)
        selected = _find_largest_indices(_take_from_columns(values, members), count)
        indices = _take_from_columns(members, selected)
    return _take_from_columns(values, indices), indices


def _find_largest_indices(values: Float[Array, "items queries"], count: int) -> Array:
    """Store each index in its value's low bits, so that one maximum gives both."""
    index_mask = (1 << (len(values) - 1).bit_length()) - 1
    bits = jnp.clip(values, -1e38, -1e-30).astype(jnp.float32).view(jnp.int32)
    keys = bits & ~index_mask | jnp.arange(len(values), dtype=jnp.int32)[:, None]

    def pop_maximum(keys: Array, _: None) -> tuple[Array, Array]:
        maximum = keys.max(axis=0, keepdims=True)
        return jnp.where(keys == maximum, -jnp.inf, keys), maximum[0]

    _, maxima = lax.scan(pop_maximum, keys.view(jnp.float32), length=count)
    return maxima.view(jnp.int32) & index_mask


def _take_from_columns(values: Array, indices: Array) -> Array:
    return jnp.take_along_axis(values, indices, 0, mode="clip", wrap_negative_indices=False)


def _multiply_matrices(
    left: Float[Array, "rows width"], right: Float[Array, "width points"]
) -> Array:
    if len(left) == 1:  # On a CPU, XLA's matmul of one row is ten times slower than this.
        return (left.T * right).sum(axis=0, keepdims=True)
    # By default GPUs round to 10 bits, which reorders close neighbors.
    return jnp.matmul(left, right, precision="highest")


def _find_top_k_by_groups(
    values: Float[Array, "rows items"], k: int
) -> tuple[Array, Int[Array, "rows k"]]:
    """Return `top_k` for any `k`, three times as fast on long rows.

    The k largest values are in the k groups with the largest maxima, and maxima vectorize well.
    """
    n_rows, n_items = values.shape
    n_groups, remainder = divmod(n_items, _GROUP_SIZE)
    if remainder or n_groups < 4 * k:
        padding = ((0, 0), (0, max(0, k - n_items)))
        return top_k(jnp.pad(values, padding, constant_values=-jnp.inf), k)
    maxima = values.reshape(n_rows, _GROUP_SIZE, n_groups).max(axis=1)
    _, top_groups = _find_top_k_by_groups(maxima, k)
    candidates = top_groups[:, :, None] + n_groups * jnp.arange(_GROUP_SIZE)[None, None]
    candidates = candidates.reshape(n_rows, -1)
    candidate_values = jnp.take_along_axis(values, candidates, 1, mode="promise_in_bounds")
    top_values, selected = top_k(candidate_values, k)
    return top_values, jnp.take_along_axis(candidates, selected, 1)
