"""Decides whether an existing output file contains only what this package wrote.

The evidence is a checksum in an extended attribute, which needs no second file and does not change
the content. Copies and some file systems lack it; a score file is then checked by its structure.
"""

import csv
import hashlib
import os
import re
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from oneclass_jax.io.readers import PARQUET_SUFFIXES
from oneclass_jax.io.results import INPUT_SUFFIX, has_result_columns

_CHECKSUM_ATTRIBUTE = "user.agni-jax.sha256"
# xlsxwriter gives every part this date. Excel uses 1 January 1980, and other programs today.
_WORKBOOK_PART_DATE = (1980, 1, 31)


def record_checksum(stream: Any) -> None:
    """Store the checksum of the readable file `stream` with the file, where that is supported."""
    stream.seek(0)
    with suppress(OSError):
        if hasattr(os, "setxattr"):
            os.setxattr(stream.fileno(), _CHECKSUM_ATTRIBUTE, _compute_checksum(stream))


def verify_checksum(path: Path) -> bool | None:
    """Return whether `path` matches its recorded checksum, or None if it has none."""
    try:
        recorded = os.getxattr(path, _CHECKSUM_ATTRIBUTE)
    except (AttributeError, OSError):
        return None
    with path.open("rb") as stream:
        return recorded == _compute_checksum(stream)


def is_unmodified_score_file(path: Path, separator: str, input_names: Collection[str]) -> bool:
    """Return whether `path` is a score file to which nobody has added anything.

    Args:
        path: An existing file.
        separator: The separator of a text file.
        input_names: The columns of the new input. Without a checksum, any other column may be a
            user's addition.
    """
    try:
        if path.suffix.lower() == ".xlsx":
            return verify_checksum(path) is not False and _is_original_workbook(path)
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        names = pq.read_schema(path).names if is_parquet else _read_text_header(path, separator)
        if not has_result_columns(names):
            return False
        if (is_unmodified := verify_checksum(path)) is not None:
            return is_unmodified
        if not _strip_names(names[:-4]) <= _strip_names(input_names):
            return False
        if is_parquet:
            return not pq.read_schema(path).metadata  # pandas adds some
        return _has_original_results(path, separator, names)
    except (ValueError, KeyError, csv.Error, zipfile.BadZipFile, pa.ArrowException):
        return False


def _compute_checksum(stream: Any) -> bytes:
    return hashlib.file_digest(stream, "sha256").hexdigest().encode()


def _strip_names(names: Iterable[str]) -> set[str]:
    return {name.removeprefix("'").replace(INPUT_SUFFIX, "") for name in names}


def _is_original_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        if any(part.date_time[:3] != _WORKBOOK_PART_DATE for part in archive.infolist()):
            return False
        if sum(name.startswith("xl/worksheets/") for name in archive.namelist()) != 1:
            return False
        with archive.open("xl/worksheets/sheet1.xml") as xml:
            header = xml.read(1 << 22).partition(b"</row>")[0].decode(errors="replace")
    return has_result_columns(re.findall(r"<t>(.*?)</t>", header))


def _read_text_header(path: Path, separator: str) -> list[str]:
    with path.open(encoding="utf-8", newline="") as text:
        return next(csv.reader(text, delimiter=separator), [])


def _has_original_results(path: Path, separator: str, names: list[str]) -> bool:
    """Check every row's results. Spreadsheets and pandas save "true" as "TRUE" or "True"."""
    column_types = dict.fromkeys(names[-2:], pa.string())
    with pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 23),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=column_types, include_columns=names[-2:]),
    ) as batches:
        for batch in batches:
            flags, reasons = batch.columns
            is_normal = pc.and_(pc.equal(flags, "false"), pc.equal(reasons, ""))
            if pc.or_(is_normal, pc.equal(flags, "true")).false_count:
                return False
    return True
