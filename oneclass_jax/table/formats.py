"""Selection of one column's number and date format by a vote of its cells."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from oneclass_jax.table.cells import Cells, merge_values, split_cells
from oneclass_jax.table.dates import parse_dates, read_text_dates
from oneclass_jax.table.numbers import classify_numbers, count_classes, parse_numbers
from oneclass_jax.table.spelling import DecimalSeparator, Spelling

MAX_TYPO_COUNT = 4
"""This many cells of a column can be typing errors, however short the column is."""

# Every row up to `_FULL_SAMPLE_ROWS` votes, and after that one row for each `_SAMPLE_STRIDE`.
# The stride is prime so that it does not alias with hourly or weekly patterns.
_FULL_SAMPLE_ROWS = 8192
_SAMPLE_STRIDE = 61
# Dropping trailing zeros makes a tenth of the numbers with three decimals unambiguous.
_MIN_EVIDENCE_FRACTION = 0.05
_AMBIGUOUS_NUMBERS = {".": "ambiguous.", ",": "ambiguous,"}
_NEUTRAL_NUMBERS = ("neutral", "boolean", "hundreds", *_AMBIGUOUS_NUMBERS.values())

SpellingOptions = Spelling | Mapping[Any, Spelling] | None
"""The user's options for all columns, or for each by name."""

_NO_OPTIONS = Spelling()


def get_options(options: SpellingOptions, column_name: Hashable) -> Spelling:
    """Return the options that apply to one column."""
    if options is None or isinstance(options, Spelling):
        return options or _NO_OPTIONS
    return options.get(column_name, _NO_OPTIONS)


class ColumnFormat(NamedTuple):
    """How the text of one column is parsed.

    Attributes:
        decimal: The decimal separator, or None if undetermined.
        day_first: The order of day and month, or None if undetermined.
        holds_dates: Whether a number column's text is dates, which count as days since 1970.
    """

    decimal: DecimalSeparator | None = None
    day_first: bool | None = None
    holds_dates: bool = False

    def read_numbers(self, cells: Cells) -> np.ndarray:
        """Return the values of a number column: NaN if missing, and `UNPARSEABLE` if invalid."""
        from_text = None
        if cells.text is not None and self.holds_dates:
            from_text = parse_dates(Cells(cells.name, text=cells.text), self.day_first)
        elif cells.text is not None:
            from_text = parse_numbers(cells.text, self.decimal, cells.name)
        return merge_values(cells.numbers, cells.days, from_text)


