"""Rows with known faulty columns, and the top-1 accuracy of a column attribution on them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

_SHIFT_DEVIATIONS = 4
_AI4I_CAUSES = {
    "TWF": ["Tool wear [min]"],
    "HDF": ["Air temperature [K]", "Process temperature [K]", "Rotational speed [rpm]"],
    "PWF": ["Torque [Nm]", "Rotational speed [rpm]"],
    "OSF": ["Tool wear [min]", "Torque [Nm]"],
}

Attribution = Callable[[np.ndarray], np.ndarray]
"""Maps rows of shape `(n_rows, n_columns)` to column contributions of the same shape."""


class FaultyRows(NamedTuple):
    """Rows, and a boolean mask of the same shape that marks their faulty cells."""

    rows: np.ndarray
    is_faulty: np.ndarray

    def compute_hit_rate(self, attribution: Attribution) -> float:
        """Return the fraction of rows whose largest contribution is in a faulty column."""
        top_columns = np.asarray(attribution(self.rows)).argmax(axis=1)
        return float(self.is_faulty[np.arange(len(top_columns)), top_columns].mean())


def shift_cells(rows: np.ndarray, train: np.ndarray, rng: np.random.Generator) -> FaultyRows:
    """Shift one cell per row up or down by 4 standard deviations of its column in `train`."""
    is_faulty = _sample_cell_mask(len(rows), train, rng)
    signs = rng.choice([-1, 1], (len(rows), 1))
    return FaultyRows(rows + is_faulty * signs * _SHIFT_DEVIATIONS * train.std(axis=0), is_faulty)


def swap_cells(rows: np.ndarray, train: np.ndarray, rng: np.random.Generator) -> FaultyRows:
    """Replace one cell per row with another row's value, and drop the rows that do not change."""
    is_faulty = _sample_cell_mask(len(rows), train, rng)
    perturbed = np.where(is_faulty, rng.permutation(rows), rows)
    is_changed = (perturbed != rows).any(axis=1)
    return FaultyRows(perturbed[is_changed], is_faulty[is_changed])


def read_ai4i_failures(path: Path) -> tuple[np.ndarray, FaultyRows]:
    """Return AI4I 2020's sensor rows without a failure, and those with a recorded cause."""
    table = pd.read_csv(path, encoding="utf-8-sig")
    sensors = sorted({column for columns in _AI4I_CAUSES.values() for column in columns})
    cause_masks = np.array([np.isin(sensors, columns) for columns in _AI4I_CAUSES.values()])
    is_faulty = table[list(_AI4I_CAUSES)].to_numpy(bool) @ cause_masks
    rows, has_cause = table[sensors].to_numpy(float), is_faulty.any(axis=1)
    return rows[table["Machine failure"] == 0], FaultyRows(rows[has_cause], is_faulty[has_cause])


def build_z_score_attribution(train: np.ndarray) -> Attribution:
    """Return the baseline attribution: each cell's absolute z-score relative to `train`."""
    scale = np.where(_find_nonconstant_columns(train), train.std(axis=0), 1)
    return lambda rows: np.abs(rows - train.mean(axis=0)) / scale


def _sample_cell_mask(n_rows: int, train: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    columns = rng.choice(np.flatnonzero(_find_nonconstant_columns(train)), (n_rows, 1))
    return columns == np.arange(train.shape[1])


def _find_nonconstant_columns(train: np.ndarray) -> np.ndarray:
    return np.ptp(train, axis=0) > 0
