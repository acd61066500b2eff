"""Dependencies between two columns, such as a city and its state, learned by counting pairs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from oneclass_jax.relations.checks import Check
from oneclass_jax.relations.counting import (
    UNSEEN,
    ParsedRows,
    ValueCounts,
    gather_or_zero,
    sample_pairs,
)

_MAX_PARENTS = 4
_MIN_PAIRS = 20
# Of the agreement within groups beyond chance, as in Cohen's kappa.
_MIN_AGREEMENT = 0.1
# A dependency is kept if this fraction of randomly replaced cells would have this much evidence.
_MIN_POWER, _POWER_EVIDENCE = 0.05, 3.0
_MAX_FITTING_ROWS = 4096
_ESCAPE_GRID = list(itertools.product(np.geomspace(0.005, 20, 9), (0, 0.1, 0.3, 1)))
# A group's most frequent value is expected if it has this fraction of the group's other rows.
_MIN_MODE_FRACTION = 0.5


class _GroupCounts(NamedTuple):
    """For each row, statistics of the other rows with its parent value."""

    size: np.ndarray
    matches: np.ndarray
    n_distinct: np.ndarray
    marginal: np.ndarray

    def compute_evidence(self, escape: float, escape_per_value: float) -> np.ndarray:
        weight = escape + escape_per_value * np.maximum(self.n_distinct - 1, 0)
        return np.log((self.size + weight) / (self.matches / self.marginal + weight))


@dataclass(frozen=True, eq=False)
class Dependency(Check):
    """Predicts a cell from the values that occur with the same value of `parent`.

    As in Witten-Bell smoothing, a group of rows gives a weight to values that it has not had.

    Attributes:
        parent: The column that defines the groups.
        parents, children: The values of the two columns.
        pairs: Their combinations, as `parent index * len(children.values) + child index`.
        escape: The weight of new values in a group that has had one value.
        escape_per_value: Its increase with each further value.
    """

    parent: int
    parents: ValueCounts
    children: ValueCounts
    pairs: ValueCounts
    escape: float = 1.0
    escape_per_value: float = 0.0

    @classmethod
    def fit(cls, cells: np.ndarray, column: int, parent: int) -> Self:
        """Count the pairs, and choose the weights with the best leave-one-out likelihood."""
        parents, children = ValueCounts.fit(cells[:, parent]), ValueCounts.fit(cells[:, column])
        keys = parents.find(cells[:, parent]) * len(children.values) + children.find(
            cells[:, column]
        )
        dependency = cls(column, parent, parents, children, ValueCounts.fit(keys.astype(float)))
        counts = dependency._count_groups(ParsedRows.from_training(_subsample(cells)))
        best = min(_ESCAPE_GRID, key=lambda weights: counts.compute_evidence(*weights).mean())
        return replace(dependency, escape=float(best[0]), escape_per_value=float(best[1]))

    @property
    def given(self) -> tuple[int, ...]:
        """See `Check.given`."""
        return (self.parent,)

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """Return the log of each cell's marginal probability over its probability in its group."""
        return self._count_groups(rows).compute_evidence(self.escape, self.escape_per_value)

    def predict(self, rows: ParsedRows) -> np.ndarray:
        """Return the value of the majority of the group's other rows, or NaN."""
        groups = self.parents.find(rows.cells[:, self.parent])
        own_child = self.children.find(rows.cells[:, self.column])
        # Leaving out a row can only change the order of the two most frequent values.
        children, counts = (values[groups] for values in self._top_two)
        counts = counts - (children == own_child[:, None]) * rows.own_counts[:, None]
        best = np.arange(len(groups)), counts.argmax(axis=1)
        size = self.parents.count(rows.cells[:, self.parent], rows.own_counts)
        is_majority = (size > 0) & (counts[best] > _MIN_MODE_FRACTION * size)
        return np.where(is_majority, self.children.values[children[best]], np.nan)

    def _count_groups(self, rows: ParsedRows) -> _GroupCounts:
        groups = self.parents.find(rows.cells[:, self.parent])
        children = self.children.find(rows.cells[:, self.column])
        keys = np.where(children == UNSEEN, UNSEEN, groups * len(self.children.values) + children)
        size, child_counts, matches = (
            np.maximum(gather_or_zero(table.counts, indices) - rows.own_counts, 0)
            for table, indices in (
                (self.parents, groups),
                (self.children, children),
                (self.pairs, self.pairs.find(keys.astype(float))),
            )
        )
        is_only_copy = (rows.own_counts > 0) & (matches == 0)
        n_distinct = gather_or_zero(self._distinct_counts, groups) - is_only_copy
        marginal = np.maximum(child_counts, 0.5) / self.children.counts.sum()
        return _GroupCounts(size, matches, n_distinct, marginal)

    @cached_property
    def _distinct_counts(self) -> np.ndarray:
        return np.bincount(self.pairs.values.astype(int) // len(self.children.values))

    @cached_property
    def _top_two(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's two most frequent values: indices and counts of shape `(n_groups, 2)`."""
        groups, children = np.divmod(self.pairs.values.astype(int), len(self.children.values))
        sizes = self._distinct_counts[:, None]
        ranks = sizes.cumsum(axis=0) - sizes + np.minimum(np.arange(2), sizes - 1)
        top = np.lexsort((-self.pairs.counts, groups))[ranks]
        return children[top], self.pairs.counts[top]


def find_dependencies(cells: np.ndarray, parents: Sequence[int]) -> list[Dependency]:
    """Return each column's strongest dependencies on the columns at `parents`, strongest first.

    >>> cities = np.arange(200.0) % 20
    >>> [(x.parent, x.column) for x in find_dependencies(np.c_[cities, cities % 3], [0])]
    [(0, 1)]
    """
    keys = np.nan_to_num(cells, nan=-np.inf)
    chance = _compute_agreement(keys, np.zeros(len(cells)))
    agreement = np.zeros((cells.shape[1], cells.shape[1]))
    for parent in parents:
        excess = _compute_agreement(keys, keys[:, parent]) - chance
        agreement[:, parent] = excess / np.maximum(1 - chance, _MIN_PAIRS / len(cells))
    np.fill_diagonal(agreement, 0)
    candidates = (
        Dependency.fit(cells, column, parent)
        for column, values in enumerate(agreement)
        for parent in np.argsort(-values)[: 2 * _MAX_PARENTS].tolist()
        if values[parent] > _MIN_AGREEMENT
    )
    dependencies = []
    for _, group in itertools.groupby(candidates, lambda dependency: dependency.column):
        powers = {dependency: _compute_power(dependency, cells) for dependency in group}
        ranked = sorted(powers, key=powers.__getitem__, reverse=True)[:_MAX_PARENTS]
        dependencies += [dependency for dependency in ranked if powers[dependency] > _MIN_POWER]
    return dependencies


def _compute_agreement(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each column, how often two rows of one group have the same value."""
    first, second = sample_pairs(groups)
    return (keys[first] == keys[second]).sum(axis=0) / max(len(first), _MIN_PAIRS)


def _compute_power(dependency: Dependency, cells: np.ndarray) -> float:
    """Return how often a cell that is replaced by a random row's would have strong evidence."""
    corrupted = _subsample(cells).copy()
    replacements = np.random.default_rng(0).choice(cells[:, dependency.column], len(corrupted))
    corrupted[:, dependency.column] = replacements
    # Leaving nothing out would count the row's own parent, and so overrate unique parents.
    counts = dependency._count_groups(ParsedRows.from_new(corrupted))
    counts = counts._replace(size=counts.size - 1)
    evidence = counts.compute_evidence(dependency.escape, dependency.escape_per_value)
    return float(np.mean(evidence > _POWER_EVIDENCE))


def _subsample(cells: np.ndarray) -> np.ndarray:
    return cells[:: -(-len(cells) // _MAX_FITTING_ROWS)]
