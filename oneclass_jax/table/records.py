"""Conversion of records and of mappings of columns to a pandas frame."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api.internals import create_dataframe_from_blocks
from pandas.api.types import is_list_like

_MAX_EXACT_INTEGER = 2**53


def is_records(table: Any) -> bool:
    """Return whether `table` is a record, or a list or tuple that starts with one.

    A record maps column names to cells. A mapping that has only collections as values is a table.

    >>> is_records({"a": 1, "tags": []}), is_records([{"a": 1}]), is_records({"a": [1, 2]})
    (True, True, False)
    """
    if isinstance(table, list | tuple):
        return bool(table) and isinstance(table[0], Mapping)
    return is_mapping(table) and not all(map(is_list_like, table.values()))


def is_mapping(table: Any) -> bool:
    """Return whether `table` maps column names, as a sparse matrix in DOK format does not."""
    return isinstance(table, Mapping) and not scipy.sparse.issparse(table)


def convert_records(records: Mapping | Sequence[Mapping]) -> pd.DataFrame:
    """Return one row for each record. A key that only other records have is a missing value.

    Raises:
        ValueError: If an item of `records` is not a mapping.

    >>> convert_records([{"a": 1, "b": "x"}, {"a": 2.5}]).to_dict("list")
    {'a': [1.0, 2.5], 'b': ['x', None]}
    """
    records = [records] if isinstance(records, Mapping) else records
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise ValueError(f"record {index} should be a dict; got {type(record).__name__}")
    names = list(dict.fromkeys(chain.from_iterable(records)))
    columns = [_convert_cells([record.get(name) for record in records]) for name in names]
    # The constructor's type inference would take longer than encoding one record does.
    indices_by_dtype = defaultdict(list)
    for index, column in enumerate(columns):
        indices_by_dtype[column.dtype].append(index)
    blocks = [
        (np.stack([columns[index] for index in indices]), np.array(indices))
        for indices in indices_by_dtype.values()
    ]
    labels = pd.Index(names, dtype=object, tupleize_cols=False)
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(records)), labels)


def convert_columns(columns: Mapping) -> pd.DataFrame:
    """Return a frame of a mapping from column names to collections of cells.

    Raises:
        ValueError: If the columns differ in length.
    """
    name_by_length = {len(cells): name for name, cells in columns.items()}
    if len(name_by_length) > 1:
        listed = ", ".join(f"{name!r} has {length:,}" for length, name in name_by_length.items())
        raise ValueError(f"the columns differ in their number of cells: {listed}")
    return pd.DataFrame(dict(columns))


def check_scalar_cells(table: Any, names: Iterable[Hashable]) -> None:
    """Raise ValueError if `table` is one record that has a collection under one of `names`."""
    if isinstance(table, Mapping) and is_records(table):
        for name in names:
            if is_list_like(table[name]):
                raise ValueError(
                    f"{name!r} holds a {type(table[name]).__name__}, but other keys hold single "
                    "values. Pass one value per key for a record, or one list per key for a table"
                )


def _convert_cells(cells: list[Any]) -> np.ndarray:
    """Return a numeric array if that loses nothing, and otherwise an object array."""
    cell_types = set(map(type, cells))
    is_numeric = cell_types <= {int, float, np.int64, np.float64, NoneType}
    if is_numeric and not any(cell and abs(cell) > _MAX_EXACT_INTEGER for cell in cells):
        return np.array(cells, np.int64 if cell_types <= {int, np.int64} else np.float64)
    if cell_types <= {bool, np.bool_}:
        return np.array(cells, bool)
    return np.fromiter(cells, object, len(cells))
