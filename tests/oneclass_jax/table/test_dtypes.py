"""Every dtype is used or ignored, and equal values are equal across dtypes."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from oneclass_jax.table import TableEncoder
from oneclass_jax.table.columns import Category

pytestmark = pytest.mark.filterwarnings("ignore::oneclass_jax.table.ColumnsLeftOut")
CODES = np.random.default_rng(0).integers(1, 30, 90)
WORDS = [f"word {code % 3}" for code in CODES]
TIMESTAMPS = np.datetime64("2026-01-01", "ns") + CODES * np.timedelta64(31, "h")
ARROW_COLUMNS = {
    "number": [
        pa.array([None, *CODES[1:]], pa.uint64()),
        pa.array(CODES.astype(np.float16)),
        pa.array([Decimal(int(code)) / 4 for code in CODES], pa.decimal256(50, 2)),
        pa.array(CODES, pa.duration("ns")),
        pc.run_end_encode(pa.array(CODES)),
        pa.UnionArray.from_dense(
            pa.array(np.arange(90) % 2, pa.int8()),
            pa.array(np.arange(90) // 2, pa.int32()),
            [pa.array(CODES[:45] / 8), pa.array(["2,5"] * 45)],
        ),
    ],
    "category": [
        pa.array(WORDS, pa.string_view()),
        pa.array(WORDS, pa.binary()),
        pa.array(WORDS, pa.binary_view()),
        pa.array([None, *WORDS[1:]]).dictionary_encode(),
        pa.array(CODES).dictionary_encode(),
        pa.array([None, *(CODES[1:] > 9).tolist()]),
        pa.array([uuid.UUID(int=int(code) % 3).bytes for code in CODES], pa.uuid()),
        pa.array([f'{{"a": {code % 3}}}' for code in CODES], pa.json_()),
    ],
    "date": [
        pa.array(TIMESTAMPS, pa.timestamp("ns", "Europe/Paris")),
        pa.array(TIMESTAMPS.astype("datetime64[D]")),
        pa.array(TIMESTAMPS.astype("datetime64[D]")).cast(pa.date64()),
        pa.array(CODES * 10**12 + 1, pa.time64("ns")),
        pa.array((CODES * 1000).astype(np.int32), pa.time32("s")),
    ],
    "ignore": [
        pa.nulls(90),
        pa.array([b"\xff\xfe" + bytes([code]) for code in CODES]),
        pa.array([uuid.UUID(int=index).bytes for index in range(90)], pa.uuid()),
        pa.array([[code] for code in CODES]),
        pa.array([[code] for code in CODES], pa.list_view(pa.int64())),
        pa.array([{"a": code} for code in CODES]),
        pa.array([[("a", code)] for code in CODES], pa.map_(pa.string(), pa.int64())),
        pa.array([(1, code, 0) for code in CODES], pa.month_day_nano_interval()),
    ],
}


def check_column_type(table, column_type):
    encoder = TableEncoder().fit(table)
    assert encoder.types_["x"] == column_type
    features = encoder.transform(table)
    assert np.isfinite(features).all()
    np.testing.assert_array_equal(encoder.transform(table[:3]), features[:3])
    assert TableEncoder({"x": "ignore"}).fit_transform(table).shape == (90, 1)


@pytest.mark.parametrize(
    ("column", "column_type"),
    [
        pytest.param(column, column_type, id=str(column.type))
        for column_type, columns in ARROW_COLUMNS.items()
        for column in columns
    ],
)
def test_arrow_dtypes_are_used_or_ignored(column, column_type):
    check_column_type(pa.table({"x": column, "y": CODES / 7}), column_type)


def test_polars_dtypes_are_used_or_ignored():
    pl = pytest.importorskip("polars")
    for series, column_type in [
        (pl.Series(CODES).cast(pl.Int128), "number"),
        (pl.Series(CODES).cast(pl.Decimal(10, 2)), "number"),
        (pl.Series(WORDS).cast(pl.Categorical), "category"),
        (pl.Series(WORDS).cast(pl.Enum(sorted(set(WORDS)))), "category"),
        (pl.Series([datetime.time(code % 24) for code in CODES]), "date"),
        (pl.Series([object() for _ in CODES], dtype=pl.Object), "ignore"),
        (pl.Series([[1]] * 90, dtype=pl.List(pl.Int128)), "ignore"),
        (pl.Series(np.ones((90, 2))), "ignore"),
        (pl.Series([None] * 90), "ignore"),
    ]:
        check_column_type(pl.DataFrame({"x": series, "y": CODES / 7}), column_type)


@pytest.mark.parametrize(
    ("cells", "column_type"),
    [
        (pd.array([None, *CODES[1:]], "Int64"), "number"),
        (pd.arrays.SparseArray(CODES), "number"),
        (pd.to_timedelta(CODES, "s"), "number"),
        (pd.cut(CODES, 3), "category"),
        (np.array([None, *(CODES[1:] > 9).tolist()], object), "category"),
        (pd.DatetimeIndex(TIMESTAMPS).tz_localize("UTC"), "date"),
        (pd.DatetimeIndex(TIMESTAMPS).date, "date"),
        ([{"a": code} for code in CODES], "ignore"),
    ],
)
def test_pandas_dtypes_are_used_or_ignored(cells, column_type):
    check_column_type(pd.DataFrame({"x": cells, "y": CODES / 7}), column_type)


@pytest.mark.parametrize("column_type", ["category", "number"])
def test_booleans_equal_zero_and_one(column_type):
    booleans = pd.DataFrame({"x": CODES > 9})
    variants = [booleans.astype(dtype) for dtype in (bool, int, float, str, object, "boolean")]
    expected = TableEncoder({"x": column_type}).fit_transform(booleans)
    for training in variants:
        encoder = TableEncoder({"x": column_type}).fit(training)
        for table in variants:
            np.testing.assert_array_equal(encoder.transform(table), expected)


@pytest.mark.parametrize(
    ("training", "cells"),
    [
        (CODES % 4 * 10**17, CODES % 4 * 1e17),
        (CODES % 4 + 20_000_000 * (CODES % 4 == 0), np.float32(CODES % 4 + 2e7 * (CODES % 4 == 0))),
        ([f"00{code % 4}" for code in CODES], CODES % 4 * 1.0),
        (CODES % 4 / 2, [f"{code % 4 / 2:.2f}" for code in CODES]),
        (np.float32(CODES % 4 / 10), np.float32(CODES % 4 / 10).astype(float)),
    ],
)
def test_codes_match_across_dtypes(training, cells):
    encoder = TableEncoder({"x": "category"})
    expected = encoder.fit_transform(pd.DataFrame({"x": training}))
    np.testing.assert_array_equal(encoder.transform(pd.DataFrame({"x": cells})), expected)


def test_levels_of_older_models_match_equal_values():
    column = Category(["true", "false", "izmir", "οδοσ"], [True, False, "İzmir", "ΟΔΟΣ"], 10.0)
    cells = pd.Series([1, 0.0, "TRUE", "İZMIR", "ΟΔΟΣ", 2], dtype=object)
    assert column.read(cells, None).tolist() == [0, 1, 0, 2, 3, -1]
