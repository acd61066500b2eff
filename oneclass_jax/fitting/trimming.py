"""The many-neighbor distance, with which `scan` finds anomalies that are each other's neighbors."""

# It imports scipy.stats and scipy.optimize, which only `scan` should wait for.
__lazy_modules__ = ["sklearn.metrics"]

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

# A cluster with less than this fraction of the rows has its k-th neighbor outside the cluster.
_MAX_OUTLIER_FRACTION = 0.1
_MAX_REFERENCE_ROWS = 500
# In scaled units. It bounds the distance's weight if most rows have the same distance.
_MIN_DISTANCE_SCALE = 0.01


def compute_kth_distances(rows: np.ndarray, seed: int) -> np.ndarray:
    """Return the Manhattan distance within which each row has a tenth of the rows.

    Args:
        rows: Scaled features, shape `(n_rows, n_features)`.
        seed: The seed for sampling the reference rows.
    """
    reference = rows[np.random.default_rng(seed).permutation(len(rows))[:_MAX_REFERENCE_ROWS]]
    k = max(1, round(_MAX_OUTLIER_FRACTION * len(reference)))

    def select_kth_distance(distances: np.ndarray, start: int) -> np.ndarray:
        return np.partition(distances, k)[:, k].copy()

    chunks = pairwise_distances_chunked(
        rows, reference, metric="manhattan", reduce_func=select_kth_distance, working_memory=32
    )
    return np.concatenate(list(chunks))


def find_outliers(kth_distances: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are far from most others, including small clusters.

    >>> rows = np.append(np.linspace(0, 1, 97), [9, 9, 9])[:, None]
    >>> find_outliers(compute_kth_distances(rows, seed=0))[[10, 50, 90, 97, 98, 99]].tolist()
    [False, False, False, True, True, True]
    """
    lower_quartile, upper_quartile, min_threshold = np.quantile(
        kth_distances, [0.25, 0.75, 1 - _MAX_OUTLIER_FRACTION], method="higher"
    )
    outer_fence = upper_quartile + 3 * (upper_quartile - lower_quartile)  # Tukey's rule
    return kth_distances > max(outer_fence, min_threshold)


def rescale_distances(kth_distances: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Map `kth_distances` linearly onto the median and the 90th percentile of `scores`.

    >>> rescale_distances(np.arange(11.0), scores=100 + 2 * np.arange(11.0))[[0, 10]].tolist()
    [100.0, 120.0]
    """
    median, upper_decile = np.quantile(kth_distances, [0.5, 0.9])
    normalized = (kth_distances - median) / max(upper_decile - median, _MIN_DISTANCE_SCALE)
    score_median, score_upper_decile = np.quantile(scores, [0.5, 0.9])
    return score_median + (score_upper_decile - score_median) * normalized
