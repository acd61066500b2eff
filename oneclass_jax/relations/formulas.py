"""Arithmetic identities among number columns, such as `total = price * quantity + shipping`.

A formula is a constant plus a sum of terms, each a coefficient times integer powers of columns.
Factors such as `1 - discount` are expanded.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oneclass_jax.relations.regression import (
    MIN_ROWS,
    evaluate_monomials,
    fit_linear,
    mask_outliers,
    score_predictability,
    select_addends,
    select_monomials,
)

MAX_COLUMNS = 150
"""`find_formulas` returns nothing for a table with more nonconstant number columns."""

_SEARCH_ROWS = 500
_CALIBRATION_ROWS = 3000
_MAX_FORMULAS = 12
_MAX_FAILED_SEARCHES = 8
_MIN_PREDICTABILITY = 0.35
_MIN_DISTINCT_TARGETS = 12
_WRONG_CELL_FRACTION = 0.03


@dataclass(frozen=True)
class Formula:
    """`target = constant + sum(coefficient * product(operand ** exponent))`, within a tolerance.

    Attributes:
        operands: Column indices, in ascending order.
        exponents: One row per term, with one exponent per operand.
        coefficient_errors: The uncertainty of each term's coefficient.
        rounding_errors: The largest rounding error of each operand and, last, of the target.
        absolute_tolerance: The scale of unexplained differences that do not grow with the terms.
        relative_tolerance: The scale of those that do, as a fraction of the terms' magnitudes.
    """

    target: int
    operands: tuple[int, ...]
    exponents: tuple[tuple[int, ...], ...]
    coefficients: tuple[float, ...]
    coefficient_errors: tuple[float, ...]
    rounding_errors: tuple[float, ...]
    constant: float = 0.0
    absolute_tolerance: float = 0.0
    relative_tolerance: float = 0.0

    @np.errstate(all="ignore")
    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return the target's expected value, or NaN where it is undefined."""
        return _mask_infinite(self._evaluate_terms(values) @ self.coefficients + self.constant)

    @np.errstate(all="ignore")
    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return `(target - prediction) / tolerance`, or NaN where it is undefined."""
        differences = values[:, self.target] - self.predict(values)
        return _mask_infinite(differences / self.compute_tolerances(values))

    @np.errstate(all="ignore")
    def compute_tolerances(self, values: np.ndarray) -> np.ndarray:
        """Return each row's positive tolerance, which depends on the operands only."""
        terms = self._evaluate_terms(values)
        rounding = self.rounding_errors[-1] + np.abs(terms) @ self.coefficient_errors
        for index in np.flatnonzero(self.rounding_errors[:-1]).tolist():
            shifted = self._evaluate_terms(values, index)
            rounding += np.abs((shifted - terms) @ self.coefficients)
        relative = self.relative_tolerance * (np.abs(terms) @ np.abs(self.coefficients))
        return _mask_infinite(np.maximum(rounding, np.hypot(self.absolute_tolerance, relative)))

    def _evaluate_terms(self, values: np.ndarray, shifted_index: int | None = None) -> np.ndarray:
        """Return the monomials, with operand `shifted_index` moved by its rounding error."""
        operands = _mask_infinite(values[:, self.operands])
        if shifted_index is not None:
            operands[:, shifted_index] += self.rounding_errors[shifted_index]
        return evaluate_monomials(operands, np.array(self.exponents))


@np.errstate(all="ignore")
def find_formulas(values: np.ndarray) -> list[Formula]:
    """Return up to 12 independent formulas with distinct targets, ignoring nonfinite cells."""
    rows = np.random.default_rng(0).choice(len(values), min(len(values), _CALIBRATION_ROWS), False)
    values = _mask_infinite(values[rows])
    columns = np.flatnonzero(np.isfinite(values[:_SEARCH_ROWS]).sum(axis=0) > MIN_ROWS)
    columns = columns[[np.nanmin(values[:, c]) < np.nanmax(values[:, c]) for c in columns]]
    if not 2 <= len(columns) <= MAX_COLUMNS:
        return []
    sample = mask_outliers(values[:_SEARCH_ROWS, columns])
    logarithms = mask_outliers(np.log(np.abs(sample)))
    untried = np.array([len(np.unique(c[~np.isnan(c)])) >= _MIN_DISTINCT_TARGETS for c in sample.T])
    formulas: list[Formula] = []
    scores, failure_count = None, 0
    while failure_count < _MAX_FAILED_SEARCHES and len(formulas) < _MAX_FORMULAS:
        if scores is None:
            scores = np.maximum(score_predictability(sample), score_predictability(logarithms))
        candidates = np.flatnonzero(untried & (scores > _MIN_PREDICTABILITY))
        if not len(candidates):
            break
        # Results tend to follow their operands, so the last of the best candidates comes first.
        ranking = np.argsort(-scores[candidates])
        index = candidates[ranking[: _MAX_FAILED_SEARCHES - failure_count]].max()
        untried[index] = False
        identities = _propose_identities(sample, logarithms, int(index))
        found = [_build_formula(values, columns, *identity) for identity in identities]
        if formula := _choose_formula([item for item in found if item], formulas, values):
            formulas.append(formula)
            # Without the target, neither this identity nor a rearrangement is found again.
            keep = columns != formula.target
            columns, untried, scores = columns[keep], untried[keep], None
            sample, logarithms = sample[:, keep], logarithms[:, keep]
        else:
            failure_count += 1
    return sorted(formulas, key=lambda formula: formula.target)


