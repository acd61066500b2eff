"""The scikit-learn transformer from a raw table to a feature matrix."""

import copy
import warnings
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from oneclass_jax.fitting.time_order import TimeOrder
from oneclass_jax.table.columns import (
    COLUMN_TYPES,
    ActiveColumn,
    Category,
    Column,
    Date,
    IgnoredColumn,
    Number,
    are_in_range,
)
from oneclass_jax.table.fitting import fit_table
from oneclass_jax.table.formats import ColumnFormat, ColumnVotes, SpellingOptions, get_options
from oneclass_jax.table.frames import find_columns
from oneclass_jax.table.reading import FeatureLayout, MatchedTable, validate_table
from oneclass_jax.table.spelling import Spelling
from oneclass_jax.validation import check_choice

_BLOCK_VALUES = 1 << 21
_MIN_BLOCK_ROWS = 512


class ColumnsLeftOut(UserWarning):
    """Some columns are ignored because they carry no information."""


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encodes numbers, text, categories, booleans, dates and missing values as finite floats.

    The column types of a frame are inferred, and later frames are matched by column name. The
    columns of an array or sparse matrix are numbers, named by their indices.

    Args:
        column_types: "number", "category", "date" or "ignore" for any column, by name.
        spelling: The format of numbers and dates in text: one `Spelling`, or one per column name.

    Attributes:
        formats_: The format of each text column in training, which breaks ties in later tables.
        by_name_: Whether the training table was a frame.
        in_time_order_: Whether the training rows form one or more time series.
        series_starts_: The index of the first training row of each series. It is not saved.
        row_order_: If the series were shuffled, the permutation that sorts the training rows by
            time, to which `series_starts_` then refers. Otherwise None. It is not saved.

    >>> table = pd.DataFrame({"size": ["1,5", "2,5", "", "4"], "paid": [True, False, True, False]})
    >>> encoder = TableEncoder().fit(table)
    >>> encoder.types_, encoder.transform(table[2:3]).tolist()
    ({'size': 'number', 'paid': 'category'}, [[2.5, 1.5, 2.0]])
    """

    formats_: dict[Hashable, ColumnFormat]
    by_name_: bool
    in_time_order_: bool
    series_starts_: np.ndarray
    row_order_: np.ndarray | None
    _fitted_layout: FeatureLayout
    _has_final_formats = False

    def __init__(
        self, column_types: Mapping[Any, str] | None = None, spelling: SpellingOptions = None
    ) -> None:
        self.column_types = column_types
        self.spelling = spelling

    def fit(self, X: Any, y: object = None) -> Self:
        """Infer the type, format and statistics of each column of `X`. `y` is ignored.

        Raises:
            AmbiguousSpelling: If a column's text has two readings and `spelling` selects neither.
            ValueError: If `X` or an argument is invalid, or every column is ignored.
        """
        return self._fit_columns(validate_table(X, min_rows=2), is_relational=False)

    def _fit_columns(self, table: pd.DataFrame | np.ndarray, is_relational: bool) -> Self:
        is_array, frame = isinstance(table, np.ndarray), pd.DataFrame(table, copy=False)
        if not frame.columns.is_unique:
            find_columns(frame.columns, frame.columns)  # raises, naming the repeated column
        self._check_spelling(frame.columns)
        requested_types = self._match_column_types(frame.columns)
        fitted = fit_table(frame, requested_types, self.spelling, is_array, is_relational)
        ignored = _get_ignore_reasons(fitted.columns)
        if len(ignored) == len(fitted.columns):
            name, reason = next(iter(ignored.items()))
            raise ValueError(f"every column is ignored; for example, {name!r} ({reason})")
        if unexpected := [name for name in ignored if requested_types.get(name) != "ignore"]:
            listed = ", ".join(f"{name!r} ({ignored[name]})" for name in unexpected)
            warnings.warn(f"ignoring {listed}; column_types overrides this", ColumnsLeftOut, 3)
        starts = fitted.series_starts
        self.set_fitted_state(fitted.columns, fitted.formats, not is_array, starts is not None)
        if starts is not None:
            self.series_starts_, self.row_order_ = starts, fitted.row_order
        return self

    def set_fitted_state(
        self,
        columns: dict[Hashable, Column],
        formats: dict[Hashable, ColumnFormat],
        by_name: bool,
        in_time_order: bool,
    ) -> None:
        """Set the fitted attributes of these names, after fitting or loading."""
        self._fitted_layout, self.formats_ = FeatureLayout(columns), formats
        self.by_name_, self.in_time_order_ = by_name, in_time_order
        self.series_starts_, self.row_order_ = np.zeros(1, int), None
        self._has_final_formats = False

    def transform(self, X: Any, *, lenient: bool = False) -> np.ndarray:
        """Return the features of `X`, shape `(n_rows, n_features)`.

        Args:
            X: A table with the training table's columns.
            lenient: Whether to accept mostly unparseable columns, as flagged rows may have.

        Raises:
            AmbiguousSpelling: If a column's text has two readings and nothing selects one.
            ValueError: If `X` is invalid, lacks a column, or has a mostly unparseable one.
        """
        blocks = list(self.iter_blocks(X, lenient))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def encode_training_rows(self, X: Any) -> np.ndarray:
        """Return the features of the table `X` that was fitted, for training and calibration."""
        return self.transform(X)

    def iter_blocks(self, X: Any, lenient: bool = False) -> Iterator[np.ndarray]:
        """Yield the result of `transform` in blocks of rows of bounded size."""
        table = self.read_table(X, lenient)
        array, n_features = table.table, len(self.feature_column_indices_)
        is_identity = array.shape[1] == len(self.layout_.number_indices) == n_features
        if isinstance(array, np.ndarray) and is_identity and are_in_range(array):
            yield array
            return
        block_size = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // n_features)
        for start in range(0, len(table), block_size):
            yield table.encode_rows(slice(start, start + block_size))

    def read_table(self, X: Any, lenient: bool = False) -> MatchedTable:
        """Match the columns of `X` and select their formats. The arguments are `transform`'s.

        The other methods accept the result in place of `X`, and then skip these steps.
        """
        if isinstance(X, MatchedTable):
            return X
        table = MatchedTable(X, self.layout_, self.by_name_, self.formats_)
        if table.series and not self._has_final_formats:
            votes = FormatVotes(self)
            votes.add_chunk(table)
            table.formats = votes.select_formats(lenient)
        return table

    def with_inferred_format(self, X: Any, spelling: SpellingOptions = None) -> Self:
        """Return a copy that parses any subset of the rows of `X` as it parses all of `X`.

        Args:
            X: A table, or the `FormatVotes` of all of its chunks.
            spelling: If `X` is a table, options that replace the constructor's.

        Raises:
            ValueError: As `transform` does. The copy does not check for unparseable columns again.
        """
        if not isinstance(votes := X, FormatVotes):
            votes = FormatVotes(self, spelling)
            votes.add_chunk(X)
        encoder = copy.copy(self)
        encoder.formats_, encoder._has_final_formats = votes.select_formats(), True
        return encoder

    def get_time_order(self, n_rows: int) -> TimeOrder:
        """Return the series among the `n_rows` training rows; by default one, in row order."""
        indices = np.arange(n_rows) if self.row_order_ is None else self.row_order_
        return TimeOrder(indices, self.series_starts_)

    def select_active_cells(self, X: Any) -> pd.DataFrame:
        """Return the active columns of `X`, with the names and in the order of training."""
        table = self.read_table(X, lenient=True)
        names = pd.Index(self.layout_.active_names, dtype=object, tupleize_cols=False)
        return pd.DataFrame(table.table, copy=False).iloc[:, table.indices].set_axis(names, axis=1)

    def decode(self, features: np.ndarray, observed: Any = None) -> pd.DataFrame:
        """Convert features to a frame of the training columns. Ignored columns are NaN.

        Args:
            features: Shape `(n_rows, n_features)`.
            observed: The table for which `features` are predictions. With it, a number is given
                even where it is predicted to be missing, and a date is near the observed one.
        """
        table = None if observed is None else self.read_table(observed, lenient=True)
        decoded: dict[Hashable, Any] = dict.fromkeys(self.columns_, np.nan)
        for index, (name, column) in enumerate(self.active_columns_.items()):
            values = None if table is None else table.read_column(index)
            decoded[name] = column.decode(
                features[:, self.layout_.get_feature_slice(index)], values
            )
        return pd.DataFrame(decoded, index=range(len(features))).infer_objects()

    def sum_by_column(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` of shape `(n_rows, n_features)` to shape `(n_rows, n_features_in_)`."""
        layout = self.layout_
        sums = np.zeros((len(values), len(layout.columns)))
        sums[:, layout.column_indices] = np.add.reduceat(values, layout.feature_starts, axis=1)
        return sums

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of each feature, such as `total`, `rating_missing` or `product_pen`.

        Args:
            input_features: Names for the input columns. They must equal `feature_names_in_`, if
                that exists.
        """
        names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            if names is not None and not np.array_equal(names, input_features):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(names := input_features) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(names)}"
                )
        if names is None:
            names = [f"x{index}" for index in range(len(self.columns_))]
        pairs = zip(self.feature_column_indices_, self._list_feature_suffixes(), strict=True)
        return np.array([f"{names[index]}{suffix}" for index, suffix in pairs], object)

    @property
    def layout_(self) -> FeatureLayout:
        """The position of each column among the features."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this TableEncoder instance is not fitted yet; call fit first")
        return self._fitted_layout

    @property
    def columns_(self) -> dict[Any, Column]:
        """The fitted columns by name."""
        return self.layout_.columns

    @property
    def active_columns_(self) -> dict[Any, ActiveColumn]:
        """The fitted columns that are not ignored."""
        return self.layout_.active

    @property
    def types_(self) -> dict[Any, str]:
        """The type of each column."""
        return {name: column.column_type for name, column in self.columns_.items()}

    @property
    def left_out_(self) -> dict[Any, str]:
        """The reason for each ignored column."""
        return _get_ignore_reasons(self.columns_)

    @property
    def spellings_(self) -> dict[Any, Spelling]:
        """The format of each column, as a value for the `spelling` argument."""
        formats = dict.fromkeys(self.columns_, ColumnFormat()) | self.formats_
        return {name: Spelling(found.decimal, found.day_first) for name, found in formats.items()}

    @property
    def n_features_in_(self) -> int:
        """The number of training columns, including ignored ones."""
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training columns. It exists only if all of them are strings."""
        if not all(isinstance(name, str) for name in self.columns_):
            raise AttributeError("feature_names_in_ requires training columns named by strings")
        return np.array(list(self.columns_), object)

    @property
    def feature_column_indices_(self) -> np.ndarray:
        """For each feature, the index of the column that it encodes."""
        return self.layout_.feature_column_indices

    @property
    def prescaled_(self) -> np.ndarray:
        """A mask of the features that need no scaling: all but the values of numbers."""
        layout = self.layout_
        is_prescaled = np.ones(len(layout.feature_column_indices), bool)
        is_prescaled[layout.feature_starts[layout.number_indices]] = False
        return is_prescaled

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_layout")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _list_feature_suffixes(self) -> list[str]:
        return [suffix for column in self.columns_.values() for suffix in _list_suffixes(column)]

    def _check_spelling(self, names: pd.Index) -> None:
        if isinstance(self.spelling, Spelling | None):
            return
        if not isinstance(self.spelling, Mapping) or not all(
            name in names and isinstance(value, Spelling) for name, value in self.spelling.items()
        ):
            raise ValueError(
                "spelling must be a Spelling, or a mapping from the table's column names to "
                f"Spelling; got {self.spelling!r}"
            )

    def _match_column_types(self, names: pd.Index) -> dict[Hashable, str]:
        if not (requested := self.column_types):
            return {}
        for name, column_type in requested.items():
            check_choice(COLUMN_TYPES, **{f"the type of column {name!r}": column_type})
        return dict(zip(names[find_columns(requested, names)], requested.values(), strict=True))


class FormatVotes:
    """Accumulates evidence on the format of each column over the chunks of one table.

    The result does not depend on the chunk boundaries. Pass it to `with_inferred_format`.

    Args:
        encoder: A fitted encoder.
        spelling: Options that replace the encoder's `spelling`.
    """

    def __init__(self, encoder: TableEncoder, spelling: SpellingOptions = None) -> None:
        self._encoder = encoder
        self._options = encoder.spelling if spelling is None else spelling
        self._votes: dict[Hashable, ColumnVotes] = {}
        self._row_count = 0

    def add_chunk(self, X: Any) -> None:
        """Count the cells of the next chunk of rows. Numeric and datetime columns cost nothing."""
        encoder, table = self._encoder, X
        if not isinstance(table, MatchedTable):
            table = MatchedTable(X, encoder.layout_, encoder.by_name_, encoder.formats_)
        for name, column, series in table.iter_text_columns():
            if name not in self._votes:
                notation = column.notation if isinstance(column, Date) else None
                self._votes[name] = ColumnVotes(name, column.column_type, notation)
            self._votes[name].add_cells(series, self._row_count)
        self._row_count += len(table)

    def select_formats(self, lenient: bool = False) -> dict[Hashable, ColumnFormat]:
        """Return the format of each column.

        Raises:
            ValueError: If most cells of a column are unparseable, unless `lenient`.
        """
        formats = dict(self._encoder.formats_)
        for name, votes in self._votes.items():
            column = self._encoder.columns_[name]
            max_value = 0.0
            if isinstance(column, Number):
                max_value = max(abs(column.median), abs(column.out_of_range_value))
            options = get_options(self._options, name)
            formats[name] = votes.select_format(
                options, formats.get(name, ColumnFormat()), max_value
            )
            if not lenient:
                votes.check_parseable(formats[name])
        return formats


def _get_ignore_reasons(columns: Mapping[Hashable, Column]) -> dict[Hashable, str]:
    return {
        name: column.reason for name, column in columns.items() if isinstance(column, IgnoredColumn)
    }


def _list_suffixes(column: Column) -> list[str]:
    """Return what distinguishes the names of a column's features."""
    if isinstance(column, Date):
        return [f"_{cycle}_{function}" for function in ("cos", "sin") for cycle in column.cycles]
    if isinstance(column, Category):
        return [f"_{label}" for label in column.labels[-column.width :]]
    return ["", "_missing"][: column.width]
