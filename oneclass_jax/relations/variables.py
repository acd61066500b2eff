"""The variables that a column is encoded as: its own value, and values derived from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from oneclass_jax.relations.counting import ParsedRows, ValueCounts
from oneclass_jax.relations.formulas import Formula
from oneclass_jax.relations.scales import NumberScale
from oneclass_jax.scoring.variables import MAX_CLASSES

# Residuals are linear within this many tolerances, and logarithmic beyond.
_LINEAR_RESIDUAL = 4


@dataclass(frozen=True, eq=False)
class Variable(ABC):
    """Features of the column at index `column` that a network embeds and predicts as one token."""

    is_input: ClassVar[bool] = True
    """Whether other columns are predicted from it. A residual would reveal its operands."""

    column: int

    @property
    def suffixes(self) -> list[str]:
        """What distinguishes the names of the features."""
        return [""]

    @property
    def given(self) -> tuple[int, ...]:
        """The other columns that the variable is derived from."""
        return ()

    @property
    def class_counts(self) -> list[float]:
        """For a category, whose leading features are one-hot, the training rows in each class."""
        return []

    @property
    def is_target(self) -> bool:
        """Whether the networks predict it."""
        return True

    @abstractmethod
    def encode(self, rows: ParsedRows) -> np.ndarray:
        """Return the finite features, shape `(n_rows, len(suffixes))`."""

    def decode(self, features: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """Return the cell that would have `features` in each row, or NaN."""
        return np.full(len(features), np.nan)


@dataclass(frozen=True, eq=False)
class Amount(Variable):
    """A scaled number, or the days since the date in the column `origin`.

    If training had missing values, a second feature marks them.
    """

    scale: NumberScale
    has_missing: bool
    origin: int | None = None

    @classmethod
    def fit(cls, cells: np.ndarray, column: int, origin: int | None = None) -> Self:
        """Fit to one `column` of `cells`."""
        values = _subtract_origin(cells, column, origin)
        return cls(column, NumberScale.fit(values), not np.isfinite(values).all(), origin)

    @property
    def suffixes(self) -> list[str]:
        """See `Variable.suffixes`."""
        name = "" if self.origin is None else "_gap"
        return [name, f"{name}_missing"][: 1 + self.has_missing]

    @property
    def given(self) -> tuple[int, ...]:
        """See `Variable.given`."""
        return () if self.origin is None else (self.origin,)

    def compute_scaled(self, cells: np.ndarray) -> np.ndarray:
        """Return the scaled value in each row of `cells`, or NaN."""
        return self.scale.encode(_subtract_origin(cells, self.column, self.origin))

    def encode(self, rows: ParsedRows) -> np.ndarray:
        """See `Variable.encode`."""
        scaled = self.compute_scaled(rows.cells)
        is_missing = np.isnan(scaled)
        return np.column_stack(
            [np.where(is_missing, 0, scaled), is_missing][: 1 + self.has_missing]
        )

    def decode(self, features: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """See `Variable.decode`."""
        values = self.scale.decode(features[:, 0])
        return values if self.origin is None else values + rows.cells[:, self.origin]


@dataclass(frozen=True, eq=False)
class Levels(Variable):
    """A category: one class per frequent level, one for the rest, and the level's frequency.

    Levels are indexed in descending order of frequency.
    """

    counts: ValueCounts
    n_frequent: int

    @classmethod
    def fit(cls, cells: np.ndarray, column: int) -> Self:
        """Fit to one `column` of level indices."""
        counts = ValueCounts.fit(cells[:, column])
        return cls(column, counts, int(np.clip(np.sum(counts.counts > 2), 1, MAX_CLASSES - 1)))

    @property
    def suffixes(self) -> list[str]:
        """See `Variable.suffixes`."""
        return [*(f"_{index}" for index in range(self.n_frequent)), "_other", "_frequency"]

    @property
    def class_counts(self) -> list[float]:
        """See `Variable.class_counts`."""
        classes = np.minimum(self.counts.values, self.n_frequent).astype(int)
        return np.bincount(classes, self.counts.counts, self.n_frequent + 1).tolist()

    def encode(self, rows: ParsedRows) -> np.ndarray:
        """See `Variable.encode`."""
        levels = rows.cells[:, self.column]
        classes = np.where(levels < 0, self.n_frequent, np.minimum(levels, self.n_frequent))
        features = np.eye(self.n_frequent + 2)[classes.astype(int)]
        features[:, -1] = 1 / np.sqrt(1 + self.counts.count(levels, rows.own_counts))
        return features

    def decode(self, features: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """Return the most probable of the frequent levels."""
        return features[:, : self.n_frequent].argmax(axis=1).astype(float)


@dataclass(frozen=True, eq=False)
class Phase(Variable):
    """The cosine and sine of a date's phase in a cycle of `period` days. It is only an input."""

    period: float

    @property
    def suffixes(self) -> list[str]:
        """See `Variable.suffixes`."""
        return [f"_{function}_{self.period:.0f}d" for function in ("cos", "sin")]

    @property
    def is_target(self) -> bool:
        """See `Variable.is_target`."""
        return False

    def encode(self, rows: ParsedRows) -> np.ndarray:
        """See `Variable.encode`."""
        days = rows.cells[:, self.column]
        is_valid = np.isfinite(days)
        angles = 2 * np.pi * (np.where(is_valid, days, 0) % self.period) / self.period
        return np.column_stack([np.cos(angles), np.sin(angles)]) * is_valid[:, None]


