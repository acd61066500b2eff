"""Closed-form terms that measure each cell against its column's distribution.

A distance over all columns hides one wrong cell among many right ones, and treats a step into a
column's tail like a step within its bulk.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from oneclass_jax.execution.padding import pad_to_shape
from oneclass_jax.scoring.terms import apportion_norm

_MAX_FIT_ROWS = 4096
_TAIL_INTERVALS = 8
# A value must exceed a knot by this much, so that rounding does not move ties past it.
_KNOT_MARGIN = 1e-3
_MIN_INTERVAL_LENGTH = 1e-2

# The regressions cost the cube of the width to fit, and its square for each row.
_MAX_REGRESSION_WIDTH = 256
_REGRESSION_PENALTY = 0.01
_MAX_LEVERAGE = 0.95
# The ratio of the 99.5th to the 90th percentile of absolute residuals, above which a column counts
# as heavy-tailed and its threshold grows. A normal distribution has 1.7.
_LIGHT_TAIL_RATIO = 1.5


class CellStatistics(NamedTuple):
    """Each column's tails, and its ridge regression on the other columns.

    Attributes:
        knots: Quantiles of each column and of its negation, shape `(2, n_knots, width)`, from the
            median to the maximum.
        depth_steps: The decrease in log tail probability from each knot to the next.
        mean: Shape `(width,)`.
        residual_matrix: Maps a centered row to its regression residuals, each divided by the
            column's threshold. Shape `(width, width)`, or None for a table too wide to regress.
    """

    knots: np.ndarray
    depth_steps: np.ndarray
    mean: np.ndarray
    residual_matrix: np.ndarray | None

    @classmethod
    def fit(cls, rows: np.ndarray, width: int) -> "CellStatistics":
        """Fit on evenly spaced scaled `rows`, for queries zero-padded to `width` columns."""
        sample = rows[:: math.ceil(len(rows) / _MAX_FIT_ROWS)]
        mean = sample.mean(axis=0, dtype=np.float64)
        knots, depth_steps = map(np.stack, zip(_fit_tail(sample), _fit_tail(-sample), strict=True))
        matrix = None
        if width <= _MAX_REGRESSION_WIDTH:
            matrix = _fit_residual_matrix(sample - mean).astype(rows.dtype)
            matrix = pad_to_shape(matrix, (width, width))
        return cls(
            pad_to_shape(knots, (*knots.shape[:2], width)),
            pad_to_shape(depth_steps.astype(rows.dtype), (*depth_steps.shape[:2], width)),
            pad_to_shape(mean.astype(rows.dtype), (width,)),
            matrix,
        )

    def compute_tail_depth(self, rows: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
        """Return the norm of the cells' negative log tail probabilities, split by column."""
        knots = jnp.asarray(self.knots)[:, :, None]
        excess = jnp.stack([rows, -rows])[:, None] - (knots[:, :-1] + _KNOT_MARGIN)
        lengths = jnp.diff(knots, axis=1) + _MIN_INTERVAL_LENGTH
        slopes = self.depth_steps[:, :, None] / lengths
        return apportion_norm((slopes * jnp.clip(excess, 0, lengths)).sum(axis=(0, 1)) ** 2)

    def compute_cell_excess(
        self, rows: Float[Array, "rows width"], weights: Float[Array, "rows width"] | float = 1.0
    ) -> Float[Array, "rows width"]:
        """Return the log of each row's largest residual ratio above 1, split over the columns.

        A column's share is its squared ratio times `weights`. The ratio alone would often blame a
        column that is regressed on the wrong cell.
        """
        if self.residual_matrix is None:
            return jnp.zeros_like(rows)
        ratios = jnp.abs((rows - self.mean[None]) @ self.residual_matrix)
        largest = ratios.max(axis=1, keepdims=True)
        shares = (ratios / jnp.maximum(largest, 1)) ** 2 * (weights + 1e-6)
        shares /= jnp.maximum(shares.sum(axis=1, keepdims=True), 1e-30)
        return shares * jnp.log(jnp.maximum(largest, 1))


def _fit_tail(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and the depth steps of each column's upper tail."""
    n_rows = len(rows)
    ranks = np.geomspace(max(n_rows / 2, 1), 1, _TAIL_INTERVALS + 1).round().astype(int)
    knots = np.sort(rows, axis=0)[n_rows - ranks]
    # Counts include ties, so that a repeated value has about one depth in all samples of a table.
    counts = np.stack([(rows >= knot).sum(axis=0) for knot in knots])
    # The maximum is repeated, for larger values to be as rare as one row even if it is tied.
    knots, counts = np.vstack([knots, knots[-1]]), np.vstack([counts, np.ones_like(counts[0])])
    return knots, -np.diff(np.log(np.minimum(counts, ranks[0])), axis=0)


def _fit_residual_matrix(centered: np.ndarray) -> np.ndarray:
    """Return `CellStatistics.residual_matrix`, with thresholds from leave-one-out residuals."""
    n_rows = len(centered)
    covariance = centered.T @ centered / n_rows
    # Relative to large variances, so that the matrix of unscaled rows is invertible too.
    penalties = _REGRESSION_PENALTY * np.maximum(np.diag(covariance), 1)
    # Row j of the precision matrix is proportional to the regression of column j on the others.
    precision = np.linalg.inv(covariance + np.diag(penalties))
    residuals = centered @ precision
    leverages = (np.einsum("rc,rc->r", residuals, centered) + 1) / n_rows
    residuals = np.abs(residuals) / (1 - np.minimum(leverages, _MAX_LEVERAGE))[:, None]
    min_residual = 0.1 * np.sqrt(np.diag(precision))
    bulk, tail = np.quantile(residuals, [0.9, 0.995], axis=0)
    thresholds = 1.1 * tail * np.maximum(tail / (bulk + min_residual) / _LIGHT_TAIL_RATIO, 1)
    thresholds = np.maximum(thresholds, 3 * np.sqrt((residuals**2).mean(axis=0)))
    return precision / (thresholds + min_residual)
