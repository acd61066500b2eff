"""Checks of numbers and dates that lie far beyond their column's range or their formula."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oneclass_jax.relations.checks import Check
from oneclass_jax.relations.counting import ParsedRows, ValueCounts
from oneclass_jax.relations.formulas import Formula
from oneclass_jax.relations.scales import select_finite
from oneclass_jax.relations.variables import Amount

# The evidence of a value at its tolerance, and the increase when its distance doubles.
_TOLERANCE_EVIDENCE = 7.0
_MAX_EVIDENCE = 25.0
_QUANTILES = (0.02, 0.1, 0.9, 0.98)
_NUMBER_TOLERANCE_RANGE = (2.0, 5.0)
# In a column that is nearly constant, a few errors would otherwise be the whole tail.
_TRIMMED_FRACTION = 0.002
_FORMULA_TOLERANCE = 8.0
# How much more evidence a broken formula can have than the rarity of that in training.
_FORMULA_LOG_PRIOR = 2.0
_YEAR_DAYS = 365.2425
# How much further the dates of new rows may lie before and after those of training.
_PAST_TOLERANCE_DAYS = 5 * _YEAR_DAYS
_FUTURE_TOLERANCE_DAYS = 15 * _YEAR_DAYS
# A date that repeats this often, such as 9999-12-31 for an open end, is valid wherever it lies.
_MIN_PLACEHOLDER_COUNT = 10
_MIN_PLACEHOLDER_FRACTION = 0.005


@dataclass(frozen=True, eq=False)
class NumberRange(Check):
    """The plausible range of a scaled `amount`.

    Attributes:
        low, high: The range of the training values without their extremes.
        low_tolerance, high_tolerance: How far beyond each end a value is still plausible.
    """

    amount: Amount
    low: float
    high: float
    low_tolerance: float
    high_tolerance: float

    @classmethod
    def fit(cls, cells: np.ndarray, amount: Amount) -> Self:
        """Fit to the rows of `cells` that have an amount."""
        values = np.sort(select_finite(amount.compute_scaled(cells)))
        n_trimmed = round(_TRIMMED_FRACTION * len(values))
        counts = ValueCounts.fit(values[n_trimmed : len(values) - n_trimmed])
        # Capping the counts keeps a majority of zeros from determining the range.
        weights = np.minimum(counts.counts, np.sort(counts.counts)[-2:][0])
        low, lower, upper, high = np.quantile(
            counts.values, _QUANTILES, weights=weights, method="inverted_cdf"
        )
        tolerances = np.clip([2.5 * (lower - low), 2.5 * (high - upper)], *_NUMBER_TOLERANCE_RANGE)
        mode = counts.values[counts.counts.argmax()] if counts.counts.max() > 1 else low
        return cls(amount.column, amount, min(low, mode), max(high, mode), *tolerances.tolist())

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """See `Check.compute_evidence`."""
        values = self.amount.compute_scaled(rows.cells)
        below, above = (
            (self.low - values) / self.low_tolerance,
            (values - self.high) / self.high_tolerance,
        )
        return _convert_to_evidence(np.maximum(below, above))


@dataclass(frozen=True, eq=False)
class DateRange(Check):
    """The plausible range of a date, which is wider for rows that are new.

    Attributes:
        first, last: The range of the training dates without their extremes, in days.
        tolerance: How far beyond that range a training date is still plausible.
        placeholders: Frequent dates outside that range.
    """

    first: float
    last: float
    tolerance: float
    placeholders: np.ndarray

    @classmethod
    def fit(cls, cells: np.ndarray, column: int) -> Self:
        """Fit to one `column` of `cells`."""
        days = select_finite(cells[:, column])
        first, early, late, last = np.quantile(days, _QUANTILES, method="nearest")
        # Wrong dates can exceed 2% of the rows.
        max_tail = 3 * (late - early) + _YEAR_DAYS
        first, last = max(first, early - max_tail), min(last, late + max_tail)
        tolerance = 4 * max(early - first, last - late) + 0.1 * (last - first) + 7
        outside, counts = np.unique(days[(days < first) | (days > last)], return_counts=True)
        min_count = max(_MIN_PLACEHOLDER_COUNT, _MIN_PLACEHOLDER_FRACTION * len(days))
        return cls(column, first, last, float(tolerance), outside[counts >= min_count])

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """See `Check.compute_evidence`."""
        days, is_new = rows.cells[:, self.column], rows.is_new
        past = (self.first - days) / (self.tolerance + is_new * _PAST_TOLERANCE_DAYS)
        future = (days - self.last) / (self.tolerance + is_new * _FUTURE_TOLERANCE_DAYS)
        is_placeholder = (days[:, None] == self.placeholders).any(axis=1)
        return _convert_to_evidence(np.where(is_placeholder, 0, np.maximum(past, future)))

    def predict(self, rows: ParsedRows) -> np.ndarray:
        """Return the nearest date in the range for an implausible one, and otherwise the date."""
        days = np.nan_to_num(rows.cells[:, self.column], nan=self.last, posinf=self.last)
        return np.where(self.compute_evidence(rows) > 0, days.clip(self.first, self.last), days)


@dataclass(frozen=True, eq=False)
class FormulaRange(Check):
    """A broken `formula`. A network would learn to expect the errors in its own training rows.

    Attributes:
        max_evidence: It is lower the more training rows break the formula.
    """

    formula: Formula
    max_evidence: float

    @classmethod
    def fit(cls, cells: np.ndarray, formula: Formula) -> Self:
        """Fit to the training `cells`."""
        n_broken = np.sum(np.abs(formula.compute_residuals(cells)) > _FORMULA_TOLERANCE)
        max_evidence = _FORMULA_LOG_PRIOR + np.log(len(cells) / (n_broken + 0.5))
        return cls(formula.target, formula, float(max_evidence))

    def compute_evidence(self, rows: ParsedRows) -> np.ndarray:
        """See `Check.compute_evidence`."""
        distances = np.abs(self.formula.compute_residuals(rows.cells)) / _FORMULA_TOLERANCE
        return np.minimum(_convert_to_evidence(distances), self.max_evidence)


def _convert_to_evidence(distances: np.ndarray) -> np.ndarray:
    """Return the evidence of `distances` beyond a range, in tolerances."""
    distances = np.where(np.isfinite(distances), distances, 0)
    evidence = _TOLERANCE_EVIDENCE * np.log2(np.maximum(2 * distances, 1e-3))
    return np.minimum(evidence, _MAX_EVIDENCE)
