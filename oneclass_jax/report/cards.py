"""The report's details on one row: its reasons, its plots and its nearest training rows."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from oneclass_jax.estimator import Detector
from oneclass_jax.reasons import Reason, format_cell, format_decoded_cell, impute_column, reasons
from oneclass_jax.report.plots import plot_attention, plot_reasons, render_data_url
from oneclass_jax.scoring.search import MISSING
from oneclass_jax.table.columns import Category, Column, Date, Number
from oneclass_jax.table.relational import read_cells

_NEIGHBOR_COUNT = 3
_MAX_COLUMNS = 40
_PLOT_SIZE = 4.7, 2


def build_card(detector: Detector, row: pd.DataFrame) -> dict[str, Any]:
    """Return the template's values for a table of one `row`. The reasons' columns come first."""
    [row_reasons], columns = reasons(detector, row), detector.encoder_.active_columns_
    reason_names = [reason.column for reason in row_reasons]
    given_names = [name for reason in row_reasons for name, _ in reason.given]
    names = list(dict.fromkeys([*reason_names, *given_names, *columns]))[:_MAX_COLUMNS]
    observed = detector.encoder_.select_active_cells(row)
    stored, indices = detector.model_.stored, _find_neighbors(detector, row, row_reasons)
    neighbors, is_exact = detector.get_stored_table(indices), stored.cells is not None
    render = partial(render_data_url, size_inches=_PLOT_SIZE, margins_inches=(1.9, 0.05))
    return {
        "reasons": row_reasons,
        "contributions": render(partial(plot_reasons, detector, row)),
        "attention": render(partial(plot_attention, detector, row)),
        "names": names,
        "observed": [format_cell(observed[name].iloc[0]) for name in names],
        "neighbors": {
            training_index + 1: [
                _format_stored_cell(neighbors[name].iloc[rank], None if is_exact else columns[name])
                for name in names
            ]
            for rank, training_index in enumerate(stored.training_indices[indices])
        },
    }


def find_similar_rows(
    stored_cells: np.ndarray, cells: np.ndarray, is_category: list[bool], weights: np.ndarray
) -> np.ndarray:
    """Return the indices of the stored rows whose agreement with `cells` is least likely by chance.

    A mixed table's features are mostly residuals, so rows with similar features need not look
    alike. Here a column adds its weight times the log of the number of stored rows that are at
    least as near, so that a shared order number counts for more than a shared country.

    Args:
        stored_cells: Parsed cells, shape `(n_stored, n_columns)`.
        cells: Those of one row. One exact copy of it, which may be the row itself, is skipped.
        is_category: For each column, whether its values are either equal or different.
        weights: The weight of each column.

    >>> stored = np.array([[0, 5.0], [0, 5.1], [1, 9.0], [0, 7.0], [1, 5.0]])
    >>> find_similar_rows(stored, stored[4], [True, False], np.ones(2)).tolist()
    [0, 2, 1]
    """
    is_equal = (stored_cells == cells) | (np.isnan(stored_cells) & np.isnan(cells))
    totals = np.zeros(len(stored_cells))
    for index, column in enumerate(stored_cells.T):
        with np.errstate(invalid="ignore"):
            distances = np.inf if is_category[index] else np.abs(column - cells[index])
        distances = np.where(
            is_equal[:, index], 0, np.where(np.isnan(distances), np.inf, distances)
        )
        totals += weights[index] * np.log(np.searchsorted(np.sort(distances), distances, "right"))
    order = np.argsort(totals, kind="stable")
    return order[~np.isin(order, np.flatnonzero(is_equal.all(axis=1))[:1])][:_NEIGHBOR_COUNT]


def _find_neighbors(detector: Detector, row: pd.DataFrame, row_reasons: list[Reason]) -> np.ndarray:
    """Return indices of stored rows that resemble `row` in all but its main reason."""
    encoder, stored_cells = detector.encoder_, detector.model_.stored.cells
    if stored_cells is not None:
        weights = np.ones(len(encoder.active_columns_))
        for reason in row_reasons[:1]:
            names = encoder.layout_.active_names
            weights[[names.index(name) for name, _ in reason.given]] = len(weights)
            weights[names.index(reason.column)] = 0
        # For any later date, the last training rows would be nearest.
        weights[[isinstance(x, Date) for x in encoder.active_columns_.values()]] = 0
        [cells] = read_cells(encoder.read_table(row, lenient=True))
        is_category = [isinstance(x, Category) for x in encoder.active_columns_.values()]
        return find_similar_rows(stored_cells, cells, is_category, weights)
    if not detector.model_.model.retrieves:
        return np.arange(0)
    imputed = features = encoder.transform(row)
    if row_reasons:
        column_index = list(detector.column_types_).index(row_reasons[0].column)
        imputed = impute_column(detector, row, np.array([column_index]))
    indices = detector.assess_features(imputed, "neighbors", features)[0, :_NEIGHBOR_COUNT]
    return indices[indices != MISSING]


def _format_stored_cell(cell: Any, column: Column | None) -> str:
    """Format a cell. With `column`, it was decoded from float32 features, which hold no dates."""
    if isinstance(column, Date):
        return ""
    # The rounding error is relative to the distance from the median.
    if isinstance(column, Number) and math.isfinite(cell):
        scale = max(abs(cell - column.median), (column.out_of_range_value - column.median) / 100)
        cell = round(float(cell), 4 - math.floor(math.log10(scale or 1))) + 0.0
    return format_decoded_cell(cell)
