"""Injected errors are recorded exactly, and break rules that the clean table follows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.errors.checks import TableChecks
from benchmarks.errors.columns import infer_column_types, round_trip_csv
from benchmarks.errors.injection import inject_errors
from benchmarks.errors.sources import GENERATORS, SUITES


@cache
def build_sales(n_rows=3000):
    """Return a table with three exact rules, and the independent columns `channel` and `rating`."""
    rng = np.random.default_rng(0)
    city = rng.integers(20, size=n_rows)
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n_rows), "D")
    net, tax = rng.uniform(20, 400, n_rows).round(2), rng.uniform(5, 90, n_rows).round(2)
    frame = {
        "id": np.arange(n_rows),
        "city": [f"City {index}" for index in city],
        "state": np.array(["Ohio", "Texas", "Maine", "Idaho"])[city % 4],
        "channel": rng.choice(["shop", "phone", "online"], n_rows),
        "rating": rng.normal(size=n_rows).round(2),
        "net": net,
        "tax": tax,
        "total": (net + tax).round(2),
        "ordered": ordered,
        "shipped": ordered + pd.to_timedelta(rng.integers(6, size=n_rows), "D"),
    }
    return round_trip_csv(pd.DataFrame(frame))


@cache
def inject_into_sales(seed):
    return inject_errors(build_sales(), seed)


@pytest.mark.parametrize("seed", range(3))
def test_key_lists_exactly_the_altered_cells(seed):
    clean, (dirty, key) = build_sales(), inject_into_sales(seed)
    is_altered = dirty != clean
    assert np.flatnonzero(is_altered.any(axis=1)).tolist() == key["row"].tolist()
    assert key["kind"].value_counts().tolist() == [3] * 10
    for error in key.itertuples():
        altered = set(clean.columns[is_altered.loc[error.row]])
        assert len(altered) == 1 + (error.kind == "swapped_cells")
        assert error.column in altered <= {error.column, *error.partners}


@pytest.mark.parametrize("seed", range(3))
def test_every_error_breaks_a_rule_of_the_clean_table(seed):
    clean, (dirty, key) = build_sales(), inject_into_sales(seed)

    def find_valid_rows(frame):
        ordered, shipped = pd.to_datetime(frame["ordered"]), pd.to_datetime(frame["shipped"])
        return (
            (frame["city"].map(dict(clean[["city", "state"]].to_numpy())) == frame["state"])
            & frame["channel"].isin(clean["channel"])
            & (frame["rating"].abs() < 6)
            & ((frame["net"] + frame["tax"] - frame["total"]).abs() < 0.005)
            & frame["tax"].between(5, 90)
            & (shipped - ordered).dt.days.between(0, 5)
        )

    assert find_valid_rows(clean).all()
    assert np.flatnonzero(~find_valid_rows(dirty)).tolist() == key["row"].tolist()


def test_checks_find_the_true_relations_and_no_other():
    relations = TableChecks(infer_column_types(build_sales())).list_relations()
    assert set(map(frozenset, relations)) == {
        frozenset(names.split()) for names in ("city state", "net tax total", "ordered shipped")
    }


def test_injection_depends_only_on_the_seed():
    pd.testing.assert_frame_equal(inject_errors(build_sales(), 0).frame, inject_into_sales(0).frame)
    assert not inject_into_sales(0).key.equals(inject_into_sales(1).key)


def test_declared_relations_give_the_partners():
    key = inject_errors(build_sales(), 0, [["state", "rating"]]).key
    assert set(key.loc[key["kind"] == "wrong_category", "partners"]) == {("rating",)}


def test_kinds_that_do_not_apply_are_replaced_by_the_others():
    key = inject_errors(build_sales()[["rating"]], 0).key
    assert key["kind"].value_counts().to_dict() == {"unit_shift": 15, "blank_or_placeholder": 15}


def test_column_types_exclude_identifiers_and_treat_codes_as_categories():
    frame = build_sales().assign(zip=lambda frame: 10_000 + frame["id"] % 50, constant=1)
    assert [list(part) for part in infer_column_types(frame)] == [
        ["rating", "net", "tax", "total"],
        ["city", "state", "channel", "zip"],
        ["ordered", "shipped"],
    ]


@pytest.mark.parametrize("name", GENERATORS)
def test_generators_are_seeded_and_declare_existing_columns(name):
    frame, relations = GENERATORS[name](np.random.default_rng(0))
    pd.testing.assert_frame_equal(frame, GENERATORS[name](np.random.default_rng(0)).frame)
    assert set(" ".join(relations).split()) <= set(frame.columns)
    assert (frame.nunique() > 1).all()
    assert (name in SUITES["tuning"]) != (name in SUITES["reporting"])