@dataclass(frozen=True, eq=False)
class Residual(Variable):
    """A number's difference from a closed-form prediction, in units of that prediction's error."""

    is_input = False

    @abstractmethod
    def compute_residuals(self, rows: ParsedRows) -> np.ndarray:
        """Return the residuals, with NaN where they are undefined."""

    @abstractmethod
    def invert_residuals(self, residuals: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """Return the cells that would have `residuals`."""

    def encode(self, rows: ParsedRows) -> np.ndarray:
        """See `Variable.encode`."""
        residuals = np.clip(np.nan_to_num(self.compute_residuals(rows)), -1e4, 1e4)
        return _LINEAR_RESIDUAL * np.arcsinh(residuals / _LINEAR_RESIDUAL)[:, None]

    def decode(self, features: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """See `Variable.decode`."""
        compressed = np.clip(features[:, 0] / _LINEAR_RESIDUAL, -10, 10)
        return self.invert_residuals(_LINEAR_RESIDUAL * np.sinh(compressed), rows)


@dataclass(frozen=True, eq=False)
class FormulaResidual(Residual):
    """The residual of a sum or product of other columns."""

    formula: Formula

    @property
    def suffixes(self) -> list[str]:
        """See `Variable.suffixes`."""
        return ["_formula_residual"]

    @property
    def given(self) -> tuple[int, ...]:
        """See `Variable.given`."""
        return self.formula.operands

    def compute_residuals(self, rows: ParsedRows) -> np.ndarray:
        """See `Residual.compute_residuals`."""
        return self.formula.compute_residuals(rows.cells)

    def invert_residuals(self, residuals: np.ndarray, rows: ParsedRows) -> np.ndarray:
        """See `Residual.invert_residuals`."""
        tolerances = self.formula.compute_tolerances(rows.cells)
        # A small predicted residual is the network's noise around an exact formula.
        return self.formula.predict(rows.cells) + residuals * (np.abs(residuals) > 0.5) * tolerances


def _subtract_origin(cells: np.ndarray, column: int, origin: int | None) -> np.ndarray:
    if origin is None:
        return cells[:, column]
    with np.errstate(invalid="ignore"):
        # Rounding to under a millisecond makes equal gaps equal floats.
        return (cells[:, column] - cells[:, origin]).round(9)
