"""The commands, as a user runs them."""

import io
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from oneclass_jax.io import readers
from tests.demo_data import ANOMALIES, ANOMALY_COLUMNS, NEW, NORMAL, get_fitted_detector
from tests.support import run_python


def parse_output(captured, **options):
    return pd.read_csv(io.StringIO(captured.out), **options)


@pytest.mark.parametrize("method", ["agni", "disent"])
def test_fit_and_score_match_estimator(run_agni, method, monkeypatch):
    out, err = run_agni(f"fit normal.csv -o model --method {method}")
    assert not out
    assert "Categories: product, shipping\nDates: date\nIgnored: order (" in err
    monkeypatch.setattr(readers, "_CHUNK_BYTES", 1000)
    captured = run_agni("score model new.csv")
    scores, detector = parse_output(captured), get_fitted_detector(method)
    np.testing.assert_allclose(scores["anomaly_score"], detector.anomaly_score(NEW), atol=1e-9)
    np.testing.assert_allclose(scores["p_value"], detector.p_value(NEW))
    np.testing.assert_array_equal(scores["is_anomaly"], detector.predict(NEW) == -1)
    np.testing.assert_array_equal(scores["reasons"].notna(), scores["is_anomaly"])
    assert scores["reasons"][list(ANOMALIES)].str.split().str[0].tolist() == ANOMALY_COLUMNS
    lines = zip(captured.out.splitlines(), Path("new.csv").read_text().splitlines(), strict=True)
    assert all(scored.startswith(f"{original},") for scored, original in lines)
    assert "drifted" not in captured.err


def test_german_export_scores_equal_clean_file(run_agni):
    german = NEW.rename(columns=str.upper).to_csv(
        sep=";", decimal=",", date_format="%d.%m.%Y", index=False
    )
    Path("german.csv").write_text(f"Aufträge\n\n{german};;;;;;;;;\n", "utf-16")
    clean, other = (parse_output(run_agni(f"score model {name}.csv")) for name in ("new", "german"))
    np.testing.assert_array_equal(other["anomaly_score"], clean["anomaly_score"])


def test_score_rejects_unparseable_number_column(run_agni):
    NEW.assign(total="ERR").to_csv("broken.csv", index=False)
    assert "'total' should hold numbers" in run_agni("score model broken.csv", exit_code=2).err


@pytest.mark.parametrize("seed", range(3))
def test_scores_do_not_depend_on_chunk_size(run_agni, monkeypatch, seed):
    """Only the last rows show the date order, and a run of cells is unparseable."""
    rng = np.random.default_rng(seed)
    clean = NEW.sample(300, random_state=seed).sort_values("date", key=lambda d: d.dt.day > 12)
    clean = clean.astype({"total": str}).reset_index(drop=True)
    start = rng.integers(100, 240)
    clean.loc[start : start + 50, "total"] = "failed"
    clean.loc[rng.integers(100), "total"] = "7,5"
    clean.to_csv("iso.csv", index=False)
    clean.to_csv("dates.csv", index=False, date_format=["%d/%m/%Y", "%m/%d/%Y"][seed % 2])
    expected = parse_output(run_agni("score model iso.csv"))
    assert expected["reasons"].str.contains("total = 7,5").sum() == 1
    for chunk_bytes, source in [
        (1 << 22, "dates.csv"),
        *zip(rng.integers(200, 900, 2), ["dates.csv", "-"], strict=True),
    ]:
        monkeypatch.setattr(readers, "_CHUNK_BYTES", int(chunk_bytes))
        with Path("dates.csv").open() as stream:
            monkeypatch.setattr("sys.stdin", stream)
            actual = parse_output(run_agni(f"score model {source}"))
        np.testing.assert_allclose(actual["anomaly_score"], expected["anomaly_score"], atol=1e-9)
        np.testing.assert_array_equal(actual["is_anomaly"], expected["is_anomaly"])


