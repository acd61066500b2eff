"""Selection of the data rows of a text file or a sheet."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from oneclass_jax.io.messages import TableReadError, format_list
from oneclass_jax.io.sniffing import (
    Layout,
    Row,
    detect_layout,
    find_footer_start,
    is_empty,
    is_totals,
)
from oneclass_jax.table.reading import check_column_count

HEAD_ROWS = 60
FOOTER_ROWS = 10


class RowFilter:
    """Drops titles, the header, empty rows and the footer from a stream of rows, and logs it.

    Args:
        rows: The rows of the file, of which the constructor consumes the head.
        header_row: See `TableReader`.
        data_row: See `TableReader`.
        log: Receives a message about each kind of dropped row.

    Attributes:
        layout: The detected layout.
        n_cells: The number of cells in a sample row, including empty ones past the last column.

    Raises:
        TableReadError: If the file is empty or its header is ambiguous.
    """

    layout: Layout
    n_cells: int

    def __init__(
        self,
        rows: Iterator[Row],
        header_row: int | None,
        data_row: int | None,
        log: Callable[[str], None],
    ) -> None:
        consumed, head = [], []
        for row in rows:
            consumed.append(row)
            if not is_empty(row.cells):
                head.append(row)
            if len(head) == HEAD_ROWS:
                break
        if not head:
            raise TableReadError("the file is empty")
        self.n_cells = len(head[-1].cells)
        check_column_count(self.n_cells)
        self.layout = layout = detect_layout(head, header_row, data_row)
        titles = [row.number for row in head if row.number < layout.header_row]
        if titles and header_row is None:
            log(f"Row {layout.header_row} is the header; skipped row {format_list(titles)}")
        if data_row is None and layout.first_data_row > layout.header_row + 1:
            log(f"Skipped the dashes below the header: row {layout.first_data_row - 1}")
        self._log = log
        # A label "Total" that recurs is a category.
        self._may_have_totals = sum(is_totals(row.cells) for row in head) < 2
        is_double_spaced = len(head) > 2 and all(
            second.number > first.number + 1 for first, second in pairwise(head)
        )
        self._keeps_empty_rows = len(layout.names) == 1 and not is_double_spaced
        self._buffer: list[Row] = []
        self._n_pending_empty = self._n_skipped_empty = 0
        self.add_rows(consumed)

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Buffer the next `rows` of the file."""
        for row in rows:
            if row.number < self.layout.first_data_row:
                continue
            # In a single column, a quoted empty string is a missing value even at the end.
            if is_empty(row.cells) and not (self._keeps_empty_rows and row.cells == [""]):
                self._n_pending_empty += 1
                continue
            if n_empty := self._n_pending_empty:
                self._n_pending_empty = 0
                if self._keeps_empty_rows:
                    self._buffer += (Row(n, [""]) for n in range(row.number - n_empty, row.number))
                else:
                    self._n_skipped_empty += n_empty
            self._buffer.append(row)

    def pop_rows(self, n_retained: int = FOOTER_ROWS) -> list[Row]:
        """Remove and return the buffered rows but the last `n_retained`, which may be a footer."""
        end = max(0, len(self._buffer) - n_retained)
        rows, self._buffer = self._buffer[:end], self._buffer[end:]
        return rows

    def pop_final_rows(self) -> list[Row]:
        """At the end of the file, remove and return the buffered rows without the footer."""
        rows, tail = self.pop_rows(), self.pop_rows(0)
        end = find_footer_start(tail, self._may_have_totals) if tail else 0
        if footer := [row.number for row in tail[end:]]:
            self._log(f"Skipped totals or notes below the table: row {format_list(footer)}")
        if n_empty := self._n_skipped_empty:
            self._log(f"Skipped {n_empty:,} empty row{'s' * (n_empty > 1)} within the table")
        return rows + tail[:end]
