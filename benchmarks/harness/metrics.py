"""Metrics of one run. Test labels are used here, never in fitting or scoring."""

from typing import Any

import numpy as np

from benchmarks.data.splits import Split

METRICS = ("auroc", "aupr", "f1")
ALARM_RATES = {"false_alarms_at_0.01": 0.01, "false_alarms_at_0.05": 0.05}

Measurement = dict[str, Any]


def compute_metrics(split: Split, scores: np.ndarray, fit_s: float, score_s: float) -> Measurement:
    """Return the metrics of `scores`, one per test row, with the times and the split's shapes.

    Raises:
        ValueError: If a score is NaN or infinite, or the test rows have only one class.
    """
    if n_invalid := np.count_nonzero(~np.isfinite(scores)):
        raise ValueError(f"{n_invalid} of {len(scores)} scores are NaN or infinite")
    return _compute_ranking_metrics(split.is_anomaly, scores) | {
        "fit_s": fit_s,
        "score_s": score_s,
        "train_shape": list(split.train.shape),
        "test_shape": list(split.test.shape),
        "test_anomalies": int(split.is_anomaly.sum()),
    }


def _compute_ranking_metrics(is_anomaly: np.ndarray, scores: np.ndarray) -> Measurement:
    """Return AUROC, average precision and F1 from a single sort of the scores.

    F1 is taken where as many rows are flagged as there are anomalies, so precision equals recall.
    Rows tied at that threshold are flagged fractionally, since their order may follow the labels.
    """
    n_anomalies, n_normal = is_anomaly.sum(), (~is_anomaly).sum()
    if not n_anomalies or not n_normal:
        raise ValueError(
            f"the test rows need both classes, got {n_normal} normal and {n_anomalies} anomalous"
        )
    # Each array has one element per distinct score, from the highest to the lowest.
    _, ranks, row_counts = np.unique(-scores, return_inverse=True, return_counts=True)
    anomaly_counts = np.bincount(ranks, weights=is_anomaly)
    true_positives, n_flagged = anomaly_counts.cumsum(), row_counts.cumsum()
    n_ordered_pairs = np.sum((row_counts - anomaly_counts) * (true_positives - anomaly_counts / 2))
    n_detected = np.interp(n_anomalies, np.append(0, n_flagged), np.append(0, true_positives))
    return {
        "auroc": float(n_ordered_pairs / (n_anomalies * n_normal)),
        "aupr": float(np.sum(anomaly_counts * true_positives / n_flagged) / n_anomalies),
        "f1": float(n_detected / n_anomalies),
    }


def compute_false_alarm_rates(is_anomaly: np.ndarray, p_values: np.ndarray) -> Measurement:
    """Return the fraction of normal test rows flagged at each nominal rate in `ALARM_RATES`."""
    return {
        name: float(np.mean(p_values[~is_anomaly] <= rate)) for name, rate in ALARM_RATES.items()
    }
