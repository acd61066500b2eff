"""The score of a detector that has confirmed anomalies.

It mixes the score before feedback with a forest, a linear model and a ratio of distances. A floor
under the mixture keeps the rows that were very anomalous before feedback, of whatever kind.
"""

__lazy_modules__ = ["sklearn.linear_model"]  # It imports scipy.stats, which scoring does not need.

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from oneclass_jax.updating.forest import Forest
from oneclass_jax.updating.reference import (
    NEIGHBOR_COUNT,
    NEW_ROW,
    Sample,
    compute_squared_distances,
    exclude_own_groups,
    find_nearest,
)

# The terms are the score before feedback, the forest, the linear model and the distance ratio.
_TERM_WEIGHTS = np.array([0.4, 1.0, 1.0, 0.5])
_MIN_TERM_SCALES = np.array([1e-3, 0.05, 1e-3, 1e-3])
_TREES_PER_FOLD = 40
_NORMALS_PER_TREE = 192
_MAX_ANOMALIES_PER_TREE = 128
_TREE_RESOLUTION = 1 / 16
_LINEAR_PENALTY = 2.0
_LINEAR_INPUT_LIMIT = 5.0
_MAX_LINEAR_ROWS = 1024
_MAX_CONFIRMED_NORMAL_FRACTION = 1 / 3
# With two, a single mislabelled row attracts its neighbors less.
_ANOMALY_NEIGHBOR_COUNT = 2
# The floor gives a row the score at which the mixture has this multiple of its earlier p-value.
_FLOOR_P_VALUE_FACTOR = 4
_FLOOR_KNOT_COUNT = 8
_FLOOR_TAIL_SLOPE = 0.5


