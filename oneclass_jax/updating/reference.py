"""Rows that are taken as normal, and the rule that keeps their own scores out of sample."""

from typing import NamedTuple

import numpy as np

NEW_ROW = -1
"""The fold and the group of a row that is not a training row."""

NEIGHBOR_COUNT = 3


class Sample(NamedTuple):
    """Scaled rows with their scores before feedback.

    Attributes:
        rows: Shape `(n_rows, n_features)`.
        scores: Shape `(n_rows,)`, like the other arrays.
        folds: A training row is evaluated only by classifiers that did not train on its fold.
        groups: A training row is compared with no row of its group, which is the row alone or, in a
            time series, its fold.
    """

    rows: np.ndarray
    scores: np.ndarray
    folds: np.ndarray
    groups: np.ndarray

    @classmethod
    def from_new_rows(cls, rows: np.ndarray, scores: np.ndarray) -> "Sample":
        """Return a sample of rows that are not training rows."""
        return cls(rows.astype(np.float64), scores, *np.full((2, len(rows)), NEW_ROW))

    def select_rows(self, rows: np.ndarray | slice) -> "Sample":
        """Return the rows at the indices, in the slice or under the mask `rows`."""
        return Sample(*(values[rows] for values in self))

    def draw_rows(self, max_count: int, rng: np.random.Generator) -> "Sample":
        """Return up to `max_count` random rows, in their order."""
        n_rows = len(self.rows)
        return self.select_rows(np.sort(rng.choice(n_rows, min(n_rows, max_count), replace=False)))

    def append_rows(self, other: "Sample") -> "Sample":
        """Return these rows followed by those of `other`."""
        return Sample(*map(np.concatenate, zip(self, other, strict=True)))


def compute_squared_distances(
    rows: np.ndarray, centers: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return shape `(n_rows, n_centers)`. Each center may have its own feature `weights`.

    >>> compute_squared_distances(np.array([[0.0, 0]]), np.array([[3.0, 4]])).tolist()
    [[25.0]]
    """
    weighted = centers if weights is None else weights * centers
    squares = (-2 * rows) @ weighted.T
    squares += (rows**2).sum(axis=1, keepdims=True) if weights is None else rows**2 @ weights.T
    squares += (weighted * centers).sum(axis=1)
    return squares


def exclude_own_groups(squares: np.ndarray, groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Set to infinity, in place, the distances between training rows of equal group."""
    if (groups != NEW_ROW).any():
        squares[(groups[:, None] == others) & (others != NEW_ROW)] = np.inf
    return squares


def find_nearest(squares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each row's `count` smallest finite distances, and the nearest's index.

    `squares` holds squared distances, and is overwritten.

    >>> [x.tolist() for x in find_nearest(np.array([[16.0, 4, np.inf]]), count=3)]
    [[3.0], [1]]
    """
    rows, indices, smallest = np.arange(len(squares)), [], []
    for _ in range(count):
        indices.append(squares.argmin(axis=1))
        smallest.append(squares[rows, indices[-1]])
        squares[rows, indices[-1]] = np.inf
    # The floor hides the rounding error of equal rows, which depends on the batch.
    distances = np.sqrt(np.maximum(smallest, 1e-6))
    return distances.mean(axis=0, where=np.isfinite(distances)), indices[0]
