"""Counts of values and rows, from which a training row can be left out."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

UNSEEN = -1
"""The index of a value that was not counted."""

_MAX_PAIRS = 4096
# NaN equals nothing, so missing cells are counted under a value that no parsed cell has.
_MISSING_KEY = -np.inf


class ParsedRows(NamedTuple):
    """Rows whose cells are numbers, days since 1970 or level indices.

    Attributes:
        cells: Shape `(n_rows, n_columns)`. NaN is missing, and infinity is unparseable.
        own_counts: How often each row is among the counted rows, shape `(n_rows,)`. Statistics
            leave those copies out, so that they are out-of-sample for a training row.
        is_new: Whether each row is not a training row, shape `(n_rows,)`.
    """

    cells: np.ndarray
    own_counts: np.ndarray
    is_new: np.ndarray

    @classmethod
    def from_training(cls, cells: np.ndarray) -> "ParsedRows":
        """Return rows that were each counted once."""
        return cls(cells, np.ones(len(cells)), np.zeros(len(cells), bool))

    @classmethod
    def from_new(cls, cells: np.ndarray) -> "ParsedRows":
        """Return rows that were not counted."""
        return cls(cells, np.zeros(len(cells)), np.ones(len(cells), bool))

    def select(self, rows: np.ndarray) -> "ParsedRows":
        """Return a copy of the rows at the indices or under the mask `rows`."""
        return ParsedRows(*(values[rows] for values in self))


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The distinct values of an array in ascending order, and their counts.

    >>> counts = ValueCounts.fit(np.array([5.0, np.nan, 5.0, 2.0]))
    >>> counts.count(np.array([5.0, np.nan, 3.0])).tolist()
    [2.0, 1.0, 0.0]
    """

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Count `values`, which must not be empty."""
        distinct, counts = np.unique(_convert_to_keys(values), return_counts=True)
        return cls(distinct, counts.astype(float))

    def find(self, values: np.ndarray) -> np.ndarray:
        """Return the index of each of `values`, or `UNSEEN`."""
        keys = _convert_to_keys(values)
        indices = np.minimum(np.searchsorted(self.values, keys), len(self.values) - 1)
        return np.where(self.values[indices] == keys, indices, UNSEEN)

    def count(self, values: np.ndarray, own_counts: np.ndarray | float = 0) -> np.ndarray:
        """Return how often each of `values` was counted, less `own_counts`."""
        return np.maximum(gather_or_zero(self.counts, self.find(values)) - own_counts, 0)


def gather_or_zero(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `values[indices]`, with 0 where an index is `UNSEEN`."""
    return np.where(indices == UNSEEN, 0, values[indices])


def hash_rows(cells: np.ndarray) -> np.ndarray:
    """Return a 52-bit hash of each row, as a float, shape `(n_rows,)`."""
    # Adding zero turns -0.0 into 0.0.
    bits = np.ascontiguousarray(_convert_to_keys(cells) + 0.0).view(np.uint64)
    bits = bits + np.arange(cells.shape[1], dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's finalizer
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(multiplier)
    return (bits.sum(axis=1) >> np.uint64(12)).astype(float)


def sample_pairs(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of random pairs of different rows with equal `groups`."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(groups))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    starts = rng.permutation(np.flatnonzero(groups[order[1:]] == groups[order[:-1]]))[:_MAX_PAIRS]
    return order[starts], order[starts + 1]


def _convert_to_keys(values: np.ndarray) -> np.ndarray:
    return np.fmax(values, _MISSING_KEY)
