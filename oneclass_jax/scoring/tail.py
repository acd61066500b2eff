"""The number of scores that lie beyond the tail of the others."""

import numpy as np

_MAX_OUTLIER_FRACTION = 0.1
# The tail's scale is measured between this upper quantile and a quarter of it.
_TAIL_FRACTION, _MIN_TAIL_COUNT = 0.05, 40
_EXPECTED_EXCEEDANCES = 0.05
_MARGIN_STANDARD_ERRORS = 1.5
_MIN_SCORE_COUNT = 10


def count_outliers(scores: np.ndarray) -> int:
    """Return the number of scores that lie clearly beyond the tail of the rest.

    For each `k` up to a tenth of the scores, an exponential tail is fitted to all but the `k`
    highest, and extended to the limit that one table in 20 would exceed. The fit counts if most of
    the `k` exceed its limit. The result does not depend on the unit or origin of the scores.

    >>> scores = np.random.default_rng(0).exponential(size=1000)
    >>> count_outliers(scores), count_outliers(np.append(scores, [30, 30, 90]))
    (0, 3)
    """
    if (n_scores := len(scores)) < _MIN_SCORE_COUNT:
        return 0
    descending = np.sort(scores)[::-1]
    counts = np.arange(1, int(_MAX_OUTLIER_FRACTION * n_scores) + 1)
    middle = (n_scores - len(counts)) // 2
    lower = min(middle, max(_MIN_TAIL_COUNT, int(_TAIL_FRACTION * n_scores)))
    upper = lower // 4
    upper_scores = descending[counts + upper]
    # Tied scores can flatten the tail, so its scale is at least that measured from the median.
    scales = np.maximum(
        *(
            (upper_scores - descending[counts + rank]) / np.log((rank + 1) / (upper + 1))
            for rank in (lower, middle)
        )
    )
    scales *= 1 + _MARGIN_STANDARD_ERRORS / np.sqrt(lower - upper)
    limits = upper_scores + scales * np.log((upper + 1) / _EXPECTED_EXCEEDANCES)
    exceedances = np.minimum(counts, np.searchsorted(-descending, -limits))
    return int(exceedances[2 * exceedances > counts].max(initial=0))
