"""Writes score files in chunks, in the format that their extension names."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oneclass_jax.io import cells
from oneclass_jax.io.atomic import check_overwritable, open_atomic
from oneclass_jax.io.excel import write_workbook
from oneclass_jax.io.overwriting import is_unmodified_score_file, record_checksum
from oneclass_jax.io.readers import PARQUET_SUFFIXES

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_EMPTY, _NEWLINE, _QUOTE = pa.array(["", "\n", '"'], pa.large_string())


def check_score_path(path: Path, input_names: Collection[str]) -> None:
    """Check that the scores of a table with the columns `input_names` can be written to `path`.

    Raises:
        ValueError: If the extension is unsupported.
        OSError: If `path` is not writable, or exists and is not an unmodified score file.
    """
    suffix = path.suffix.lower()
    if suffix not in (*_SEPARATORS, *PARQUET_SUFFIXES, ".xlsx"):
        raise ValueError(f"cannot write {path}: use .csv, .tsv, .parquet or .xlsx")
    is_replaceable = partial(
        is_unmodified_score_file, separator=_SEPARATORS.get(suffix, ","), input_names=input_names
    )
    check_overwritable(path, "a score file, or has been modified", is_replaceable)


def write_scores(
    path: Path | None,
    chunks: Iterator[pa.Table],
    number_columns: Collection[int] = (),
    *,
    escape_formulas: bool = True,
) -> None:
    """Write a score file atomically.

    Args:
        path: The output file, or None for CSV on standard output.
        chunks: One or more tables with the same schema.
        number_columns: Indices of the text columns whose plain numbers become numeric Excel cells.
        escape_formulas: Whether CSV and TSV cells that a spreadsheet would evaluate are escaped.

    Raises:
        ValueError: If the table exceeds the limits of an Excel sheet.
        OSError: If writing fails, or `check_score_path` rejects the file to be replaced.
    """
    first_chunk = next(chunks)
    names, chunks = first_chunk.column_names, chain([first_chunk], chunks)
    if path is None:
        _write_text(sys.stdout.buffer, names, chunks, ",", escape_formulas)
        return
    with open_atomic(path) as stream:
        if (suffix := path.suffix.lower()) in _SEPARATORS:
            _write_text(stream, names, chunks, _SEPARATORS[suffix], escape_formulas)
        elif suffix in PARQUET_SUFFIXES:
            _write_parquet(stream, map(_convert_unions_to_text, chunks))
        else:
            write_workbook(stream, names, chunks, number_columns)
        record_checksum(stream)
        check_score_path(path, names)  # the old file may have been edited during a long run


def _write_text(
    stream: BinaryIO,
    names: Sequence[str],
    chunks: Iterable[pa.Table],
    separator: str,
    escape_formulas: bool,
) -> None:
    """Write delimited text. Arrow's own writer would quote every text cell."""

    def format_cells(column: pa.ChunkedArray) -> pa.LargeStringArray:
        texts = cells.format_column(column)
        if _is_plain_numbers(texts):
            return texts
        return _quote_cells(cells.escape_formulas(texts) if escape_formulas else texts, separator)

    def format_chunk(chunk: pa.Table) -> pa.Buffer:
        columns = map(format_cells, chunk.columns)
        lines = pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
        return _get_text_bytes(pc.binary_join_element_wise(lines, _EMPTY, _NEWLINE))

    header = format_cells(pa.chunked_array([names])).to_pylist()
    stream.write(f"{separator.join(header)}\n".encode())
    # Arrow releases the GIL, so a chunk is formatted while the next one is scored.
    with ThreadPoolExecutor(1) as executor:
        for content in executor.map(format_chunk, chunks, buffersize=1):
            stream.write(content)
            stream.flush()


def _get_text_bytes(texts: pa.LargeStringArray) -> pa.Buffer:
    """Return the concatenated UTF-8 of `texts`."""
    _, offsets, content = texts.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]]
    return content[start:end] if end > start else pa.py_buffer(b"")


def _is_plain_numbers(texts: pa.LargeStringArray) -> bool:
    """Return whether `texts` has only digits, points and leading minus signs.

    Such cells need no escaping or quoting, and this test is far cheaper than a regex per cell.
    """
    codes = np.frombuffer(_get_text_bytes(texts), np.uint8)
    is_digit_or_point = ((codes >= ord("0")) & (codes <= ord("9"))) | (codes == ord("."))
    n_other = len(codes) - np.count_nonzero(is_digit_or_point)
    return n_other == pc.starts_with(texts, "-").true_count


def _quote_cells(texts: pa.LargeStringArray, separator: str) -> pa.LargeStringArray:
    needs_quotes = pc.match_substring_regex(texts, f'["\r\n{separator}]')
    if not needs_quotes.true_count:
        return texts
    quoted = pc.binary_join_element_wise(
        _QUOTE, pc.replace_substring(texts, '"', '""'), _QUOTE, _EMPTY
    )
    return pc.if_else(needs_quotes, quoted, texts)


def _convert_unions_to_text(table: pa.Table) -> pa.Table:
    """Parquet has no type for a spreadsheet column that mixes types."""
    columns = [
        cells.format_column(column) if pa.types.is_union(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _write_parquet(stream: BinaryIO, chunks: Iterator[pa.Table]) -> None:
    first_chunk = next(chunks)
    with pq.ParquetWriter(stream, first_chunk.schema) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)