def test_windows_file_with_repeated_name_scores_as_clean_file(run_agni):
    table = pd.concat([NEW.assign(note="Größe geändert"), NEW["total"] * 0], axis=1)
    table.to_csv("windows.csv", index=False, encoding="cp1252")
    captured = run_agni("score model windows.csv")
    assert "Detected the encoding cp1252\nRenamed repeated column names to total.1" in captured.err
    scores = parse_output(captured)
    assert set(scores["note"]) == {"Größe geändert"}
    expected = get_fitted_detector("disent").anomaly_score(NEW)
    np.testing.assert_allclose(scores["anomaly_score"], expected, atol=1e-9)


def test_typed_and_error_cells_of_workbook_score_as_in_csv(run_agni):
    table = NEW[:40].astype({"weight_kg": object})
    table["weight_kg"] = [1.125, "#DIV/0!", *table["weight_kg"][2:]]
    table.to_csv("cells.csv", index=False)
    table.to_excel("cells.xlsx", index=False, engine="openpyxl")
    expected = parse_output(run_agni("score model cells.csv"))
    actual = parse_output(run_agni("score model cells.xlsx --decimal ,"))
    np.testing.assert_allclose(actual["anomaly_score"], expected["anomaly_score"], atol=1e-9)
    assert actual["weight_kg"][:2].tolist() == ["1.125", "#DIV/0!"]
    assert actual["reasons"][1].startswith("weight_kg = #DIV/0!")


@pytest.mark.parametrize(("option", "expected"), [("", "'=B2"), ("--no-escape-formulas", "=B2")])
def test_formulas_are_escaped_by_default(run_agni, option, expected):
    NEW[:20].assign(order="=B2").to_csv("formulas.csv", index=False)
    assert set(parse_output(run_agni(f"score model formulas.csv {option}"))["order"]) == {expected}


def test_ambiguous_dates_error_names_option(run_agni):
    early = NEW[NEW["date"].dt.day <= 12]
    early.to_csv("early.csv", index=False, date_format="%m/%d/%Y")
    assert "--day-first or --month-first" in run_agni("score model early.csv", 2).err
    scores = parse_output(run_agni("score model early.csv --month-first"))["anomaly_score"]
    np.testing.assert_allclose(
        scores, get_fitted_detector("disent").anomaly_score(early), atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "read"),
    [("out.parquet", pd.read_parquet), ("out.xlsx", partial(pd.read_excel, engine="openpyxl"))],
)
def test_parquet_and_excel_scores_round_trip(run_agni, name, read):
    for _ in range(2):  # a score file may replace an earlier one
        assert not run_agni(f"score model new.csv -o {name}").out
    again = parse_output(run_agni(f"score model {name}"))
    np.testing.assert_allclose(again["anomaly_score"], read(name)["anomaly_score"])


def test_score_applies_rate_and_fail_on_anomaly(run_agni):
    scores = parse_output(
        run_agni("score model new.csv --false-alarm-rate 20% --fail-on-anomaly", 3)
    )
    np.testing.assert_array_equal(scores["is_anomaly"], scores["p_value"] <= 0.2)


def test_unparseable_cells_are_flagged_with_reason(run_agni):
    NEW.assign(total=NEW["total"].astype(str).mask(NEW.index < 30, "#DIV/0!")).to_csv("bad.csv")
    reasons = parse_output(run_agni("score model bad.csv"))["reasons"][:30]
    assert reasons.str.contains("total = #DIV/0!").mean() > 0.9


def test_score_reports_drift_that_flags_few_rows(run_agni, monkeypatch):
    pd.concat([NEW, *[NEW[NEW["shipping"] == "express"]] * 2]).to_csv("rush.csv", index=False)
    captured = run_agni("score model rush.csv")
    assert parse_output(captured)["is_anomaly"].mean() < 0.05
    assert re.search(r"drifted: (shipping, delivery_days|delivery_days, shipping)\.", captured.err)
    monkeypatch.setattr(readers, "_CHUNK_BYTES", 5000)
    assert run_agni("score model rush.csv").err == captured.err


