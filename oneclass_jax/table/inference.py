"""Inference of a column's type from its cells and its name."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from oneclass_jax.table.cells import Cells, split_cells
from oneclass_jax.table.columns import MAX_CATEGORIES
from oneclass_jax.table.dates import (
    DOTTED_TIME,
    SELF_EVIDENT_NOTATIONS,
    YEAR_FIRST,
    convert_numbers_to_days,
    parse_dates,
)
from oneclass_jax.table.formats import ColumnFormat
from oneclass_jax.table.levels import LevelCounts
from oneclass_jax.table.numbers import classify_numbers
from oneclass_jax.table.ordering import MIN_ROW_COUNT, has_tail, is_sorted
from oneclass_jax.table.text import MAX_CELL_LENGTH, group_by_template, normalize_text, split_name

# A type fits a column if this fraction of its non-missing cells is valid.
_MIN_VALID_FRACTION = 0.9
_MAX_SAMPLE_CELLS = 2000
_SCREENING_ROWS = 64
_MIN_DISTINCT_DAYS = 10
_MAX_VERSION_COUNT = 100

_ID_WORDS = {"id", "key", "index", "no", "nr", "num", "number", "serial"}
_DATE_WORDS = {"date", "datetime", "datum", "fecha", "yymmdd", "yyyymmdd"}
# These also occur in the names of quantities, such as `steps_per_day`.
_DAY_WORDS = {"day", "dt"}
_CLOCK_WORDS = {
    *("time", "timestamp", "epoch", "ts", "t", "zeit", "elapsed", "seconds", "step"),
    *_DATE_WORDS,
}
_EVENT_WORDS = {
    *("at", "on", "when", "created", "updated", "modified", "opened", "closed"),
    *("start", "started", "end", "ended", "seen", "login", "unix", "utc"),
}
# Next to these, "time" is a duration, by which a table may be sorted without being a time series.
_DURATION_WORDS = {"response", "reaction", "wait", "waiting", "processing", "lap", "lead", "travel"}
_BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob", "geburtsdatum"}
_VERSION_WORDS = {"version", "ver", "firmware"}
_QUANTITY_WORDS = {"qty", "quantity", "count", "amount", "total", "price", "units", "weight"}
_KEYWORDS = _ID_WORDS | _CLOCK_WORDS | _DAY_WORDS | _EVENT_WORDS | _VERSION_WORDS
# The names that pandas, Arrow and a header with an empty first cell give to a saved index.
_INDEX_NAMES = {"Unnamed: 0", "__index_level_0__", "unnamed 1"}


class InferredType(NamedTuple):
    """A key of `COLUMN_TYPES`, and the `notation` of `parse_dates` if it is "date"."""

    column_type: str
    notation: str | None = None


def infer_column_type(series: pd.Series) -> InferredType:
    """Infer a column's type from a sample of its cells. Nested and binary cells give "ignore"."""
    dtype, words = series.dtype, set(split_name(series.name))
    is_dictionary = isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)
    if dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype) or is_dictionary:
        return InferredType("category")
    if dtype.kind in "OSV" and any(map(_is_opaque, _sample_rows(series, _SCREENING_ROWS))):
        return InferredType("ignore")
    if dtype.kind in "mM":
        return InferredType("date" if dtype.kind == "M" else "number")
    sample = _sample_rows(series, _MAX_SAMPLE_CELLS)
    if _is_version_name(series.name) and len(LevelCounts(sample).levels) <= _MAX_VERSION_COUNT:
        return InferredType("category")
    if dtype.kind == "O" and pd.api.types.infer_dtype(sample) == "boolean":
        return InferredType("category")
    cells = split_cells(sample)
    if _holds_numbers(cells):
        values = ColumnFormat(".").read_numbers(cells)
        if notations := _list_plausible_notations(series.name, values):
            notation, fraction = _select_notation(cells, notations)
            if fraction >= _MIN_VALID_FRACTION:
                return InferredType("date", notation)
        return InferredType("category" if _holds_codes(cells) else "number")
    # Cells such as 10.02.14 can be dates, times or versions.
    strings = _list_strings(cells)
    triples = [text for text in strings if re.fullmatch(r"\d\d?\.\d\d?\.\d\d?", text)]
    is_dotted = 2 * len(triples) > len(strings)
    prefers_time = is_dotted and "time" in words and not words & _DATE_WORDS
    notations = [DOTTED_TIME, None] if prefers_time else [None, DOTTED_TIME]
    notation, fraction = _select_notation(cells, [YEAR_FIRST] * _is_year_first(strings) + notations)
    is_version = is_dotted and not is_clock_name(series.name) and _are_versions(triples, notation)
    if fraction >= _MIN_VALID_FRACTION and not is_version:
        return InferredType("date", notation)
    return InferredType("category")


