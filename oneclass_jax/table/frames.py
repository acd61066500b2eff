"""Conversion of any library's frame to pandas, and look-up of columns by name."""

import difflib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oneclass_jax.table.records import convert_columns, convert_records, is_mapping, is_records
from oneclass_jax.table.text import normalize_name

_MAX_LISTED_NAMES = 5


def convert_to_pandas(table: Any) -> Any:
    """Return records or any library's frame as a pandas frame, and None for others, such as arrays.

    Columns keep their Arrow type where NumPy has no exact equivalent, so no dtype is rejected.
    """
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, np.ndarray):
        return None
    if is_records(table):
        return convert_records(table)
    if is_mapping(table):
        return convert_columns(table)
    if isinstance(table, pa.Table | pa.RecordBatch):  # unlike Narwhals, allows repeated names
        names, columns = table.column_names, map(_convert_arrow_column, pa.table(table).columns)
    else:
        frame = nw.from_native(table, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            return None
        names, columns = frame.columns, map(_convert_series, frame.iter_columns())
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(names, axis=1)


def find_columns(requested: Iterable[Hashable], names: Iterable[Hashable]) -> list[int]:
    """Return the index in `names` of each requested name: an exact match, else a normalized one.

    Raises:
        ValueError: If a requested name matches no column, or several.

    >>> find_columns(["Unit price", "n"], ["n", "N", "unit_price"])
    [2, 0]
    """
    requested, exact = list(requested), defaultdict(list)
    for index, name in enumerate(names):
        exact[name].append(index)
    matches = [exact.get(name, []) for name in requested]
    if not all(matches):
        requested_set = set(requested)
        normalized: defaultdict[str, list[int]] = defaultdict(list)
        unmatched = [name for name in exact if name not in requested_set]
        for name in unmatched:
            normalized[normalize_name(name)] += exact[name]
        matches = [exact.get(name) or normalized[normalize_name(name)] for name in requested]
        if missing := [name for name, found in zip(requested, matches, strict=True) if not found]:
            raise ValueError(_format_missing_columns(missing, unmatched))
    for name, indices in zip(requested, matches, strict=True):
        if len(indices) > 1:
            raise ValueError(f"the table has {len(indices)} columns named {name!r}")
    return [indices[0] for indices in matches]


def is_numpy_dtype(dtype: Any, kinds: str) -> bool:
    """Return whether `dtype` is a NumPy dtype, and not an extension dtype, of one of `kinds`."""
    return isinstance(dtype, np.dtype) and dtype.kind in kinds


def _format_missing_columns(missing: list[Hashable], unmatched: list[Hashable]) -> str:
    listed = ", ".join(map(repr, missing[:_MAX_LISTED_NAMES]))
    if len(missing) > _MAX_LISTED_NAMES:
        listed += f" and {len(missing) - _MAX_LISTED_NAMES} more"
    similar = difflib.get_close_matches(str(missing[0]), map(str, unmatched), n=1, cutoff=0.7)
    hint = f"; it has {similar[0]!r}" if similar else ""
    return f"the table is missing the column{'s' * (len(missing) > 1)} {listed}{hint}"


def _convert_series(series: Any) -> Any:
    if series.dtype not in (nw.Object, nw.Int128, nw.UInt128):
        try:
            return _convert_arrow_column(pa.chunked_array(series.to_arrow()))
        except pa.ArrowInvalid:  # a nested type that holds 128-bit integers, which Arrow lacks
            pass
    return pd.Series(series.to_list(), dtype=object)


def _convert_arrow_column(column: pa.ChunkedArray) -> Any:
    arrow_type, types = column.type, pa.types
    if types.is_floating(arrow_type) or (types.is_integer(arrow_type) and not column.null_count):
        return column.to_numpy()
    if types.is_run_end_encoded(arrow_type):
        return _convert_arrow_column(pc.run_end_decode(column))
    if isinstance(arrow_type, pa.BaseExtensionType) and types.is_primitive(arrow_type.storage_type):
        return _convert_arrow_column(column.cast(arrow_type.storage_type))
    if types.is_union(arrow_type):
        return pd.Series(column.to_pylist(), dtype=object)
    # pandas cannot select rows of the view types, and Python's times have no nanoseconds.
    supported_type = {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.time64("ns"): pa.time64("us"),
    }.get(None if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type)
    if supported_type:
        column = column.cast(supported_type, safe=False)
    return pd.arrays.ArrowExtensionArray(column)
