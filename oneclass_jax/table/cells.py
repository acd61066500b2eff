"""Separation of a column of any dtype into typed numbers, typed dates and text."""

import datetime
import decimal
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from oneclass_jax.table.text import MAX_CELL_LENGTH

UNPARSEABLE = np.inf
"""The parsed value of a cell that is neither missing (NaN) nor valid for its column's type."""

NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)

_EPOCH_DATE = datetime.date(1970, 1, 1)


class Cells(NamedTuple):
    """One column's cells by kind. A kind that the column does not hold is None.

    Attributes:
        name: The column name.
        numbers: Numbers, booleans and durations in seconds; NaN in other rows.
        days: Dates and times as days since 1970 in local time; NaN in other rows.
        text: Strings, and the string form of any other object; "" in other rows.
    """

    name: Hashable
    numbers: np.ndarray | None = None
    days: np.ndarray | None = None
    text: pa.LargeStringArray | None = None


def split_cells(series: pd.Series) -> Cells:
    """Separate the cells that are already typed from those that need parsing.

    Raises:
        ValueError: If a cell is longer than `MAX_CELL_LENGTH`.
    """
    name, dtype = series.name, series.dtype
    if isinstance(dtype, pd.StringDtype):
        return Cells(name, text=_convert_to_text(series.array, name))
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories.array.take(series.array.codes, allow_fill=True)
        return split_cells(pd.Series(categories, name=name))
    if isinstance(dtype, pd.PeriodDtype):
        return split_cells(series.dt.to_timestamp())
    if isinstance(dtype, pd.ArrowDtype) and (cells := _split_arrow(pa.array(series.array), name)):
        return cells
    if dtype.kind == "M":
        local = series.dt.tz_localize(None) if isinstance(dtype, pd.DatetimeTZDtype) else series
        return Cells(name, days=_convert_to_days(local.to_numpy()))
    if dtype.kind == "m":
        return Cells(name, series.to_numpy() / np.timedelta64(1, "s"))
    if dtype.kind in "fiub":
        return Cells(name, series.to_numpy(np.float64, na_value=np.nan))
    objects = series.to_numpy(object)
    if types.infer_dtype(objects) == "string":
        return Cells(name, text=_convert_to_text(objects, name))
    return _split_objects(objects, name)


def merge_values(*parts: np.ndarray | None) -> np.ndarray:
    """Merge the values parsed from each kind of cell. Each row is NaN in all parts but one."""
    merged, *others = (part for part in parts if part is not None)
    for part in others:
        merged = np.where(np.isnan(merged), part, merged)
    return merged


def convert_to_string(cell: Any) -> str:
    """Return the string form of a cell, decoding bytes as UTF-8."""
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def check_cell_length(length: int, column_name: Hashable) -> None:
    """Raise ValueError if `length` exceeds `MAX_CELL_LENGTH`."""
    if length > MAX_CELL_LENGTH:
        raise ValueError(
            f"column {column_name!r} has a cell of {length:,} characters; "
            f"the limit is {MAX_CELL_LENGTH:,}"
        )


def _split_arrow(array: pa.Array | pa.ChunkedArray, name: Hashable) -> Cells | None:
    """Return None for a type that has to go through Python objects."""
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        return _split_arrow(array.cast(arrow_type.value_type), name)
    if arrow_type in (pa.string(), pa.large_string(), pa.string_view()):
        return Cells(name, text=_convert_to_text(array, name))
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        local = pc.local_timestamp(array) if getattr(arrow_type, "tz", None) else array
        return Cells(name, days=_convert_to_days(local.to_numpy(zero_copy_only=False)))
    if pa.types.is_duration(arrow_type):
        return Cells(name, array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_decimal(arrow_type):
        return Cells(name, array.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def _split_objects(objects: np.ndarray, name: Hashable) -> Cells:
    values = np.full(len(objects), np.nan)
    timestamps = np.full(len(objects), "NaT", "datetime64[us]")
    strings = [""] * len(objects)
    for index in np.flatnonzero(~pd.isna(objects)).tolist():
        cell = objects[index]
        if isinstance(cell, datetime.timedelta | np.timedelta64):
            values[index] = pd.Timedelta(cell).total_seconds()
        elif isinstance(cell, NUMBER_TYPES):
            values[index] = cell
        elif isinstance(cell, datetime.datetime):
            timestamps[index] = cell.replace(tzinfo=None)
        elif isinstance(cell, datetime.date | np.datetime64):
            timestamps[index] = cell
        elif isinstance(cell, datetime.time):
            timestamps[index] = datetime.datetime.combine(_EPOCH_DATE, cell, tzinfo=None)
        else:
            strings[index] = convert_to_string(cell)
    days = None if np.isnat(timestamps).all() else _convert_to_days(timestamps)
    return Cells(name, values, days, _convert_to_text(strings, name) if any(strings) else None)


def _convert_to_text(strings: Any, name: Hashable) -> pa.LargeStringArray:
    is_arrow = isinstance(strings, pa.Array | pa.ChunkedArray)
    text = strings if is_arrow else pa.array(strings, pa.large_string(), from_pandas=True)
    if text.type != pa.large_string():
        text = text.cast(pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    if text.null_count:
        text = text.fill_null("")
    if text.get_total_buffer_size() > MAX_CELL_LENGTH:
        check_cell_length(pc.max(pc.utf8_length(text)).as_py() or 0, name)
    return text


def _convert_to_days(timestamps: np.ndarray) -> np.ndarray:
    microseconds = timestamps.astype("datetime64[us]") - np.datetime64(0, "us")
    return microseconds / np.timedelta64(1, "D")
