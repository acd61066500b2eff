"""Robust sparse regression of one column on products of the others.

A monomial is a row of integer exponents, one per column. NaN marks a cell that is left out.
"""

from typing import NamedTuple

import numpy as np

MIN_ROWS = 30
_MAX_TERMS = 40
_MAX_PRODUCTS = 8
_MAX_DEGREE = 5
_MIN_T_STATISTIC = 4.0
# The fraction of the remaining variance that a further term must explain.
_MIN_GAIN = 0.035
# Residuals below this fraction of the target's standard deviation are floating-point error.
_MIN_SCALE = 1e-9


class LinearFit(NamedTuple):
    """A robust fit with an intercept. The last three fields cover the `complete` rows only.

    Attributes:
        basis: An orthonormal basis of the design matrix times `row_weights`.
        influences: The clipped residuals, made orthogonal to `basis`.
    """

    coefficients: np.ndarray
    standard_errors: np.ndarray
    complete: np.ndarray
    row_weights: np.ndarray
    basis: np.ndarray
    influences: np.ndarray


def evaluate_monomials(values: np.ndarray, monomials: np.ndarray) -> np.ndarray:
    """Return an array of shape (n_rows, n_monomials)."""
    products = np.ones((len(monomials), len(values)))
    for index, column in zip(*np.nonzero(monomials), strict=True):
        products[index] *= values[:, column] ** int(monomials[index, column])
    return products.T


def compute_quantiles(values: np.ndarray, level: float) -> np.ndarray:
    """Return each column's quantile without NaN, much faster than `np.nanquantile`."""
    indices = (level * (np.sum(~np.isnan(values), axis=0) - 1)).round().astype(int)
    return np.sort(values, axis=0)[indices, np.arange(values.shape[1])]


def mask_outliers(values: np.ndarray) -> np.ndarray:
    """Replace infinite and extreme cells by NaN, but not the nonzero cells of a sparse column."""
    values = np.where(np.isfinite(values), values, np.nan)
    median = compute_quantiles(values, 0.5)
    distances = np.abs(values - median)
    limits = 5 * compute_quantiles(np.where(distances > 0, distances, np.nan), 0.75)
    return np.where(distances > limits, np.nan, values)


def impute_medians(values: np.ndarray) -> np.ndarray:
    """Replace NaN by the column's median, or by zero if it has none."""
    return np.where(np.isnan(values), np.nan_to_num(compute_quantiles(values, 0.5)), values)


