"""Reviewed rows: their bookkeeping, the fit of an `Adjustment` to them, and recalibration."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oneclass_jax.scoring.calibration import widen_dependent_scores
from oneclass_jax.scoring.fitted import FittedModel, Output
from oneclass_jax.table import TableEncoder
from oneclass_jax.updating.adjustment import Adjustment
from oneclass_jax.updating.cells import Cells
from oneclass_jax.updating.classifier import Classifier
from oneclass_jax.updating.reference import NEW_ROW, Sample
from oneclass_jax.updating.suppression import FalseAlarms

MAX_REVIEWED_ROWS = 2048
"""The number of rows of each class that a detector keeps."""

_FOLD_COUNT = 3
_MAX_REFERENCE_ROWS = 1024
_MAX_REFERENCE_NORMALS = 512
# More are used if they would hold fewer than `_MIN_TAIL_ROWS` false alarms.
_CALIBRATION_ROWS = 8192
_MIN_TAIL_ROWS = 20
# A confirmed normal row counts as a false alarm above this quantile of the training scores.
_FALSE_ALARM_QUANTILE = 0.8
# Scaled rows that agree to this many decimals are the same row.
_IDENTITY_DECIMALS = 4


class Reviewed(NamedTuple):
    """Reviewed rows as cells, which outlive an encoder, and their labels, shape `(n_rows,)`."""

    cells: Cells
    is_anomaly: np.ndarray

    def encode_rows(self, encoder: TableEncoder) -> np.ndarray:
        """Return the features of the rows."""
        return encoder.transform(self.cells.build_frame(encoder), lenient=True)


class Feedback(NamedTuple):
    """The reviewed rows of a detector, and the adjustment of its scores."""

    reviewed: Reviewed
    adjustment: Adjustment

    def assess(
        self,
        model: FittedModel,
        features: np.ndarray,
        outputs: Sequence[Output],
        originals: np.ndarray | None,
    ) -> list[np.ndarray]:
        """Return `model.assess`, with the scores and the contributions adjusted."""
        if not {"scores", "contributions"} & set(outputs):
            return model.assess(features, outputs, originals)
        names: list[Output] = list(dict.fromkeys([*outputs, "scores", "contributions"]))
        results: dict[str, Any] = dict(
            zip(names, model.assess(features, names, originals), strict=True)
        )
        sample = Sample.from_new_rows(model.scaling.encode(features), results["scores"])
        results["scores"], results["contributions"] = self.adjustment.adjust_scores(
            sample, results["contributions"], explain="contributions" in outputs
        )
        return [results[output] for output in outputs]


def merge_reviewed_rows(
    earlier: Reviewed | None, X: Any, labels: Any, encoder: TableEncoder, model: FittedModel
) -> Reviewed:
    """Add the rows `X` to `earlier`. The last label of a row holds.

    Beyond `MAX_REVIEWED_ROWS`, the normal rows with the highest scores are kept, and a random
    sample of the anomalies.

    Raises:
        ValueError: If `X` cannot be encoded, or `labels` is not one boolean per row.
    """
    table = encoder.read_table(X, lenient=True)
    is_anomaly, features = validate_labels(labels, table.table), encoder.transform(table)
    n_earlier = 0
    if earlier:
        n_earlier = len(earlier.is_anomaly)
        features = np.concatenate([earlier.encode_rows(encoder), features])
        is_anomaly = np.concatenate([earlier.is_anomaly, is_anomaly])
    is_latest = ~pd.Index(hash_rows(model.scaling.encode(features))).duplicated(keep="last")
    anomalies, normals = (np.flatnonzero(is_latest & (is_anomaly == x)) for x in (True, False))
    anomalies = np.random.default_rng(0).permutation(anomalies)
    if len(normals) > MAX_REVIEWED_ROWS:
        normals = normals[np.argsort(-model.compute_scores(features[normals]), kind="stable")]
    kept = np.sort(np.append(anomalies[:MAX_REVIEWED_ROWS], normals[:MAX_REVIEWED_ROWS]))
    cells = Cells.read(table, kept[kept >= n_earlier] - n_earlier)
    if earlier:
        cells = earlier.cells.select_rows(kept[kept < n_earlier]).append_rows(cells)
    return Reviewed(cells, is_anomaly[kept])


def validate_labels(labels: Any, table: pd.DataFrame | np.ndarray) -> np.ndarray:
    """Return one boolean per row of `table`. A single label applies to every row.

    Raises:
        ValueError: If a label is neither a boolean nor 0 or 1, the lengths differ, or a series has
            the index of `table` in another order.
    """
    values = np.asarray(labels, object)
    if values.shape not in ((), (len(table),)):
        raise ValueError(
            f"is_anomaly must be one boolean, or one for each of the {len(table):,} rows; "
            f"got shape {values.shape}"
        )
    if isinstance(labels, pd.Series) and isinstance(table, pd.DataFrame):
        index = labels.index
        if not index.equals(table.index) and index.isin(table.index).all():
            raise ValueError(
                "is_anomaly has the index of the rows in another order; "
                "pass is_anomaly.loc[rows.index]"
            )
    values = np.broadcast_to(values, len(table))
    if (is_invalid := ~pd.Series(values).isin([0, 1]).to_numpy()).any():
        raise ValueError(
            f"is_anomaly must be True or 1 for an anomaly and False or 0 for a normal row; got "
            f"{values[is_invalid][0]!r} at index {is_invalid.argmax()}. Omit unreviewed rows, "
            "and convert the output of predict with `== -1`"
        )
    return values.astype(bool)


def fit_feedback(
    reviewed: Reviewed,
    encoder: TableEncoder,
    model: FittedModel,
    time_ordered: bool,
    false_alarm_rate: float,
) -> tuple[Feedback, np.ndarray]:
    """Return the feedback, and the out-of-sample scores of the training rows under it."""
    rng, features = np.random.default_rng(0), reviewed.encode_rows(encoder)
    scores, contributions = model.assess(features, ["scores", "contributions"])
    sample = Sample.from_new_rows(model.scaling.encode(features), scores)
    training, sample = _match_training_rows(model, sample, reviewed.is_anomaly, time_ordered)
    training = training.draw_rows(
        max(_CALIBRATION_ROWS, math.ceil(_MIN_TAIL_ROWS / false_alarm_rate)), rng
    )
    anomalies, normals = (sample.select_rows(reviewed.is_anomaly == x) for x in (True, False))
    unlabelled = training.draw_rows(_MAX_REFERENCE_ROWS, rng)
    new_normals = normals.select_rows(normals.groups == NEW_ROW)
    reference = unlabelled.append_rows(new_normals.draw_rows(_MAX_REFERENCE_NORMALS, rng))

    adjustment, calibration = Adjustment(reference, None, None), training.scores.copy()
    is_high = scores > np.quantile(calibration, _FALSE_ALARM_QUANTILE)
    if len(anomalies.rows):
        classifier = Classifier.fit(training, normals, anomalies)
        terms = adjustment.compute_terms(classifier, training)
        classifier = classifier.normalize(terms)
        mixture = classifier.weigh_terms(terms).sum(axis=1)
        calibration = np.maximum(mixture, classifier.compute_floor(training.scores))
        adjustment = adjustment._replace(classifier=classifier)
        adjusted, _ = adjustment.adjust_scores(sample, contributions)
        is_high |= adjusted > np.quantile(calibration, _FALSE_ALARM_QUANTILE)
    if (is_alarm := is_high & ~reviewed.is_anomaly).any():
        by_column = encoder.sum_by_column(contributions[is_alarm])
        by_feature = by_column[:, encoder.feature_column_indices_]
        alarms = FalseAlarms.fit(sample.select_rows(is_alarm), by_feature, unlabelled, anomalies)
        adjustment = adjustment._replace(false_alarms=alarms)
        # Few training rows are near a false alarm, and only these need their contributions.
        if (is_near := adjustment.find_suppressed_rows(training)).any():
            near = training.select_rows(is_near)
            [parts] = model.assess(model.scaling.decode(near.rows), ["contributions"])
            calibration[is_near], _ = adjustment.adjust_scores(near, parts)
    if time_ordered:
        calibration = widen_dependent_scores(calibration)
    return Feedback(reviewed, adjustment), calibration


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return an integer for each scaled row, which is equal for rows that differ by rounding."""
    rounded = np.round(rows.astype(np.float64), _IDENTITY_DECIMALS) + 0.0  # Adding 0 removes -0.
    return pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False).to_numpy()


