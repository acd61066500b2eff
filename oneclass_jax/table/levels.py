"""Category levels: the canonical strings under which equal cells of any dtype are counted."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from oneclass_jax.table.cells import check_cell_length, convert_to_string
from oneclass_jax.table.text import MAX_SCALAR_CELLS, normalize_text

_BOOLEAN_LEVELS = {"false": "0", "true": "1"}
_REDUNDANT_SUFFIX = re.compile(r"(-?\d+)[.,]0+|(.+)\.")


def factorize_cells(series: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index into a list of cells, and that list. Cells may repeat in it."""
    if len(series) > MAX_SCALAR_CELLS:
        try:
            indices, cells = pd.factorize(series.array, use_na_sentinel=False)
        except (TypeError, pa.ArrowException):  # unhashable cells, such as lists
            pass
        else:
            return indices, _list_cells(cells)
    return np.arange(len(series)), _list_cells(series.array)


def convert_to_level(cell: Any, column_name: object = None) -> str:
    """Return the level of a cell, which is "" if it is missing.

    Raises:
        ValueError: If the cell is longer than `MAX_CELL_LENGTH`.

    >>> [convert_to_level(cell) for cell in (True, 1, 1.0, "1,0", " Yes.", None)]
    ['1', '1', '1', '1', 'yes', '']
    """
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    text = convert_to_string(cell)
    check_cell_length(len(text), column_name)
    text = normalize_text(text)
    if text.endswith((".", "0")) and (match := _REDUNDANT_SUFFIX.fullmatch(text)):
        text = match[1] or match[2]
    return canonicalize_level(text)


def canonicalize_level(level: str) -> str:
    """Merge equivalent levels. It is idempotent, so it also applies to levels of saved models."""
    return _BOOLEAN_LEVELS.get(level) or level.removesuffix(" 00:00:00")


class LevelCounts:
    """The levels of one column and their frequencies.

    Attributes:
        levels: The sorted distinct levels, as an object array.
        counts: The number of rows of each level.
        indices: Each row's index into `levels`.
    """

    def __init__(self, series: pd.Series) -> None:
        cell_indices, self._cells = factorize_cells(series)
        levels = [convert_to_level(cell, series.name) for cell in self._cells]
        self._level_indices, distinct = pd.factorize(pd.array(levels, "string[pyarrow]"), sort=True)
        self._cell_counts = np.bincount(cell_indices, minlength=len(levels))
        self.levels = distinct.to_numpy(object)
        self.indices = self._level_indices[cell_indices]
        self.counts = np.bincount(self.indices, minlength=len(distinct))

    def find_labels(self, level_indices: np.ndarray) -> list[Any]:
        """Return the most frequent original cell of each of these levels, as a JSON value."""
        counts: dict[int, Counter[Any]] = {index: Counter() for index in level_indices.tolist()}
        for index in np.flatnonzero(np.isin(self._level_indices, level_indices)):
            if (label := convert_to_label(self._cells[index])) is not None:
                counts[self._level_indices[index]][label] += self._cell_counts[index]
        return [max(labels, key=labels.__getitem__, default=None) for labels in counts.values()]


def factorize_levels(series: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each row's index into the sorted distinct levels, and those levels.

    >>> indices, levels = factorize_levels(pd.Series([" Red", None, "N/A", "red"]))
    >>> indices.tolist(), levels.tolist()
    ([1, 0, 0, 1], ['', 'red'])
    """
    counts = LevelCounts(series)
    return counts.indices, pd.Series(counts.levels, dtype="string[pyarrow]", name=series.name)


def _list_cells(array: pd.api.extensions.ExtensionArray) -> list[Any]:
    # Iteration keeps NumPy scalars, and so the short string form of float32.
    return list(array) if array.dtype.kind == "f" else array.tolist()


def convert_to_label(cell: Any) -> Any:
    """Return a cell as a JSON value that has the same level."""
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, np.floating):  # The short form of a float32 is its level.
        return float(str(cell))
    cell = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    return cell if isinstance(cell, bool | int | float) else convert_to_string(cell).strip()
