"""Normalization of text cells and column names, and grouping of cells by their pattern."""

import functools
import re
import unicodedata

import numpy as np
import pyarrow as pa

MISSING_MARKERS = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "--", "."]
MAX_CELL_LENGTH = 100_000
MAX_SCALAR_CELLS = 16
"""Up to this many cells, a Python loop is faster than the overhead of vectorized calls."""

_MISSING_MARKER_SET = frozenset(MISSING_MARKERS)


def normalize_text(text: str) -> str:
    """Return `text` in lower case with single spaces, or "" for a missing-value marker.

    >>> normalize_text(" Dark  Red"), normalize_text("N/A")
    ('dark red', '')
    """
    if not text.isascii():
        # Saved levels use Unicode's simple case mapping. `str.lower` differs for these letters.
        text = (
            unicodedata.normalize("NFKC", text).replace("\u03a3", "\u03c3").replace("\u0130", "i")
        )
    text = " ".join(text.lower().split())
    return "" if text in _MISSING_MARKER_SET else text


def normalize_name(name: object) -> str:
    """Return a column name without letter case, spaces, hyphens or underscores.

    >>> normalize_name(" Unit_Price ") == normalize_name("unit price")
    True
    """
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


@functools.lru_cache(4096, typed=True)
def split_name(name: object) -> tuple[str, ...]:
    """Return the lower-case words of a column name.

    >>> split_name("createdAt_2")
    ('created', 'at')
    """
    return tuple(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()))


def get_buffers(text: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets, shape `(n_cells + 1,)`, and the UTF-8 bytes that they index."""
    _, offset_buffer, data_buffer = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[text.offset : text.offset + len(text) + 1]
    data = np.frombuffer(data_buffer or b"", np.uint8)
    return offsets - offsets[0], data[offsets[0] : offsets[-1]]


def group_by_template(
    text: pa.LargeStringArray, keep_leading_zeros: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Group cells that differ only in their digits, so that a pattern is matched once per group.

    Args:
        text: Cells without nulls.
        keep_leading_zeros: Whether a 0 at the start of a run of digits is part of the template.

    Returns:
        Each cell's index into the templates, and the templates: cells with 1 for every digit.

    >>> group_by_template(pa.array(["12:30", "n/a", "08:45"], pa.large_string()))
    (array([0, 1, 0], dtype=int32), ['11:11', 'n/a'])
    """
    offsets, data = get_buffers(text)
    is_masked = data - np.uint8(ord("0")) < 10
    if keep_leading_zeros:
        follows_digit = np.concatenate([[False], is_masked])
        follows_digit[offsets] = False
        is_masked &= follows_digit[:-1] | (data != ord("0"))
    masked = data + is_masked * (np.uint8(ord("1")) - data)
    templates = pa.LargeStringArray.from_buffers(
        len(text), pa.py_buffer(offsets), pa.py_buffer(masked)
    ).dictionary_encode()
    return templates.indices.to_numpy(), templates.dictionary.to_pylist()
