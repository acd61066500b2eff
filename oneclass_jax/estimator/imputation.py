"""The replacement of one cell per row by a detector's prediction, which explanations build on."""

from typing import Any, NamedTuple, cast

import numpy as np

from oneclass_jax.estimator.scoring import ScoringMixin
from oneclass_jax.relations.counting import ParsedRows
from oneclass_jax.relations.expectation import predict_column
from oneclass_jax.scoring.columns import ColumnExpert
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.table.reading import MatchedTable
from oneclass_jax.table.relational import RelationalEncoder

_FIXED_POINT_ROUNDS = 3
_MAX_CANDIDATES = 3
# A column with less than this fraction of the top contribution must lower the score by much more.
_MIN_CANDIDATE_FRACTION = 0.3
_MINOR_PENALTY = 4.0
# Any city of the wrong state would also repair a row, but only the state is determined.
_GUESS_PENALTY = 1.5


class ExpectedCell(NamedTuple):
    """A predicted cell.

    Attributes:
        value: A number, label or date.
        is_exact: Whether `value` already has the precision of its column.
        given: The active indices of the columns that it is expected from.
    """

    value: Any
    is_exact: bool = False
    given: tuple[int, ...] = ()


class FeatureImputer(NamedTuple):
    """Predicts cells from the features that a network reconstructs. Indices are active indices.

    Attributes:
        detector: A fitted detector.
        table: The rows.
        features: Their features.
        expected: The detector's reconstruction of `features`.
    """

    detector: ScoringMixin
    table: MatchedTable
    features: np.ndarray
    expected: np.ndarray

    def select_columns(self, contributions: np.ndarray) -> np.ndarray:
        """Return the column that most probably holds each row's wrong cell."""
        return contributions.argmax(axis=1)

    def impute(self, columns: np.ndarray) -> np.ndarray:
        """Return the features with one of `columns` per row imputed, by fixed-point iteration."""
        layout = self.table.layout
        is_imputed = layout.feature_column_indices == layout.column_indices[columns, None]
        imputed = np.where(is_imputed, self.expected, self.features)
        for _ in range(_FIXED_POINT_ROUNDS - 1):
            expected = self.detector.assess_features(imputed, "expected", self.features)
            imputed = np.where(is_imputed, expected, self.features)
        return imputed

    def predict_cells(
        self, column: int, rows: np.ndarray, imputed_columns: np.ndarray, expected: np.ndarray
    ) -> list[ExpectedCell]:
        """Return the cells of `column` in `rows`, from the prediction for the imputed features."""
        layout, observed = self.table.layout, self.table.read_column(column)[rows]
        features = expected[rows, layout.get_feature_slice(column)]
        values = layout.active_columns[column].decode(features, observed)
        return list(map(ExpectedCell, values.tolist()))


class CellImputer:
    """`FeatureImputer` for a mixed table, where no prediction reads its own cell."""

    def __init__(
        self,
        detector: ScoringMixin,
        table: MatchedTable,
        features: np.ndarray,
        expected: np.ndarray,
    ) -> None:
        self._detector, self._features, self._expected = detector, features, expected
        self._encoder = cast(RelationalEncoder, detector.encoder_)
        self._relations, self._observed = self._encoder.relations_, self._encoder.read_rows(table)
        expert = cast(ColumnExpert, cast(Ensemble, detector.model_.model).expert)
        self._sources = expert.find_sources(detector.model_.params)

    def select_columns(self, contributions: np.ndarray) -> np.ndarray:
        """Return, of each row's top columns, the one whose correction lowers its score most.

        A wrong cell also makes the cells that are predicted from it look wrong.
        """
        candidates = np.argsort(-contributions, axis=1, kind="stable")[:, :_MAX_CANDIDATES]
        scores = [self._score_correction(columns) for columns in candidates.T]
        shares = np.take_along_axis(contributions, candidates, axis=1)
        is_minor = shares < _MIN_CANDIDATE_FRACTION * shares[:, :1]
        best = (np.transpose(scores) + _MINOR_PENALTY * is_minor).argmin(axis=1)
        return candidates[np.arange(len(candidates)), best]

    def impute(self, columns: np.ndarray) -> np.ndarray:
        """Return the features with one of `columns` per row imputed."""
        return self._relations.encode(self._replace_cells(columns, np.arange(len(columns)))[0])

    def predict_cells(
        self, column: int, rows: np.ndarray, imputed_columns: np.ndarray, expected: np.ndarray
    ) -> list[ExpectedCell]:
        """See `FeatureImputer.predict_cells`."""
        # The imputed cell itself is predicted from the row as observed.
        is_imputed = imputed_columns[rows] == column
        others, _ = self._replace_cells(np.where(is_imputed, -1, imputed_columns[rows]), rows)
        expected = np.where(is_imputed[:, None], self._expected[rows], expected[rows])
        cells, given = predict_column(self._relations, column, expected, others, is_suspect=True)
        domain = self._relations.domains[column]
        is_exact = domain is None or domain.decimals is not None or len(domain.values) > 0
        source = (self._sources[column],) if column in self._sources else ()
        values = self._encoder.convert_cells(column, cells).tolist()
        return [
            ExpectedCell(value, is_exact, source if columns is None else columns)
            for value, columns in zip(values, given, strict=True)
        ]

    def _score_correction(self, columns: np.ndarray) -> np.ndarray:
        rows, is_guess = self._replace_cells(columns, np.arange(len(columns)))
        features = self._relations.encode(rows)
        scores = self._detector.assess_features(features, "scores", self._features)
        return scores + _GUESS_PENALTY * is_guess

    def _replace_cells(
        self, columns: np.ndarray, rows: np.ndarray
    ) -> tuple[ParsedRows, np.ndarray]:
        """Return `rows` with their expected cells in `columns`, of which -1 replaces none.

        The second result is True where that cell is a network's prediction alone.
        """
        observed, expected = self._observed.select(rows), self._expected[rows]
        is_guess = np.zeros(len(rows), bool)
        for column in np.unique(columns[columns >= 0]).tolist():
            is_selected = columns == column
            cells, given = predict_column(
                self._relations,
                column,
                expected[is_selected],
                observed.select(is_selected),
                is_suspect=True,
            )
            observed.cells[is_selected, column] = cells
            is_guess[is_selected] = [sources is None for sources in given]
        return observed, is_guess


def create_imputer(
    detector: ScoringMixin, table: MatchedTable, features: np.ndarray, expected: np.ndarray
) -> FeatureImputer | CellImputer:
    """Return the imputer for the detector's encoding. `FeatureImputer` documents the arguments."""
    is_relational = isinstance(detector.encoder_, RelationalEncoder)
    return (CellImputer if is_relational else FeatureImputer)(detector, table, features, expected)
