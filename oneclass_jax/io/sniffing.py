"""Detection of the separator, the header and the footer of a table file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from oneclass_jax.io.messages import Suggestion, TableReadError
from oneclass_jax.table.numbers import CURRENCIES
from oneclass_jax.table.text import MISSING_MARKERS

# In order of preference: commas also occur in numbers and names, and tabs rarely do.
_SEPARATORS = "\t;|,"
_NUMERIC_CELL = re.compile(rf"[-+\u2212({CURRENCIES} ]*[.,]?\d[-+\d.,:/\seETZ%){CURRENCIES}]*")
_TOTAL_LABEL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


class Row(NamedTuple):
    """A row's cells, with its 1-based line number in a text file or row number in a sheet."""

    number: int
    cells: list[Any]


class Layout(NamedTuple):
    """The column names, and the 1-based numbers of the header (0 if none) and first data row."""

    names: list[str]
    header_row: int
    first_data_row: int


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that splits the most `lines` into the same number of cells.

    >>> detect_separator(["Prices, 2027", "item;price", "tea;1,5", "jam;2,5"])
    ';'
    """

    def count_consistent_lines(separator: str) -> int:
        try:
            widths = Counter(
                len(cells) for cells in csv.reader(lines, delimiter=separator) if cells
            )
        except csv.Error:
            return 0
        return max(
            (count for width, count in widths.items() if width > 1 and 2 * count >= widths[1]),
            default=0,
        )

    best = max(_SEPARATORS, key=count_consistent_lines)
    return best if count_consistent_lines(best) else ","


def detect_layout(head: Sequence[Row], header_row: int | None, data_row: int | None) -> Layout:
    """Locate the header and the data. Title rows may precede the header.

    Args:
        head: The first non-empty rows of the file.
        header_row: The row number of the header, 0 for no header, or None to detect it.
        data_row: The row number where the data starts, or None for the row after the header.

    Raises:
        TableReadError: If the header is ambiguous, or a row number does not fit the file.

    >>> rows = [["Prices", ""], ["item", "price"], ["tea", "1.5"]]
    >>> detect_layout([Row(*numbered) for numbered in enumerate(rows, 1)], None, None)
    Layout(names=['item', 'price'], header_row=2, first_data_row=3)
    """
    if header_row is None:
        header = _find_header(
            [row for row in head if row.number < (data_row or row.number + 1)] or head, head
        )
    elif header_row == 0:
        header = Row(0, [])
    elif not (header := next((row for row in head if row.number == header_row), Row(0, []))).cells:
        raise TableReadError(f"header row {header_row} is empty or too far from the start")
    if data_row is not None and data_row <= header.number:
        raise TableReadError(f"data row {data_row} must follow the header, row {header.number}")
    first_data_row = data_row or header.number + 1
    body = [row for row in head if row.number >= first_data_row]
    if data_row is None:
        if header.number and body and _is_separator_row(body[0]):
            first_data_row = body.pop(0).number + 1
        _check_single_header(body)
    # An unnamed column is kept only if the header has a cell for it and it contains data.
    data_width = max((get_row_width(row) for row in body), default=0)
    width = max(get_row_width(header), min(data_width, len(header.cells) or data_width))
    names = [*map(str, header.cells), *[""] * width][:width]
    # Only in a header does a missing first name hint at a saved index.
    prefix = "unnamed" if header.cells else "column"
    return Layout(
        [name if name.strip() else f"{prefix} {i}" for i, name in enumerate(names, 1)],
        header.number,
        first_data_row,
    )


def is_empty(cells: Sequence[Any]) -> bool:
    """Return whether all `cells` are empty or whitespace."""
    return not cells or not (str(cells[0]).strip() or "".join(map(str, cells)).strip())


def find_footer_start(tail: Sequence[Row], may_have_totals: bool) -> int:
    """Return the index in `tail`, a file's last non-empty rows, where totals or notes start.

    >>> tail = [Row(7, ["tea", "1", "2"]), Row(8, ["Total", "1", ""]), Row(9, ["Source"])]
    >>> find_footer_start(tail, may_have_totals=True)
    1
    """
    end = len(tail)
    while end > 1 and _count_non_empty(tail[end - 1]) == 1 == _count_text_cells(tail[end - 1]):
        end -= 1
    if may_have_totals and is_totals(tail[end - 1].cells):
        return end - 1
    # Directly below the data, a single cell may be a row with missing values.
    has_gap = end < len(tail) and tail[end].number > tail[end - 1].number + 1
    return end if has_gap and _count_non_empty(tail[end - 1]) > 2 else len(tail)


def is_totals(cells: Sequence[Any]) -> bool:
    """Return whether the only text in `cells` is a label such as "Total".

    >>> is_totals(["", "Grand total", "12"]), is_totals(["Total", "diesel", "12"])
    (True, False)
    """
    texts = [str(cell).strip() for cell in cells if _is_text(cell)]
    return len(texts) == 1 and bool(_TOTAL_LABEL.fullmatch(texts[0]))


def _find_header(rows: Sequence[Row], head: Sequence[Row]) -> Row:
    """Return the first of `rows` that spans the table and is not a title above the header."""
    width = Counter(get_row_width(row) for row in reversed(head)).most_common(1)[0][0]
    header, *later = [
        row
        for row in rows
        if 2 * _count_non_empty(row) > width
        or (len(row.cells) >= width and _count_non_empty(row) > 1)
    ] or rows[:1]
    for row in later:
        below = [other for other in head if other.number > row.number]
        if not _is_better_header(row, header, below, width):
            break
        header = row
    numeric_indices = _find_numeric_cells(header)
    below = [row for row in head if row.number > header.number]
    non_text_indices = {index for index, cell in enumerate(header.cells) if not _is_text(cell)}
    has_numbers_of_data = (
        numeric_indices
        and below
        and non_text_indices >= _find_numeric_cells(below[0])
        and not _is_arithmetic_sequence(header, numeric_indices)
    )
    has_text_of_data = _count_recurring_cells(header, below) > max(1, _count_non_empty(header) / 2)
    if has_numbers_of_data or has_text_of_data:
        raise TableReadError(
            f"row {header.number} looks like data, not column names",
            Suggestion("header_row", "N", "if row N is the header"),
            Suggestion("header_row", 0, "if there is none"),
        )
    return header


def _is_better_header(row: Row, candidate: Row, below: Sequence[Row], width: int) -> bool:
    """Return whether `row` is the header, and `candidate`, the row above it, a title."""
    n_recurring = _count_recurring_cells(row, below)
    if 2 * _count_non_empty(candidate) <= width:
        return n_recurring < (1 if get_row_width(candidate) == width else 2)
    if n_recurring or _find_numeric_cells(row):
        return False
    has_gap = row.number > candidate.number + 1
    numeric_columns = _find_numeric_columns(below)
    # Without a numeric column, text cells do not distinguish names from data.
    if not numeric_columns and get_row_width(row) <= get_row_width(candidate):
        return False
    if _count_text_cells(row) + (has_gap and bool(numeric_columns)) <= _count_text_cells(candidate):
        return False
    # One word in a numeric column may be a malformed cell; several different ones are names.
    names = {cell for index, cell in enumerate(row.cells) if index in numeric_columns}
    return (
        sum(map(_is_text, names)) > 1
        or get_row_width(candidate) < get_row_width(row)
        or bool(_find_numeric_cells(candidate))
        or str(candidate.cells[0]).endswith(":")
    )


def _count_recurring_cells(row: Row, below: Sequence[Row]) -> int:
    """Count the text cells of `row` that recur in their column, as values do and names do not."""
    others = [other.cells for other in below if other.cells != row.cells]  # skip repeated headers
    return sum(
        _is_text(cell) and any(cells[index : index + 1] == [cell] for cells in others)
        for index, cell in enumerate(row.cells)
    )


def _find_numeric_columns(rows: Sequence[Row]) -> set[int]:
    """Return the indices of the columns with at least as many numeric cells as text cells."""
    numeric_counts = Counter(index for row in rows for index in _find_numeric_cells(row))
    text_counts = Counter(
        index for row in rows for index, cell in enumerate(row.cells) if _is_text(cell)
    )
    return {index for index, count in numeric_counts.items() if count >= text_counts[index]}


def _is_separator_row(row: Row) -> bool:
    """Return whether `row` has several cells and only dashes, as SQL clients print."""
    return get_row_width(row) > 1 and not "".join(map(str, row.cells)).strip("-= ")


def _check_single_header(body: Sequence[Row]) -> None:
    """Reject a first row of text above numeric columns, which may be units or the real header."""
    if len(body) < 3 or _find_numeric_cells(body[0]) or _count_recurring_cells(body[0], body[1:]):
        return
    numeric_columns = set.intersection(*map(_find_numeric_cells, body[1:6]))
    for index, cell in enumerate(body[0].cells):
        if index in numeric_columns and _is_text(cell):
            raise TableReadError(
                f"row {body[0].number} has text, such as {cell!r}, where the rows below have "
                "numbers",
                Suggestion("header_row", body[0].number, "if it is the header"),
                Suggestion("data_row", body[1].number, "to skip it"),
                Suggestion("data_row", body[0].number, "to keep it"),
            )


def _is_arithmetic_sequence(header: Row, numeric_indices: set[int]) -> bool:
    """Return whether the numeric cells increase in equal steps, like years."""
    texts = [str(header.cells[index]) for index in sorted(numeric_indices)]
    if len(texts) < 2 or not all(map(str.isdecimal, texts)):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(texts)}
    return len(steps) == 1 and (steps == {1} or (len(texts) > 2 and min(steps) > 0))


def get_row_width(row: Row) -> int:
    """Return the number of cells of `row` up to its last non-empty one."""
    return max((index for index, cell in enumerate(row.cells, 1) if str(cell).strip()), default=0)


def _count_non_empty(row: Row) -> int:
    return sum(bool(str(cell).strip()) for cell in row.cells) + _has_unnamed_index(row)


def _count_text_cells(row: Row) -> int:
    return sum(map(_is_text, row.cells)) + _has_unnamed_index(row)


def _has_unnamed_index(row: Row) -> bool:
    return row.cells[0] == "" and all(row.cells[1:])


def _find_numeric_cells(row: Row) -> set[int]:
    """Return the indices of the cells that look like numbers or dates."""
    return {
        index for index, cell in enumerate(row.cells) if _NUMERIC_CELL.fullmatch(str(cell).strip())
    }


def _is_text(cell: Any) -> bool:
    text = str(cell).strip()
    return bool(text) and text.lower() not in MISSING_MARKERS and not _NUMERIC_CELL.fullmatch(text)