def infer_date_notation(series: pd.Series) -> str | None:
    """Return the `notation` of `parse_dates` that fits most cells of a requested date column."""
    inferred = infer_column_type(series)
    if inferred.column_type == "date":
        return inferred.notation
    cells = split_cells(_sample_rows(series, _MAX_SAMPLE_CELLS))
    return _select_notation(cells, [None, "yymmdd", "yyyymm", DOTTED_TIME, "hhmmss"])[0]


def find_plain_number_columns(values: np.ndarray, names: Sequence[Hashable] | None) -> np.ndarray:
    """Return a mask of the columns that need no inference, as no rule here could apply to them.

    Args:
        values: Numeric columns, shape `(n_rows, n_columns)`.
        names: Their names, or None for an array, in which only Unix timestamps are inferred.
    """
    sample = values[:: 1 + len(values) // _SCREENING_ROWS].astype(np.float64)
    is_epoch = np.isfinite(convert_numbers_to_days(sample, ["epoch"]))
    is_plain = is_epoch.mean(axis=0) < 0.5
    if names is None:
        return is_plain
    with np.errstate(invalid="ignore", over="ignore"):
        are_distinct = np.mean(np.diff(np.sort(sample, axis=0), axis=0) != 0, axis=0) > 0.5
    may_be_counter = are_distinct & ~(np.floor(sample) < sample).any(axis=0)
    has_keyword = [n in _INDEX_NAMES or not _KEYWORDS.isdisjoint(split_name(n)) for n in names]
    is_invalid = np.isnan(sample).all(axis=0) | np.isinf(values).any(axis=0)
    return is_plain & ~(may_be_counter | np.array(has_keyword, bool) | is_invalid)


def is_clock_name(name: Hashable) -> bool:
    """Return whether a column name denotes a point in time and not a duration."""
    words = split_name(name)
    return not _CLOCK_WORDS.isdisjoint(words) and _DURATION_WORDS.isdisjoint(words)


def is_birth_date_name(name: Hashable) -> bool:
    """Return whether a date column is named as a date of birth, which orders people by age."""
    return not _BIRTH_WORDS.isdisjoint(split_name(name))


def find_reason_to_ignore_numbers(name: Hashable, values: np.ndarray) -> str | None:
    """Return why a column of parsed `values` carries no information, or None if it does."""
    if np.isnan(values).all():
        return "empty"
    values = values[np.isfinite(values)]
    if len(values) < MIN_ROW_COUNT or (values % 1).any():
        return None
    steps = np.diff(np.sort(values))
    is_index = name in _INDEX_NAMES and steps.all() and values.max() < 100 * len(values)
    if is_index or np.mean(steps == 1) > 0.9:
        return "a row number"
    if not _is_id_name(name):
        return None
    is_sequential = np.count_nonzero(steps) >= MIN_ROW_COUNT and is_sorted(values)
    return "an ID" if is_sequential or np.mean(steps > 0) > 0.95 else None


def find_reason_to_ignore_levels(series: pd.Series, levels: LevelCounts) -> str | None:
    """Return why a category column carries no information, or None if it does."""
    counts = levels.counts[levels.levels != ""]
    if not counts.size:
        return "empty"
    n_singletons = np.count_nonzero(counts == 1)
    if series.dtype.kind != "b" and n_singletons > max(MIN_ROW_COUNT, counts.sum()) / 2:
        return "an ID or free text: most values occur once"
    too_many = len(levels.levels) > MAX_CATEGORIES
    return f"more than {MAX_CATEGORIES:,} categories" if too_many else None


def _sample_rows(series: pd.Series, count: int) -> pd.Series:
    """Return about `count` evenly spaced cells, skipping nulls and empty strings."""
    step = max(1, len(series) // count)
    sample = series.iloc[::step]
    if step > 1 and np.mean(_find_empty(sample)) > 0.5:
        series = series[~_find_empty(series)]
        sample = series.iloc[:: max(1, len(series) // count)]
    return sample


def _find_empty(series: pd.Series) -> np.ndarray:
    is_empty = series.isna().to_numpy()
    if pd.api.types.is_string_dtype(series):
        return is_empty | series.isin([""]).to_numpy(bool)
    return is_empty


def _is_opaque(cell: object) -> bool:
    if isinstance(cell, bytes):
        return len(cell) > MAX_CELL_LENGTH or "\ufffd" in cell.decode(errors="replace")
    return isinstance(cell, list | tuple | set | dict | np.ndarray)


def _is_id_name(name: Hashable) -> bool:
    return not _ID_WORDS.isdisjoint(split_name(name)[-1:])


def _is_version_name(name: Hashable) -> bool:
    words = [word for word in split_name(name) if word not in _ID_WORDS]
    return not _VERSION_WORDS.isdisjoint(words[-1:])


def _list_strings(cells: Cells) -> list[str]:
    strings = [] if cells.text is None else cells.text.to_pylist()
    return [text for string in strings if (text := normalize_text(string))]


def _holds_numbers(cells: Cells) -> bool:
    n_valid = 0 if cells.numbers is None else np.count_nonzero(~np.isnan(cells.numbers))
    n_invalid = 0 if cells.days is None else np.count_nonzero(~np.isnan(cells.days))
    if cells.text is not None:
        indices, classes = classify_numbers(cells.text)
        is_invalid = np.isin(classes, ["invalid", "boolean"])[indices]
        n_invalid += np.count_nonzero(is_invalid)
        n_valid += np.count_nonzero(~is_invalid & np.not_equal(classes, "missing")[indices])
    return bool(n_valid >= _MIN_VALID_FRACTION * (n_valid + n_invalid))


def _holds_codes(cells: Cells) -> bool:
    """Return whether digit strings are codes such as 007, and not quantities."""
    if cells.text is None or not _QUANTITY_WORDS.isdisjoint(split_name(cells.name)):
        return False
    indices, templates = group_by_template(cells.text, keep_leading_zeros=True)
    counts: Counter[str] = Counter()
    for template, count in zip(templates, np.bincount(indices).tolist(), strict=True):
        counts[normalize_text(template)] += count
    del counts[""]
    n_padded = sum(count for text, count in counts.items() if re.fullmatch(r"0\d+", text))
    if not n_padded or any(re.search(r"\d[.,]\d", text) for text in counts):
        return False
    # Few postal codes start with a zero, but all have the same width.
    width = len(next(text for text in counts if re.fullmatch(r"0\d+", text)))
    n_same_width = sum(count for text, count in counts.items() if len(text) == width)
    is_fixed_width = width > 2 and n_same_width >= _MIN_VALID_FRACTION * counts.total()
    return (is_fixed_width and n_padded > 1) or n_padded >= 0.1 * counts.total()


def _are_versions(triples: list[str], notation: str | None) -> bool:
    """Return whether cells such as 2.4.10, which are valid as dates or times, are versions."""
    if all(len(text) == len("01.02.27") for text in triples) and any(
        re.search(r"\b0", text) for text in triples
    ):
        return False
    # Versions have few major numbers, and dates many days.
    n_leading = len({text.partition(".")[0] for text in triples})
    return notation == DOTTED_TIME or n_leading < _MIN_DISTINCT_DAYS


def _is_year_first(strings: list[str]) -> bool:
    """Return whether cells such as 27/01/05 are successive days, and not one day of many years."""
    dates = {
        m.groups() for text in strings if (m := re.match(r"(\d\d)[-/](\d\d)[-/](\d\d)\b", text))
    }
    firsts, _, lasts = ({int(date[index]) for date in dates} for index in range(3))
    # Monthly and yearly dates also have a constant first field: the first or last day of a month.
    is_year = bool(firsts) and 12 < min(firsts) <= max(firsts) <= min(firsts) + 1
    is_daily = any(" " in text for text in strings) or max(firsts, default=0) < 28
    return is_year and is_daily and len(lasts) > 2


def _list_plausible_notations(name: Hashable, values: np.ndarray) -> list[str | None]:
    """Return the notations in which a column of numbers could be dates, given its name."""
    words, values = set(split_name(name)), values[np.isfinite(values)]
    if words & _DATE_WORDS:
        return [None, "yymmdd", "yyyymm"]
    is_named = is_clock_name(name) or bool(words & _EVENT_WORDS)
    if not len(values) or _is_id_name(name) or words & _DURATION_WORDS:
        return []
    n_distinct = len(np.unique(values))
    # Without a name as evidence, only a sorted column of Unix timestamps is a date.
    notations = set(SELF_EVIDENT_NOTATIONS) - {"serial"} if is_named else {"epoch"}
    if _are_dates(values, notations):
        is_clock = n_distinct >= MIN_ROW_COUNT and is_sorted(values) and not has_tail(values)
        return [None] if is_named or is_clock else []
    if words & _DAY_WORDS and _are_dates(values, ["yymmdd", "yyyymmdd"]):
        return ["yymmdd"]
    # A third of all numbers are valid as HHMMSS, and so are most round ones.
    is_time = "time" in words and n_distinct >= MIN_ROW_COUNT and values.max() >= 10_000
    if is_time and (values % 100).any():
        return ["hhmmss"] * bool(np.isfinite(convert_numbers_to_days(values, ["hhmmss"])).all())
    return []


def _are_dates(values: np.ndarray, notations: Collection[str]) -> bool:
    is_valid = np.isfinite(convert_numbers_to_days(values, notations))
    return bool(is_valid.mean() >= _MIN_VALID_FRACTION)


def _select_notation(cells: Cells, notations: Sequence[str | None]) -> tuple[str | None, float]:
    """Return the first notation under which most cells are valid dates, and their fraction."""
    fractions = {}
    for notation in notations:
        days = np.minimum(*(parse_dates(cells, day_first, notation) for day_first in (True, False)))
        fractions[notation] = np.isfinite(days).sum() / max(1, np.count_nonzero(~np.isnan(days)))
    return max(fractions.items(), key=lambda item: item[1])
