"""Closed-form checks of single cells: rare values, misspellings and implausible dates.

A check returns *evidence*: the log of a cell's probability if it is an error, over its probability
if it is valid. The masked-column networks produce evidence on the same scale.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from oneclass_jax.relations.counting import UNSEEN, ParsedRows, ValueCounts

NO_EVIDENCE = -np.inf

Trait = Literal["level", "missing", "unparseable", "negative", "fractional", "hour", "weekday"]

# The log-probability that an error in a column produces a rare value of each trait.
_LOG_PRIORS: dict[Trait, float] = {
    "level": -0.5,
    "missing": 0.0,
    "unparseable": 2.0,
    "negative": 2.0,
    "fractional": 0.5,
    "hour": -2.0,
    "weekday": -2.0,
}
_MIN_CHANCE_TYPO_FRACTION = 0.05
_MAX_VIOLATION_FRACTION = 0.01
_MIN_CHANCE_VIOLATION_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class Check(ABC):
    """A test of the cells of the column at index `column`."""

    column: int

    @property
    def given(self) -> tuple[int, ...]:
        """The other columns that the check reads."""
        return ()

    @abstractmethod
    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """Return the evidence that each row's cell is an error, shape `(n_rows,)`."""

    def predict(self, rows: ParsedRows) -> np.ndarray:
        """Return each row's expected cell, or NaN where the check has none."""
        return np.full(len(rows.cells), np.nan)


@dataclass(frozen=True, eq=False)
class Rarity(Check):
    """The rarity of a `trait` of a cell, such as its level or its sign.

    It is graded by the fraction of training rows whose trait is at least as rare. As in the
    Good-Turing estimate, an unseen value is therefore normal where unique values are common.

    >>> cells = np.repeat([0.0, 1.0, 2.0], [500, 498, 2])[:, None]
    >>> rows = ParsedRows.from_new(np.array([[0.0], [2.0], [UNSEEN]]))
    >>> Rarity.fit(cells, 0, "level").compute_evidence(rows).round().tolist()
    [-4.0, 5.0, 7.0]
    """

    trait: Trait
    counts: ValueCounts

    @classmethod
    def fit(cls, cells: np.ndarray, column: int, trait: Trait) -> Self:
        """Count the `trait` in one `column` of `cells`."""
        return cls(column, trait, ValueCounts.fit(_compute_trait(cells[:, column], trait)))

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """See `Check.compute_evidence`."""
        traits = _compute_trait(rows.cells[:, self.column], self.trait)
        is_binary = self.trait not in ("level", "hour", "weekday")
        if is_binary and not traits.any():
            return np.full(len(traits), NO_EVIDENCE)
        counts = self.counts.count(traits, rows.own_counts)
        ascending, totals = self._cumulative_counts
        # The row counts once toward its own value, however many of its copies are left out.
        n_extra = np.maximum(rows.own_counts - 1, 0)
        n_as_rare = totals[np.searchsorted(ascending, counts + n_extra + 1, side="right")] - n_extra
        evidence = _LOG_PRIORS[self.trait] - np.log((n_as_rare + 0.5) / totals[-1])
        if self.trait == "level":
            # Errors scatter, so a value that repeats is less likely to be one.
            return evidence - 0.5 * np.log1p(counts)
        return np.where(traits, evidence, NO_EVIDENCE) if is_binary else evidence

    def predict(self, rows: ParsedRows) -> np.ndarray:
        """Return a date at the most frequent hour or weekday. Other traits predict nothing."""
        if self.trait not in ("hour", "weekday"):
            return super().predict(rows)
        days = rows.cells[:, self.column]
        mode = self.counts.values[
            np.where(np.isfinite(self.counts.values), self.counts.counts, 0).argmax()
        ]
        shift = mode - _compute_trait(days, self.trait)
        return days + (shift / 24 if self.trait == "hour" else (shift + 3) % 7 - 3)

    @cached_property
    def _cumulative_counts(self) -> tuple[np.ndarray, np.ndarray]:
        ascending = np.sort(self.counts.counts)
        return ascending, np.cumulative_sum(ascending, include_initial=True)