def _mask_infinite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _propose_identities(
    sample: np.ndarray, logarithms: np.ndarray, index: int
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yield monomials, coefficients that make their sum constant, and whether those are all ±1."""
    rows, others = _select_informative_rows(sample[:, index]), np.arange(sample.shape[1]) != index
    sample, logarithms = sample[rows], logarithms[rows]
    factors, powers = select_monomials(logarithms[:, others], logarithms[:, index])
    product = np.clip(powers.round(), -3, 3).astype(int) @ factors
    monomials, coefficients = select_monomials(sample[:, others], sample[:, index], product)
    monomials = np.vstack([~others, np.insert(monomials, index, 0, axis=1)])
    coefficients = np.r_[-1, coefficients]
    is_unit = np.abs(np.abs(coefficients) - 1) < 0.3
    if is_unit.sum() > 1:
        terms, signs = monomials[is_unit], np.sign(coefficients[is_unit])
        addend_signs = select_addends(sample, evaluate_monomials(sample, terms) @ signs)
        is_added = (addend_signs != 0) & ~terms.any(axis=0)
        terms = np.vstack([terms, np.eye(len(others), dtype=int)[is_added]])
        if terms.any(axis=0).sum() > 2:
            yield terms, np.r_[signs, addend_signs[is_added]], True
    # Several powers of one column approximate a curve, which does not extrapolate.
    if len(monomials) > 1 and all(len(set(powers) - {0}) < 2 for powers in monomials.T):
        yield monomials, coefficients, False


def _choose_formula(
    candidates: list[Formula], accepted: list[Formula], values: np.ndarray
) -> Formula | None:
    """Return the first candidate, unless another is much more precise."""

    def measure_tolerance(formula: Formula) -> float:
        return float(np.nanmedian(formula.compute_tolerances(values)))

    best = None
    for candidate in candidates:
        tolerance = measure_tolerance(candidate)
        # An accepted identity without one of its small terms still holds approximately.
        is_duplicate = any(
            {candidate.target, *candidate.operands} <= set(formula.operands)
            and tolerance > 5 * measure_tolerance(formula)
            for formula in accepted
        )
        if not is_duplicate and (best is None or 2 * tolerance < measure_tolerance(best)):
            best = candidate
    return best


def _select_informative_rows(target: np.ndarray) -> np.ndarray:
    """Return a mask without a dominant value's rows: `0 = 0` is no evidence of a formula."""
    distinct, counts = np.unique(target, return_counts=True, equal_nan=False)
    finite = np.isfinite(target)
    return finite & ((target != distinct[counts.argmax()]) | (counts.max() < 0.2 * finite.sum()))


def _build_formula(
    values: np.ndarray,
    columns: np.ndarray,
    monomials: np.ndarray,
    coefficients: np.ndarray,
    is_fixed: bool,
) -> Formula | None:
    """Return an identity among `columns` as a calibrated formula, or None if it does not hold."""
    index, monomials, coefficients = _solve_for_result(
        values[:_SEARCH_ROWS, columns], monomials, coefficients
    )
    is_operand = monomials.any(axis=0)
    target, operands, monomials = int(columns[index]), columns[is_operand], monomials[:, is_operand]
    is_informative = _select_informative_rows(values[:, target])
    # Wrong targets seldom equal the dominant value, so they concentrate in the remaining rows.
    concentration = np.isfinite(values[:, target]).sum() / max(is_informative.sum(), 1)
    valid_fraction = (1 - _WRONG_CELL_FRACTION) ** (len(operands) + concentration)
    values, other_rows = values[is_informative], values[~is_informative]
    errors = 1e-12 * np.abs(coefficients)
    if not is_fixed:
        terms = evaluate_monomials(values[:, operands], monomials)
        data = mask_outliers(np.column_stack([terms, values[:, target]]))
        if not (fit := fit_linear(data[:, :-1], data[:, -1])):
            return None
        coefficients, errors = fit.coefficients, 3 * fit.standard_errors
    formula = Formula(
        target,
        tuple(operands.tolist()),
        tuple(map(tuple, monomials.tolist())),
        tuple(coefficients.tolist()),
        tuple(errors.tolist()),
        tuple(_measure_rounding_error(values[:, column]) for column in [*operands, target]),
    )
    if calibrated := _calibrate_formula(formula, values, valid_fraction, is_fixed):
        # It must hold in the dominant value's rows too, which did not take part in the fit.
        residuals = np.abs(calibrated.compute_residuals(other_rows))
        if np.sum(residuals > 4) <= _WRONG_CELL_FRACTION * len(operands) * 2 * len(other_rows) + 2:
            return calibrated
    return None


def _solve_for_result(
    values: np.ndarray, monomials: np.ndarray, coefficients: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """Rearrange an identity with the fewest divisions, factors and subtractions."""
    solutions = []
    for index, column in zip(*np.nonzero(monomials == 1), strict=True):
        if np.count_nonzero(monomials[:, column]) > 1:
            continue
        terms = np.delete(monomials - monomials[index], index, axis=0)
        terms[:, column] = 0
        weights = -np.delete(coefficients, index) / coefficients[index]
        is_sparse = _select_informative_rows(values[:, column]).mean() < 0.5
        cost = np.sum(terms < 0), np.abs(terms).sum(), is_sparse, np.sum(weights < 0), -column
        solutions.append((cost, (int(column), terms, weights)))
    return min(solutions, key=lambda solution: solution[0])[1]


def _measure_rounding_error(column: np.ndarray) -> float:
    """Return half of the largest power of ten, at most 1, that divides nearly all values."""
    column = np.abs(column[np.isfinite(column) & (column != 0)][:_SEARCH_ROWS])
    if not len(column):
        return 0.0
    magnitude = np.median(column)
    steps = 10.0 ** (min(np.floor(np.log10(magnitude)), 0) - np.arange(10))
    multiples = column[:, None] / steps
    divides = np.mean(np.abs(multiples - multiples.round()) < 0.01, axis=0) > 0.93
    return float(max(steps[divides].max(initial=0) / 2, 1e-12 * magnitude))


def _estimate_scale(differences: np.ndarray, valid_fraction: float) -> float:
    """Return the root mean square of the smallest `valid_fraction` and all others near them."""
    squares = np.sort(differences**2)
    means = np.cumsum(squares) / np.arange(1, len(squares) + 1)
    start = int(valid_fraction * len(squares))
    is_gap = np.r_[squares[start + 1 :] > 25 * means[start:-1], True]
    return float(np.sqrt(means[start + is_gap.argmax()]))


def _calibrate_formula(
    formula: Formula, values: np.ndarray, valid_fraction: float, is_fixed: bool
) -> Formula | None:
    """Estimate the constant and the tolerance. Return None if the tolerance is too wide."""
    values = values[np.isfinite(formula.predict(values))]
    target = values[:, formula.target]
    if len(target) < MIN_ROWS or len(np.unique(target)) < _MIN_DISTINCT_TARGETS:
        return None
    differences = target - formula.predict(values)
    constant = float(np.median(differences))
    if abs(constant) > 0.2 * np.median(np.abs(differences)):
        formula = replace(formula, constant=constant)
    differences = np.abs(differences - formula.constant)
    valid_fraction -= 0.02 + 3 * np.sqrt(valid_fraction * (1 - valid_fraction) / len(target))
    valid_fraction = max(valid_fraction, 0.5)

    def measure_coverage(candidate: Formula) -> float:
        return float(np.mean(differences <= 1.2 * candidate.compute_tolerances(values)))

    # A coarse operand, such as a quantity or a rate, is exact unless the differences disagree.
    for index, column in enumerate(formula.operands):
        errors = list(formula.rounding_errors)
        if errors[index] >= min(0.5, 0.002 * np.median(np.abs(values[:, column]))):
            errors[index] = 0.0
            exact = replace(formula, rounding_errors=tuple(errors))
            if measure_coverage(exact) > measure_coverage(formula) - 0.05:
                formula = exact
    is_exact = measure_coverage(formula) >= valid_fraction

    # The split between the absolute and the relative part is the one of maximum likelihood.
    magnitudes = np.abs(formula._evaluate_terms(values)) @ np.abs(formula.coefficients)
    typical = (
        magnitudes[magnitudes > 0].mean() if not np.median(magnitudes) else np.median(magnitudes)
    )
    splits = []
    for absolute, relative in [(1, 0), *((typical * ratio, 1) for ratio in (3, 1, 0.2, 0.02))]:
        shape = np.hypot(absolute, relative * magnitudes)
        scale = _estimate_scale(differences / shape, valid_fraction)
        cost = scale * np.exp(np.log(shape).mean()) * (1.05 if relative else 1)
        splits.append((cost, float(scale * absolute), scale * relative))
    best = min(splits)
    formula = replace(formula, absolute_tolerance=best[1], relative_tolerance=best[2])

    deviations = np.abs(target - np.median(target))
    spread = 1.5 * np.median(deviations)
    tolerance = np.median(formula.compute_tolerances(values))
    smallest = slice(int(0.6 * len(target)))
    trimmed_ratio = np.sort(differences)[smallest].sum() / np.sort(deviations)[smallest].sum()
    # Bounds on the noise, relative to the spread. A correlation of 0.98 leaves 0.2 of it.
    holds = tolerance < (0.1 if is_exact else 0.03) * spread or (
        is_fixed and trimmed_ratio < 0.12 and tolerance < 0.3 * spread
    )
    return formula if holds else None
