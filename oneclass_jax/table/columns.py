"""The encoding of each column type as features, and its inverse.

A number's value is left for `Scaling`. All other features are already on the scale of a
standardized number, because standardizing them would let a rare category dominate the distances.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from oneclass_jax.relations.counting import UNSEEN
from oneclass_jax.table.cells import NUMBER_TYPES, split_cells
from oneclass_jax.table.dates import are_times_of_day, convert_days_to_dates, parse_dates
from oneclass_jax.table.formats import ColumnFormat
from oneclass_jax.table.levels import (
    LevelCounts,
    canonicalize_level,
    convert_to_level,
    factorize_cells,
)
from oneclass_jax.table.typos import TypoIndex

MAX_CATEGORIES = 100_000
MAX_MAGNITUDE = 1e150
"""Numbers are clipped to this magnitude, so that sums of their squares fit float64."""

# The distance from the training data of a value that never occurred in it.
_NOVELTY_DISTANCE = 10.0
_MISSING_INDICATOR = 1.5
MAX_INDICATORS = 12
# If this fraction of the training rows has a unique category, an unseen one is normal.
_NORMAL_SINGLETON_FRACTION = 0.02
# A value this many interdecile ranges beyond the deciles does not count toward a column's range.
_MAX_RANGE_MULTIPLE = 10
_MAX_STATISTICS_ROWS = 4096
# In cycles. Daily readings at a varying hour have a time of day; monthly ones have no weekday.
_MAX_SAMPLING_INTERVAL = 2
# For each cycle, its period and the resolution of a decoded date, in days.
_CYCLES = {"year": (365.2425, 7), "week": (7, 1), "day": (1, 1 / 1440)}


@dataclass(frozen=True)
class Number:
    """A number column: its value, and a missing-value indicator if training had missing values.

    Attributes:
        median: Replaces a missing value if `has_missing`.
        out_of_range_value: Replaces an unparseable value, and a missing one if not `has_missing`.
        has_missing: Whether the training column had missing values.
    """

    column_type: ClassVar[str] = "number"

    median: float = 0.0
    out_of_range_value: float = _NOVELTY_DISTANCE
    has_missing: bool = False

    @classmethod
    def fit_columns(cls, values: np.ndarray) -> list[Self]:
        """Fit one instance to each column of parsed `values`, shape `(n_rows, n_columns)`."""
        has_missing = np.isnan(values).any(axis=0)
        # A sparse column can have no value in the sample, so missing values rule sampling out.
        if len(values) > _MAX_STATISTICS_ROWS and not has_missing.any():
            rng = np.random.default_rng(0)
            values = values[np.sort(rng.choice(len(values), _MAX_STATISTICS_ROWS, replace=False))]
        ordered = np.array(values.T, np.float64, order="C")
        counts = np.full(len(ordered), len(values))
        if not are_in_range(ordered):
            ordered[np.isinf(ordered)] = np.nan
            np.clip(ordered, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=ordered)
            counts = np.count_nonzero(~np.isnan(ordered), axis=1)
            ordered[counts == 0] = 0
        ordered.sort(axis=1)
        medians = (_select(ordered, (counts - 1) // 2) + _select(ordered, counts // 2)) / 2
        low, high = _find_robust_range(ordered)
        margins = np.where(high > low, 3 * (high - low), _NOVELTY_DISTANCE * np.abs(high))
        out_of_range = high + np.where(margins > 0, margins, _NOVELTY_DISTANCE)
        return list(map(cls, medians.tolist(), out_of_range.tolist(), has_missing.tolist()))

    @property
    def width(self) -> int:
        """The number of features."""
        return 1 + self.has_missing

    def read(self, series: pd.Series, column_format: ColumnFormat) -> np.ndarray:
        """Return the parsed values, which `NumberBlock` encodes."""
        return column_format.read_numbers(split_cells(series))

    def decode(self, features: np.ndarray, observed: np.ndarray | None) -> np.ndarray:
        """Return the values. They are NaN where marked as missing, unless `observed` is given."""
        if observed is not None:
            return features[:, 0]
        is_missing = features[:, 1:].sum(axis=1) > _MISSING_INDICATOR / 2
        return np.where(is_missing, np.nan, features[:, 0])


class NumberBlock(NamedTuple):
    """The fields of several `Number` columns as arrays, to encode all of them at once."""

    medians: np.ndarray
    out_of_range_values: np.ndarray
    has_missing: np.ndarray

    @classmethod
    def from_columns(cls, columns: Sequence[Number]) -> Self:
        """Stack the fields of `columns`."""
        return cls(
            np.array([column.median for column in columns], float),
            np.array([column.out_of_range_value for column in columns], float),
            np.array([column.has_missing for column in columns], bool),
        )

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Encode parsed `values`, shape `(n_rows, n_columns)`.

        Returns:
            The finite values, and the indicators of the columns that have `has_missing`.
        """
        is_missing = np.isnan(values[:, self.has_missing])
        if not are_in_range(values):
            clipped = np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE)
            is_imputed = np.isnan(values) & self.has_missing
            values = np.where(np.isfinite(values), clipped, self.out_of_range_values)
            values = np.where(is_imputed, self.medians, values)
        return values, _MISSING_INDICATOR * is_missing


