"""Reads a text, Parquet or spreadsheet file in chunks of Arrow tables."""

import functools
import gzip
import logging
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import python_calamine

from oneclass_jax.io.cells import unescape_formulas
from oneclass_jax.io.delimited import DelimitedFile
from oneclass_jax.io.messages import TableReadError, format_list
from oneclass_jax.io.results import has_result_columns
from oneclass_jax.io.spreadsheets import read_sheet
from oneclass_jax.table.reading import check_column_count

_logger = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".pq")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_PARSE_ERRORS = (
    *(ValueError, EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile),
    *(pa.ArrowException, python_calamine.CalamineError),
)
_CHUNK_BYTES = 1 << 22
_BYTES_PER_CELL = 8
# Wider tables keep this many columns' chunk length, which amortizes the overhead per column.
_MAX_SIZING_COLUMNS = 1024


class Dialect(NamedTuple):
    """The separator and encoding of a text file. Both are None for other formats."""

    separator: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class TableFile:
    """An open table, which can be iterated repeatedly until `TableReader.open` exits.

    Attributes:
        name: The name of the file in messages.
        dialect: The given or detected dialect.
        column_names: The column names, made unique.
    """

    name: str
    dialect: Dialect
    column_names: list[str]
    _read_chunks: Callable[[], Iterable[pa.Table]]

    def iter_chunks(self) -> Iterator[pa.Table]:
        """Yield the rows as one or more non-empty tables. Finish one iteration before the next.

        Raises:
            TableReadError: If the file has no data rows or a malformed one.
        """
        with _prefix_errors(self.name):
            has_rows = False
            for chunk in filter(len, _prefetch_chunks(iter(self._read_chunks()))):
                has_rows = True
                yield chunk.rename_columns(self.column_names)
            if not has_rows:
                raise TableReadError("there are no rows of data")

    def read_all(self) -> pa.Table:
        """Return the chunks of `iter_chunks` as one table."""
        return pa.concat_tables(self.iter_chunks())