def match_rows(rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the index of one equal row among `candidates` for each scaled row, or -1.

    >>> match_rows(np.array([[2.0], [3.0]]), np.array([[1.0], [2.0], [2.0]])).tolist()
    [1, -1]
    """
    hashes, first_indices = np.unique(hash_rows(candidates), return_index=True)
    matches = pd.Index(hashes).get_indexer(pd.Index(hash_rows(rows)))
    return np.where(matches < 0, -1, first_indices[matches])


def _match_training_rows(
    model: FittedModel, reviewed: Sample, is_anomaly: np.ndarray, time_ordered: bool
) -> tuple[Sample, Sample]:
    """Return the stored rows without confirmed anomalies, and `reviewed` with its folds."""
    stored = model.stored
    indices, folds = np.arange(len(stored.rows)), stored.folds
    if folds is None:  # Formats 1 and 2 did not save them.
        folds = indices * _FOLD_COUNT // len(indices) if time_ordered else indices % _FOLD_COUNT
    groups = folds if time_ordered else indices
    training = Sample(stored.rows.astype(np.float64), np.asarray(stored.scores), folds, groups)
    matches = match_rows(reviewed.rows, stored.rows)
    reviewed = reviewed._replace(
        folds=np.where(matches < 0, NEW_ROW, folds[matches]),
        groups=np.where(matches < 0, NEW_ROW, groups[matches]),
    )
    training = training.select_rows(~np.isin(indices, matches[is_anomaly]))
    if len(np.unique(training.folds)) < 2:
        raise ValueError(
            f"is_anomaly marks all but {len(training.rows)} of the {len(groups)} training rows as "
            "anomalies; call fit on normal rows instead"
        )
    return training, reviewed
