"""Parsing of numbers in text, in the formats of different locales and programs."""

import functools
import math
import re
from collections import Counter
from collections.abc import Hashable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneclass_jax.table.cells import UNPARSEABLE
from oneclass_jax.table.spelling import AmbiguousSpelling, DecimalSeparator
from oneclass_jax.table.text import MAX_SCALAR_CELLS, group_by_template, normalize_text

CURRENCIES = "$€£¥₹"

_GROUP_SEPARATORS = {".": ",", ",": "."}
_SYMBOLS = str.maketrans("\u2212", "-", f"{CURRENCIES}% '\u2019")
_ACCOUNTING_ZERO = re.compile(f"[{CURRENCIES}] ?-|- ?[{CURRENCIES}]")
_ACCOUNTING_NEGATIVE = re.compile(r"\((.*)\)|(.*\d)-")
_BOOLEANS = {"false": 0.0, "true": 1.0}


def _compile_number_pattern(decimal: str) -> re.Pattern[str]:
    point, group = re.escape(decimal), re.escape(_GROUP_SEPARATORS[decimal])
    # Plain digits, groups of three, or the Indian grouping.
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+{group}\d{{3}})"
    return re.compile(rf"-?(?:{integer}(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {decimal: _compile_number_pattern(decimal) for decimal in ".,"}
# The subset of each pattern that Arrow can cast, once the separator is a point.
_PLAIN_PATTERNS = {
    decimal: re.compile(rf"-?\d+(?:[{decimal}]\d+)?(?:[eE][+-]?\d+)?", re.ASCII) for decimal in ".,"
}


def parse_number(cell: str, decimal: DecimalSeparator) -> float:
    """Return the value of a cell: NaN if it is missing, and `UNPARSEABLE` if it is no number.

    >>> [parse_number(cell, ",") for cell in ("1.234,5 €", "(3)", "n/a", "1.5")]
    [1234.5, -3.0, nan, inf]
    """
    if not (text := normalize_text(cell)):
        return math.nan
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _ACCOUNTING_ZERO.fullmatch(text):
        return 0.0
    text = text.translate(_SYMBOLS)
    if text.endswith((")", "-")) and (match := _ACCOUNTING_NEGATIVE.fullmatch(text)):
        text = f"-{match[1] or match[2]}"
    text = text.removeprefix("+")
    if not _NUMBER_PATTERNS[decimal].fullmatch(text):
        return UNPARSEABLE
    return float(text.replace(_GROUP_SEPARATORS[decimal], "").replace(",", "."))


def parse_numbers(
    text: pa.LargeStringArray, decimal: DecimalSeparator | None, column_name: Hashable
) -> np.ndarray:
    """Apply `parse_number` to a column. If `decimal` is None, each cell takes its only reading.

    Raises:
        AmbiguousSpelling: If `decimal` is None and a cell has two readings.
    """
    if len(text) <= MAX_SCALAR_CELLS:
        return _parse_each(text, decimal, column_name)
    if decimal == "." and (values := _cast_plain_numbers(text)) is not None:
        return values
    # Arrow casts the plain cells a hundred times faster, so only the others go through Python.
    indices, templates = group_by_template(text)
    pattern = _PLAIN_PATTERNS[decimal or "."]
    is_plain = np.array(
        [
            bool(pattern.fullmatch(template)) and (bool(decimal) or "." not in template)
            for template in templates
        ]
    )[indices]
    values = np.empty(len(text))
    plain = pc.replace_substring(text.filter(is_plain), ",", ".")
    values[is_plain] = plain.cast(pa.float64()).to_numpy()
    others = text.filter(~is_plain).dictionary_encode()
    parsed = _parse_each(others.dictionary, decimal, column_name)
    values[~is_plain] = parsed[others.indices.to_numpy()]
    return values


def classify_numbers(text: pa.LargeStringArray) -> tuple[np.ndarray, list[str]]:
    """Return each cell's index into a list of `classify_number` results, and that list."""
    if len(text) <= MAX_SCALAR_CELLS:
        indices, templates = np.arange(len(text)), text.to_pylist()
    else:
        indices, templates = group_by_template(text, keep_leading_zeros=True)
    return indices, list(map(classify_number, templates))


@functools.lru_cache(1024)
def classify_number(cell: str) -> str:
    """Return what a cell reveals about its column's decimal separator.

    The result depends on the cell's template alone. It is "missing", "invalid", the only separator
    under which the cell is valid, "ambiguous" followed by the separator that it contains,
    "hundreds" for an integer of three digits, "boolean" or "neutral".

    >>> [classify_number(cell) for cell in ("1,5", "1.234,5", "1.234", "0.234", "950", "7")]
    [',', ',', 'ambiguous.', '.', 'hundreds', 'neutral']
    """
    # Exponents could overflow or underflow, which must not affect the class.
    template = re.sub(r"(?<=[eE])([+-]?)[0-9]+", r"\g<1>0", cell)
    with_point, with_comma = parse_number(template, "."), parse_number(template, ",")
    if math.isnan(with_point):
        return "missing"
    if math.isinf(with_point):
        return "invalid" if math.isinf(with_comma) else ","
    if math.isinf(with_comma):
        return "."
    if normalize_text(cell) in _BOOLEANS:
        return "boolean"
    if with_point != with_comma:
        return "ambiguous." if abs(with_point) < abs(with_comma) else "ambiguous,"
    return "hundreds" if re.fullmatch(r"\D*[1-9]\d\d\D*", cell) else "neutral"


def count_classes(indices: np.ndarray, classes: list[str]) -> Counter[str]:
    """Count the cells of each class, from the result of `classify_numbers`."""
    counts: Counter[str] = Counter()
    for name, count in zip(classes, np.bincount(indices).tolist(), strict=True):
        counts[name] += count
    return counts


def _parse_each(
    text: pa.LargeStringArray, decimal: DecimalSeparator | None, column_name: Hashable
) -> np.ndarray:
    values = []
    for cell in text.to_pylist():
        value = parse_number(cell, decimal or ".")
        if not decimal:
            with_comma = parse_number(cell, ",")
            if math.isinf(value):
                value = with_comma
            elif math.isfinite(with_comma) and with_comma != value:
                raise AmbiguousSpelling(column_name, cell, "decimal")
        values.append(value)
    return np.array(values, np.float64)


def _cast_plain_numbers(text: pa.LargeStringArray) -> np.ndarray | None:
    """Return None unless every cell is a finite number as Arrow writes it."""
    try:
        text[:MAX_SCALAR_CELLS].cast(pa.float64())  # a failing cast is slow, so try a few first
        values = text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None