def test_scan_ranks_rows_without_false_alarm_rate(run_agni):
    pd.concat([NORMAL, NEW.loc[list(ANOMALIES)[:4]]]).to_csv("mixed.csv", index=False)
    captured = run_agni("scan mixed.csv --method disent --top 2% --report report.html")
    scores = parse_output(captured)
    assert re.search(r"\n([2-5]) rows lie clearly beyond .* rest: ranks 1 to \1\n", captured.err)
    assert list(scores.columns[-4:]) == ["anomaly_score", "rank", "is_anomaly", "reasons"]
    assert sorted(scores["rank"]) == list(range(1, 705))
    assert scores["is_anomaly"].sum() == 15
    assert scores["is_anomaly"][-4:].all()
    assert "false-alarm" not in Path("report.html").read_text(encoding="utf-8")


def test_scan_of_clean_table_says_that_no_row_stands_out(run_agni):
    captured = run_agni("scan normal.csv --method disent")
    assert parse_output(captured)["is_anomaly"].sum() == 7
    assert "No row lies clearly beyond" in captured.err


@pytest.mark.parametrize(
    ("normal_label", "anomaly_label"), [(0, 1), (2, 1), ("N", "Y"), ("None", "Broken")]
)
def test_evaluate_logs_anomaly_label(run_agni, short_training, normal_label, anomaly_label):
    late = NEW[:30].assign(delivery_days=20, label=anomaly_label)
    pd.concat(
        [NORMAL.assign(label=normal_label), NEW[30:].assign(label=normal_label), late]
    ).to_csv("all.csv")
    out, err = run_agni("evaluate all.csv --label LABEL --method disent")
    assert f"Taking label = {anomaly_label} as the anomaly (30 rows)" in err
    aurocs = {line.split()[0]: float(line.split()[1]) for line in out.splitlines()[1:5]}
    assert list(aurocs) == ["disent", "knn-mean", "iforest", "chance"]
    assert min(aurocs["disent"], aurocs["knn-mean"]) > 0.98


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -o other", "absent.csv: No such file"),
        ("fit normal.csv -o new.csv", "new.csv exists and is not a model"),
        ("fit normal.csv -o other --ignore totl", "it has 'total'"),
        ("fit normal.csv -o other --type total=real", "expected COLUMN="),
        ("score new.csv new.csv", "not an agni-jax model"),
        ("score model new.csv -o new.csv", "the output is the input"),
        ("score model new.csv -o normal.csv", "normal.csv exists and is not a score file"),
        ("score model new.csv -o out.json", "use .csv"),
        ("score model new.csv --report model", "model exists and is not a report"),
        ("score model new.csv --encoding utf-32", "Pass --encoding NAME"),
        ("evaluate new.csv --label product", "--anomaly VALUE"),
    ],
)
def test_usage_error_prints_one_line_and_changes_no_file(run_agni, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run_agni(command, 2)
    assert not out
    assert message in err.splitlines()[-1]
    assert err.count("error: ") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_late_read_error_preserves_previous_output(run_agni, monkeypatch):
    run_agni("score model new.csv -o out.csv")
    before = Path("out.csv").read_bytes()
    Path("new.csv").write_text(Path("new.csv").read_text() + "cut,short\n")
    monkeypatch.setattr(readers, "_CHUNK_BYTES", 1000)
    assert "row 502 has 2 cells" in run_agni("score model new.csv -o out.csv", 2).err
    assert Path("out.csv").read_bytes() == before


def test_demo_detects_injected_anomalies(run_agni):
    out = run_agni("demo").out
    assert [line.split(": ")[1].split()[0] for line in out.splitlines()[1:6]] == ANOMALY_COLUMNS
    assert Path("agni-demo/report.html").stat().st_size


def test_help_imports_neither_jax_nor_numpy():
    blocked = "import sys; sys.modules.update(jax=None, numpy=None)"
    process = run_python(f"{blocked}; from agni_jax.cli import main; main()", "--help")
    assert (process.returncode, process.stdout[:11]) == (0, "usage: agni")
