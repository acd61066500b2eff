"""The function from a model's scores to the scores after feedback, and its calibration."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oneclass_jax.updating.classifier import Classifier
from oneclass_jax.updating.reference import Sample
from oneclass_jax.updating.suppression import FalseAlarms

# It keeps the matrices of distances in the processor's cache.
_BLOCK_ROWS = 256


class Adjustment(NamedTuple):
    """What reviewed rows have taught. It runs on the host, and treats each row independently.

    Attributes:
        reference: A sample of the training rows and of the confirmed normal rows.
        classifier: None without confirmed anomalies.
        false_alarms: None without confirmed normal rows that scored high.
    """

    reference: Sample
    classifier: Classifier | None
    false_alarms: FalseAlarms | None

    def adjust_scores(
        self, sample: Sample, contributions: np.ndarray, explain: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the new scores and, if `explain`, their split by feature.

        `contributions` splits `sample.scores`, and has shape `(n_rows, n_features)`.
        """
        scores = np.empty(len(contributions))
        parts = np.empty(contributions.shape) if explain else None
        for rows in iter_blocks(len(scores)):
            block = sample.select_rows(rows), contributions[rows]
            scores[rows], block_parts = self._adjust_block(*block, explain)
            if parts is not None:
                parts[rows] = block_parts
        return scores, parts

    def compute_terms(self, classifier: Classifier, sample: Sample) -> np.ndarray:
        """Return `classifier.compute_terms`, in bounded memory."""
        blocks = map(sample.select_rows, iter_blocks(len(sample.rows)))
        return np.concatenate([classifier.compute_terms(x, self.reference) for x in blocks])

    def find_suppressed_rows(self, sample: Sample) -> np.ndarray:
        """Return a mask of the rows that are near a false alarm."""
        assert self.false_alarms
        blocks = map(sample.select_rows, iter_blocks(len(sample.rows)))
        return np.concatenate([self.false_alarms.find_most_similar(x)[0] > 0 for x in blocks])

    def _adjust_block(
        self, sample: Sample, contributions: np.ndarray, explain: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        similarities = np.zeros(len(contributions))
        if self.false_alarms:
            similarities, limits = self.false_alarms.find_most_similar(sample)
            reductions = similarities[:, None] * np.clip(contributions, 0, limits)
            sample = sample._replace(scores=sample.scores - reductions.sum(axis=1))
            contributions = contributions - reductions
        if not (classifier := self.classifier):
            return sample.scores, contributions

        n_rows, n_features = contributions.shape
        evidence = None
        if explain:
            evidence = np.zeros((len(classifier.term_scales), n_rows, n_features + 1))
        terms = classifier.weigh_terms(classifier.compute_terms(sample, self.reference, evidence))
        # The mixture's median is near 0, to which a false alarm falls.
        terms *= np.where(terms.sum(axis=1) > 0, 1 - similarities, 1)[:, None]
        mixture, floor = terms.sum(axis=1), classifier.compute_floor(sample.scores)
        scores = np.maximum(mixture, floor)
        if evidence is None:
            return scores, contributions
        parts = apportion_values(terms.T, evidence).sum(axis=0)[:, :-1]
        parts[floor > mixture] = 0
        # The remainder is due to the score before feedback.
        return scores, parts + apportion_values(scores - parts.sum(axis=1), contributions)


def apportion_values(values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Split each value over the last axis of `evidence`, by the entries that have its sign.

    Without such entries, the split follows the magnitudes.

    >>> apportion_values(np.array([8.0, -2]), np.array([[1.0, 3, -9], [1, 1, 0]])).round(3).tolist()
    [[2.0, 6.0, 0.0], [-1.0, -1.0, -0.0]]
    """
    weights = np.maximum(np.sign(values)[..., None] * evidence, 0)
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, np.abs(evidence)) + 1e-300
    return values[..., None] * (weights / weights.sum(axis=-1, keepdims=True))


def iter_blocks(n_rows: int) -> Iterator[slice]:
    """Yield consecutive slices that cover `n_rows` rows."""
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS))
