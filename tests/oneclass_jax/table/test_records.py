"""Records and mappings of columns encode as the equivalent frame does."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from oneclass_jax import TableEncoder
from oneclass_jax.reasons import reasons
from tests.demo_data import ANOMALIES, NEW, NORMAL, get_fitted_detector
from tests.support import sample_normal

RECORD = NEW[:1].to_dict("records")[0]


@pytest.fixture(scope="module")
def encoder():
    return TableEncoder({"order": "ignore"}).fit(NORMAL)


def convert_to_json_records(frame):
    """Dates become text, and missing values None."""
    return json.loads(frame.to_json(orient="records", date_format="iso"))


@pytest.mark.parametrize(
    "convert",
    [
        convert_to_json_records,
        lambda frame: frame.to_dict("records"),
        lambda frame: tuple(frame.astype(str).to_dict("records")),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("series"),
        lambda frame: frame.to_dict(),
    ],
)
def test_records_and_columns_fit_and_encode_as_frame(encoder, convert):
    np.testing.assert_array_equal(encoder.transform(convert(NEW)), encoder.transform(NEW))
    refitted = TableEncoder({"order": "ignore"}).fit(convert(NORMAL))
    assert refitted.columns_ == encoder.columns_


def test_single_record_encodes_as_its_row_in_any_key_order(encoder):
    rows = NEW.loc[[*range(12), *ANOMALIES]]
    for record, expected in zip(
        convert_to_json_records(rows), encoder.transform(rows), strict=True
    ):
        reordered = {name.upper(): record[name] for name in reversed(record)}
        np.testing.assert_array_equal(encoder.transform(reordered), [expected])


def test_cells_of_mixed_types_keep_their_values(encoder):
    totals = [12, 12.0, "12.00", Decimal("12"), np.float32(12), "$12"]
    dates = ["2026-03-05", datetime.date(2026, 3, 5), pd.Timestamp("2026-03-05"), "5 Mar 2026"]
    records = [RECORD | {"total": total, "date": date} for total in totals for date in dates]
    expected = encoder.transform(NEW[:1].assign(total=12.0, date=pd.Timestamp("2026-03-05")))
    np.testing.assert_array_equal(encoder.transform(records), expected.repeat(len(records), 0))


def test_large_integer_categories_stay_distinct_beside_none():
    records = [{"account": account} for account in [2**60, 2**60 + 1, None] * 5]
    features = TableEncoder({"account": "category"}).fit_transform(records)
    assert len(np.unique(features, axis=0)) == 3


def test_extra_keys_are_ignored_and_ignored_columns_are_optional(encoder):
    record = {name: cell for name, cell in RECORD.items() if name != "order"}
    record |= {"tags": ["a", "b"], "client": {"id": 7}}
    np.testing.assert_array_equal(encoder.transform(record), encoder.transform(NEW[:1]))


def test_absent_key_is_a_missing_value_unless_no_record_has_it(encoder):
    partial = {name: cell for name, cell in RECORD.items() if name != "total"}
    np.testing.assert_array_equal(
        encoder.transform([partial, RECORD])[:1], encoder.transform(RECORD | {"total": None})
    )
    with pytest.raises(ValueError, match="missing the column 'total'; it has 'totl'"):
        encoder.transform(partial | {"totl": 3})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([RECORD, None], "record 1 should be a dict; got NoneType"),
        (RECORD | {"total": [1, 2]}, "'total' holds a list, but other keys"),
        ({"total": [1, 2], "quantity": [1]}, "'total' has 2, 'quantity' has 1"),
        ({}, "0 sample"),
        ([{}], "0 feature"),
    ],
)
def test_malformed_input_raises(encoder, table, message):
    with pytest.raises(ValueError, match=message):
        encoder.transform(table)


def test_encoder_fitted_on_array_matches_keys_to_column_indices():
    encoder = TableEncoder().fit(sample_normal(30, 2))
    assert encoder.transform({1: 0.5, 0: 0.25}).tolist() == [[0.25, 0.5]]
    with pytest.raises(ValueError, match="missing the columns 0, 1"):
        encoder.transform({"b": 0.5, "a": 0.25})


def test_detector_methods_accept_a_record():
    detector, row = get_fitted_detector("disent"), NEW.loc[list(ANOMALIES)[:1]]
    [record], row = convert_to_json_records(row), row.reset_index(drop=True)
    for method in (detector.anomaly_score, detector.predict, detector.attention):
        np.testing.assert_array_equal(method(record), method(row))
    for method in (detector.explain, detector.reconstruct):
        pd.testing.assert_frame_equal(method(record), method(row))
    assert reasons(detector, record) == reasons(detector, row)
