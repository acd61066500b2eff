"""Conversion of Arrow columns of any type to the text of output cells."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneclass_jax.table.numbers import CURRENCIES

# Spreadsheets for East Asian locales also accept the full-width characters.
_FORMULA_START = "\\s*[-+=@\uff0d\uff0b\uff1d\uff20]"
_UNIT = f"[\\s\u00a0\u202f%{CURRENCIES}]*"
_DIGITS = "[.,]?\\d[\\d.,' \u00a0\u202f\u2019]*(?:e[-+]?\\d+)?"
_NUMBER_OR_MISSING = f"(?i)^\\s*(?:--|[-+]{_UNIT}(?:{_DIGITS}|inf(?:inity)?|nan)?){_UNIT}$"


def decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` without dictionary encoding and extension types, except for UUIDs."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return decode_column(column.cast(data_type.value_type))
    if isinstance(data_type, pa.BaseExtensionType) and data_type != pa.uuid():
        storage = [chunk.storage for chunk in column.chunks]
        return decode_column(pa.chunked_array(storage, data_type.storage_type))
    return column


def format_column(column: pa.ChunkedArray) -> pa.LargeStringArray:
    """Return the cells of `column` as text, with "" for nulls."""
    column = decode_column(column)
    data_type = column.type
    if (
        pa.types.is_nested(data_type)
        or pa.types.is_duration(data_type)
        or data_type == pa.uuid()
        or "binary" in str(data_type)
    ):
        return pa.array(map(_format_scalar, column), pa.large_string())
    texts = column.cast(pa.large_string()).combine_chunks().fill_null("")
    if pa.types.is_timestamp(data_type) or pa.types.is_time(data_type):
        texts = pc.replace_substring_regex(texts, r"\.0+($|[-+Z])", r"\1")
    if pa.types.is_timestamp(data_type) and data_type.tz:
        texts = pc.replace_substring(texts, "Z", "+0000")
        texts = pc.replace_substring_regex(texts, r"(\d\d)$", r":\1")
    return texts


def _format_scalar(scalar: pa.Scalar) -> str:
    try:
        return format_value(scalar.as_py())
    except OverflowError:  # a date or duration beyond the range of Python's types
        return pa.repeat(scalar, 1).to_string(skip_new_lines=True, container_window=1 << 30)[1:-1]


def format_value(value: Any) -> str:
    r"""Return a Python value as text. Bytes that are not printable UTF-8 become hexadecimal.

    >>> format_value(b"tea"), format_value(b"\xff\x00"), format_value(None), format_value([1])
    ('tea', '0xff00', '', '[1]')
    """
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            if (text := value.decode()).isprintable():
                return text
        return f"0x{value.hex()}"
    return "" if value is None else str(value)


def escape_formulas(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Prefix an apostrophe to `texts` that a spreadsheet would evaluate, except signed numbers.

    >>> escape_formulas(pa.array(["=1+1", "-1,5", "-", "-A1"], pa.large_string())).to_pylist()
    ["'=1+1", '-1,5', '-', "'-A1"]
    """
    is_formula = pc.match_substring_regex(texts, f"^{_FORMULA_START}")
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _NUMBER_OR_MISSING))
    if not is_formula.true_count:
        return texts
    return pc.if_else(is_formula, pc.binary_replace_slice(texts, 0, 0, "'"), texts)


def unescape_formulas(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Remove the apostrophes that `escape_formulas` adds."""
    return pc.replace_substring_regex(texts, f"^'({_FORMULA_START})", r"\1")
