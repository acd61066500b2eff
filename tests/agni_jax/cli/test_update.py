"""`agni update`, on files as reviewers save them."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agni_jax.cli.labels import normalize_labels, select_anomaly_labels
from agni_jax.cli.orders import normal_orders
from oneclass_jax import Detector
from oneclass_jax.io import readers
from tests.demo_data import ANOMALIES, NEW, NORMAL, build_detector, get_fitted_detector

REVIEWED = list(ANOMALIES)[:3]


def write_review(run_agni, labels, column="review"):
    """Return the text of a score file with `labels` in the rows `REVIEWED`, and save it."""
    run_agni("score model new.csv -o scores.csv")
    scores = pd.read_csv("scores.csv", dtype=str).assign(**{column: None})
    scores.loc[REVIEWED, column] = labels
    scores.to_csv("reviewed.csv", index=False)
    return scores


def assert_equal_scores(path, detector, rows=NEW):
    np.testing.assert_allclose(Detector.load(path).p_value(rows), detector.p_value(rows))


def test_update_without_label_equals_partial_fit(run_agni):
    (rows := normal_orders(200, seed=4)).to_csv("more.csv", index=False)
    assert "Adding 200 rows" in run_agni("update model more.csv -o model").err
    assert_equal_scores("model", copy.copy(get_fitted_detector("disent")).partial_fit(rows))


def test_reviewed_score_file_equals_add_feedback_in_every_format(run_agni, monkeypatch):
    scores = write_review(run_agni, [" Yes", "false alarm", "X"])
    scores.to_csv("german.csv", sep=";", index=False, encoding="utf-8-sig")
    typed = NEW.assign(review=pd.Series([1, False, "anomaly"], REVIEWED, object))
    typed.to_excel("reviewed.xlsx", index=False)
    typed.assign(review=pd.Series([1.0, 0.0, 1.0], REVIEWED)).to_parquet("reviewed.parquet")
    expected = copy.copy(get_fitted_detector("disent")).add_feedback(NEW.loc[REVIEWED], [1, 0, 1])
    monkeypatch.setattr(readers, "_CHUNK_BYTES", 4000)
    for name in ("reviewed.csv", "german.csv", "reviewed.xlsx", "reviewed.parquet"):
        assert (
            "2 anomalous and 1 normal" in run_agni(f"update model {name} --label review -o new").err
        )
        assert_equal_scores("new", expected)


def test_result_columns_and_escapes_are_undone(run_agni):
    normal, new = (
        table.rename(columns={"product": "reasons"}).replace({"express": "=express"})
        for table in (NORMAL, NEW)
    )
    (detector := build_detector("disent").fit(normal)).save("model")
    new.to_csv("new.csv", index=False)
    scores = write_review(run_agni, ["no", "yes", "no"])
    assert scores.loc[REVIEWED, "shipping"].eq("'=express").all()
    assert "reasons (input)" in scores
    run_agni("update model reviewed.csv --label review -o new")
    assert_equal_scores("new", detector.add_feedback(new.loc[REVIEWED], [0, 1, 0]), new)


def test_unreviewed_rows_decide_the_date_format(run_agni):
    rows = NEW.assign(review=np.where(NEW["date"] == "2026-03-05", "yes", ""))
    rows.assign(date=rows["date"].dt.strftime("%d/%m/%Y")).to_csv("days.csv", index=False)
    run_agni("update model days.csv --label review -o new")
    detector = copy.copy(get_fitted_detector("disent"))
    assert_equal_scores("new", detector.add_feedback(NEW[rows["review"] == "yes"], True))
    assert Detector.load("new").encoder_.formats_ == detector.encoder_.formats_


def test_failed_update_names_the_cause_and_changes_no_file(run_agni):
    scores, model = write_review(run_agni, ["yes", "no", "no"]), Path("model").read_bytes()
    scores.assign(review=None).to_csv("empty.csv", index=False)
    scores.replace({"review": {"no": "maybe"}}).to_csv("maybe.csv", index=False)
    scores.drop(columns="total").to_csv("narrow.csv", index=False)
    for arguments, message in {
        "reviewed.csv -o model": "Pass --label 'review'",
        "reviewed.csv --label is_anomaly -o model": "the detector's own results",
        "reviewed.csv --label shipping -o model": "an input of the model",
        "reviewed.csv --label verdict -o model": "verdict",
        "reviewed.csv --anomaly yes -o model": "requires --label",
        "reviewed.csv --label review -o new.csv": "not a model",
        "empty.csv --label review -o model": "has no labels",
        "maybe.csv --label review -o model": "unknown meaning: 'maybe'",
        "narrow.csv --label review -o model": "total",
    }.items():
        assert message in run_agni(f"update model {arguments}", exit_code=2).err
        assert Path("model").read_bytes() == model


@pytest.mark.parametrize(
    ("labels", "name", "requested", "expected"),
    [
        (["TRUE", "False", "1.0", "n"], "fraud", [], [True, False, True, False]),
        (["OK", "Fraud", "false-positive"], "ok", [], [False, True, False]),
        (["ja", "nein"], "Fehler", ["Ja"], [True, False]),
        (["yes", "no"], "ok", ["no"], [False, True]),
        (["-1", "1"], "label", ["-1"], [True, False]),
        (["late", "lost", "ok", "no"], "label", ["late", "lost"], [True, True, False, False]),
        (["-1", "1"], "label", [], "unknown meaning: '-1'"),
        (["yes", "-"], "label", [], "unknown meaning: '-'"),
        (["late", "fraud"], "label", ["late"], "unknown meaning: 'fraud'"),
        (["late", "lost", "ok"], "label", ["late"], "unknown meaning: 'lost'"),
        (["ja", "nein", "jaa"], "label", ["ja"], "unknown meaning"),
        (["x"], "false_alarm", [], "may mean a normal row"),
        (["1", "0"], "IsOK", [], "may mean a normal row"),
    ],
)
def test_labels_are_interpreted_or_rejected(labels, name, requested, expected):
    levels = normalize_labels(pd.Series(labels))
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            select_anomaly_labels(levels, name, requested)
    else:
        assert levels.isin(select_anomaly_labels(levels, name, requested)).tolist() == expected