class Classifier(NamedTuple):
    """The fitted terms. The inputs of the forest and of the linear models end with the score.

    Attributes:
        anomalies: The scaled confirmed anomalies, shape `(n_anomalies, n_features)`.
        forest: Equally many trees for each of `folds`, in that order.
        folds: The fold of training rows that each linear model, and its trees, trained on.
        coefficients: The linear models, shape `(n_folds, n_features + 1)`.
        input_center: The mean input of normal rows, shape `(n_features + 1,)`.
        term_centers, term_scales: The normalization of each term on normal rows.
        floor_knots: Scores before feedback and their floors, shape `(2, n_knots)`.
    """

    anomalies: np.ndarray
    forest: Forest
    folds: np.ndarray
    coefficients: np.ndarray
    input_center: np.ndarray
    term_centers: np.ndarray
    term_scales: np.ndarray
    floor_knots: np.ndarray

    @classmethod
    def fit(cls, training: Sample, normals: Sample, anomalies: Sample) -> "Classifier":
        """Train on `training` rows and the confirmed rows. `normalize` must follow."""
        rng, folds = np.random.default_rng(0), np.unique(training.folds)
        center, positives = _build_inputs(training).mean(axis=0), _build_inputs(anomalies)
        n_positives = min(len(positives), _MAX_ANOMALIES_PER_TREE)
        n_negatives = max(_NORMALS_PER_TREE, 4 * n_positives)
        tree_samples, coefficients = [], []
        for fold in folds:
            unlabelled = _build_inputs(training.select_rows(training.folds == fold))
            confirmed = _build_inputs(normals.select_rows(np.isin(normals.folds, [fold, NEW_ROW])))
            tree_samples += [
                (
                    _quantize_inputs(_draw_negatives(unlabelled, confirmed, n_negatives, rng)),
                    _quantize_inputs(_draw_rows(positives, n_positives, rng)),
                )
                for _ in range(_TREES_PER_FOLD)
            ]
            negatives = _draw_negatives(unlabelled, confirmed, _MAX_LINEAR_ROWS, rng)
            coefficients.append(_fit_linear_model(negatives - center, positives - center))
        forest, unset = Forest.fit(tree_samples), np.empty(0)
        return cls(anomalies.rows, forest, folds, np.array(coefficients), center, *[unset] * 3)

    def normalize(self, terms: np.ndarray) -> "Classifier":
        """Return a copy whose scales and floor suit the `compute_terms` of the training rows."""
        median, upper_decile = np.quantile(terms, [0.5, 0.9], axis=0)
        scales = np.maximum(upper_decile - median, _MIN_TERM_SCALES)
        classifier = self._replace(term_centers=median, term_scales=scales)
        mixture = classifier.weigh_terms(terms).sum(axis=1)
        min_p_value = min(1 / len(terms), 1 / _FLOOR_P_VALUE_FACTOR)
        p_values = np.geomspace(1 / _FLOOR_P_VALUE_FACTOR, min_p_value, _FLOOR_KNOT_COUNT)
        scores = np.quantile(terms[:, 0], 1 - p_values)
        floors = np.quantile(mixture, np.maximum(1 - _FLOOR_P_VALUE_FACTOR * p_values, 0))
        # Tied scores take the lowest of their floors.
        scores, first_indices = np.unique(scores, return_index=True)
        return classifier._replace(floor_knots=np.stack([scores, floors[first_indices]]))

    def compute_terms(
        self, sample: Sample, reference: Sample, evidence: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the unnormalized terms, shape `(n_rows, n_terms)`.

        Args:
            sample: The rows to evaluate.
            reference: The normal rows of the distance ratio.
            evidence: Zeros of shape `(n_terms, n_rows, n_features + 1)`, which receive how much
                each input raises each term.
        """
        inputs = _build_inputs(sample)
        is_held_out = sample.folds[:, None] != self.folds
        trees = self.forest.predict_trees(inputs, None if evidence is None else evidence[1])
        forest = trees.reshape(*is_held_out.shape, -1).mean(axis=2).mean(axis=1, where=is_held_out)
        coefficients = is_held_out @ self.coefficients / is_held_out.sum(axis=1, keepdims=True)
        products = coefficients * _clip_inputs(inputs - self.input_center)

        squares = compute_squared_distances(sample.rows, reference.rows)
        exclude_own_groups(squares, sample.groups, reference.groups)
        normal_distances, nearest = find_nearest(squares, NEIGHBOR_COUNT)
        squares = compute_squared_distances(sample.rows, self.anomalies)
        anomaly_distances, _ = find_nearest(squares, _ANOMALY_NEIGHBOR_COUNT)
        ratios = normal_distances / (normal_distances + anomaly_distances)
        if evidence is not None:
            evidence[0, :, -1], evidence[2] = 1, products
            evidence[3, :, :-1] = (sample.rows - reference.rows[nearest]) ** 2
        return np.column_stack([sample.scores, forest, products.sum(axis=1), ratios])

    def weigh_terms(self, terms: np.ndarray) -> np.ndarray:
        """Return the summands of the mixture, in the shape of `terms`."""
        return _TERM_WEIGHTS * np.arcsinh((terms - self.term_centers) / self.term_scales)

    def compute_floor(self, scores: np.ndarray) -> np.ndarray:
        """Return the lowest score that rows with these `scores` before feedback can get."""
        knots, floors = self.floor_knots
        excess = (scores - np.clip(scores, knots[0], knots[-1])) / self.term_scales[0]
        tails = np.where(excess > 0, _FLOOR_TAIL_SLOPE * np.arcsinh(excess), excess)
        return np.interp(scores, knots, floors) + tails


def _build_inputs(sample: Sample) -> np.ndarray:
    return np.column_stack([sample.rows, np.arcsinh(sample.scores)])


def _clip_inputs(inputs: np.ndarray) -> np.ndarray:
    return np.clip(inputs, -_LINEAR_INPUT_LIMIT, _LINEAR_INPUT_LIMIT)


def _quantize_inputs(inputs: np.ndarray) -> np.ndarray:
    """Hide the tiny offsets by which a tree could tell all training rows from all new rows.

    They arise because the features of a mixed table leave a training row out of its own counts.
    """
    return np.round(inputs / _TREE_RESOLUTION) * _TREE_RESOLUTION


def _draw_rows(rows: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    return rows[rng.choice(len(rows), min(len(rows), max_count), replace=False)]


def _draw_negatives(
    unlabelled: np.ndarray, confirmed: np.ndarray, max_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Confirmed normal rows are mostly extreme ones, so they must not outnumber the others."""
    unlabelled = _draw_rows(unlabelled, max_count, rng)
    n_confirmed = int(np.ceil(_MAX_CONFIRMED_NORMAL_FRACTION * len(unlabelled)))
    return np.concatenate([unlabelled, _draw_rows(confirmed, n_confirmed, rng)])


def _fit_linear_model(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    counts = np.array([len(negatives), len(positives)])
    inputs = _clip_inputs(np.concatenate([negatives, positives]))
    model = LogisticRegression(alpha=_LINEAR_PENALTY)
    return model.fit(inputs, np.repeat([0, 1], counts), np.repeat(0.5 / counts, counts)).coef_[0]