@dataclass(frozen=True)
class Category:
    """A category column: an indicator for each frequent level and one for all other levels.

    Missing is a level. A level that occurs once in training is encoded as an unseen one, so that
    the calibration scores contain as many unseen levels as held-out rows do.

    Attributes:
        levels: The levels that occur more than once, in descending order of frequency.
        labels: The original cell that each indicator decodes to.
        novelty: The norm of an unseen level's encoding.
    """

    column_type: ClassVar[str] = "category"

    levels: list[str]
    labels: list[Any]
    novelty: float

    @classmethod
    def fit(cls, counts: LevelCounts) -> Self:
        """Fit to a column's level counts."""
        order = np.argsort(-counts.counts, kind="stable")[: np.count_nonzero(counts.counts > 1)]
        labels = counts.find_labels(order[:MAX_INDICATORS])
        if len(order) > len(labels) or not labels:
            labels.append("(other)")
        singleton_fraction = np.count_nonzero(counts.counts == 1) / counts.counts.sum()
        rarity = max(0, 1 - singleton_fraction / _NORMAL_SINGLETON_FRACTION)
        novelty = float(1 + rarity * (_NOVELTY_DISTANCE - 1))
        return cls(counts.levels[order].tolist(), labels, novelty)

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.labels) if len(self.labels) > 2 else 1

    def read(self, series: pd.Series, column_format: ColumnFormat) -> np.ndarray:
        """Return each cell's index into `levels`, or -1 if it is unseen."""
        indices, cells = factorize_cells(series)
        return np.array([self._find_level(cell, series.name) for cell in cells], np.intp)[indices]

    def encode(self, level_indices: np.ndarray) -> np.ndarray:
        """Return the features, shape `(n_rows, width)`."""
        return self._codes[np.minimum(level_indices, len(self.labels) - 1)]

    def decode(self, features: np.ndarray, observed: np.ndarray | None) -> np.ndarray:
        """Return the label whose encoding is nearest to each row of `features`."""
        codes = self._codes[:-1]
        nearest = (features @ codes.T - (codes**2).sum(axis=1) / 2).argmax(axis=1)
        return np.array(self.labels, object)[nearest]

    def _find_level(self, cell: Any, column_name: object) -> int:
        level = convert_to_level(cell, column_name)
        index = self._level_indices.get(level, -1)
        # 7 equals "007" and 1.5 equals "1.50", but two strings such as "2.1" and "2.10" differ.
        if index < 0 and (isinstance(cell, NUMBER_TYPES) or self._has_numeric_labels):
            with contextlib.suppress(ValueError):
                return self._value_indices.get(float(level), -1)
        return index

    @functools.cached_property
    def _level_indices(self) -> dict[str, int]:
        indexed = reversed(list(enumerate(self.levels)))
        return {canonicalize_level(level): index for index, level in indexed}

    @functools.cached_property
    def _value_indices(self) -> dict[float, int]:
        indices = {}
        for level, index in self._level_indices.items():
            with contextlib.suppress(ValueError):
                indices[value := float(level)] = index
                if not value.is_integer() and abs(value) < 2**24:  # a float32 level after upcasting
                    indices.setdefault(float(np.float32(value)), index)
        return indices

    @functools.cached_property
    def _has_numeric_labels(self) -> bool:
        return any(isinstance(label, NUMBER_TYPES) for label in self.labels)

    @functools.cached_property
    def _codes(self) -> np.ndarray:
        """Each label's encoding, then that of an unseen level.

        Labels are at distance 2, like the values of a balanced, standardized binary column.
        """
        count = len(self.labels)
        known = np.sqrt(2) * np.eye(count) if count > 2 else 2.0 * np.arange(count)[:, None]
        unseen = np.full((1, self.width), -self.novelty / np.sqrt(self.width))
        return np.concatenate([known, unseen])


@dataclass(frozen=True)
class CountedCategory(Category):
    """A category column of a `RelationalEncoder`, with every level, its label and its count."""

    counts: list[int]

    @classmethod
    def fit(cls, counts: LevelCounts) -> Self:
        """Fit to a column's level counts."""
        order = np.argsort(-counts.counts, kind="stable")
        levels, labels = counts.levels[order].tolist(), counts.find_labels(order)
        return cls(levels, labels, novelty=0.0, counts=counts.counts[order].tolist())

    def read_with_corrections(self, series: pd.Series) -> np.ndarray:
        """Return `read`, with `UNSEEN - 1 - index` for an unseen misspelling of a level."""
        indices, cells = factorize_cells(series)
        levels = np.array([self._find_level(cell, series.name) for cell in cells], np.intp)
        for index in np.flatnonzero(levels == UNSEEN):
            correction = self._typo_index.find_correction(convert_to_level(cells[index]), 1)
            levels[index] = UNSEEN - 1 - correction
        return levels[indices]

    def find_corrections(self) -> np.ndarray:
        """Return, for each level, the index of the level that it misspells, or `UNSEEN`."""
        return np.array(list(map(self._typo_index.find_correction, self.levels, self.counts)))

    @functools.cached_property
    def _typo_index(self) -> TypoIndex:
        return TypoIndex(self.levels, self.counts)


