"""Writes tables as an .xlsx workbook."""

import datetime
import decimal
import io
import math
import re
import traceback
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from oneclass_jax.io.atomic import open_temporary_directory
from oneclass_jax.io.cells import decode_column, format_column, format_value

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767
_MAX_DIGITS = 15
# Excel has no dates before 1900, and counts a 29 February 1900 that other programs do not.
_MIN_DATE = datetime.date(1900, 3, 1)
_TEMPORAL_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
# Excel keeps 15 digits, and would drop the zeros of 007.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.(\d{1,20}))?", re.ASCII)


def write_workbook(
    stream: BinaryIO,
    names: Sequence[str],
    chunks: Iterable[pa.Table],
    number_columns: Collection[int],
) -> None:
    """Write the header `names` and the rows of `chunks` to `stream` as one sheet.

    Text is never a formula or a link. Values that Excel cannot represent are written as text.
    In the columns with indices `number_columns`, text that is a plain number becomes a number.

    Raises:
        ValueError: If the table exceeds the limits of a sheet.
        OSError: If `stream` or a temporary file cannot be written.
    """
    # After a failed write, xlsxwriter leaves its ZipFile open; on a file, closing it would fail.
    compressed = io.BytesIO()
    with open_temporary_directory() as directory:
        settings = {"constant_memory": True, "remove_timezone": True, "use_zip64": True}
        book = xlsxwriter.Workbook(compressed, settings | {"tmpdir": str(directory)})
        writer = _SheetWriter(book)
        try:
            writer.write_row(names, ())
            for chunk in chunks:
                for cells in zip(*map(_convert_column, chunk.columns), strict=True):
                    writer.write_row(cells, number_columns)
            book.close()
        except FileCreateError as error:
            os_error = error.args[0]
            traceback.clear_frames(os_error.__traceback__)  # closes the ZipFile before its buffer
            raise os_error from None
        finally:
            with suppress(OSError):  # a full disk has been reported by the failed write
                writer.sheet.row_data_fh.close()
    stream.write(compressed.getvalue())


class _SheetWriter:
    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self.sheet, self._row_index = book.add_worksheet("Scores"), 0
        self.sheet.freeze_panes(1, 0)
        self._get_format = cache(lambda pattern: book.add_format({"num_format": pattern}))

    def write_row(self, cells: Sequence[Any], number_columns: Collection[int]) -> None:
        if self._row_index > _MAX_ROWS or len(cells) > _MAX_COLUMNS:
            raise ValueError(
                f"Excel is limited to {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns; "
                "write .csv or .parquet"
            )
        for column_index, cell in enumerate(cells):
            if cell is not None and cell != "":
                self._write_cell(column_index, cell, column_index in number_columns)
        self._row_index += 1

    def _write_cell(self, column_index: int, cell: Any, is_number_column: bool) -> None:
        sheet, position = self.sheet, (self._row_index, column_index)
        if isinstance(cell, float) and math.isnan(cell):
            return
        if _is_representable_number(cell):
            sheet.write(*position, cell)
        elif pattern := _get_temporal_format(cell):
            sheet.write_datetime(*position, cell, self._get_format(pattern))
        elif is_number_column and (number := _PLAIN_NUMBER.fullmatch(str(cell))):
            pattern = f"{0:.{len(number[1] or '')}f}"  # shows as many decimals as the text
            sheet.write_number(*position, float(number[0]), self._get_format(pattern))
        elif len(text := format_value(cell)) > _MAX_CELL_LENGTH:
            raise ValueError(
                f"row {self._row_index} has a cell past Excel's limit of {_MAX_CELL_LENGTH:,} "
                "characters; write .csv or .parquet"
            )
        else:
            sheet.write_string(*position, text)


def _is_representable_number(cell: Any) -> bool:
    if isinstance(cell, decimal.Decimal):
        return decimal.Decimal(f"{cell:.{_MAX_DIGITS}g}") == cell
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int) and abs(cell) < 10**_MAX_DIGITS


def _get_temporal_format(cell: Any) -> str | None:
    """Return the number format of a date, time or duration that Excel can represent."""
    if isinstance(cell, datetime.date) and cell.toordinal() < _MIN_DATE.toordinal():
        return None
    if isinstance(cell, datetime.timedelta) and cell.days < 0:
        return None
    return next((f for base, f in _TEMPORAL_FORMATS.items() if isinstance(cell, base)), None)


def _convert_column(column: pa.ChunkedArray) -> list[Any]:
    column = decode_column(column)
    if pa.types.is_float32(column.type):  # a direct cast turns 0.1 into 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return column.to_pylist()
    except (OverflowError, ValueError):  # Python's dates end in the year 9999
        return format_column(column).to_pylist()