def fit_linear(features: np.ndarray, response: np.ndarray) -> LinearFit | None:
    """Fit by iteratively reweighted least squares. Return None if too few rows are complete."""
    data = np.column_stack([features, response])
    complete = np.isfinite(data).all(axis=1)
    data = data[complete]
    if len(data) < MIN_ROWS + 2 * features.shape[1] or not np.ptp(data, axis=0).all():
        return None
    deviations = data.std(axis=0)
    data = (data - data.mean(axis=0)) / deviations
    # Bounding each row's leverage keeps wrong operands from attracting the fit.
    row_weights = (1 + np.mean(data**2, axis=1)) ** -0.5
    design = np.column_stack([data[:, :-1], np.ones(len(data))]) * row_weights[:, None]
    response = data[:, -1] * row_weights
    weights, ridge = np.ones(len(data)), 1e-10 * np.eye(design.shape[1])
    # Convex L1 weights give the starting point for redescending ones.
    for power in (0.5, 0.5, 0.5, 1, 1, 1, 2, 2, 2) if features.size else (0.5, 0.5):
        weighted = design.T * weights
        inverse = np.linalg.inv(weighted @ design + ridge)
        solution = inverse @ (weighted @ response)
        residuals = response - design @ solution
        scale = max(3 * np.sort(np.abs(residuals))[len(data) // 2], _MIN_SCALE)
        weights = (1 + (residuals * ((1 if power >= 1 else 5) / scale)) ** 2) ** -power
    units = deviations[-1] / deviations[:-1]
    errors = scale / 2 * np.sqrt(np.abs(np.diag(inverse)[:-1]))
    basis, influences = np.linalg.qr(design)[0], np.clip(residuals / scale, -1, 1)
    influences -= basis @ (basis.T @ influences)
    return LinearFit(
        solution[:-1] * units, errors * units, complete, row_weights, basis, influences
    )


def _score_candidates(fit: LinearFit, parent: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the z-score of each `parent * factor` as an additional feature of `fit`."""
    basis, influences = fit.basis, fit.influences
    parent, factors = parent[fit.complete] * fit.row_weights, factors[fit.complete]
    norms = parent**2 @ factors**2
    unexplained = norms - np.sum(((basis.T * parent) @ factors) ** 2, axis=0)
    variance = np.mean(influences**2)
    scores = np.abs((influences * parent) @ factors) / np.sqrt(unexplained * variance + 1e-300)
    return np.where(unexplained > 1e-13 * norms, scores, 0)


def select_monomials(
    values: np.ndarray, response: np.ndarray, product: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the monomials that explain `response` and their coefficients, by stepwise selection.

    Without `product`, the columns are logarithms of possible factors and the only candidates. With
    it, so are that monomial and each selected one multiplied or divided by another column.
    """
    column_count = values.shape[1]
    identity = np.eye(column_count, dtype=int)
    steps, factors = identity, impute_medians(values)
    initial, initial_factors = steps, factors
    if product is not None:
        initial = np.vstack([identity, product])
        extra = np.column_stack([1 / values, evaluate_monomials(values, product[None])])
        extra = impute_medians(mask_outliers(extra))
        initial_factors = np.column_stack([factors, extra[:, -1]])
        steps, factors = np.vstack([identity, -identity]), np.hstack([factors, extra[:, :-1]])
    # About the expected maximum of that many null z-scores.
    threshold = np.sqrt(2 * np.log(column_count + 1)) - 0.3
    monomials = identity[:0]
    fit = fit_linear(values[:, :0], response)
    while fit and len(monomials) < (_MAX_DEGREE if product is None else _MAX_TERMS):
        candidates = [initial]
        scores = [_score_candidates(fit, np.ones(len(values)), initial_factors)]
        degrees = np.abs(monomials).sum(axis=1)
        if product is not None and np.sum(degrees > 1) < _MAX_PRODUCTS:
            for parent in monomials[degrees < _MAX_DEGREE][:_MAX_PRODUCTS]:
                score = _score_candidates(
                    fit, evaluate_monomials(values, parent[None])[:, 0], factors
                )
                # Near ties go to the simpler term: a column, then a product, then a quotient.
                score *= np.where(steps.sum(axis=1) > 0, 0.95, 0.75)
                scores.append(np.where(steps @ parent == 0, score - 1.2, 0))
                candidates.append(parent + steps)
        score = np.concatenate(scores)
        extended = np.vstack([monomials, np.vstack(candidates)[score.argmax()]])
        if score.max() < threshold or (monomials == extended[-1]).all(axis=1).any():
            break
        # Merely correlated columns keep adding a little, and would use up the time.
        if len(monomials) >= 2 and score.max() ** 2 < _MIN_GAIN * len(fit.basis):
            break
        if not (extended_fit := fit_linear(evaluate_monomials(values, extended), response)):
            break
        monomials, fit = extended, extended_fit
    while fit and len(monomials):
        statistics = np.abs(fit.coefficients) / fit.standard_errors
        if statistics.min() >= _MIN_T_STATISTIC:
            return monomials, fit.coefficients
        monomials = np.delete(monomials, statistics.argmin(), axis=0)
        fit = fit_linear(evaluate_monomials(values, monomials), response)
    return identity[:0], np.zeros(0)


def select_addends(values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the sign, or 0, with which adding each column significantly reduces `residuals`.

    This finds sparse columns, whose few nonzero rows a robust fit takes for outliers.
    """
    addends = np.nan_to_num(np.hstack([values, -values]))[np.isfinite(residuals)]
    residuals = residuals[np.isfinite(residuals), None]
    signs = np.zeros(addends.shape[1], dtype=int)
    while len(residuals) >= MIN_ROWS:
        trials = np.hstack([residuals, residuals + addends])
        distances = np.abs(trials - compute_quantiles(trials, 0.5))
        scale = 3 * np.quantile(distances[:, 0], 0.7) + _MIN_SCALE * distances[:, 0].mean()
        losses = np.minimum(distances / scale, 1)
        gains = losses[:, :1] - losses[:, 1:]
        totals = gains.sum(axis=0)
        # Two rows suffice if they are explained entirely and the column changes little else.
        thresholds = np.minimum(
            2.5 * np.linalg.norm(gains, axis=0), np.maximum(1.5, 0.7 * np.abs(gains).sum(axis=0))
        )
        scores = np.where((totals > thresholds) & (signs == 0), totals, 0)
        if not scores.any():
            break
        signs[scores.argmax()], residuals = 1, trials[:, 1 + scores.argmax(), None]
    return np.subtract(*np.split(signs, 2))


def score_predictability(values: np.ndarray) -> np.ndarray:
    """Return a lower estimate of each column's R² on the others, to screen targets."""
    row_count, column_count = values.shape
    centered = np.nan_to_num(values - compute_quantiles(values, 0.5))
    distances = np.where(centered != 0, np.abs(centered), np.nan)
    clipped = np.clip(np.nan_to_num(centered / compute_quantiles(distances, 0.85)), -1, 1)
    clipped -= clipped.mean(axis=0)
    clipped /= np.linalg.norm(clipped, axis=0) + 1e-300
    correlations = clipped.T @ clipped
    np.fill_diagonal(correlations, 0)
    pairwise = np.max(correlations**2, axis=0)
    if row_count < 2 * column_count:
        return pairwise
    precisions = np.diag(np.linalg.inv(correlations + 1.001 * np.eye(column_count)))
    return np.maximum(pairwise, 1 - row_count / (row_count - column_count) / precisions)
