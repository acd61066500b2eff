"""The expected value of a cell, chosen among the predictions of variables and checks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from oneclass_jax.relations.baselines import Baseline
from oneclass_jax.relations.counting import ParsedRows
from oneclass_jax.relations.dependencies import Dependency
from oneclass_jax.relations.formulas import Formula
from oneclass_jax.relations.model import Relations
from oneclass_jax.relations.ranges import DateRange
from oneclass_jax.relations.variables import Amount, FormulaResidual, Levels

# The priority of each source. A check with decisive evidence has that evidence as its priority.
_PRIORITIES: dict[type, float] = {
    DateRange: -7,
    Levels: -5,
    Amount: -5,
    Baseline: -4,
    Dependency: -3,
    FormulaResidual: -1,
}
_ORIGIN_PRIORITY = -6
_OPERAND_PRIORITY = -2
_CONFIRMING_PRIORITY = -10
_DECISIVE_EVIDENCE = 3.0
# In units of a formula's tolerance.
_MAX_VALID_RESIDUAL = 3.0
_NEWTON_STEPS = 5


class Expectation(NamedTuple):
    """The expected cells of one column.

    Attributes:
        cells: Shape `(n_rows,)`.
        given: For each row, the other columns from which its cell was computed. It is None if the
            cell is a network's prediction alone.
    """

    cells: np.ndarray
    given: list[tuple[int, ...] | None]


class _Candidate(NamedTuple):
    cells: np.ndarray
    priority: np.ndarray | float
    given: tuple[int, ...] | None


def predict_column(
    relations: Relations,
    column: int,
    expected: np.ndarray,
    rows: ParsedRows,
    is_suspect: bool = False,
) -> Expectation:
    """Return the expected cells of one column of `rows`.

    Args:
        relations: The fitted relations.
        column: The index of the column.
        expected: The features that the networks predict, shape `(n_rows, n_features)`.
        rows: The observed rows.
        is_suspect: Whether to skip the relations that confirm the observed cell, as they
            cannot be why it is a reason.
    """
    domain = relations.domains[column]
    snap: Callable[[np.ndarray], np.ndarray] = np.asarray if domain is None else domain.snap
    candidates = [
        *(
            candidate._replace(cells=snap(candidate.cells))
            for candidate in _iter_variable_candidates(
                relations, column, expected, rows, is_suspect
            )
        ),
        *_iter_check_candidates(relations, column, rows),
    ]
    cells = np.array([candidate.cells for candidate in candidates])
    priorities = np.array([np.broadcast_to(x.priority, len(expected)) for x in candidates], float)
    if is_suspect:
        has_source = np.array([bool(candidate.given) for candidate in candidates])[:, None]
        priorities[has_source & (cells == rows.cells[:, column])] = _CONFIRMING_PRIORITY
    best = np.where(np.isfinite(cells), priorities, -np.inf).argmax(axis=0)
    return Expectation(cells[best, np.arange(len(best))], [candidates[i].given for i in best])


def _iter_variable_candidates(
    relations: Relations, column: int, expected: np.ndarray, rows: ParsedRows, is_suspect: bool
) -> Iterator[_Candidate]:
    for variable, spec in zip(relations.variables, relations.specs, strict=True):
        features = expected[:, spec.start : spec.start + spec.width]
        priority: np.ndarray | float = _PRIORITIES.get(type(variable), -np.inf)
        if isinstance(variable, FormulaResidual) and is_suspect:
            holds = np.abs(variable.compute_residuals(rows)) < _MAX_VALID_RESIDUAL
            priority = np.where(holds, _CONFIRMING_PRIORITY, priority)
            if column in variable.given:
                others = tuple(x for x in (variable.column, *variable.given) if x != column)
                operands = _solve_for_operand(variable.formula, column, rows.cells)
                yield _Candidate(np.where(holds, np.nan, operands), _OPERAND_PRIORITY, others)
        if variable.column == column:
            yield _Candidate(variable.decode(features, rows), priority, variable.given or None)
        elif isinstance(variable, Amount) and variable.origin == column:
            origins = rows.cells[:, variable.column] - variable.scale.decode(features[:, 0])
            yield _Candidate(origins, _ORIGIN_PRIORITY, (variable.column,))


def _iter_check_candidates(
    relations: Relations, column: int, rows: ParsedRows
) -> Iterator[_Candidate]:
    for check in relations.checks:
        if check.column == column:
            evidence = check.compute_evidence(rows)
            # The end of a range is a worse guess than any other source has.
            is_decisive = (evidence > _DECISIVE_EVIDENCE) & (not isinstance(check, DateRange))
            priority = np.where(is_decisive, evidence, _PRIORITIES.get(type(check), -np.inf))
            yield _Candidate(check.predict(rows), priority, check.given)


@np.errstate(all="ignore")
def _solve_for_operand(formula: Formula, column: int, cells: np.ndarray) -> np.ndarray:
    """Return the value of `column` that satisfies `formula` in each row, or NaN."""
    cells = cells.copy()
    values = cells[:, column]
    values[~np.isfinite(values) | (values == 0)] = 1
    for _ in range(_NEWTON_STEPS):
        predictions, steps = formula.predict(cells), 1e-6 * np.abs(values) + 1e-12
        values += steps
        slopes = (formula.predict(cells) - predictions) / steps
        values += (cells[:, formula.target] - predictions) / slopes - steps
    is_solved = np.abs(formula.compute_residuals(cells)) < _MAX_VALID_RESIDUAL
    return np.where(is_solved, values, np.nan)
