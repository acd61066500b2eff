"""`add_feedback`: what rises, what falls, what is still found, and what stays true."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from agni_jax.cli.orders import normal_orders
from disent_jax import DisentAD
from oneclass_jax import Detector
from oneclass_jax.reasons import reasons
from oneclass_jax.updating import feedback
from tests.demo_data import ANOMALIES, ANOMALY_COLUMNS, METHODS, NEW, get_fitted_detector
from tests.support import REPOSITORY, run_python, sample_normal


def sample_rows(row_count, seed, shifts=()):
    """Return normal rows whose first columns are shifted by `shifts`."""
    return sample_normal(row_count, 8, seed=seed) + np.pad(shifts, (0, 8 - len(shifts)))


TRAINING, HELD_OUT = sample_rows(3000, 0), sample_rows(6000, 1)
SUBTLE, HARMLESS, UNLABELLED = (1.7, 1.7, 1.7), (0, 0, 0, 8), (-1, -1, 0, 0, 0, 9)
LABELS = {
    "anomalies": (sample_rows(10, 2, SUBTLE), True),
    "false alarms": (sample_rows(3, 3, HARMLESS), False),
    "both": (
        np.vstack([sample_rows(10, 2, SUBTLE), sample_rows(3, 3, HARMLESS)]),
        np.arange(13) < 10,
    ),
}


@functools.cache
def fit_detector():
    return DisentAD(random_state=0).fit(TRAINING)


@pytest.fixture
def detector():
    return copy.copy(fit_detector())


@functools.cache
def get_reviewed_detector(labels):
    return copy.copy(fit_detector()).add_feedback(*LABELS[labels])


def compute_flag_rate(detector, rows):
    return np.mean(detector.predict(rows) == -1)


def compute_auroc(detector, anomalies):
    scores = detector.anomaly_score(np.vstack([HELD_OUT[:1000], anomalies]))
    return roc_auc_score(np.arange(len(scores)) >= 1000, scores)


@pytest.mark.parametrize("labels", ["anomalies", "both"])
def test_rows_like_confirmed_anomalies_rise(detector, labels):
    similar, reviewed = sample_rows(300, 4, SUBTLE), get_reviewed_detector(labels)
    assert compute_auroc(detector, similar) < 0.9 < 0.95 < compute_auroc(reviewed, similar)
    assert compute_flag_rate(reviewed, similar) > 2 * compute_flag_rate(detector, similar)
    assert reviewed.model_ is detector.model_


@pytest.mark.parametrize("labels", ["false alarms", "both"])
def test_rows_like_false_alarms_are_not_flagged_unless_another_column_is_wrong(detector, labels):
    similar, reviewed = sample_rows(300, 5, HARMLESS), get_reviewed_detector(labels)
    assert compute_flag_rate(detector, similar) > 0.95
    assert compute_flag_rate(reviewed, LABELS["false alarms"][0]) == 0
    assert compute_flag_rate(reviewed, similar) < 0.1
    assert compute_flag_rate(reviewed, sample_rows(300, 5, (*HARMLESS, 12))) > 0.95
    assert compute_flag_rate(reviewed, -similar) > 0.9


@pytest.mark.parametrize("labels", LABELS)
def test_unlabelled_kind_is_still_flagged(labels):
    assert compute_flag_rate(get_reviewed_detector(labels), sample_rows(300, 6, UNLABELLED)) > 0.95


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_false_alarm_rate_holds_on_new_rows(labels, rate):
    p_values = get_reviewed_detector(labels).p_value(HELD_OUT)
    assert np.mean(p_values <= rate) == pytest.approx(rate, rel=0.5 if rate < 0.1 else 0.2)


def test_calibration_is_out_of_sample_where_a_classifier_could_memorize():
    """With 60 training rows, every row is in every tree of its fold."""
    rates = []
    for seed in range(4):
        detector = DisentAD(random_state=0).fit(sample_rows(60, 10 + seed))
        detector.add_feedback(sample_rows(200, 20 + seed), True)
        rates.append(np.mean(detector.p_value(HELD_OUT[:500]) <= 0.2))
    assert 0.1 < np.mean(rates) < 0.27


def test_false_alarms_among_the_training_rows_do_not_lower_the_threshold(detector):
    rows = TRAINING[np.argsort(-detector.training_scores_)[:60]]
    detector.add_feedback(rows, False)
    assert compute_flag_rate(detector, rows) == 0
    assert 0.004 < compute_flag_rate(detector, HELD_OUT) < 0.015


def test_confirmed_anomalies_leave_the_calibration_rows(detector):
    assert len(detector.add_feedback(TRAINING[:5], True).training_scores_) == len(TRAINING) - 5
    with pytest.raises(ValueError, match="call fit on normal rows"):
        DisentAD(random_state=0).fit(TRAINING[:60]).add_feedback(TRAINING[:60], True)


def test_wrong_label_keeps_most_of_the_gain(detector):
    similar = sample_rows(300, 4, SUBTLE)
    before, clean = (
        compute_auroc(x, similar) for x in (detector, get_reviewed_detector("anomalies"))
    )
    detector.add_feedback(np.vstack([LABELS["anomalies"][0][:9], HELD_OUT[-1:]]), True)
    assert compute_auroc(detector, similar) - before > 2 / 3 * (clean - before)


def test_repeated_calls_equal_one_call_and_the_last_label_holds(detector):
    rows, _ = LABELS["both"]
    detector.add_feedback(rows[10:], True)
    assert compute_flag_rate(detector, rows[10:]) == 1
    detector.add_feedback(rows[:10], [1] * 10).add_feedback(rows[:0], [])
    detector.add_feedback(np.vstack([rows[10:], rows[10:]]), [True] * 3 + [False] * 3)
    expected = get_reviewed_detector("both").anomaly_score(HELD_OUT[:100])
    np.testing.assert_array_equal(detector.anomaly_score(HELD_OUT[:100]), expected)


def test_false_alarm_beside_a_confirmed_anomaly_keeps_both_labels(detector):
    rows = sample_rows(1, 3, HARMLESS) + np.array([[0.0], [0.05]])
    assert detector.add_feedback(rows, [True, False]).predict(rows).tolist() == [-1, 1]


@pytest.mark.parametrize("labels", LABELS)
def test_contributions_sum_to_scores_that_do_not_depend_on_the_batch(labels):
    detector = get_reviewed_detector(labels)
    rows = np.vstack([LABELS["both"][0], sample_rows(5, 6, UNLABELLED), HELD_OUT[:300]])
    scores = detector.anomaly_score(rows)
    np.testing.assert_allclose(detector.explain(rows).sum(axis=1), scores, atol=1e-4)
    np.testing.assert_allclose(detector.anomaly_score(rows[::-1])[::-1], scores, atol=1e-7)
    alone = [detector.anomaly_score(row[None])[0] for row in rows[:25]]
    np.testing.assert_allclose(alone, scores[:25], atol=1e-7)


def test_contributions_name_the_columns_that_set_the_anomalies_apart():
    detector = get_reviewed_detector("both")
    similar = detector.explain(sample_rows(100, 4, SUBTLE)).to_numpy()
    assert np.mean(similar.argmax(axis=1) < 3) > 0.9
    assert (detector.explain(sample_rows(20, 6, UNLABELLED)).idxmax(axis=1) == 5).all()


def test_model_size_is_bounded_for_many_labels(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(feedback, "MAX_REVIEWED_ROWS", 200)
    sizes, false_alarms = [], LABELS["false alarms"][0]
    detector.add_feedback(false_alarms, False)
    for seed, row_count in enumerate([500, 5000]):
        rows = np.vstack(
            [sample_rows(row_count, 30 + seed, SUBTLE), sample_rows(row_count, 40 + seed)]
        )
        detector.add_feedback(rows, np.arange(len(rows)) < row_count).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]
    assert compute_flag_rate(detector, false_alarms) == 0


@pytest.mark.parametrize(
    ("is_anomaly", "message"),
    [
        ([1, -1, 1], "got -1 at index 1.*predict"),
        ([True, None, False], "got None at index 1"),
        ([1, np.nan, 0], "got nan"),
        (pd.array([True, None, False], "boolean"), "got <NA>"),
        (["yes", "no", "no"], "got 'yes'"),
        ([True, False], r"each of the 3 rows; got shape \(2,\)"),
        (pd.Series([1, 0, 0], index=[2, 1, 0]), "another order"),
    ],
)
def test_invalid_labels_are_rejected(detector, is_anomaly, message):
    with pytest.raises(ValueError, match=message):
        detector.add_feedback(pd.DataFrame(HELD_OUT[:3]), is_anomaly)


def test_failure_leaves_the_detector_unchanged(monkeypatch):
    detector = copy.copy(get_reviewed_detector("false alarms"))
    before = dict(vars(detector))

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(feedback.FalseAlarms, "fit", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        detector.add_feedback(*LABELS["anomalies"])
    with pytest.raises(ValueError, match="expecting 8 features"):
        detector.add_feedback(HELD_OUT[:3, :5], True)
    assert all(value is before[name] for name, value in vars(detector).items())


def test_fit_ignores_y_and_discards_feedback(detector):
    refitted = copy.copy(get_reviewed_detector("both")).fit(TRAINING, np.arange(3000) % 2)
    np.testing.assert_array_equal(*(x.anomaly_score(HELD_OUT[:50]) for x in (refitted, detector)))


def test_unfitted_detector_and_paper_recipe_are_rejected(unoptimized_compilation):
    with pytest.raises(NotFittedError):
        DisentAD().add_feedback(HELD_OUT[:3], True)
    paper = DisentAD.paper(width=8, steps=2).fit(TRAINING[:20, :4])
    with pytest.raises(ValueError, match="add_feedback needs a default recipe"):
        paper.add_feedback(HELD_OUT[:3, :4], True)
    with pytest.raises(ValueError, match="partial_fit needs a default recipe"):
        paper.partial_fit(HELD_OUT[:3, :4])


@pytest.mark.parametrize("method", METHODS)
def test_feedback_on_a_raw_table_keeps_reasons_and_is_saved(method, tmp_path):
    detector, injected = copy.copy(get_fitted_detector(method)), NEW.loc[list(ANOMALIES)]
    detector.add_feedback(injected.iloc[:2], True).add_feedback(injected.iloc[3].to_dict(), False)
    assert detector.predict(injected).tolist() == [-1, -1, -1, 1, -1]
    assert reasons(detector, injected)[1][0].column == ANOMALY_COLUMNS[1]

    detector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.explain(NEW), detector.explain(NEW))
    p_values = [x.add_feedback(injected.iloc[3:], True).p_value(NEW) for x in (loaded, detector)]
    np.testing.assert_array_equal(*p_values)
    assert (loaded.predict(injected) == -1).all()


@pytest.mark.parametrize("index", range(3))
def test_false_alarm_rate_holds_on_a_mixed_table(index):
    detector = copy.copy(get_fitted_detector("disent"))
    detector.add_feedback(NEW.loc[list(ANOMALIES)].iloc[[index]], True)
    assert 0.06 < np.mean(detector.p_value(normal_orders(2000, seed=9)) <= 0.1) < 0.13


def test_scoring_with_saved_feedback_avoids_slow_imports(tmp_path):
    get_reviewed_detector("both").save(tmp_path / "model")
    code = (
        "import sys, oneclass_jax\n"
        "assert oneclass_jax.Detector.load(sys.argv[1])._feedback.adjustment.classifier\n"
        "assert not {'sklearn.tree', 'sklearn.linear_model'} & sys.modules.keys()"
    )
    process = run_python(code, tmp_path / "model")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_older_formats_accept_feedback(version):
    detector = Detector.load(REPOSITORY / f"tests/models/format-{version}.disent")
    detector.false_alarm_rate = 0.05
    rows = pd.read_csv(REPOSITORY / f"tests/models/format-{version}.csv")[-2:]
    assert detector.predict(rows).tolist() == [-1, -1]
    assert detector.add_feedback(rows, [False, True]).predict(rows).tolist() == [1, -1]
