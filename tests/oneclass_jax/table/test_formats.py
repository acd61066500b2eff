"""The selection of each column's number and date format."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from oneclass_jax.table import AmbiguousSpelling, FormatVotes, Spelling, TableEncoder
from oneclass_jax.table import encoder as encoder_module
from oneclass_jax.table import formats as formats_module

pytestmark = pytest.mark.filterwarnings("ignore:column .* holds no number")
DAYS = pd.date_range("2026-01-01", periods=90)
US_DATES, POINT_NUMBERS = DAYS.strftime("%m/%d/%Y"), ["1.5", "2.25"] * 45


def parse_column(cells, training=None, spelling=None):
    table = pd.DataFrame({"x": cells})
    encoder = TableEncoder(spelling=spelling)
    encoder.fit(table if training is None else pd.DataFrame({"x": training}))
    return encoder.read_table(table, lenient=True).read_column(0).tolist()


def count_days(date):
    return (pd.Timestamp(date) - pd.Timestamp(0)).days


@pytest.mark.parametrize(("n_cells", "n_typos"), [(7, 1), (1000, 5), (1000, 300), (20_000, 150)])
def test_minority_with_another_separator_is_malformed(n_cells, n_typos):
    cells = ["3,5"] * n_typos + ["3.125"] * n_cells
    assert parse_column(cells, POINT_NUMBERS) == [np.inf] * n_typos + [3.125] * n_cells


def test_minority_of_decimal_commas_does_not_rescale_grouped_integers():
    cells = ["52,310"] * 80 + ["52,31"] * 10
    assert parse_column(cells, ["48,000.50", "61,250.00"]) == [52_310] * 80 + [np.inf] * 10


def test_minority_with_another_date_order_is_malformed():
    parsed = parse_column(["02/03/2026"] * 50 + ["25/03/2026"], US_DATES)
    assert parsed == [count_days("2026-02-03")] * 50 + [np.inf]


def test_table_in_another_locale_overrides_the_training_format():
    assert parse_column(["2,125"] * 90 + ["2,12"] * 10, POINT_NUMBERS)[0] == 2.125
    parsed = parse_column(DAYS[:18].strftime("%d/%m/%Y"), US_DATES)
    assert parsed == list(map(count_days, DAYS[:18]))


def test_training_format_breaks_ties():
    assert parse_column(["2.125"], POINT_NUMBERS) == [2.125]
    assert parse_column(["2.125"], ["1,5", "2,25"]) == [2125]
    assert parse_column(["2,125"], [1.5, 2.25]) == [2.125]
    assert parse_column(["02.03.2026"], US_DATES) == [count_days("2026-02-03")]
    assert parse_column(["02.03.2026"], DAYS) == [count_days("2026-03-02")]


def test_explicit_option_overrides_all_cells():
    assert parse_column(["2.125"] + ["3,5"] * 9, POINT_NUMBERS, Spelling("."))[:2] == [
        2.125,
        np.inf,
    ]
    cells = ["02.03.2026"] + ["25.03.2026"] * 9
    parsed = parse_column(cells, DAYS, Spelling(day_first=False))
    assert parsed[:2] == [count_days("2026-02-03"), np.inf]


def test_default_decimal_applies_only_to_undetermined_columns():
    table = pd.DataFrame({"a": ["2,125", "3,250"] * 5, "b": ["2,5", "3,25"] * 5})
    encoder = TableEncoder(spelling=Spelling(default_decimal=".")).fit(table)
    assert encoder.transform(table)[0].tolist() == [2125, 2.5]
    refitted = TableEncoder(spelling=encoder.spellings_).fit(table)
    np.testing.assert_array_equal(refitted.transform(table), encoder.transform(table))
    with pytest.raises(ValueError, match="spelling must be"):
        TableEncoder(spelling={"c": Spelling(".")}).fit(table)


def test_columns_are_decided_independently():
    table = pd.DataFrame(
        {
            "pair": np.resize(["3,4", "1,6"], 90),
            "income": np.resize(["81,204", "730", "5,118"], 90),
            "us": US_DATES,
            "european": DAYS.strftime("%d/%m/%Y"),
        }
    )
    parsed = TableEncoder().fit(table).read_table(table)
    assert parsed.read_column(1)[:3].tolist() == [81_204, 730, 5118]
    np.testing.assert_array_equal(parsed.read_column(2), parsed.read_column(3))


@pytest.mark.parametrize(
    "cells", [["1,234", "5,678"], ["01/02/2026", "03/04/2026"], ["1.234"] * 99 + ["1,5"]]
)
def test_ambiguous_column_raises_a_picklable_error(cells):
    with pytest.raises(AmbiguousSpelling, match=f"'{cells[0]}' in column 'x'") as raised:
        parse_column(cells)
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (str(restored), restored.setting) == (str(raised.value), raised.value.setting)


@pytest.mark.parametrize("number", [1.375, Decimal("1.375"), np.float32(1.375)])
def test_typed_cells_in_mixed_columns_are_not_parsed(number):
    cells = np.array([number, "2,5", "3,5", None], object)
    np.testing.assert_array_equal(parse_column(cells), [1.375, 2.5, 3.5, np.nan])
    cells = np.array([datetime.date(2026, 2, 3), "02/03/2026"], object)
    parsed = parse_column(cells, DAYS, Spelling(day_first=True))
    assert parsed == [count_days("2026-02-03"), count_days("2026-03-02")]


def test_dates_requested_as_numbers_count_days():
    table = pd.DataFrame({"x": US_DATES})
    features = TableEncoder({"x": "number"}).fit_transform(table)
    assert features[:, 0].tolist() == list(map(count_days, DAYS))


def test_mostly_unparseable_is_decided_for_the_whole_table(monkeypatch):
    monkeypatch.setattr(encoder_module, "_BLOCK_VALUES", 1)
    encoder = TableEncoder().fit(pd.DataFrame({"x": POINT_NUMBERS}))
    assert len(encoder.transform(pd.DataFrame({"x": ["1.5"] * 512 + ["ERR"] * 20}))) == 532
    with pytest.raises(ValueError, match=r"'x' should hold numbers.*'ERR'"):
        encoder.transform(pd.DataFrame({"x": ["1.5"] * 512 + ["ERR"] * 600}))


@pytest.mark.parametrize("seed", range(6))
def test_features_do_not_depend_on_chunk_or_block_size(seed, monkeypatch):
    monkeypatch.setattr(formats_module, "_FULL_SAMPLE_ROWS", 100)
    monkeypatch.setattr(formats_module, "_SAMPLE_STRIDE", 7)
    rng = np.random.default_rng(seed)
    pools = {
        "number": ["1.125", "2,5", "3.5", "1,250", "7", "", "ERR"],
        "date": ["02/03/2026", "25/03/2026", "03/26/2026", "2026-03-04", "", "1 May 2026"],
        "category": ["a", "B", " b", "", "new", 1, True],
    }
    # Runs of equal cells make each chunk's own majority differ from the table's.
    table = pd.DataFrame(
        {
            name: np.array(pool, object)[rng.integers(len(pool), size=15).repeat(20)]
            for name, pool in pools.items()
        }
    )
    training = {"number": POINT_NUMBERS, "date": US_DATES, "category": ["a", "b", "1"] * 30}
    encoder = TableEncoder().fit(pd.DataFrame(training))
    expected = encoder.transform(table)
    for size in (3, 17, 128):
        monkeypatch.setattr(encoder_module, "_BLOCK_VALUES", 1)
        monkeypatch.setattr(encoder_module, "_MIN_BLOCK_ROWS", size)
        np.testing.assert_array_equal(encoder.transform(table), expected)
        chunks = [table[start : start + size] for start in range(0, len(table), size)]
        votes = FormatVotes(encoder)
        for chunk in chunks:
            votes.add_chunk(chunk)
        transform = encoder.with_inferred_format(votes).transform
        np.testing.assert_array_equal(np.concatenate(list(map(transform, chunks))), expected)
