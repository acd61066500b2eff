import numpy as np
import pandas as pd
import pytest

from oneclass_jax.table import TableEncoder
from oneclass_jax.table.cells import split_cells
from oneclass_jax.table.dates import convert_days_to_dates, parse_dates

SECONDS = 1_767_225_600 + np.random.default_rng(0).integers(0, 300 * 86_400, 120)
TIMESTAMPS = pd.to_datetime(SECONDS, unit="s")


def infer_and_parse(cells, name="x"):
    table = pd.DataFrame({name: cells})
    encoder = TableEncoder().fit(table)
    assert encoder.types_ == {name: "date"}
    return convert_days_to_dates(encoder.read_table(table).read_column(0))


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%-m/%-d", "%d/%m/%Y", "%-m/%-d/%y", "%d.%m.%y", "%-d.%-m.%y"),
        *("%d %b %Y", "%B %d, %Y", "%A, %B %-d, %Y", "%d-%b-%y", "%d%b%Y", "%Y-%b-%d"),
        *("%d.%m.%Y.", "%Y. %-m. %-d.", "%Y年%-m月%-d日", "%Y년 %m월 %d일", "%y/%m/%d"),
    ],
)
def test_formatted_dates_round_trip(date_format):
    np.testing.assert_array_equal(
        infer_and_parse(TIMESTAMPS.strftime(date_format)), TIMESTAMPS.normalize()
    )


@pytest.mark.parametrize(
    "timestamp_format",
    [
        *("%FT%TZ", "%FT%T.%f+02:00", "%F %T,123", "%F %T UTC", "%F-%H.%M.%S.%f", "%Y%m%dT%H%M%SZ"),
        *("%m/%d/%Y %I:%M:%S %p", "%-m/%-d/%y, %-I:%M:%S\u202f%p", "%d.%m.%Y %H.%M.%S"),
        *("[%d/%b/%Y:%T -0700]", "%a %b %e %T %Y", "%a %b %d %T CET %Y", "%a, %d %b %Y %T GMT"),
        *("%Y%m%d-%T:206", "%d-%b-%y %I.%M.%S.%f %p"),
        *("%b %-d, %Y @ %T.000", "%y%m%d %T", "%y-%m-%d %T", "%Y年%m月%d日 %T"),
    ],
)
def test_formatted_timestamps_round_trip(timestamp_format):
    np.testing.assert_array_equal(
        infer_and_parse(TIMESTAMPS.strftime(timestamp_format)), TIMESTAMPS
    )


@pytest.mark.parametrize(
    ("name", "time_format"),
    [("x", "%T"), ("x", "%T,250"), ("x", "%-I:%M:%S %p"), ("x", "%H.%M.%S"), ("Time", "%H%M%S")],
)
def test_formatted_times_of_day_round_trip(name, time_format):
    parsed = infer_and_parse(TIMESTAMPS.strftime(time_format), name)
    np.testing.assert_array_equal(parsed.astype(int), SECONDS % 86_400)


@pytest.mark.parametrize("dtype", [int, float, str])
@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("Date", TIMESTAMPS.strftime("%y%m%d").astype(int), TIMESTAMPS.normalize()),
        ("ship_date", TIMESTAMPS.strftime("%Y%m%d").astype(int), TIMESTAMPS.normalize()),
        ("log_day", TIMESTAMPS.strftime("%y%m%d").astype(int), TIMESTAMPS.normalize()),
        ("dt", TIMESTAMPS.strftime("%Y%m%d").astype(int), TIMESTAMPS.normalize()),
        ("last_login", SECONDS, TIMESTAMPS),
        ("date", SECONDS // 86_400 + 25_569, TIMESTAMPS.normalize()),
        ("timestamp", TIMESTAMPS.strftime("%Y%m%d%H%M%S").astype(int), TIMESTAMPS),
        ("Time", SECONDS, TIMESTAMPS),
        ("createdAt", SECONDS * 1000, TIMESTAMPS),
        ("x", np.sort(SECONDS), TIMESTAMPS.sort_values()),
    ],
)
def test_numeric_dates_round_trip(name, cells, expected, dtype):
    np.testing.assert_array_equal(infer_and_parse(pd.Series(cells).astype(dtype), name), expected)


@pytest.mark.parametrize(
    ("cell", "notation", "expected"),
    [
        ("46093.5", None, "2026-03-12 12:00"),
        ("2026-03", None, "2026-03-01"),
        ("03/2026", None, "2026-03-01"),
        ("0312 06:07:08.25", None, "2000-03-12 06:07:08"),
        ("25.03 06:07:08", None, "2000-03-25 06:07:08"),
        ("Mar-26", None, "2026-03-01"),
        ("March 3rd, 1969", None, "1969-03-03"),
        ("12:05 am", None, "1970-01-01 00:05"),
        ("Feb 29 06:07:08", None, "2000-02-29 06:07:08"),
        ("090302", "yymmdd", "2009-03-02"),
        ("202603", "yyyymm", "2026-03-01"),
        ("10.02.14", "hh.mm.ss", "1970-01-01 10:02:14"),
    ],
)
def test_partial_dates_are_completed(cell, notation, expected):
    days = parse_dates(split_cells(pd.Series([cell])), None, notation)
    assert convert_days_to_dates(days)[0] == pd.Timestamp(expected)


def test_month_ends_with_short_years_are_not_year_first():
    month_ends = pd.date_range("2011-03-31", periods=60, freq="QE")
    np.testing.assert_array_equal(infer_and_parse(month_ends.strftime("%d/%m/%y")), month_ends)


def test_quantity_per_day_is_a_number():
    steps = np.random.default_rng(0).integers(20_000, 30_000, 200)
    assert TableEncoder().fit(pd.DataFrame({"steps_per_day": steps})).types_ == {
        "steps_per_day": "number"
    }


def test_impossible_dates_are_unparseable_and_markers_are_missing():
    cells = [
        "2026-02-30",
        "2026-13-01",
        "2026-01-00",
        "31/31/2026",
        "25:00",
        "soon",
        "7",
        "NaT",
        "",
    ]
    days = parse_dates(split_cells(pd.Series(cells)), None)
    np.testing.assert_array_equal(days, [np.inf] * 7 + [np.nan] * 2)


@pytest.mark.parametrize(
    ("name", "cell_format", "notation"),
    [("time", "%d.%m.%y", "hh.mm.ss"), ("date", "%d.%m.%y", None), ("time", "%F", None)],
)
def test_name_selects_between_dotted_dates_and_times(name, cell_format, notation):
    cells = TIMESTAMPS[TIMESTAMPS.day < 24].strftime(cell_format)
    assert TableEncoder().fit(pd.DataFrame({name: cells})).columns_[name].notation == notation
