"""The training rows that a model keeps, and the lookup of their duplicates on the device."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from oneclass_jax.execution.padding import get_table_capacity, pad_rows, pad_to_shape
from oneclass_jax.scoring.search import MISSING

_PROJECTION_COUNT = 4
# A few float32 rounding errors, by which a row's projections differ between devices.
_RELATIVE_TOLERANCE = 4e-7
# Stored rows that are compared with a query on each side of its sorted index.
_WINDOW_RADIUS = 4


class StoredRows(NamedTuple):
    """A sample of the scaled training rows, in their original order.

    Attributes:
        rows: Shape `(n_stored, n_features)`.
        training_indices: The index of each row in the training data.
        folds: The ensemble member that did not train on each row, if known.
        scores: The out-of-fold score of each row, if known.
        cells: For a mixed table, the parsed cells of each row, which its features do not identify.
    """

    rows: np.ndarray
    training_indices: np.ndarray
    folds: np.ndarray | None = None
    scores: np.ndarray | None = None
    cells: np.ndarray | None = None

    @classmethod
    def sample(cls, rows: np.ndarray, max_count: int, seed: int) -> "StoredRows":
        """Store up to `max_count` of `rows`, drawn without replacement."""
        indices = sample_indices(len(rows), max_count, seed)
        return cls(rows[indices], indices)

    def get_training_indices(self, indices: np.ndarray) -> np.ndarray:
        """Map indices into the stored rows to indices into the training data; keep `MISSING`."""
        return np.where(indices == MISSING, MISSING, self.training_indices[indices])


def sample_indices(n_rows: int, max_count: int, seed: int) -> np.ndarray:
    """Return up to `max_count` distinct indices below `n_rows`, in ascending order."""
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(n_rows, min(max_count, n_rows), replace=False))


class DuplicateIndex(NamedTuple):
    """Random projections of the stored rows. Rows whose projections all agree are duplicates.

    Attributes:
        directions: Shape `(width, n_projections)`.
        column_scales: Each column's standard deviation, which bounds its rounding error near 0.
        projections: Shape `(n_projections, capacity)`, sorted by the first. Padding is infinite.
        order: The index among the stored rows of each entry of `projections`.

    >>> index = DuplicateIndex.from_rows(np.array([[1.0], [2.0], [1.0]], np.float32), width=1)
    >>> index.find_duplicates(jnp.array([[1.0], [2.0], [3.0]]), count=2).tolist()
    [[0, 2], [1, -1], [-1, -1]]
    """

    directions: Float[Array | np.ndarray, "width projections"]
    column_scales: Float[Array | np.ndarray, " width"]
    projections: Float[Array | np.ndarray, "projections stored"]
    order: Int[Array | np.ndarray, " stored"]

    @classmethod
    def from_rows(cls, rows: np.ndarray, width: int) -> "DuplicateIndex":
        """Index `rows` for queries that are zero-padded to `width` columns."""
        scales = rows.std(axis=0, dtype=np.float64)
        directions = np.random.default_rng(0).standard_normal((rows.shape[1], _PROJECTION_COUNT))
        directions = (directions / np.where(scales > 1e-30, scales, 1)[:, None]).astype(rows.dtype)
        # Unlike a BLAS product, `einsum` gives equal rows equal results, which then sort stably.
        projections = np.einsum("rc,cp->pr", rows, directions, dtype=np.float64)
        order = np.argsort(projections[0], kind="stable").astype(np.int32)
        capacity = get_table_capacity(len(rows), width)
        padded = np.full((_PROJECTION_COUNT, capacity), np.inf, rows.dtype)
        padded[:, : len(rows)] = projections[:, order]
        return cls(
            pad_rows(directions, width),
            pad_to_shape(scales.astype(rows.dtype), (width,)),
            padded,
            pad_rows(order, capacity),
        )

    def find_duplicates(
        self, queries: Float[Array, "rows width"], count: int
    ) -> Int[Array, "rows count"]:
        """Return the indices of `count` stored duplicates of each query, or `MISSING`."""
        stored = jnp.asarray(self.projections)
        projections = jnp.matmul(queries, self.directions, precision="highest").T
        magnitudes = (jnp.abs(queries) + self.column_scales[None]) @ jnp.abs(self.directions)
        tolerances = _RELATIVE_TOLERANCE * magnitudes.T
        ranks = jnp.searchsorted(stored[0], projections[0]) - _WINDOW_RADIUS
        window_size = 2 * _WINDOW_RADIUS
        starts = jnp.clip(ranks, 0, stored.shape[1] - window_size)
        window = starts[:, None] + jnp.arange(window_size)[None]
        errors = jnp.abs(stored[:, window] - projections[:, :, None])
        is_match = (errors <= tolerances[:, :, None]).all(axis=0)
        match_counts = jnp.cumsum(is_match, axis=1)[:, None]
        is_nth_match = is_match[:, None] & (match_counts == jnp.arange(1, count + 1)[None, :, None])
        return jnp.where(is_nth_match, jnp.asarray(self.order)[window][:, None], MISSING).max(-1)
