"""The variables and checks of a whole table, and the features that they produce."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oneclass_jax.relations.checks import Check
from oneclass_jax.relations.counting import (
    UNSEEN,
    ParsedRows,
    ValueCounts,
    gather_or_zero,
    hash_rows,
)
from oneclass_jax.relations.scales import Domain
from oneclass_jax.relations.variables import Variable
from oneclass_jax.scoring.variables import EVIDENCE_UNIT, VariableSpec


@dataclass(frozen=True, eq=False)
class Relations:
    """What is known about a table's columns, alone and together.

    The features are those of each variable, followed by the checks' evidence on each column.

    Attributes:
        n_columns: The number of columns.
        variables: In order of column.
        checks: A column's strongest dependency comes first.
        max_new_evidence: Each check's bound for rows that were not in training.
        domains: The values that each column can hold; None for a category.
        row_hashes: The hashes of the training rows, and how often the groups count each.
    """

    n_columns: int
    variables: Sequence[Variable]
    checks: Sequence[Check]
    max_new_evidence: np.ndarray
    domains: Sequence[Domain | None]
    row_hashes: ValueCounts

    @cached_property
    def specs(self) -> tuple[VariableSpec, ...]:
        """The description of the variables that a network needs."""
        widths = [len(variable.suffixes) for variable in self.variables]
        return tuple(
            VariableSpec(
                x.column, int(stop) - width, width, x.class_counts, x.is_input, x.is_target
            )
            for x, width, stop in zip(self.variables, widths, np.cumsum(widths), strict=True)
        )

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """The index of each feature's column."""
        columns = [variable.column for variable in self.variables for _ in variable.suffixes]
        return np.array([*columns, *range(self.n_columns)])

    def identify_rows(self, cells: np.ndarray, max_own_count: int = 1) -> ParsedRows:
        """Return `cells` with up to `max_own_count` counted copies of each row to leave out."""
        indices = self.row_hashes.find(hash_rows(cells))
        counts = np.minimum(gather_or_zero(self.row_hashes.counts, indices), max_own_count)
        return ParsedRows(cells, counts, indices == UNSEEN)

    def encode(self, rows: ParsedRows) -> np.ndarray:
        """Return the features of `rows`, shape `(n_rows, n_features)`."""
        evidence = np.zeros((self.n_columns, len(rows.cells)))
        for check, bound in zip(self.checks, self.max_new_evidence, strict=True):
            values = np.minimum(check.compute_evidence(rows), np.where(rows.is_new, bound, np.inf))
            np.logaddexp(evidence[check.column], values, out=evidence[check.column])
        features = [variable.encode(rows) for variable in self.variables]
        return np.concatenate([*features, evidence.T / EVIDENCE_UNIT], axis=1)
