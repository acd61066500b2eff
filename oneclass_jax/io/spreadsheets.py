"""Reads one sheet of a workbook. Cells keep their types."""

__lazy_modules__ = ["openpyxl"]

import datetime
import re
import statistics
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import IO, Any

import numpy as np
import openpyxl
import pyarrow as pa
import python_calamine
from python_calamine import CellError, SheetTypeEnum, SheetVisibleEnum

from oneclass_jax.io.messages import Suggestion, TableReadError, format_list
from oneclass_jax.io.rows import RowFilter
from oneclass_jax.io.sniffing import Row, is_empty

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_MIN_SPARSE_AREA = 1 << 20
_MAX_COVER_ROWS = 20


def read_sheet(
    stream: IO[bytes],
    *,
    sheet: str | None,
    header_row: int | None,
    data_row: int | None,
    log: Callable[[str], None],
) -> pa.Table:
    """Return the table in a sheet of the workbook in `stream`.

    A column that mixes cell types is a dense union. An error cell is text, such as "#DIV/0!".

    Args:
        stream: The seekable content.
        sheet: See `TableReader`, also for `header_row` and `data_row`.
        log: Receives messages about the selected sheet and dropped rows.

    Raises:
        TableReadError: If the sheet is absent or empty, or its header is ambiguous.
    """
    rows = _load_rows(stream, sheet, log)
    row_filter = RowFilter(iter(rows), header_row, data_row, lambda _: None)
    layout = row_filter.layout
    width = len(layout.names)
    notes = {n for n, cells in rows if n >= layout.first_data_row and is_empty(cells[:width])}
    if notes:
        log(f"Skipped notes beside the table: row {format_list(sorted(notes))}")
    all_rows = _insert_empty_rows(row for row in rows if row.number not in notes)
    row_filter = RowFilter(all_rows, header_row, data_row, log)
    row_filter.add_rows(all_rows)
    body = [row.cells for row in row_filter.pop_final_rows()]
    names = dict(enumerate(row_filter.layout.names))
    width = len(names)
    unnamed = {i for cells in body for i, cell in enumerate(cells[width:], width) if cell != ""}
    names |= {index: f"unnamed {index + 1}" for index in sorted(unnamed)}
    columns = [
        _build_column([cells[index] if index < len(cells) else "" for cells in body])
        for index in names
    ]
    return pa.table(columns, list(names.values()))


def _load_rows(stream: IO[bytes], sheet: str | None, log: Callable[[str], None]) -> list[Row]:
    """Return the non-empty rows of `sheet`, or of the first visible sheet that has a table."""
    is_sparse = _has_sparse_sheet(stream)
    stream.seek(0)
    book = python_calamine.load_workbook(stream)
    names = book.sheet_names
    if sheet not in (None, *names):
        raise TableReadError(f"there is no sheet {sheet!r}, only {format_list(names)}")
    visible_names = [
        metadata.name
        for metadata in book.sheets_metadata
        if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet
    ]
    candidates = []
    for name in [sheet] if sheet else visible_names:
        if rows := _trim_rows(_stream_grid(stream, name) if is_sparse else _load_grid(book, name)):
            candidates.append((name, rows))
            if not _is_cover_sheet(rows):
                break
    if candidates:
        name, rows = min(candidates, key=lambda candidate: _is_cover_sheet(candidate[1]))
        if len(names) > 1 and not sheet:
            log(f"Reading the sheet {name!r} of {format_list(names)}")
        return rows
    if sheet or len(visible_names) == len(names):
        raise TableReadError("there are no rows of data")
    raise TableReadError(
        f"no visible sheet contains data; the sheets are {format_list(names)}",
        Suggestion("sheet", "NAME", "to read a hidden one"),
    )


def _is_cover_sheet(rows: Sequence[Row]) -> bool:
    """Return whether `rows` are a few lines of text in one column, such as instructions."""
    return len(rows) <= _MAX_COVER_ROWS and all(
        len(cells) == 1 and isinstance(cells[0], str) for _, cells in rows
    )


def _has_sparse_sheet(stream: IO[bytes]) -> bool:
    """Return whether the range of an .xlsx sheet has more cells than its XML has bytes.

    calamine allocates the whole range, which one stray cell can extend to gigabytes.
    """
    if not zipfile.is_zipfile(stream):
        return False
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if member.filename.startswith("xl/worksheets/"):
                with archive.open(member) as xml:
                    match = _DIMENSION.search(xml.read(4096))
                area = _parse_column_number(match[1]) * int(match[2]) if match else 0
                if area > max(_MIN_SPARSE_AREA, member.file_size):
                    return True
    return False


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _load_grid(book: python_calamine.CalamineWorkbook, name: str) -> Iterable[Sequence[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.to_python(skip_empty_area=False, preserve_errors=True)


def _stream_grid(stream: IO[bytes], name: str) -> Iterator[Sequence[Any]]:
    """Yield ragged rows with openpyxl, which is slower than calamine but skips absent cells."""
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it drops
        sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()
        yield from sheet.iter_rows(values_only=True)


def _trim_rows(grid: Iterable[Sequence[Any]]) -> list[Row]:
    """Drop empty rows, and the empty cells left of the table and right of its usual width."""
    rows = []
    for number, values in enumerate(grid, 1):
        if values and not is_empty(cells := list(map(_convert_cell, values))):
            while cells[-1] == "":
                cells.pop()
            rows.append(Row(number, cells))
    if not rows:
        return rows
    width = statistics.mode(len(row.cells) for row in rows)
    margin = next(i for i in count() if any(row.cells[i] != "" for row in rows))
    return [Row(number, cells[margin:] + [""] * (width - len(cells))) for number, cells in rows]


def _insert_empty_rows(rows: Iterable[Row]) -> Iterator[Row]:
    next_number = 1
    for row in rows:
        yield from (Row(number, []) for number in range(next_number, row.number))
        yield row
        next_number = row.number + 1


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, float):  # Excel stores 3 as 3.0
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date()  # as calamine does, so that both libraries give the same cells
    return "" if cell is None else cell


def _build_column(cells: list[Any]) -> pa.Array:
    """Return an array of the cells' type, or a dense union if they have several."""
    values = [None if cell == "" else cell for cell in cells]
    cell_types = {type(value) for value in values if value is not None}
    if cell_types == {datetime.date, datetime.datetime}:
        return pa.array(np.array(values, "datetime64[us]"))
    if len(cell_types) <= 1 or cell_types == {int, float}:
        return pa.array(values, None if cell_types else pa.string())
    children: dict[type, list[Any]] = defaultdict(list)
    type_codes, offsets = [], []
    for value in values:
        cell_type = str if value is None else type(value)
        offsets.append(len(children[cell_type]))
        children[cell_type].append(value)
        type_codes.append(list(children).index(cell_type))
    return pa.UnionArray.from_dense(
        pa.array(type_codes, pa.int8()),
        pa.array(offsets, pa.int32()),
        [pa.array(child, pa.string() if key is str else None) for key, child in children.items()],
    )