@dataclass(frozen=True, eq=False)
class Misspelling(Check):
    """A rare level that is one edit from a frequent one.

    Attributes:
        corrections: For each known level, the index of that frequent level, or `UNSEEN`.
        fraction: The fraction of training rows that look misspelled.
    """

    corrections: np.ndarray
    fraction: float

    @classmethod
    def fit(cls, cells: np.ndarray, column: int, corrections: np.ndarray) -> Self:
        """Fit to one `column` of level indices."""
        count = np.count_nonzero(corrections[cells[:, column].astype(int)] != UNSEEN)
        n_unique = np.sum(ValueCounts.fit(cells[:, column]).counts == 1)
        return cls(
            column, corrections, (count + _MIN_CHANCE_TYPO_FRACTION * n_unique + 0.5) / len(cells)
        )

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """See `Check.compute_evidence`."""
        return np.where(np.isnan(self.predict(rows)), NO_EVIDENCE, 1.5 - np.log(self.fraction))

    def predict(self, rows: ParsedRows) -> np.ndarray:
        """Return the frequent level. An unseen cell holds it as `UNSEEN - 1 - index`."""
        levels = rows.cells[:, self.column].astype(int)
        corrections = np.where(levels < 0, UNSEEN - 1 - levels, self.corrections[levels.clip(0)])
        return np.where(corrections == UNSEEN, np.nan, corrections)


@dataclass(frozen=True, eq=False)
class Inequality(Check):
    """A cell that is never less than the cell of another column, such as an end and its start.

    Attributes:
        lower: The other column.
        evidence: The evidence of a violation.
    """

    lower: int
    evidence: float

    @property
    def given(self) -> tuple[int, ...]:
        """See `Check.given`."""
        return (self.lower,)

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """See `Check.compute_evidence`."""
        lower = rows.cells[:, self.lower]
        is_violated = (rows.cells[:, self.column] < lower) & np.isfinite(lower)
        return np.where(is_violated, self.evidence, NO_EVIDENCE)


def find_inequalities(cells: np.ndarray, columns: list[int]) -> list[Inequality]:
    """Return the orders among `columns` that nearly always hold, but would not by chance."""
    values = np.where(np.isfinite(cells[:, columns]), cells[:, columns], np.nan)
    shuffled = np.random.default_rng(0).permutation(values)
    inequalities = []
    for column, upper in zip(columns, values.T[:, :, None], strict=True):
        n_rows = np.maximum(np.isfinite(upper + values).sum(axis=0), 1)
        observed = ((upper < values).sum(axis=0) + 0.5) / n_rows
        chance = (upper < shuffled).sum(axis=0) / n_rows
        holds = (observed < _MAX_VIOLATION_FRACTION) & (chance > _MIN_CHANCE_VIOLATION_FRACTION)
        inequalities += [
            Inequality(column, columns[index], float(np.log(chance[index] / observed[index]) + 3))
            for index in np.flatnonzero(holds)
            if columns[index] != column
        ]
    return inequalities


def _compute_trait(cells: np.ndarray, trait: Trait) -> np.ndarray:
    finite = np.where(np.isfinite(cells), cells, 0)
    match trait:
        case "level":
            return cells
        case "missing":
            return np.isnan(cells).astype(float)
        case "unparseable":
            return np.isinf(cells).astype(float)
        case "negative":
            return (finite < 0).astype(float)
        case "fractional":
            return (finite % 1 != 0).astype(float)
        case "hour":
            return np.where(np.isfinite(cells), np.floor(finite % 1 * 24 + 1e-6), np.nan)
        case "weekday":
            return np.where(np.isfinite(cells), np.floor(finite) % 7, np.nan)
