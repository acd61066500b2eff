"""P-values and thresholds from the rank of a score among the scores of normal rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# Standard errors of safety margin for the scores of a time series.
_DEPENDENCE_MARGIN = 2


class Calibration(NamedTuple):
    """The scores of normal rows, in ascending order.

    >>> calibration = Calibration(np.array([1.0, 2.0, 3.0]))
    >>> calibration.compute_p_values([0.0, 3.0, 9.0]).tolist(), calibration.compute_threshold(0.5)
    ([1.0, 0.5, 0.25], 2.0)
    """

    scores: np.ndarray

    @property
    def min_rate(self) -> float:
        """The smallest possible p-value. A lower false-alarm rate would flag no row."""
        return 1 / (len(self.scores) + 1)

    def compute_p_values(self, scores: ArrayLike) -> np.ndarray:
        """Return `(1 + count of normal scores >= score) / (1 + count of normal scores)`."""
        counts = len(self.scores) - np.searchsorted(self.scores, scores, side="left")
        return (1 + counts) / (len(self.scores) + 1)

    def compute_threshold(self, rate: float) -> float:
        """Return the score above which p-values are at most `max(rate, min_rate)`."""
        p_values = np.arange(1, len(self.scores) + 1) / (len(self.scores) + 1)
        return float(self.scores[-max(1, int((p_values <= rate).sum()))])


def widen_dependent_scores(scores: np.ndarray) -> np.ndarray:
    """Stretch the upper half of a time series' scores, which keeps their order.

    Dependent rows amount to fewer independent ones, whose upper tail falls short of later rows'.
    The stretch grows with the autocorrelation time, and vanishes for independent scores.
    """
    ranks = np.searchsorted(np.sort(scores), scores)
    batch_size = int(2 * np.sqrt(len(scores)))
    n_batches = len(scores) // batch_size
    if n_batches < 2 or not ranks.any():
        return scores
    batch_means = ranks[: n_batches * batch_size].reshape(n_batches, -1).mean(axis=1)
    autocorrelation_time = max(1, batch_size * batch_means.var(ddof=1) / ranks.var())
    margin = _DEPENDENCE_MARGIN * np.sqrt((autocorrelation_time - 1) / len(scores))
    return scores + margin * np.maximum(scores - np.median(scores), 0)
