"""The counts, the baselines' encoding and the command of the errors benchmark."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.errors.__main__ import main
from benchmarks.errors.baselines import encode_table
from benchmarks.errors.evaluation import (
    build_detector,
    compute_top_membership,
    count_by_kind,
    select_training_rows,
)
from benchmarks.errors.injection import DirtyTable
from benchmarks.errors.summary import compute_rates


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Write a clean table, a copy with two extreme cells, and that copy's key."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
    frame.to_csv("clean.csv", index=False)
    frame.loc[7, "a"] = frame.loc[200, "c"] = 500
    frame.to_csv("dirty.csv", index=False)
    (tmp_path / "key.csv").write_text("row,kind,column\n3,,\n7,spike,a\n200,spike,c\n")


def test_top_membership_splits_ties_at_the_threshold():
    membership = compute_top_membership(np.array([1, 5, 3, 3, 3, 3]), 3)
    assert membership.tolist() == [0, 1, 0.5, 0.5, 0.5, 0.5]


def test_counts_distinguish_the_altered_column_from_its_partners():
    key = pd.DataFrame({"kind": list("xxxy"), "column": "a", "partners": [("b",)] * 4})
    counts = count_by_kind(key, np.array([1, 0, 0.5, 1]), ["a", "b", "c", None])
    assert counts.to_numpy().tolist() == [["x", 3, 1.5, 1, 2], ["y", 1, 1, 0, 0]]


def test_mean_precision_weights_tables_equally():
    counts = {"table": list("ssl"), "method": "m", "errors": [1, 1, 100], "found": [1, 0, 100]}
    rates = compute_rates(pd.DataFrame(counts), "found", "table")
    assert rates["m"].to_dict() == {"s": 0.5, "l": 1, "mean": 0.75}


def test_training_rows_are_half_of_the_clean_rows():
    table = DirtyTable(pd.DataFrame(index=range(100)), pd.DataFrame({"row": range(0, 100, 5)}))
    is_train = select_training_rows(table, seed=0)
    assert is_train.sum() == 40
    assert not is_train[::5].any()


@pytest.mark.parametrize(("column", "value"), [("amount", None), ("color", "rde"), ("amount", -9)])
def test_encoding_isolates_a_bad_cell_but_not_a_large_valid_amount(column, value):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"amount": rng.lognormal(0, 1.5, 500), "color": rng.choice(["red", "blue"], 500)}
    )
    frame.loc[0, column] = value
    features = encode_table(frame, np.arange(500) >= 100)
    assert np.linalg.norm(features, axis=1).argmax() == 0


@pytest.mark.parametrize("method", ["agni", "disent"])
def test_untrained_methods_differ_only_in_training(method):
    trained, untrained = (
        build_detector(name, 0).settings(1000, 10) for name in (method, f"{method}-untrained")
    )
    assert untrained["model"] == trained["model"]
    assert untrained["training"]["steps"] == 1
    assert untrained["training"]["optimizer"]["learning_rate"] < 1e-9


@pytest.mark.parametrize("protocol", ["scan", "fit"])
def test_command_finds_and_explains_extreme_cells(files, protocol, unoptimized_compilation):
    pytest.importorskip("pyod")
    arguments = f"--with-key dirty.csv key.csv --protocol {protocol} --out counts.csv"
    main([*arguments.split(), "--methods", "disent-untrained,knn"])
    counts = pd.read_csv("counts.csv")
    assert counts["found"].tolist() == [2, 2]
    np.testing.assert_array_equal(counts["reason_column"], [2, np.nan])


def test_command_reuses_saved_runs_and_adds_new_ones(files, capsys):
    pytest.importorskip("pyod")
    main(["clean.csv", "--methods", "knn", "--out", "counts.csv"])
    pd.read_csv("counts.csv").eval("found = errors / 8").to_csv("counts.csv", index=False)
    main(["clean.csv", "--methods", "knn,lof", "--out", "counts.csv"])
    assert "| clean.csv | 0.125 | " in capsys.readouterr().out
    errors = pd.read_csv("counts.csv").groupby("method")["errors"].sum()
    assert errors.to_dict() == {"knn": 3, "lof": 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("payrol", "did you mean payroll"),
        ("absent.csv", "cannot read absent.csv"),
        ("key.csv", "has 3 rows"),
        ("clean.csv ./clean.csv", "distinct names"),
        ("--methods agnii", "did you mean agni"),
        ("--with-key dirty.csv clean.csv", "a column 'kind'"),
        ("--out clean.csv", "not a result file"),
    ],
)
def test_command_names_the_cause_of_bad_input(files, capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["--methods", "agni", *arguments.split()])
    assert message in capsys.readouterr().err
