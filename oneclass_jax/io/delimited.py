"""Reads delimited text. Cells remain strings.

The `csv` module defines the result and reports errors by line. Arrow's parser is several times
faster but accepts malformed quoting, so it reads only blocks on which the two cannot differ.
"""

import codecs
import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oneclass_jax.io.messages import Suggestion, TableReadError
from oneclass_jax.io.rows import FOOTER_ROWS, HEAD_ROWS, RowFilter
from oneclass_jax.io.sniffing import Row, detect_separator, is_empty
from oneclass_jax.table.text import MAX_CELL_LENGTH

# Unicode and the Windows code pages. Rarer candidates make the detection less accurate.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{number}" for number in (*range(1250, 1259), 874, 932)),
    # EUC-KR is decoded as its superset cp949, which as a candidate would match "°C" in cp1252.
    *("gb18030", "big5", "euc-kr"),
]
# A symbol such as "£" barely distinguishes code pages, so the most common one gets a prior.
_CONFIDENCE_PRIORS = {"cp1252": 0.008}
_SAMPLE_BLOCK_BYTES = 1 << 18
_MAX_SAMPLE_BLOCKS = 4
# No multi-byte Windows encoding uses these bytes within a character.
_DELIMITERS_TO_NEWLINES = bytes.maketrans(b",;\t\r", b"\n\n\n\n")
_BINARY_SIGNATURES = (b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0")
# Wide tables get blocks of up to several chunks, which amortizes the overhead per column.
_BLOCK_BYTES_PER_COLUMN, _MAX_BLOCK_CHUNKS = 1 << 16, 8
# Blocks shrink by this factor after an irregular line, to confine the slower parser, and regrow.
_MAX_BLOCK_GROWTH = 16


def detect_encoding(stream: IO[bytes]) -> str:
    """Return the codec name of the text in the seekable `stream`, which may be read to its end."""
    candidates = chardet.detect_all(
        _sample_text(stream), include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    confidences = {
        codecs.lookup(candidate["encoding"] or "utf-8").name: candidate["confidence"]
        for candidate in candidates
    }
    best = max(confidences, key=lambda name: confidences[name] + _CONFIDENCE_PRIORS.get(name, 0))
    return "cp949" if best == "euc_kr" else best


def _sample_text(stream: IO[bytes]) -> bytes:
    """Return the first line and the distinct non-ASCII cells, since numbers only add noise."""
    stream.seek(0)
    if b"\0" in (start := stream.read(4096)):  # UTF-16 and UTF-32 cannot be split at a byte
        return start
    stream.seek(0)
    blocks = iter(lambda: stream.read(_SAMPLE_BLOCK_BYTES) + stream.readline(1 << 20), b"")
    non_ascii = b"".join(islice((b for b in blocks if not b.isascii()), _MAX_SAMPLE_BLOCKS))
    cells = dict.fromkeys(non_ascii.translate(_DELIMITERS_TO_NEWLINES).split(b"\n"))
    if not cells.keys() - {b""}:
        return b""
    first_line = start.splitlines()[0] if len(start.splitlines()) > 1 else b""
    return b" ".join([first_line, *(cell for cell in cells if not cell.isascii())]).lstrip()


class DelimitedFile:
    """A text file whose chunks can be iterated repeatedly.

    Args:
        stream: The seekable content.
        separator: See `TableReader`, also for `encoding`, `header_row` and `data_row`.
        chunk_bytes: The approximate size of the text of one chunk.
        log: Receives messages about the detected encoding and dropped rows.

    Attributes:
        encoding: The given or detected encoding.
        separator: The given or detected separator.
        column_names: The names in the header, which may repeat.

    Raises:
        TableReadError: If the file is empty, malformed or ambiguous.
    """

    def __init__(
        self,
        stream: IO[bytes],
        *,
        separator: str | None,
        encoding: str | None,
        header_row: int | None,
        data_row: int | None,
        chunk_bytes: int,
        log: Callable[[str], None],
    ) -> None:
        if stream.read(4) in _BINARY_SIGNATURES:
            raise TableReadError(
                "this is not text; name Excel files .xlsx or .xls and Parquet files .parquet"
            )
        self._stream, self._chunk_bytes = stream, chunk_bytes
        self._filter_arguments = header_row, data_row, log
        self.encoding = encoding or detect_encoding(stream)
        if not encoding and not self.encoding.startswith("utf"):
            log(f"Detected the encoding {self.encoding}")
        with self._open_text() as text:
            lines = list(islice(text, HEAD_ROWS))
            self.separator = separator or detect_separator(lines)
            rows = _LineParser(self.separator).parse_rows(chain(lines, text))
            self.column_names = RowFilter(rows, *self._filter_arguments).layout.names

    def iter_chunks(self) -> Iterator[pa.Table]:
        """Yield the data rows as tables of strings, some of which may be empty."""
        tables, n_bytes = [], 0
        for table, block_length in self._iter_blocks():
            tables.append(table)
            n_bytes += block_length
            if n_bytes >= self._chunk_bytes:
                yield pa.concat_tables(tables).combine_chunks()
                tables, n_bytes = [], 0
        if tables:
            yield pa.concat_tables(tables).combine_chunks()

    def _iter_blocks(self) -> Iterator[tuple[pa.Table, int]]:
        """Yield the data rows of each block of text, with the length of the block."""
        names, parser = self.column_names, _LineParser(self.separator)
        max_length = min(
            _BLOCK_BYTES_PER_COLUMN * len(names), _MAX_BLOCK_CHUNKS * self._chunk_bytes
        )
        block_length = min_length = -(-max_length // _MAX_BLOCK_GROWTH)
        with self._open_text() as text:
            row_filter = RowFilter(parser.parse_rows(text), *self._filter_arguments)
            n_cells = max(row_filter.n_cells, len(names))
            while block := text.read(block_length) + text.readline():
                is_data = parser.line_number >= row_filter.layout.first_data_row
                table = (
                    _parse_regular_block(block, self.separator, names, n_cells) if is_data else None
                )
                if table is None:
                    block_length = min_length
                    lines = io.StringIO(block, newline="").readlines()
                    # A quoted cell may continue past the end of the block.
                    row_filter.add_rows(parser.parse_rows(chain(lines, text), len(lines)))
                    yield _build_table(row_filter.pop_rows(), names), len(block)
                    continue
                block_length = min(max_length, block_length + min_length)
                preceding = _build_table(row_filter.pop_rows(n_retained=0), names)
                body, tail = table[:-FOOTER_ROWS], table[-FOOTER_ROWS:]
                parser.line_number += _count_lines(block) if '"' in block else len(table)
                row_filter.add_rows(_convert_to_rows(tail, parser.line_number))
                yield pa.concat_tables([preceding, body]), len(block)
        yield _build_table(row_filter.pop_final_rows(), names), 0

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        self._stream.seek(0)
        # "utf-8-sig" also reads UTF-8 without a byte order mark.
        is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        text = io.TextIOWrapper(self._stream, "utf-8-sig" if is_utf8 else self.encoding, newline="")
        try:
            yield text
        except UnicodeError as error:
            raise TableReadError(
                f"the text is not valid {self.encoding}",
                Suggestion("encoding", "NAME", "with its encoding, such as cp1252 or mac-roman"),
            ) from error
        finally:
            if not text.closed:
                text.detach()  # the wrapper would close the stream


class _LineParser:
    """Parses lines with the `csv` module, and counts them across calls."""

    def __init__(self, separator: str) -> None:
        self.separator, self.line_number = separator, 1

    def parse_rows(self, lines: Iterable[str], max_lines: int | None = None) -> Iterator[Row]:
        """Yield the rows that start within the first `max_lines` of `lines`."""
        csv.field_size_limit(MAX_CELL_LENGTH)
        reader, first_line = (
            csv.reader(lines, delimiter=self.separator, strict=True),
            self.line_number,
        )
        try:
            for cells in reader:
                row, self.line_number = Row(self.line_number, cells), first_line + reader.line_num
                yield row
                if max_lines and reader.line_num >= max_lines:
                    return
        except csv.Error as error:
            raise TableReadError(
                f"line {self.line_number} has a stray quotation mark, or a cell past the limit of "
                f"{MAX_CELL_LENGTH:,} characters ({error})"
            ) from error


def _parse_regular_block(
    block: str, separator: str, names: Sequence[str], n_cells: int
) -> pa.Table | None:
    """Parse `block` with Arrow, or return None unless each row is non-empty and has `n_cells`."""
    if not separator.isascii() or block.startswith("\ufeff"):
        return None
    content = block.encode()
    if '"' in block and not _has_valid_quoting(content, separator):
        return None
    keys = list(map(str, range(n_cells)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=keys),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(keys, pa.large_string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) <= FOOTER_ROWS or _has_empty_row(table):
        return None
    if any(pc.max(pc.binary_length(cells)).as_py() > MAX_CELL_LENGTH for cells in table.columns):
        return None
    if any(pc.any(pc.not_equal(cells, "")).as_py() for cells in table.columns[len(names) :]):
        return None
    return pa.table(table.columns[: len(names)], names)


def _count_lines(text: str) -> int:
    n_line_breaks = text.count("\n") + text.count("\r") - text.count("\r\n")
    return n_line_breaks + (not text.endswith(("\n", "\r")))


def _convert_to_rows(table: pa.Table, next_line_number: int) -> list[Row]:
    """Return the rows of `table`, whose text ends directly before line `next_line_number`."""
    rows, line_number = [], next_line_number
    for cells in zip(*(column.to_pylist()[::-1] for column in table.columns), strict=True):
        line_number -= _count_lines(",".join([*cells, ""]))
        rows.append(Row(line_number, list(cells)))
    return rows[::-1]


def _has_valid_quoting(content: bytes, separator: str) -> bool:
    """Return whether every quoted cell ends within `content`, directly before a delimiter."""
    delimiters = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{delimiters}][^{delimiters}]*|)'
    pattern = rf"^{cell}(?:[{delimiters}]{cell})*$"
    return pc.match_substring_regex(pa.scalar(content, pa.large_binary()), pattern).as_py()


def _has_empty_row(table: pa.Table) -> bool:
    is_candidate = pa.scalar(True)
    for cells in table.columns:
        is_candidate = pc.and_(is_candidate, pc.equal(pc.utf8_trim_whitespace(cells), ""))
        if not pc.any(is_candidate).as_py():
            return False
    return True


def _build_table(rows: Sequence[Row], names: Sequence[str]) -> pa.Table:
    width = len(names)
    for number, cells in rows:
        if len(cells) != width and (len(cells) < width or not is_empty(cells[width:])):
            raise TableReadError(
                f"row {number} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the header has "
                f"{width}",
                Suggestion("separator", "CHARACTER", "if the separator is wrong"),
                Suggestion("header_row", "N", "if the header is; otherwise correct that row"),
            )
    lists = pa.array([row.cells[:width] for row in rows], pa.list_(pa.large_string(), width))
    flat_cells, starts = lists.flatten(), np.arange(len(rows)) * width
    return pa.table([flat_cells.take(starts + index) for index in range(width)], names)
