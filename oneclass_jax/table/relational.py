"""The encoder of mixed tables for the default recipes, which keeps each column as one unit."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from oneclass_jax.relations.counting import ParsedRows
from oneclass_jax.relations.discovery import ColumnKinds, discover_relations
from oneclass_jax.relations.expectation import predict_column
from oneclass_jax.relations.formulas import Formula, find_formulas
from oneclass_jax.relations.model import Relations
from oneclass_jax.relations.scales import select_finite
from oneclass_jax.scoring.stored import sample_indices
from oneclass_jax.table.columns import MAX_MAGNITUDE, CountedCategory, Date, Number
from oneclass_jax.table.dates import convert_days_to_dates
from oneclass_jax.table.encoder import TableEncoder
from oneclass_jax.table.formats import SpellingOptions
from oneclass_jax.table.levels import LevelCounts
from oneclass_jax.table.reading import MatchedTable, validate_table

MAX_RELATIONAL_COLUMNS = 128
"""Relations are sought among all pairs of columns, and attention is quadratic in their number."""

_MAX_COUNTED_ROWS = 65_536
_BLOCK_ROWS = 16_384
# The last of this many periods tests whether relations hold over time.
_PERIOD_COUNT = 4


class _Sample(NamedTuple):
    """The parsed training rows that relations are fitted on. See `discover_relations`."""

    cells: np.ndarray
    formulas: list[Formula]
    is_late: np.ndarray

    @classmethod
    def read(cls, encoder: TableEncoder, table: Any) -> "_Sample":
        rows = sample_indices(len(table), _MAX_COUNTED_ROWS, seed=0)
        cells, layout = read_cells(encoder.read_table(table), rows), encoder.layout_
        numbers = cells.copy()
        numbers[:, layout.other_indices] = np.nan
        dates = [i for i, column in enumerate(layout.active_columns) if isinstance(column, Date)]
        is_late = np.zeros(len(rows), bool)
        if encoder.in_time_order_:
            order = encoder.get_time_order(len(table))
            is_late = order.assign_folds(_PERIOD_COUNT)[rows] == _PERIOD_COUNT - 1
        elif dates:  # The latest date column is an event's, and not a date of birth.
            days = max(cells.T[dates], key=lambda days: np.median(select_finite(days)))
            is_late = days > np.quantile(select_finite(days), 1 - 1 / _PERIOD_COUNT)
        return cls(cells, find_formulas(numbers), is_late)


class RelationalEncoder(TableEncoder):
    """Encodes each column as the variables and the evidence of `Relations`.

    The features are already scaled. Those of a training row leave that row out of every count.

    Attributes:
        relations_: The fitted variables and checks. Their column indices are active indices.
    """

    relations_: Relations

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the columns of `X` and discover their relations. Raises as `TableEncoder.fit`."""
        table = validate_table(X, min_rows=2)
        self._fit_columns(table, is_relational=True)
        return self._fit_relations(_Sample.read(self, table))

    def refit(self, frame: pd.DataFrame) -> Self:
        """Return a copy that is fitted on `frame`, with the same column types and text formats."""
        table, columns = self.read_table(frame, lenient=True), dict(self.columns_)
        for index, (name, column) in enumerate(self.active_columns_.items()):
            if isinstance(column, CountedCategory):
                columns[name] = column.fit(LevelCounts(table.get_series(index)))
            elif isinstance(column, Date):
                columns[name] = column.fit(table.read_column(index), column.notation)
            else:
                [columns[name]] = Number.fit_columns(table.read_column(index)[:, None])
        encoder = copy.copy(self)
        encoder.set_fitted_state(columns, self.formats_, self.by_name_, self.in_time_order_)
        return encoder._fit_relations(_Sample.read(encoder, frame))

    def encode_training_rows(self, X: Any) -> np.ndarray:
        """Return `transform(X)` for calibration, as if each row of `X` had been held out.

        A new row that equals a training row leaves one copy out, so a training row leaves out two.
        """
        return np.concatenate(list(self._iter_features(self.read_table(X), max_own_count=2)))

    def iter_blocks(self, X: Any, lenient: bool = False) -> Iterator[np.ndarray]:
        """See `TableEncoder.iter_blocks`."""
        return self._iter_features(self.read_table(X, lenient), max_own_count=1)

    def read_rows(self, X: Any) -> ParsedRows:
        """Return the parsed cells of the active columns of `X`."""
        return self.relations_.identify_rows(read_cells(self.read_table(X, lenient=True)))

    def decode(self, features: np.ndarray, observed: Any = None) -> pd.DataFrame:
        """Return the expected cells of the table `observed`, given the predicted `features`.

        Raises:
            ValueError: If `observed` is None. Features do not identify rare levels or dates.
        """
        if observed is None:
            raise ValueError("a RelationalEncoder decodes features only beside an observed table")
        rows = self.read_rows(observed)
        columns = [
            predict_column(self.relations_, index, features, rows).cells
            for index in range(self.relations_.n_columns)
        ]
        return self.build_frame(np.column_stack(columns))

    def build_frame(self, cells: np.ndarray) -> pd.DataFrame:
        """Return a frame of the training columns from parsed `cells`. Ignored columns are NaN."""
        columns: dict[Hashable, Any] = dict.fromkeys(self.columns_, np.nan)
        for index, name in enumerate(self.active_columns_):
            columns[name] = self.convert_cells(index, cells[:, index])
        return pd.DataFrame(columns, index=range(len(cells))).infer_objects()

    def convert_cells(self, active_index: int, cells: np.ndarray) -> np.ndarray:
        """Return the numbers, labels or dates that the parsed `cells` of one column stand for."""
        column = self.layout_.active_columns[active_index]
        if isinstance(column, CountedCategory):
            return np.array([column.labels[int(x)] if x >= 0 else None for x in cells], object)
        if isinstance(column, Date):
            return convert_days_to_dates(np.where(np.isfinite(cells), cells, np.nan))
        return cells

    def sum_by_column(self, values: np.ndarray) -> np.ndarray:
        """See `TableEncoder.sum_by_column`."""
        return values @ np.eye(len(self.columns_))[self.feature_column_indices_]

    @property
    def feature_column_indices_(self) -> np.ndarray:
        """See `TableEncoder.feature_column_indices_`."""
        return self.layout_.column_indices[self.relations_.feature_columns]

    @property
    def prescaled_(self) -> np.ndarray:
        """See `TableEncoder.prescaled_`."""
        return np.ones(len(self.feature_column_indices_), bool)

    def _fit_relations(self, sample: _Sample) -> Self:
        columns = list(enumerate(self.layout_.active_columns))
        kinds = ColumnKinds(
            self.layout_.number_indices.tolist(),
            {i: x.find_corrections() for i, x in columns if isinstance(x, CountedCategory)},
            {i: x.periods for i, x in columns if isinstance(x, Date)},
        )
        self.relations_ = discover_relations(sample.cells, kinds, sample.formulas, sample.is_late)
        return self

    def _iter_features(self, table: MatchedTable, max_own_count: int) -> Iterator[np.ndarray]:
        for start in range(0, len(table), _BLOCK_ROWS):
            cells = read_cells(table, slice(start, start + _BLOCK_ROWS))
            yield self.relations_.encode(self.relations_.identify_rows(cells, max_own_count))

    def _list_feature_suffixes(self) -> list[str]:
        suffixes = [suffix for x in self.relations_.variables for suffix in x.suffixes]
        return suffixes + ["_evidence"] * self.relations_.n_columns


