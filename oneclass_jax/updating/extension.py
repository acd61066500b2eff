"""The training set of an update: stored rows and new rows, under an encoder that knows both."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from oneclass_jax.scoring.fitted import FittedModel
from oneclass_jax.table import TableEncoder
from oneclass_jax.table.columns import MAX_INDICATORS, ActiveColumn, Category, Date
from oneclass_jax.table.levels import LevelCounts
from oneclass_jax.table.reading import MatchedTable
from oneclass_jax.table.relational import RelationalEncoder, read_cells
from oneclass_jax.updating.cells import Cells


class Selection(NamedTuple):
    """The indices of the stored rows and of the new rows that an updated model stores."""

    stored: np.ndarray
    new: np.ndarray


class TrainingSet(NamedTuple):
    """The selected stored rows, followed by the selected new rows.

    Attributes:
        encoder: The updated encoder.
        features: Shape `(n_rows, n_features)`.
        cells: The value of `StoredRows.cells` for these rows.
    """

    encoder: TableEncoder
    features: np.ndarray
    cells: np.ndarray | None = None


def build_training_set(
    encoder: TableEncoder, model: FittedModel, table: MatchedTable, selection: Selection
) -> TrainingSet:
    """Combine the stored rows of `model` with the new rows of `table`, which `encoder` has read."""
    if isinstance(encoder, RelationalEncoder) and model.stored.cells is not None:
        stored = encoder.read_table(encoder.build_frame(model.stored.cells), lenient=True)
        cells = Cells.read(stored, selection.stored).append_rows(Cells.read(table, selection.new))
        encoder = encoder.refit(frame := cells.build_frame(encoder))
        table = encoder.read_table(frame, lenient=True)
        return TrainingSet(encoder, encoder.encode_training_rows(table), read_cells(table))
    # Features do not identify rare levels or dates, so this encoder cannot be fitted again.
    extended = _extend_encoder(encoder, table)
    stored_features = recover_features(model, encoder.transform(table)[selection.new])
    features = [
        _convert_features(stored_features[selection.stored], encoder, extended),
        extended.transform(match_table(table, extended))[selection.new],
    ]
    return TrainingSet(extended, np.concatenate(features))


def match_table(table: MatchedTable, encoder: TableEncoder) -> MatchedTable:
    """Return `table` for another encoder of the same columns, in the formats already chosen."""
    return MatchedTable(table.table, encoder.layout_, encoder.by_name_, table.formats)


def recover_features(model: FittedModel, new_features: np.ndarray) -> np.ndarray:
    """Return the unscaled features of the stored rows.

    A value that also occurs in `new_features` is recovered exactly. Otherwise rounding would split
    the ties, such as a column's zeros, from which the next scaling is estimated.
    """
    stored, new_rows = model.stored.rows, model.scaling.encode(new_features)
    features = model.scaling.decode(stored.astype(np.float64))
    for index in range(stored.shape[1]):
        values, first_indices = np.unique(new_rows[:, index], return_index=True)
        matches = pd.Index(values).get_indexer(pd.Index(stored[:, index]))
        features[matches >= 0, index] = new_features[first_indices[matches[matches >= 0]], index]
    return features


def _extend_encoder(encoder: TableEncoder, table: MatchedTable) -> TableEncoder:
    """Return a copy that knows the levels and the missing values of `table` too."""
    layout, columns = encoder.layout_, dict(encoder.columns_)
    has_missing = np.zeros(len(layout.active), bool)
    has_missing[layout.number_indices] = np.isnan(table.read_numbers(slice(None))).any(axis=0)
    for index, (name, column) in enumerate(layout.active.items()):
        if isinstance(column, Category):
            columns[name] = _add_levels(
                column, table.get_series(index)[table.read_column(index) < 0]
            )
        elif has_missing[index] or (
            isinstance(column, Date) and np.isnan(table.read_column(index)).any()
        ):
            columns[name] = replace(column, has_missing=True)
    extended = copy.copy(encoder)
    extended.set_fitted_state(columns, encoder.formats_, encoder.by_name_, encoder.in_time_order_)
    return extended


def _convert_features(
    features: np.ndarray, source: TableEncoder, target: TableEncoder
) -> np.ndarray:
    """Convert `features` from the encoder `source` to its extension `target`."""
    pairs = zip(source.layout_.active_columns, target.layout_.active_columns, strict=True)
    return np.hstack(
        [
            _convert_column(features[:, source.layout_.get_feature_slice(index)], *pair)
            for index, pair in enumerate(pairs)
        ]
    )


def _add_levels(column: Category, unseen_cells: pd.Series) -> Category:
    if unseen_cells.empty or not (added := Category.fit(LevelCounts(unseen_cells))).levels:
        return column
    levels = column.levels + added.levels
    labels = (column.labels[: len(column.levels)] + added.labels)[
        : min(len(levels), MAX_INDICATORS)
    ]
    return replace(column, levels=levels, labels=labels + ["(other)"] * (len(levels) > len(labels)))


def _convert_column(features: np.ndarray, source: ActiveColumn, target: ActiveColumn) -> np.ndarray:
    if isinstance(source, Category) and isinstance(target, Category) and source is not target:
        codes = source.encode(np.arange(-1, len(source.labels)))
        nearest = (features @ codes.T - (codes**2).sum(axis=1) / 2).argmax(axis=1)
        return target.encode(nearest - 1)
    # A number may have gained a missing-value indicator.
    return np.pad(features, ((0, 0), (0, target.width - source.width)))
