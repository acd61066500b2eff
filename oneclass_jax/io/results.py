"""The columns that a score file adds to its input."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from oneclass_jax.io.cells import unescape_formulas

SCORE_COLUMNS = ("anomaly_score", "p_value", "is_anomaly", "reasons")
SCAN_COLUMNS = ("anomaly_score", "rank", "is_anomaly", "reasons")
INPUT_SUFFIX = " (input)"

_MIN_RESULT_COLUMNS = 3


def has_result_columns(names: Sequence[str]) -> bool:
    """Return whether `names` ends with `SCORE_COLUMNS` or `SCAN_COLUMNS`."""
    return tuple(names[-len(SCORE_COLUMNS) :]) in (SCORE_COLUMNS, SCAN_COLUMNS)


def append_results(table: pa.Table, names: Iterable[str], results: Iterable[Any]) -> pa.Table:
    """Append the columns `results` as `names`. A conflicting input column gets `INPUT_SUFFIX`."""
    columns, all_names = table.columns, table.column_names
    for name, values in zip(names, results, strict=True):
        new_name = name
        while new_name in all_names:
            new_name += INPUT_SUFFIX
        all_names = [*(new_name if old == name else old for old in all_names), name]
        columns.append(pa.array(values))
    return pa.table(columns, all_names)


def find_result_columns(names: Sequence[str]) -> list[str]:
    """Return the result columns of a score file whose columns were added, moved or deleted since.

    >>> find_result_columns(["rank", "anomaly_score", "p_value", "label", "is_anomaly"])
    ['anomaly_score', 'p_value', 'is_anomaly']
    """
    results = SCAN_COLUMNS if "p_value" not in names and "rank" in names else SCORE_COLUMNS
    found = [name for name in names if name in results]
    return found if "anomaly_score" in found and len(found) >= _MIN_RESULT_COLUMNS else []


def restore_input(table: pa.Table) -> pa.Table:
    """Undo `append_results` and the escaping of formulas. Any other table is returned as it is."""
    if not (results := find_result_columns(table.column_names)):
        return table
    table = table.drop_columns(results)
    names = [
        name.removesuffix(INPUT_SUFFIX) if name.split(INPUT_SUFFIX)[0] in results else name
        for name in unescape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    ]
    columns = [
        unescape_formulas(column) if column.type in (pa.string(), pa.large_string()) else column
        for column in table.columns
    ]
    return pa.table(columns, names)
