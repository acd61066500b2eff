"""The methods of a fitted detector that score and explain rows."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from oneclass_jax.drift import Profile, measure_drift
from oneclass_jax.execution.streaming import concatenate_chunks
from oneclass_jax.scoring.calibration import Calibration
from oneclass_jax.scoring.fitted import FittedModel, Output
from oneclass_jax.table import Spelling, TableEncoder
from oneclass_jax.table.reading import has_no_rows
from oneclass_jax.table.relational import RelationalEncoder
from oneclass_jax.updating.feedback import Feedback
from oneclass_jax.validation import check_between


class ScoringMixin:
    """The read-only part of `Detector`, which documents the attributes."""

    false_alarm_rate: float

    encoder_: TableEncoder
    time_ordered_: bool
    model_: FittedModel
    training_scores_: np.ndarray
    drift_profiles_: tuple[Profile, ...]
    n_samples_seen_: int
    _calibration: Calibration
    _feedback: Feedback | None = None

    def anomaly_score(self, X: ArrayLike) -> np.ndarray:
        """Return the score of each row, shape `(n_rows,)`. Higher is more anomalous."""
        return self._assess_table(X, "scores")

    def p_value(self, X: ArrayLike) -> np.ndarray:
        """Return the fraction of normal rows that score at least as high, shape `(n_rows,)`."""
        return self.p_value_of(self.anomaly_score(X))

    def p_value_of(self, scores: ArrayLike) -> np.ndarray:
        """Return the p-values of `scores` from `anomaly_score`, in the same shape."""
        check_is_fitted(self)
        return self._calibration.compute_p_values(scores)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return `-anomaly_score(X)`. By scikit-learn's convention, lower is more anomalous."""
        return -self.anomaly_score(X)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return `score_samples(X) - offset_`, which is negative for flagged rows."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return -1 for rows whose p-value is at most `false_alarm_rate_`, and +1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: ArrayLike) -> pd.DataFrame:
        """Return each cell's contribution, shape `(n_rows, n_columns)`. Rows sum to the score."""
        return self._assess_cells(X, "contributions")

    def reconstruct(self, X: ArrayLike) -> pd.DataFrame:
        """Return each cell's expected value, shape `(n_rows, n_columns)`.

        Values are in their original units, and NaN in ignored columns.
        """
        return self._assess_cells(X, "expected")

    def attention(self, X: ArrayLike) -> np.ndarray:
        """Return the attention weights, shape `(n_rows, n_heads, n_queries, n_keys)`."""
        return self._assess_table(X, "attention")

    def measure_drift(self, X: ArrayLike) -> pd.DataFrame:
        """Compare the distribution of each column that is not ignored with that in training.

        Returns:
            One row per column. `change` describes the condition on its cells, such as "above 12",
            whose frequency changed most. `effect_size` is Cohen's h of that change, and `p_value`
            is adjusted for all tests of all columns. `has_drifted` is True if the change is
            significant at 5%, has h >= 0.2, and concerns at least 5% of the rows and 10 rows.

        Raises:
            ValueError: If the model was saved by an earlier release and stores no rows.
        """
        check_is_fitted(self)
        return measure_drift(self.encoder_, self.drift_profiles_, X)

    def get_stored_table(self, indices: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Return the cells of the rows at `indices` of `model_.stored`. For internal use.

        A numeric table's are recovered from its features, up to rounding.
        """
        stored, encoder = self.model_.stored, self.encoder_
        if isinstance(encoder, RelationalEncoder) and stored.cells is not None:
            return encoder.build_frame(stored.cells[indices])
        return encoder.decode(self.model_.scaling.decode(stored.rows[indices]))

    def with_spelling(self, X: Any, spelling: Spelling | None = None) -> Self:
        """Return a shallow copy that parses any subset of `X` in the format of all of `X`.

        `X` and `spelling` are passed to `TableEncoder.with_inferred_format`.
        """
        check_is_fitted(self)
        detector = copy.copy(self)
        detector.encoder_ = self.encoder_.with_inferred_format(X, spelling)
        return detector

    def assess_features(
        self, features: np.ndarray, output: Output, originals: np.ndarray | None = None
    ) -> np.ndarray:
        """Evaluate the model on rows that `encoder_` has already encoded. For internal use.

        Args:
            features: Encoded rows, shape `(n_rows, n_features)`.
            output: "scores" selects the anomaly scores; "contributions" each input column's
                contribution to them, shape `(n_rows, n_columns)`; "expected" the reconstructed
                features; "neighbors" the indices into `model_.stored`; "attention" the weights.
            originals: If `features` were imputed, the rows before imputation. The neighbor search
                excludes their duplicates instead.
        """
        return self.assess_features_once(features, [output], originals)[0]

    def assess_features_once(
        self, features: np.ndarray, outputs: Sequence[Output], originals: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return `assess_features` for each of `outputs`, from one evaluation of the model."""
        if self._feedback:
            results = self._feedback.assess(self.model_, features, outputs, originals)
        else:
            results = self.model_.assess(features, outputs, originals)
        return [
            self.encoder_.sum_by_column(values) if output == "contributions" else values
            for output, values in zip(outputs, results, strict=True)
        ]

    @property
    def attention_labels_(self) -> list[str]:
        """The names of the columns in each token of `attention`."""
        encoder = self.encoder_
        names, columns = list(map(str, encoder.columns_)), encoder.feature_column_indices_
        tokens = self.model_.model.tokens(len(columns))
        return [
            ", ".join(dict.fromkeys(names[i] for i in columns[list(token)])) for token in tokens
        ]

    @property
    def column_types_(self) -> dict[Any, str]:
        """The type of each training column, by name."""
        return self.encoder_.types_

    @property
    def n_features_in_(self) -> int:
        """The number of training columns."""
        return len(self.encoder_.columns_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training columns, if all are strings."""
        return self.encoder_.feature_names_in_

    @property
    def false_alarm_rate_(self) -> float:
        """The effective rate, which exceeds `false_alarm_rate` if training rows were too few."""
        check_is_fitted(self)
        check_between(0, 1, false_alarm_rate=self.false_alarm_rate)
        return max(self.false_alarm_rate, self._calibration.min_rate)

    @property
    def threshold_(self) -> float:
        """The anomaly score above which rows are flagged."""
        rate = self.false_alarm_rate_
        if rate > self.false_alarm_rate:
            warnings.warn(
                f"{len(self.training_scores_)} training rows are too few for a false-alarm rate of "
                f"{self.false_alarm_rate:.3g}; using {rate:.3g}, the smallest they support",
                stacklevel=2,
            )
        return self._calibration.compute_threshold(rate)

    @property
    def offset_(self) -> float:
        """The threshold in the sign convention of `score_samples`."""
        return -self.threshold_

    def _assess_table(self, X: ArrayLike, output: Output, lenient: bool = False) -> np.ndarray:
        check_is_fitted(self)
        blocks = self.encoder_.iter_blocks(X, lenient)
        return concatenate_chunks(self.assess_features(features, output) for features in blocks)

    def _assess_cells(self, X: ArrayLike, output: Output) -> pd.DataFrame:
        """`X` is often only the flagged rows, so it may be empty or mostly unparseable."""
        check_is_fitted(self)
        names = list(self.encoder_.columns_)
        values: Any = np.empty((0, len(names)))
        if not has_no_rows(X):
            values = self._assess_table(X, output, lenient=True)
            if output == "expected":
                values = self.encoder_.decode(values, X)
        frame = pd.DataFrame(values, copy=False).set_axis(names, axis=1)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame
