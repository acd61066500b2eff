"""The lowering of scores near confirmed false alarms.

A row is like a false alarm if it is close to it in the columns that caused the alarm. Only those
columns' contributions are removed, so a fault in another column of the row is still found.
"""

from typing import NamedTuple

import numpy as np

from oneclass_jax.updating.reference import (
    NEIGHBOR_COUNT,
    Sample,
    compute_squared_distances,
    exclude_own_groups,
    find_nearest,
)

# Rows within this fraction of a false alarm's radius are suppressed in full.
_CORE_FRACTION = 0.6
# The largest removed contribution of a column, relative to the false alarm's.
_MAX_CONTRIBUTION_RATIO = 3.0
# The weight of the columns that did not contribute, together.
_UNIFORM_WEIGHT = 0.1


class FalseAlarms(NamedTuple):
    """Confirmed normal rows with high scores.

    Attributes:
        rows: The scaled rows, shape `(n_alarms, n_features)`.
        contributions: For each feature, the positive contribution of its column, like `rows`.
        radii: The weighted distance to the training rows or, if that is shorter, to a confirmed
            anomaly, shape `(n_alarms,)`.
        groups: As in `Sample`.
    """

    rows: np.ndarray
    contributions: np.ndarray
    radii: np.ndarray
    groups: np.ndarray

    @classmethod
    def fit(
        cls, alarms: Sample, contributions: np.ndarray, training: Sample, anomalies: Sample
    ) -> "FalseAlarms":
        """Find the radius of each of `alarms`, given its columns' `contributions` by feature."""
        contributions = np.maximum(contributions, 0)
        weights = _compute_weights(contributions)
        squares = compute_squared_distances(training.rows, alarms.rows, weights).T.copy()
        exclude_own_groups(squares, alarms.groups, training.groups)
        radii, _ = find_nearest(squares, NEIGHBOR_COUNT)
        if len(anomalies.rows):
            squares = compute_squared_distances(anomalies.rows, alarms.rows, weights).T
            radii = np.minimum(radii, find_nearest(squares, 1)[0])
        return cls(alarms.rows, contributions, radii, alarms.groups)

    def find_most_similar(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Compare each row with the false alarm that is nearest relative to its radius.

        Returns:
            The similarity, from 0 to 1, and the largest contribution that each feature may lose.
        """
        weights = _compute_weights(self.contributions) / self.radii[:, None] ** 2
        squares = compute_squared_distances(sample.rows, self.rows, weights)
        nearest = exclude_own_groups(squares, sample.groups, self.groups).argmin(axis=1)
        distances = np.sqrt(squares[np.arange(len(squares)), nearest].clip(0))
        similarities = np.clip((1 - distances) / (1 - _CORE_FRACTION), 0, 1)
        return similarities, _MAX_CONTRIBUTION_RATIO * self.contributions[nearest]


def _compute_weights(contributions: np.ndarray) -> np.ndarray:
    totals = np.maximum(contributions.sum(axis=1, keepdims=True), 1e-12)
    return contributions / totals + _UNIFORM_WEIGHT / contributions.shape[1]