class ColumnVotes:
    """Counts of a column's cells by the formats in which they are valid.

    Rows are sampled by their index in the whole table, so the counts do not depend on chunking.

    Args:
        name: The column name.
        column_type: "number" or "date".
        notation: The `notation` of `parse_dates`.
    """

    def __init__(self, name: Hashable, column_type: str, notation: str | None = None) -> None:
        self.name, self.column_type, self.notation = name, column_type, notation
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, Any] = {}

    def add_cells(self, series: pd.Series, row_offset: int = 0) -> None:
        """Count a chunk of the column, whose first row has index `row_offset` in the table."""
        if series.dtype.kind in ("M" if self.column_type == "date" else "fiubmM"):
            self._counts["typed"] += len(series)
            return
        n_full_rows = max(0, _FULL_SAMPLE_ROWS - row_offset)
        if n_full_rows:
            head = series if len(series) <= n_full_rows else series.iloc[:n_full_rows]
            self._count_cells(split_cells(head), weight=1)
        start = n_full_rows + -(row_offset + n_full_rows) % _SAMPLE_STRIDE
        if start < len(series):
            self._count_cells(split_cells(series.iloc[start::_SAMPLE_STRIDE]), _SAMPLE_STRIDE)

    def select_format(
        self, options: Spelling, trained: ColumnFormat, max_value: float = 0.0
    ) -> ColumnFormat:
        """Return the format given by `options`, else by the cells, else by the defaults.

        Args:
            options: The user's options.
            trained: The column's format in the training table, which is the first default.
            max_value: The largest plausible magnitude according to the training table, or 0.
        """
        counts = self._counts
        n_dates = counts["date"] + counts["day_first"] + counts["month_first"]
        n_numbers = sum(counts[name] for name in (".", ",", *_NEUTRAL_NUMBERS))
        return ColumnFormat(
            options.decimal or self._select_decimal(trained.decimal, options, max_value),
            self._select_order(trained.day_first)
            if options.day_first is None
            else options.day_first,
            holds_dates=self.column_type == "number" and n_dates > n_numbers,
        )

    def check_parseable(self, column_format: ColumnFormat) -> None:
        """Raise ValueError if most cells are unparseable: a wrong column, and not anomalies."""
        counts, decimal, day_first = self._counts, column_format.decimal, column_format.day_first
        numbers, dates = [".", ",", *_NEUTRAL_NUMBERS], ["date", "day_first", "month_first"]
        if self.column_type == "date" or column_format.holds_dates:
            rejected = None if day_first is None else "month_first" if day_first else "day_first"
            valid = [name for name in dates if name != rejected]
        else:
            valid = [name for name in numbers if name != {".": ",", ",": ".", None: None}[decimal]]
        invalid = [name for name in ("invalid", *numbers, *dates) if name not in valid]
        n_valid = sum(counts[name] for name in ("typed", *valid))
        if sum(counts[name] for name in invalid) > max(MAX_TYPO_COUNT, n_valid):
            example = str(self._examples[max(invalid, key=counts.__getitem__)])
            raise ValueError(
                f"column {self.name!r} should hold {self.column_type}s, but most of its cells are "
                f"like {example[:40]!r}"
            )

    def _count_cells(self, cells: Cells, weight: int) -> None:
        if cells.days is not None:
            self._counts["typed"] += weight * int(np.isfinite(cells.days).sum())
        if (values := cells.numbers) is not None:
            parsed = values
            if self.column_type == "date":
                parsed = parse_dates(Cells(self.name, values), None, self.notation)
            self._count_mask("typed", np.isfinite(parsed), values, weight)
            self._count_mask("invalid", np.isinf(parsed), values, weight)
        text = cells.text
        if text is not None and self.column_type == "number":
            text = self._count_numbers(text, weight)
        if text is not None:
            self._count_dates(text, weight)

    def _count_numbers(self, text: pa.LargeStringArray, weight: int) -> pa.LargeStringArray | None:
        """Return the cells that are not numbers, if there are any."""
        indices, classes = classify_numbers(text)
        counts = count_classes(indices, classes)
        for name in counts.keys() - {"invalid", "missing"}:
            self._counts[name] += weight * counts[name]
            if name not in self._examples:
                self._examples[name] = text[np.argmax(indices == classes.index(name))]
        return text.filter(np.equal(classes, "invalid")[indices]) if counts["invalid"] else None

    def _count_dates(self, text: pa.LargeStringArray, weight: int) -> None:
        readings = read_text_dates(text, self.notation)
        is_day_first, is_month_first = map(np.isfinite, readings[:2])
        masks = {
            "date": is_day_first & is_month_first,
            "day_first": is_day_first & ~is_month_first,
            "month_first": is_month_first & ~is_day_first,
            "invalid": np.isinf(readings.day_first) & ~is_month_first,
            "ambiguous_date": (is_ambiguous := readings.find_ambiguous()),
            "dotted": is_ambiguous & readings.is_dotted,
        }
        for name, mask in masks.items():
            self._count_mask(name, mask, text, weight)

    def _count_mask(self, name: str, mask: np.ndarray, cells: Any, weight: int) -> None:
        if count := int(np.count_nonzero(mask)):
            self._counts[name] += weight * count
            self._examples.setdefault(name, cells[mask.argmax()])

    def _select_decimal(
        self, trained: DecimalSeparator | None, options: Spelling, max_value: float
    ) -> DecimalSeparator | None:
        counts, hint = self._counts, options.default_decimal
        evidence = {separator: counts[separator] for separator in ".,"}
        # An ambiguous cell is at least 1,000 if its separator groups digits.
        ambiguous = {separator: counts[name] for separator, name in _AMBIGUOUS_NUMBERS.items()}
        n_ambiguous, may_be_grouped = sum(ambiguous.values()), max_value >= 1000
        default = trained or hint
        if hint and not may_be_grouped and 2 * ambiguous[hint] > n_ambiguous:
            default = hint
        confirmable = dict.fromkeys(ambiguous, 0) if trained and may_be_grouped else ambiguous
        decimal = _select_majority(evidence, confirmable, n_ambiguous, default)
        if decimal or not n_ambiguous:
            return decimal
        is_comma = ambiguous[","] > ambiguous["."]
        if 0 < max_value < 1000:
            return "," if is_comma else "."
        # Beside 950, 4,389 is an integer: decimals would not always have three digits or none.
        has_hundreds = counts["hundreds"] >= _MIN_EVIDENCE_FRACTION * n_ambiguous
        if has_hundreds and not any(evidence.values()):
            return "." if is_comma else ","
        return None

    def _select_order(self, trained: bool | None) -> bool | None:
        counts = self._counts
        n_ambiguous = counts["ambiguous_date"]
        # Locales that write dates with dots put the day first.
        default = True if trained is None and 2 * counts["dotted"] > n_ambiguous else trained
        evidence = {True: counts["day_first"], False: counts["month_first"]}
        return _select_majority(
            evidence, dict.fromkeys(evidence, n_ambiguous), n_ambiguous, default
        )


def _select_majority(
    evidence: Mapping[Any, int], confirmable: Mapping[Any, int], n_ambiguous: int, default: Any
) -> Any:
    """Return the one of two options that most cells vote for, and `default` on a tie.

    Ambiguous cells vote for `default`, which may be None, unless the other option has more
    evidence than typing errors would explain.

    Args:
        evidence: For each option, the number of cells that are valid under it alone.
        confirmable: For each option, the number of ambiguous cells that its evidence can win over.
        n_ambiguous: The number of cells that have a different value under each option.
        default: The tie-breaker.
    """
    leader, runner_up = sorted(evidence, key=evidence.__getitem__, reverse=True)
    min_evidence = max(
        evidence[runner_up] + 1,
        0 if default is None else MAX_TYPO_COUNT + 1,
        math.ceil(_MIN_EVIDENCE_FRACTION * confirmable[leader]),
    )
    n_confirmed = confirmable[leader] if evidence[leader] >= min_evidence else 0
    votes = {default: 0, **evidence}
    votes[leader] += n_confirmed
    votes[default] += n_ambiguous - n_confirmed
    winner, second, *_ = sorted(votes, key=votes.__getitem__, reverse=True)
    return winner if votes[winner] > votes[second] else default
