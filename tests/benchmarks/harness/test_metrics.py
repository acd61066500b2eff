import itertools

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from benchmarks.data.splits import Split
from benchmarks.harness.metrics import compute_false_alarm_rates, compute_metrics

IS_ANOMALY = np.array([False, True, False, True, False])
SPLIT = Split(np.zeros((4, 2)), np.zeros((5, 2)), IS_ANOMALY)


def test_metrics_match_worked_example():
    measured = compute_metrics(SPLIT, np.array([1.0, 5.0, 4.0, 3.0, 2.0]), fit_s=7, score_s=8)
    expected = {"auroc": 5 / 6, "aupr": (1 + 2 / 3) / 2, "f1": 1 / 2, "fit_s": 7, "score_s": 8}
    assert {name: measured[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    "scores", [[0, 0, 0, 0, 0], [1, 2, 1, 1, 0], [2, 1, 1, 0, 0], [0, 3, 1, 3, 2]]
)
def test_f1_equals_mean_over_all_tie_breaks(scores):
    predictions = [
        np.isin(range(5), sorted(order, key=lambda row: scores[row])[-2:])
        for order in itertools.permutations(range(5))
    ]
    expected = np.mean([f1_score(IS_ANOMALY, flagged) for flagged in predictions])
    assert compute_metrics(SPLIT, np.array(scores), 0, 0)["f1"] == pytest.approx(expected)


@pytest.mark.parametrize("n_levels", [1, 2, 7, 10_000])
def test_auroc_and_aupr_match_scikit_learn_with_ties(n_levels):
    rng = np.random.default_rng(n_levels)
    is_anomaly, scores = rng.random(300) < 0.2, rng.integers(n_levels, size=300) - 3.0
    metrics = compute_metrics(SPLIT._replace(is_anomaly=is_anomaly), scores, 0, 0)
    assert metrics["auroc"] == pytest.approx(roc_auc_score(is_anomaly, scores), abs=1e-12)
    assert metrics["aupr"] == pytest.approx(average_precision_score(is_anomaly, scores), abs=1e-12)


def test_compute_metrics_rejects_single_class():
    with pytest.raises(ValueError, match="5 normal and 0 anomalous"):
        compute_metrics(SPLIT._replace(is_anomaly=np.zeros(5, bool)), np.zeros(5), 0, 0)


def test_compute_metrics_rejects_non_finite_scores():
    with pytest.raises(ValueError, match="2 of 5 scores are NaN or infinite"):
        compute_metrics(SPLIT, np.array([0, np.nan, 0, np.inf, 0]), 0, 0)


def test_false_alarms_count_normal_rows_at_or_below_the_rate():
    rates = compute_false_alarm_rates(IS_ANOMALY, np.array([0.01, 0.0, 0.05, 0.0, 0.5]))
    assert rates == pytest.approx({"false_alarms_at_0.01": 1 / 3, "false_alarms_at_0.05": 2 / 3})