@dataclass(frozen=True)
class Date:
    """A date column: the phase in each cycle that training covers twice. The trend is dropped.

    Attributes:
        cycles: Any of "year", "week" and "day".
        has_missing: Whether the training column had missing values.
        notation: The `notation` of `parse_dates`.
    """

    column_type: ClassVar[str] = "date"

    cycles: list[str]
    has_missing: bool
    notation: str | None = None

    @classmethod
    def fit(cls, days: np.ndarray, notation: str | None) -> Self:
        """Fit to parsed `days`."""
        return cls(_find_cycles(days[np.isfinite(days)]), bool(np.isnan(days).any()), notation)

    @property
    def width(self) -> int:
        """The number of features."""
        return 2 * len(self.cycles)

    @property
    def periods(self) -> list[float]:
        """The length of each cycle in days."""
        return [_CYCLES[name][0] for name in self.cycles]

    def read(self, series: pd.Series, column_format: ColumnFormat) -> np.ndarray:
        """Return days since 1970."""
        return parse_dates(split_cells(series), column_format.day_first, self.notation)

    def encode(self, days: np.ndarray) -> np.ndarray:
        """Return the cosines, then the sines, of the phases: shape `(n_rows, width)`."""
        periods = np.array(self.periods)
        is_valid = np.isfinite(days)
        angles = 2 * np.pi * (np.where(is_valid, days, 0)[:, None] % periods) / periods
        features = np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
        if not is_valid.all():
            features[~is_valid] = _NOVELTY_DISTANCE / np.sqrt(self.width)
            features[np.isnan(days) & self.has_missing] = 0
        return features

    def decode(self, features: np.ndarray, observed: np.ndarray | None) -> np.ndarray:
        """Return the dates nearest to `observed` that have these phases, or NaN without it."""
        if observed is None:
            return np.full(len(features), np.nan)
        days = np.where(np.isfinite(observed), observed, np.nan)
        cosines, sines = np.split(features.T, 2)
        for name, phases in zip(self.cycles, np.arctan2(sines, cosines) / (2 * np.pi), strict=True):
            period, resolution = _CYCLES[name]
            shift = ((phases - days / period + 0.5) % 1 - 0.5) * period
            days = days + np.round(shift / resolution) * resolution
        return convert_days_to_dates(days)


@dataclass(frozen=True)
class IgnoredColumn:
    """A column without features. `reason` says why it is ignored."""

    column_type: ClassVar[str] = "ignore"
    width: ClassVar[int] = 0

    reason: str


ActiveColumn = Number | Category | Date
Column = ActiveColumn | IgnoredColumn
COLUMN_TYPES: dict[str, Any] = {
    column.column_type: column for column in (Number, Category, Date, IgnoredColumn)
}


def are_in_range(values: np.ndarray) -> bool:
    """Return whether no value is NaN or exceeds `MAX_MAGNITUDE`."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    return low >= -MAX_MAGNITUDE and high <= MAX_MAGNITUDE


def _select(ordered: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return ordered[np.arange(len(ordered)), indices]


def _find_robust_range(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum of each sorted row, without extreme values and NaN.

    The deciles are those of the distinct values, so that neither a frequent sentinel nor a
    majority of zeros determines them.
    """
    is_new = np.zeros(ordered.shape, bool)
    np.greater(ordered[:, 1:], ordered[:, :-1], out=is_new[:, 1:])
    ranks = is_new.cumsum(axis=1, dtype=np.int32)
    lower, upper = (
        _select(ordered, (ranks >= rank.astype(np.int32)[:, None]).argmax(axis=1))
        for rank in (np.ceil(0.1 * ranks[:, -1]), np.floor(0.9 * ranks[:, -1]))
    )
    # With one or two distinct values, none can be called extreme. With three, one gap is smaller.
    gaps = np.minimum(lower - ordered[:, 0], np.fmax.reduce(ordered, axis=1) - upper)
    margins = _MAX_RANGE_MULTIPLE * np.where(upper > lower, upper - lower, gaps)
    first = (ordered >= (lower - margins)[:, None]).argmax(axis=1)
    last = np.count_nonzero(ordered <= (upper + margins)[:, None], axis=1) - 1
    return _select(ordered, first), _select(ordered, last)


def _find_cycles(days: np.ndarray) -> list[str]:
    """Return the cycles that `days` cover twice and in which their phase varies."""
    if len(intervals := np.diff(np.unique(days))) == 0:
        return []
    if are_times_of_day(days):
        return ["day"]
    # Quantiles, so that a placeholder such as 1900-01-01 does not extend the span.
    first, last = np.quantile(days, [0.01, 0.99], method="nearest")
    return [
        name
        for name, (period, _) in _CYCLES.items()
        if last - first >= 2 * period
        and intervals.min() < _MAX_SAMPLING_INTERVAL * period
        and np.ptp(np.round(days % period, 6)) > 0
    ]
