import numpy as np
import pytest
from scipy.signal import lfilter

from oneclass_jax.scoring.calibration import Calibration, widen_dependent_scores

QUERIES = np.arange(-1, 41, 0.5)


def sample_tied_scores(n_scores, n_distinct):
    return np.sort(np.random.default_rng(n_scores).integers(n_distinct, size=n_scores)).astype(
        float
    )


@pytest.mark.parametrize("n_distinct", [1, 4, 40])
@pytest.mark.parametrize("n_scores", [1, 2, 9, 99, 100, 999])
def test_p_values_match_counting_and_agree_with_the_threshold(n_scores, n_distinct):
    scores = sample_tied_scores(n_scores, n_distinct)
    calibration = Calibration(scores)
    expected = np.array([(1 + (scores >= query).sum()) / (n_scores + 1) for query in QUERIES])
    np.testing.assert_array_equal(calibration.compute_p_values(QUERIES), expected)
    assert calibration.min_rate == expected[-1]
    for rate in (1e-6, 0.01, 0.05, 0.07, 0.1, 0.29, 0.5, 0.9999):
        flagged = calibration.compute_threshold(rate) < QUERIES
        np.testing.assert_array_equal(flagged, expected <= max(rate, 1 / (n_scores + 1)))


@pytest.mark.parametrize("n_distinct", [3, 40, 10**9])
def test_leave_one_out_false_alarm_rate_is_bounded_with_ties(n_distinct):
    scores = sample_tied_scores(200, n_distinct)
    flagged = [
        score > Calibration(np.delete(scores, index)).compute_threshold(0.05)
        for index, score in enumerate(scores)
    ]
    assert sum(flagged) <= 10
    assert sum(flagged) == 10 or n_distinct < 200


@pytest.mark.parametrize(("correlation", "min_rate"), [(0, 0.005), (0.97, 0.001)])
def test_widened_scores_hold_the_false_alarm_rate_of_a_series(correlation, min_rate):
    noise = np.random.default_rng(0).normal(size=(100, 4000))
    series = np.abs(lfilter([1], [1, -correlation], noise))[:, 400:]
    rates = []
    for training, later in zip(series[:, :600], series[:, 600:], strict=True):
        widened = widen_dependent_scores(training)
        np.testing.assert_array_equal(widened.argsort(), training.argsort())
        rates.append((Calibration(np.sort(widened)).compute_p_values(later) <= 0.01).mean())
    assert min_rate < np.mean(rates) < 0.015
