"""Column types, inferred without the code of the detectors under test."""

import io
import re
from typing import NamedTuple

import pandas as pd
from pandas.tseries.api import guess_datetime_format

_CODE_NAME = re.compile(r"(^|[\W_])(id|zip|code|postcode|number)$", re.IGNORECASE)
_MIN_ID_DISTINCT_FRACTION = 0.9


class TypedTable(NamedTuple):
    """A table's columns by type. Identifiers and constant columns are in none of the frames."""

    numbers: pd.DataFrame
    categories: pd.DataFrame
    dates: pd.DataFrame


def infer_column_types(frame: pd.DataFrame) -> TypedTable:
    """Split `frame`, as `pandas.read_csv` returns it, by column type, and parse its dates."""
    numbers, categories, dates = {}, {}, {}
    for name, column in frame.items():
        n_distinct = column.nunique()
        if column.nunique(dropna=False) < 2:
            continue
        if pd.api.types.is_numeric_dtype(column):
            is_counter = n_distinct == len(column) and (column.diff().iloc[1:] == 1).all()
            if n_distinct > 2 and not is_counter and not _CODE_NAME.search(str(name)):
                numbers[name] = column.astype(float)
                continue
        elif date_format := infer_date_format(column):
            parsed = pd.to_datetime(column, format=date_format, errors="coerce", utc=True)
            if parsed.count() >= 0.95 * column.count():
                dates[name] = parsed.dt.tz_localize(None).dt.as_unit("s")
                continue
        if n_distinct < _MIN_ID_DISTINCT_FRACTION * len(column):
            categories[name] = column
    return TypedTable(*(pd.DataFrame(part, frame.index) for part in (numbers, categories, dates)))


def infer_date_format(column: pd.Series) -> str | None:
    """Return the `strftime` format of the first cell of `column`, if that is a date."""
    text = str(column.dropna().iloc[0])
    date_format = guess_datetime_format(text)
    if date_format is None or "%d" not in date_format:
        return None
    return date_format.replace("%z", "Z") if text.endswith("Z") else date_format


def convert_to_seconds(dates: pd.DataFrame) -> pd.DataFrame:
    """Return seconds since 1970, with NaN for a missing date."""
    seconds = {
        name: (dates[name] - pd.Timestamp(0).as_unit("s")).dt.total_seconds() for name in dates
    }
    return pd.DataFrame(seconds, dates.index)


def round_trip_csv(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` as it is read from a CSV file, so that no dtype reveals an altered cell."""
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), low_memory=False)