@dataclass(frozen=True)
class TableReader:
    """Opens a text, Parquet or spreadsheet file, chosen by extension.

    The cells of a text file remain strings; those of other formats keep their types.

    Attributes:
        path: The file, or "-" for standard input.
        separator: The field separator of a text file; detected by default.
        encoding: The encoding of a text file; detected by default.
        header_row: The 1-based row number of the header, or 0 for none; detected by default.
        data_row: The 1-based row number where the data starts; after the header by default.
        sheet: The sheet of a workbook; the first visible one with a table by default.
    """

    path: str
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    data_row: int | None = None
    sheet: str | None = None

    @property
    def name(self) -> str:
        """The name of the file in messages."""
        return "standard input" if self.path == "-" else self.path

    @contextmanager
    def open(self) -> Iterator[TableFile]:
        """Open the file and detect its dialect and header. Detections are logged once each.

        Raises:
            OSError: If the file cannot be opened.
            TableReadError: If it is empty, malformed or ambiguous.
        """
        log = functools.cache(_logger.info)  # a second pass would repeat every message
        with self._open_seekable() as stream:
            with _prefix_errors(self.name):
                dialect, names, read_chunks = self._open_format(stream, log)
            unique_names = _deduplicate_names(names)
            if renamed := [new for old, new in zip(names, unique_names, strict=True) if new != old]:
                log(f"Renamed repeated column names to {format_list(renamed)}")
            yield TableFile(self.name, dialect, unique_names, read_chunks)

    @contextmanager
    def _open_seekable(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            is_stdin = self.path == "-"
            stream: Any = sys.stdin.buffer if is_stdin else Path(self.path).open("rb")  # noqa: SIM115
            if not is_stdin:
                stack.enter_context(stream)
            if not stream.seekable() or stream.tell():
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                stream = copy
            if self.path.lower().endswith(".gz"):
                stream = stack.enter_context(gzip.open(stream))
            yield stream

    def _open_format(
        self, stream: IO[bytes], log: Callable[[str], None]
    ) -> tuple[Dialect, list[str], Callable[[], Iterable[pa.Table]]]:
        """Return the dialect, the column names, and a function that iterates over the chunks."""
        suffix = Path(self.path).suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            file = _open_parquet(stream)
            names = file.schema_arrow.names
            check_column_count(len(names))
            return Dialect(), names, lambda: _convert_batches(file.iter_batches, len(names))
        arguments: dict[str, Any] = {"header_row": self.header_row, "data_row": self.data_row}
        if suffix in SPREADSHEET_SUFFIXES:
            table = read_sheet(stream, sheet=self.sheet, log=log, **arguments)
            names = table.column_names
            return Dialect(), names, lambda: _convert_batches(table.to_batches, len(names))
        arguments |= {"separator": self.separator, "encoding": self.encoding}
        text = DelimitedFile(stream, chunk_bytes=_CHUNK_BYTES, log=log, **arguments)
        dialect, names = Dialect(text.separator, text.encoding), text.column_names
        if not has_result_columns(names):
            return dialect, names, text.iter_chunks
        # The input is a score file, whose escapes are not part of the values.
        names = unescape_formulas(pa.array(names)).to_pylist()
        return dialect, names, lambda: map(_unescape_table, text.iter_chunks())


def _open_parquet(stream: IO[bytes]) -> pq.ParquetFile:
    open_file = functools.partial(pq.ParquetFile, stream, pre_buffer=False, buffer_size=1 << 16)
    try:
        return open_file()
    except pa.ArrowNotImplementedError:
        # The embedded Arrow schema has a type that pyarrow lacks, such as Polars' Int128. With its
        # key renamed in a copy of the footer, pyarrow uses the Parquet types instead.
        stream.seek(-8, os.SEEK_END)
        stream.seek(-8 - int.from_bytes(stream.read(4), "little"), os.SEEK_END)
        footer = stream.read().replace(b"ARROW:schema", b"ARROW:unused")
        return open_file(metadata=pq.read_metadata(pa.BufferReader(b"PAR1" + footer)))


def _prefetch_chunks(chunks: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Yield `chunks`, reading the next one in a thread while the caller processes the last."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, chunks, None)
        while (chunk := future.result()) is not None:
            future = executor.submit(next, chunks, None)
            yield chunk


def _convert_batches(
    iter_batches: Callable[[int], Iterable[pa.RecordBatch]], n_columns: int
) -> Iterator[pa.Table]:
    """Yield the tables of `iter_batches(n_rows)`, where `n_rows` fills one chunk."""
    n_rows = max(1, _CHUNK_BYTES // (_BYTES_PER_CELL * min(max(n_columns, 1), _MAX_SIZING_COLUMNS)))
    return (pa.table(batch).replace_schema_metadata() for batch in iter_batches(n_rows))


def _unescape_table(table: pa.Table) -> pa.Table:
    return pa.table(list(map(unescape_formulas, table.columns)), table.column_names)


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    """Add suffixes as `pandas.read_csv` does, so that models fitted on its frames match.

    >>> _deduplicate_names(["a", "a", "a.1", "a"])
    ['a', 'a.2', 'a.1', 'a.3']
    """
    original_names, unique_names = set(names), []
    last_suffixes: dict[str, int] = {}
    for name in names:
        unique_name = name
        while name in last_suffixes and unique_name in original_names:
            last_suffixes[name] += 1
            unique_name = f"{name}.{last_suffixes[name]}"
        last_suffixes.setdefault(name, 0)
        unique_names.append(unique_name)
    return unique_names


@contextmanager
def _prefix_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except TableReadError as error:
        raise TableReadError(f"{file_name}: {error.reason}", *error.suggestions) from error
    except _PARSE_ERRORS as error:
        raise TableReadError(f"{file_name}: {error}") from error