def fit_relational_if_mixed(
    X: Any, column_types: Mapping[Any, str] | None, spelling: SpellingOptions
) -> TableEncoder:
    """Return a fitted `RelationalEncoder` for a mixed table, and otherwise a `TableEncoder`.

    A table is mixed if it has a category, a date or a formula, and at most
    `MAX_RELATIONAL_COLUMNS` columns. An array is mixed only by its `column_types`.
    """
    table, encoder = validate_table(X, min_rows=2), TableEncoder(column_types, spelling)
    is_array = isinstance(table, np.ndarray)
    if table.shape[1] > MAX_RELATIONAL_COLUMNS or (is_array and not column_types):
        return encoder.fit(table)
    encoder._fit_columns(table, is_relational=True)
    sample = _Sample.read(encoder, table)
    if not encoder.layout_.other_indices and not sample.formulas:
        return encoder
    relational = RelationalEncoder()
    relational.__dict__ = encoder.__dict__
    return relational._fit_relations(sample)


def read_cells(table: MatchedTable, rows: slice | np.ndarray | None = None) -> np.ndarray:
    """Return the cells of the active columns in `rows`, as in `ParsedRows`."""
    rows = slice(0, len(table)) if rows is None else rows
    layout, numbers = table.layout, table.read_numbers(rows)
    cells = np.empty((len(numbers), len(layout.active)), order="F")
    clipped = np.clip(numbers, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    cells[:, layout.number_indices] = np.where(np.isinf(numbers), np.inf, clipped)
    for index in layout.other_indices:
        if isinstance(column := layout.active_columns[index], CountedCategory):
            series = table.get_series(index)
            is_whole = isinstance(rows, slice) and len(cells) == len(series)
            cells[:, index] = column.read_with_corrections(
                series if is_whole else series.iloc[rows]
            )
        else:
            cells[:, index] = table.read_column(index, rows)
    return cells
