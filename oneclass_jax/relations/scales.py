"""The scale on which a number column is modeled, and the values that it can hold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oneclass_jax.scoring.scaling import Scaling

# Quantiles of the nonzero magnitudes, below which a logarithmic scale may turn linear.
_LOG_UNIT_QUANTILES = (0.02, 0.5)
# A logarithmic scale must give a Gaussian this much more log-likelihood per value.
_MIN_LOG_GAIN = 0.1
_MAX_DECIMALS = 6
_MAX_DISCRETE_VALUES = 24
_MIN_ROWS_PER_DISCRETE_VALUE = 10
_OUTLIER_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class NumberScale:
    """Soft scaling, after `arcsinh(x / log_unit)` if the column is heavy-tailed.

    Attributes:
        log_unit: 0 for a linear scale.
        scaling: The scaling of one column.

    >>> amounts = np.exp(np.linspace(0, 10, 101))
    >>> scale = NumberScale.fit(amounts)
    >>> scale.log_unit > 0, np.allclose(scale.decode(scale.encode(amounts)), amounts, rtol=1e-4)
    (True, True)
    """

    log_unit: float
    scaling: Scaling

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Fit to the finite `values`."""
        values = select_finite(values)
        log_unit = _choose_log_unit(values)
        return cls(log_unit, Scaling.fit(_apply_log(values, log_unit)[:, None], "soft"))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the scaled `values`, with NaN for those that are not finite."""
        scaled = self.scaling.encode(_apply_log(values, self.log_unit)[:, None])[:, 0]
        return np.where(np.isfinite(values), scaled.astype(float), np.nan)

    def decode(self, scaled: np.ndarray) -> np.ndarray:
        """Invert `encode`."""
        values = self.scaling.decode(scaled[:, None].astype(float))[:, 0]
        return self.log_unit * np.sinh(np.clip(values, -300, 300)) if self.log_unit else values


@dataclass(frozen=True, eq=False)
class Domain:
    """The values that a number column can hold.

    Attributes:
        minimum: 0 if the column is never negative, apart from errors; otherwise -inf.
        decimals: The number of decimal places, or None for more than six.
        values: The distinct values of a discrete column; otherwise empty.

    >>> Domain.fit(np.arange(100.0)).snap(np.array([-0.7, 41.6, 250.2])).tolist()
    [0.0, 42.0, 250.0]
    """

    minimum: float
    decimals: int | None
    values: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, is_date: bool = False) -> Self:
        """Fit to the finite `values`. Later dates are not limited to those of training."""
        values = select_finite(values)
        decimals = _count_decimals(values)
        if is_date:
            return cls(-np.inf, None if decimals else decimals, np.empty(0))
        minimum = 0.0 if np.mean(values < 0) <= _OUTLIER_FRACTION else -np.inf
        distinct, counts = np.unique(values, return_counts=True)
        repeated = distinct[counts > 1]
        max_count = min(_MAX_DISCRETE_VALUES, len(values) / _MIN_ROWS_PER_DISCRETE_VALUE)
        is_discrete = len(repeated) <= max_count and counts[
            counts == 1
        ].sum() <= _OUTLIER_FRACTION * len(values)
        return cls(minimum, decimals, repeated if is_discrete else np.empty(0))

    def snap(self, values: np.ndarray) -> np.ndarray:
        """Return the nearest value of the domain to each of `values`."""
        if len(self.values):
            nearest = self.values[np.abs(values[:, None] - self.values).argmin(axis=1)]
            return np.where(np.isnan(values), np.nan, nearest)
        values = np.maximum(values, self.minimum)
        return values if self.decimals is None else values.round(self.decimals) + 0.0


def select_finite(values: np.ndarray) -> np.ndarray:
    """Return the finite `values`, or one zero if there are none."""
    finite = values[np.isfinite(values)]
    return finite if len(finite) else np.zeros(1)


def _count_decimals(values: np.ndarray) -> int | None:
    for decimals in range(_MAX_DECIMALS + 1):
        # The tolerance is the rounding error of float32.
        if np.isclose(values.round(decimals), values, 1e-7, 0).mean() > 1 - _OUTLIER_FRACTION:
            return decimals
    return None


def _apply_log(values: np.ndarray, log_unit: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.arcsinh(values / log_unit) if log_unit else values


def _choose_log_unit(values: np.ndarray) -> float:
    """Return the unit under which `values` are most nearly Gaussian, or 0 for a linear scale."""
    values = np.clip(values, *np.quantile(values, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]))
    if len(np.unique(values)) <= 2:
        return 0.0
    magnitude = np.abs(values).max()
    values = values / magnitude
    costs = {0.0: np.log(values.std()) - _MIN_LOG_GAIN}
    for unit in np.quantile(np.abs(values[values != 0]), _LOG_UNIT_QUANTILES):
        log_jacobian = np.log(np.hypot(values, unit)).mean()
        costs[float(unit * magnitude)] = np.log(_apply_log(values, unit).std()) + log_jacobian
    return min(costs, key=costs.__getitem__)
