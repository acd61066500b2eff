"""Parsing of dates and times, from text and from numbers, into days since 1970."""

import enum
import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneclass_jax.table.cells import UNPARSEABLE, Cells, merge_values
from oneclass_jax.table.spelling import AmbiguousSpelling
from oneclass_jax.table.text import get_buffers, group_by_template, normalize_text

DOTTED_TIME = "hh.mm.ss"
"""The notation of a column in which `10.02.14` is a time of day."""
YEAR_FIRST = "yy/mm/dd"
"""The notation of a column in which `27/01/05` is 5 January 2027."""
SELF_EVIDENT_NOTATIONS = ("yyyymmdd", "serial", "yyyymmddhhmmss", "epoch")
"""The numeric notations whose ranges do not overlap. Every date column accepts them."""

_SECONDS_PER_DAY = 86_400
_SERIAL_OF_1970 = 25_569
_SERIAL_RANGE = 20_000, 60_000  # 1954 to 2064
_EPOCH_SECONDS_RANGE = 631_152_000, 4_102_444_800  # 1990 to 2100
_YEAR_IF_ABSENT = 2000  # a leap year, so that 29 February is valid
_MAX_DATE_LENGTH = 100
_FRACTION_DIGITS = 6

_FIELDS = ("year", "month", "day", "hour", "minute", "second", "fraction")
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = (
    r"(?P<month_name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?"
    r"|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR, _SHORT_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
_MONTH, _DAY = r"(?P<month>\d\d?)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_ZONE = r"(?: *(?:z|[a-z]{2,4}t|utc))?(?: *[+-]\d\d?(?::?\d\d)?)?(?: [a-z]{3,4}| ?[(\[].*[)\]])?"
_FRACTION = r"(?:[.,:](?P<fraction>\d+))?"
_CLOCK = rf"(?P<hour>\d\d?)(?:[:.h-](?P<minute>\d\d?)(?:[:.-](?P<second>\d\d?){_FRACTION})?)?"
_TIME = rf"{_CLOCK}(?: *(?P<meridiem>[ap])\.?m\.?)?{_ZONE}"
_COLON_TIME = rf"(?=\d\d?:\d\d){_TIME}"
_OPTIONAL_TIME = rf"(?:(?:[t_:-]|,? +(?:at |[-@] )?|,){_TIME}|,? {_WEEKDAY}|{_ZONE})"
_COMPACT_DATE = rf"{_SHORT_YEAR}(?P<month>\d\d)(?P<day>\d\d)"


class _Kind(enum.IntEnum):
    MISSING = enum.auto()
    INVALID = enum.auto()
    NUMBER = enum.auto()
    FIXED_ORDER = enum.auto()
    EITHER_ORDER = enum.auto()
    DOTTED_EITHER_ORDER = enum.auto()


# In order of precedence. Where either order is possible, the groups are named for day first.
_PATTERNS = [
    (_Kind.FIXED_ORDER, rf"{_YEAR}(?:[-/]|\. ?){_MONTH}(?:[-/]|\. ?){_DAY}\.?{_OPTIONAL_TIME}"),
    (_Kind.FIXED_ORDER, rf"{_YEAR}[年년] ?{_MONTH}[月월] ?{_DAY}[日일](?: ?{_TIME})?"),
    (_Kind.DOTTED_EITHER_ORDER, rf"{_DAY}\. ?{_MONTH}\. ?{_SHORT_YEAR}\.?{_OPTIONAL_TIME}"),
    (_Kind.EITHER_ORDER, rf"{_DAY}[-/.]{_MONTH}[-/.]{_SHORT_YEAR}{_OPTIONAL_TIME}"),
    (_Kind.FIXED_ORDER, _COLON_TIME),
    # syslog and ctime
    (_Kind.FIXED_ORDER, rf"{_MONTH_NAME} +{_DAY} +{_COLON_TIME}(?: {_YEAR})?"),
    (
        _Kind.FIXED_ORDER,
        rf"{_DAY}\.?(?: of)?[ /-]*{_MONTH_NAME},?[ /-]*{_SHORT_YEAR}{_OPTIONAL_TIME}",
    ),
    (_Kind.FIXED_ORDER, rf"{_MONTH_NAME}[ /-]+{_DAY}[, /-]+{_SHORT_YEAR}{_OPTIONAL_TIME}"),
    (_Kind.FIXED_ORDER, rf"{_YEAR}[ /-]{_MONTH_NAME}[ /-]{_DAY}{_OPTIONAL_TIME}"),
    (_Kind.FIXED_ORDER, rf"{_MONTH_NAME}[ -]{_SHORT_YEAR}"),
    (_Kind.FIXED_ORDER, rf"{_YEAR}[-/](?P<month>\d\d)"),
    (_Kind.FIXED_ORDER, rf"(?P<month>\d\d)/{_YEAR}"),
    (_Kind.FIXED_ORDER, rf"{_COMPACT_DATE}[t _-]{_COLON_TIME}"),
    (
        _Kind.FIXED_ORDER,
        rf"{_COMPACT_DATE}[t _-](?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?{_FRACTION}{_ZONE}",
    ),
    # Logs without a year, such as Android's logcat and glog
    (_Kind.FIXED_ORDER, rf"(?P<month>\d\d)-?(?P<day>\d\d) {_COLON_TIME}"),
    (_Kind.DOTTED_EITHER_ORDER, rf"(?P<day>\d\d)\.(?P<month>\d\d)\.? {_COLON_TIME}"),
]
# The pattern that takes precedence in a column of each notation.
_NOTATION_PATTERNS: dict[str | None, str] = {
    DOTTED_TIME: rf"(?=\d\d?\.){_TIME}",
    YEAR_FIRST: rf"(?P<year>\d\d)[-/]{_MONTH}[-/]{_DAY}{_OPTIONAL_TIME}",
}
_NUMBER_PATTERN = re.compile(r"\s*\d+(?:[.,]\d+)?\s*", re.ASCII)


class DateReadings(NamedTuple):
    """The days since 1970 of each cell in either order of day and month.

    A missing cell is NaN, and one that is invalid in that order is `UNPARSEABLE`.

    Attributes:
        day_first: The values if `01/02/2027` is 1 February.
        month_first: The values if it is 2 January.
        is_dotted: Whether the cell is written like `01.02.2027`.
    """

    day_first: np.ndarray
    month_first: np.ndarray
    is_dotted: np.ndarray

    def find_ambiguous(self) -> np.ndarray:
        """Return a mask of the cells that have two different valid readings."""
        return np.isfinite(self.day_first + self.month_first) & (self.day_first != self.month_first)


def parse_dates(cells: Cells, day_first: bool | None, notation: str | None = None) -> np.ndarray:
    """Return days since 1970 in local time: NaN if missing, and `UNPARSEABLE` if no date.

    Args:
        cells: The column.
        day_first: The order of day and month. If None, each cell takes its only valid reading.
        notation: `DOTTED_TIME`, `YEAR_FIRST` or a key of `NUMERIC_NOTATIONS`, to try first.

    Raises:
        AmbiguousSpelling: If `day_first` is None and a cell has two readings.
    """
    from_numbers = from_text = None
    if cells.numbers is not None:
        from_numbers = convert_numbers_to_days(cells.numbers, _list_notations(notation))
    if cells.text is not None:
        readings = read_text_dates(cells.text, notation)
        if day_first is not None:
            from_text = readings.day_first if day_first else readings.month_first
        elif (is_ambiguous := readings.find_ambiguous()).any():
            cell = cells.text[is_ambiguous.argmax()].as_py()
            raise AmbiguousSpelling(cells.name, cell, "day_first")
        else:
            from_text = np.minimum(readings.day_first, readings.month_first)
    return merge_values(cells.days, from_numbers, from_text)


def read_text_dates(text: pa.LargeStringArray, notation: str | None = None) -> DateReadings:
    """Parse text in both orders of day and month. See `parse_dates` for `notation`.

    A pattern is matched once per template, and the digits at its offsets are gathered with NumPy,
    so all formats take the same time.
    """
    offsets, data = get_buffers(text)
    if data.max(initial=0) > 127:  # full-width digits, or a no-break space before "PM"
        text = pc.utf8_normalize(text, "NFKC")
        offsets, data = get_buffers(text)
    indices, templates = group_by_template(text)
    layouts = [_find_layout(template, notation) for template in templates]
    kinds, hour_offsets, starts, lengths, defaults = (
        np.array(attribute, np.int32)[indices] for attribute in zip(*layouts, strict=True)
    )
    fields, positions = defaults, offsets[:-1, None] + starts
    for digit_index in range(lengths.max()):
        digits = data.take(positions + digit_index, mode="clip") - np.uint8(ord("0"))
        fields = np.where(digit_index < lengths, 10 * fields + digits, fields)
    year, month, day, hour, minute, second, fraction = fields.T
    year = np.where(lengths[:, 0] == 2, _expand_year(year), year)
    hour = np.where((hour_offsets >= 0) & (hour <= 12), hour % 12 + hour_offsets, hour)
    time = hour, minute, second, fraction * 10 ** (_FRACTION_DIGITS - lengths[:, -1])

    days = np.where(kinds >= _Kind.FIXED_ORDER, _compose_days(year, month, day, *time), UNPARSEABLE)
    days[kinds == _Kind.MISSING] = np.nan
    if (is_number := kinds == _Kind.NUMBER).any():
        digits = pc.replace_substring(pc.utf8_trim_whitespace(text.filter(is_number)), ",", ".")
        values = digits.cast(pa.float64()).to_numpy()
        days[is_number] = convert_numbers_to_days(values, _list_notations(notation))
    swapped = days
    if (is_swappable := kinds >= _Kind.EITHER_ORDER).any():
        swapped = np.where(is_swappable, _compose_days(year, day, month, *time), days)
    return DateReadings(days, swapped, kinds == _Kind.DOTTED_EITHER_ORDER)


def convert_numbers_to_days(values: np.ndarray, notations: Iterable[str]) -> np.ndarray:
    """Read each number in the first of `notations` in which it is valid, else as `UNPARSEABLE`.

    >>> convert_numbers_to_days(np.array([19700103, 25571, 7]), ["yyyymmdd", "serial"]).tolist()
    [2.0, 2.0, inf]
    """
    days = np.where(np.isnan(values), np.nan, UNPARSEABLE)
    for notation in notations:
        if (is_pending := np.isinf(days) & (np.abs(values) < 1e19)).any():
            days[is_pending] = NUMERIC_NOTATIONS[notation](values[is_pending])
    return days


def convert_days_to_dates(days: np.ndarray) -> np.ndarray:
    """Return days since 1970 as `datetime64[s]`, with NaT for NaN."""
    seconds = np.round(np.nan_to_num(days) * _SECONDS_PER_DAY).astype(np.int64)
    return np.where(np.isnan(days), np.datetime64("NaT", "s"), seconds.astype("datetime64[s]"))


def are_times_of_day(days: np.ndarray) -> bool:
    """Return whether all parsed cells are times without a date, which fall on 1970-01-01."""
    return bool((np.floor(days[np.isfinite(days)]) == 0).all())


class _Layout(NamedTuple):
    """The byte span of each of `_FIELDS` in a template, or its value if it has no digits."""

    kind: _Kind
    hour_offset: int = -1  # 0 for AM, 12 for PM and -1 for the 24-hour clock
    starts: tuple[int, ...] = (0,) * len(_FIELDS)
    lengths: tuple[int, ...] = (0,) * len(_FIELDS)
    defaults: tuple[int, ...] = (0,) * len(_FIELDS)


@functools.cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*\[?(?:{_WEEKDAY},? +)?{pattern}\]?\s*", re.ASCII | re.IGNORECASE)


@functools.lru_cache(4096)
def _find_layout(template: str, notation: str | None) -> _Layout:
    if not normalize_text(template):
        return _Layout(_Kind.MISSING)
    if len(template) > _MAX_DATE_LENGTH or "1" not in template:
        return _Layout(_Kind.INVALID)
    preferred = _NOTATION_PATTERNS.get(notation)
    if preferred and (match := _compile_pattern(preferred).fullmatch(template)):
        return _build_layout(_Kind.FIXED_ORDER, match)
    if _NUMBER_PATTERN.fullmatch(template):
        return _Layout(_Kind.NUMBER)
    for kind, pattern in _PATTERNS:
        if match := _compile_pattern(pattern).fullmatch(template):
            return _build_layout(kind, match)
    return _Layout(_Kind.INVALID)


def _build_layout(kind: _Kind, match: re.Match[str]) -> _Layout:
    def get_byte_offset(name: str) -> int:
        return len(match.string[: match.start(name)].encode())

    groups = {name: text.lower() for name, text in match.groupdict().items() if text}
    defaults = {"year": _YEAR_IF_ABSENT if "day" in groups else 1970, "month": 1, "day": 1}
    if "month_name" in groups:
        defaults["month"] = _MONTH_NAMES.index(groups["month_name"][:3]) + 1
    return _Layout(
        kind,
        hour_offset={"a": 0, "p": 12, "": -1}[groups.get("meridiem", "")],
        starts=tuple(get_byte_offset(name) if name in groups else 0 for name in _FIELDS),
        lengths=tuple(min(len(groups.get(name, "")), _FRACTION_DIGITS) for name in _FIELDS),
        defaults=tuple(0 if name in groups else defaults.get(name, 0) for name in _FIELDS),
    )


def _compose_days(
    year: np.ndarray,
    month: np.ndarray,
    day: np.ndarray,
    hour: np.ndarray | int = 0,
    minute: np.ndarray | int = 0,
    second: np.ndarray | int = 0,
    microsecond: np.ndarray | int = 0,
) -> np.ndarray:
    """Return days since 1970, or `UNPARSEABLE` where the calendar has no such date or time."""
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    seconds = 3600 * hour + 60 * minute + second
    is_valid = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    is_valid &= (seconds <= _SECONDS_PER_DAY) & (minute < 60) & (second <= 60)
    microseconds = (dates.astype(np.int64) * _SECONDS_PER_DAY + seconds) * 10**6 + microsecond
    return np.where(is_valid, microseconds / (_SECONDS_PER_DAY * 10**6), UNPARSEABLE)


def _expand_year(year: np.ndarray) -> np.ndarray:
    """As in POSIX, two-digit years from 69 are in the twentieth century."""
    return year + np.where(year >= 69, 1900, 2000)


def _list_notations(preferred: str | None) -> tuple[str, ...]:
    if preferred in NUMERIC_NOTATIONS:
        return (str(preferred), *SELF_EVIDENT_NOTATIONS)
    return SELF_EVIDENT_NOTATIONS


def _convert_digits(
    values: np.ndarray, low: int, high: int, n_fields: int, compose: Callable[..., np.ndarray]
) -> np.ndarray:
    """Split integers in `[low, high)` into fields of two digits, except for a longer first one."""
    is_valid = (low <= values) & (values < high) & (values % 1 == 0)
    remainder = np.where(is_valid, values, low).astype(np.int64)
    fields: list[np.ndarray] = []
    for _ in range(n_fields - 1):
        remainder, field = np.divmod(remainder, 100)
        fields.insert(0, field)
    return np.where(is_valid, compose(remainder, *fields), UNPARSEABLE)


def _convert_serial(values: np.ndarray) -> np.ndarray:
    low, high = _SERIAL_RANGE
    return np.where((low <= values) & (values < high), values - _SERIAL_OF_1970, UNPARSEABLE)


def _convert_epoch(values: np.ndarray) -> np.ndarray:
    """The magnitude determines the unit: seconds, milliseconds, microseconds or nanoseconds."""
    low, high = _EPOCH_SECONDS_RANGE
    days = np.full(values.shape, UNPARSEABLE)
    for units_per_second in (1, 1e3, 1e6, 1e9):
        seconds = values / units_per_second
        days = np.where((low <= seconds) & (seconds < high), seconds / _SECONDS_PER_DAY, days)
    return days


def _compose_short_year(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    return _compose_days(_expand_year(year), month, day)


def _compose_month(year: np.ndarray, month: np.ndarray) -> np.ndarray:
    return _compose_days(year, month, np.ones_like(month))


def _compose_time(hour: np.ndarray, minute: np.ndarray, second: np.ndarray) -> np.ndarray:
    ones = np.ones_like(hour)
    return _compose_days(1970 * ones, ones, ones, hour, minute, second)


NUMERIC_NOTATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "yyyymmdd": lambda values: _convert_digits(values, 19 * 10**6, 21 * 10**6, 3, _compose_days),
    "serial": _convert_serial,
    "yyyymmddhhmmss": lambda values: _convert_digits(
        values, 19 * 10**12, 21 * 10**12, 6, _compose_days
    ),
    "epoch": _convert_epoch,
    "yymmdd": lambda values: _convert_digits(values, 10**4, 10**6, 3, _compose_short_year),
    "yyyymm": lambda values: _convert_digits(values, 190_000, 210_000, 2, _compose_month),
    "hhmmss": lambda values: _convert_digits(values, 0, 240_000, 3, _compose_time),
}
"""The ways to write a date as a number. "serial" is a spreadsheet's day count."""
