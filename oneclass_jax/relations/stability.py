"""Allowances for relations that later rows routinely break.

Each month brings a new invoice period, and each service a new date of last service. Left-out rows
do not show that, because their contemporaries are still counted.
"""

from dataclasses import replace

import numpy as np

from oneclass_jax.relations.baselines import Baseline, has_enough_pairs
from oneclass_jax.relations.checks import Check, Rarity
from oneclass_jax.relations.counting import ParsedRows
from oneclass_jax.relations.dependencies import Dependency

_FAILURE_EVIDENCE = 4.0
_MIN_FAILURE_FRACTION = 0.02
_MIN_ROWS = 20
_DRIFT_QUANTILE = 0.9
_MIN_DRIFT_FACTOR = 1.5


def bound_new_evidence(check: Check, cells: np.ndarray, is_late: np.ndarray) -> float:
    """Return the most evidence that `check` may give a new row, or infinity.

    Args:
        check: A fitted check.
        cells: The training rows.
        is_late: The most recent of them, which test the check as fitted on the others.
    """
    early, late = cells[~is_late], cells[is_late]
    if min(len(early), len(late)) < _MIN_ROWS:
        return np.inf
    match check:
        case Dependency():
            earlier: Check = Dependency.fit(early, check.column, check.parent)
        case Rarity(trait="level"):
            earlier = Rarity.fit(early, check.column, check.trait)
        case _:
            return np.inf
    fraction = np.mean(earlier.compute_evidence(ParsedRows.from_new(late)) > _FAILURE_EVIDENCE)
    return float(-np.log(fraction)) if fraction > _MIN_FAILURE_FRACTION else np.inf


def allow_for_drift(baseline: Baseline, cells: np.ndarray, is_late: np.ndarray) -> Baseline:
    """Widen `baseline` for new rows if its groups' means move, as a machine's hour meter does.

    The other arguments are those of `bound_new_evidence`.
    """
    early, late = cells[~is_late], cells[is_late]
    if len(late) < _MIN_ROWS or not has_enough_pairs(early, baseline.amount, baseline.parent):
        return baseline
    earlier = Baseline.fit(early, baseline.amount, baseline.parent)
    spreads = []
    for rows in (ParsedRows.from_training(early), ParsedRows.from_new(late)):
        residuals = np.abs(earlier.compute_residuals(rows))
        if len(residuals := residuals[np.isfinite(residuals)]) < _MIN_ROWS:
            return baseline
        spreads.append(max(np.quantile(residuals, _DRIFT_QUANTILE), 1))
    factor = float(spreads[1] / spreads[0])
    return replace(baseline, drift_factor=factor) if factor > _MIN_DRIFT_FACTOR else baseline
