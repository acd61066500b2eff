"""Injects errors that the rest of a table can reveal, and records them in a key."""

import string
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.errors.checks import MIN_GROUP_SIZE, TableChecks
from benchmarks.errors.columns import infer_column_types, infer_date_format, round_trip_csv

ERROR_RATE = 0.01
_ATTEMPTS_PER_COLUMN = 25

Edit = dict[str, Any]
"""New values of one row by column name. Empty if the attempt gave no clear error."""


class DirtyTable(NamedTuple):
    """A table with errors, and its key.

    The key has one row per error: `row` (zero-based), `kind`, `column` (None if unknown) and
    `partners`, a tuple of the columns that are related to `column` or were altered with it.
    """

    frame: pd.DataFrame
    key: pd.DataFrame


def inject_errors(
    clean: pd.DataFrame, seed: int, relations: Iterable[Collection[str]] | None = None
) -> DirtyTable:
    """Alter `ERROR_RATE` of the rows of `clean`, evenly over the kinds of error that apply.

    Args:
        clean: A table as `pandas.read_csv` returns it.
        seed: Selects the cells and their new values.
        relations: Groups of related columns. By default, those that `TableChecks` finds.
    """
    rng = np.random.default_rng(seed)
    editor = _Editor(clean, rng)
    relations = list(editor.checks.list_relations() if relations is None else relations)
    dirty = clean.astype(object)
    records: list[tuple] = []
    unused_rows = list(range(len(clean)))
    queue = list(editor.list_kinds().items())
    queue = [queue[index] for index in rng.permutation(len(queue))]
    while queue and len(records) < max(1, round(ERROR_RATE * len(clean))):
        kind, (propose_edit, names) = entry = queue.pop(0)
        attempts = (
            (row, propose_edit(names[index], row))
            for index in rng.permutation(len(names))
            for row in rng.choice(unused_rows, _ATTEMPTS_PER_COLUMN).tolist()
            if pd.notna(clean[names[index]].iloc[row])
        )
        row, edit = next((attempt for attempt in attempts if attempt[1]), (0, {}))
        if not edit:
            continue
        queue.append(entry)
        unused_rows.remove(row)
        for name, value in edit.items():
            dirty.loc[row, name] = value
        column = next(iter(edit))
        related = set(edit).union(*(group for group in relations if column in group))
        records.append((row, kind, column, tuple(sorted(related - {column}))))
    key = pd.DataFrame(sorted(records), columns=["row", "kind", "column", "partners"])
    return DirtyTable(round_trip_csv(dirty), key)


class _Editor:
    """Proposes edits. Each `propose_*` method takes a non-missing cell and makes one attempt."""

    def __init__(self, clean: pd.DataFrame, rng: np.random.Generator) -> None:
        self.clean, self.rng = clean, rng
        self.table = infer_column_types(clean)
        self.checks = TableChecks(self.table)

    def list_kinds(self) -> dict[str, tuple[Callable[[str, int], Edit], list[str]]]:
        """Return each kind's method, and the columns to try it on."""
        numbers, categories, dates = (list(part) for part in self.table)
        texts = self._list_text_columns()
        complete = [name for name in numbers + categories + dates if self.clean[name].notna().all()]
        return {
            "typo": (self.propose_typo, texts),
            "wrong_category": (self.propose_other_value, categories),
            "wrong_number": (self.propose_other_value, numbers),
            "unit_shift": (self.propose_unit_shift, numbers),
            "sign_flip": (self.propose_sign_flip, numbers),
            "transposed_digits": (self.propose_transposition, numbers),
            "swapped_cells": (self.propose_swap, numbers + texts),
            "implausible_year": (self.propose_year, dates),
            "date_order": (self.propose_date_order, dates),
            "blank_or_placeholder": (self.propose_placeholder, complete),
        }

    def propose_typo(self, name: str, row: int) -> Edit:
        text = self.clean.loc[row, name]
        if len(text) < 3 or (self.clean[name] == text).sum() < MIN_GROUP_SIZE:
            return {}
        index = self.rng.integers(1, len(text) - 1)
        head, letter, tail = text[:index], text[index], text[index + 1 :]
        other_letter = self._choose(string.digits if letter.isdigit() else string.ascii_lowercase)
        endings = [tail, 2 * letter + tail, other_letter + tail, tail[0] + letter + tail[1:]]
        value = head + self._choose(endings)
        return {name: value} if self.checks.rejects_new_category(name, row, value) else {}

    def propose_other_value(self, name: str, row: int) -> Edit:
        value = self.clean[name].iloc[self.rng.integers(len(self.clean))]
        is_wrong = pd.notna(value) and self.checks.rejects_value(name, row, value)
        return {name: value} if is_wrong else {}

    def propose_unit_shift(self, name: str, row: int) -> Edit:
        factors: list[float] = [10, 100, 1000]
        if (self.table.numbers[name] % 1 > 0).any():
            factors += [0.1, 0.01]
        value = self.clean.loc[row, name] * self._choose(factors)
        return self._accept_number(name, row, round(value, 10))

    def propose_sign_flip(self, name: str, row: int) -> Edit:
        return self._accept_number(name, row, -self.clean.loc[row, name])

    def propose_transposition(self, name: str, row: int) -> Edit:
        original = self.clean.loc[row, name]
        text = np.format_float_positional(original, trim="-")
        indices = [index for index in range(len(text) - 1) if text[index : index + 2].isdigit()]
        if not indices:
            return {}
        index = self._choose(indices)
        value = float(text[:index] + text[index + 1] + text[index] + text[index + 2 :])
        return self._accept_number(name, row, type(original)(value))

    def propose_swap(self, name: str, row: int) -> Edit:
        is_number = name in self.table.numbers
        other = self._choose(list(self.table.numbers) if is_number else self._list_text_columns())
        value = self.clean.loc[row, other]
        if other == name or pd.isna(value):
            return {}
        if is_number:
            # A check that reads `other` would reject swapped factors, whose product is unchanged.
            is_wrong = self.checks.rejects_number(name, row, value, without=other)
        else:
            is_wrong = self.checks.rejects_new_category(name, row, value)
        return {name: value, other: self.clean.loc[row, name]} if is_wrong else {}

    def propose_year(self, name: str, row: int) -> Edit:
        dates = self.table.dates[name]
        if pd.isna(date := dates[row]):
            return {}
        year = self._choose([1900, 1970, 2099, date.year - 100, date.year - 20, date.year + 20])
        first, last = dates.min().year, dates.max().year
        margin = max(5, (last - first) // 2)
        if first - margin <= year <= last + margin:
            return {}
        return self._format_date(name, date + pd.DateOffset(years=year - date.year))

    def propose_date_order(self, name: str, row: int) -> Edit:
        earlier_names = [first for first, second in self.checks.date_orders if second == name]
        dates = self.table.dates.loc[row]
        earlier = dates[earlier_names].max()
        if pd.isna(earlier) or not dates[name] > earlier:
            return {}
        # Mirror the date about the latest one that must precede it.
        return self._format_date(name, earlier - min(dates[name] - earlier, pd.Timedelta(days=30)))

    def propose_placeholder(self, name: str, row: int) -> Edit:
        if name in self.table.dates or self.rng.random() < 0.5:
            return {name: np.nan}
        if name in self.table.numbers:
            return self._accept_number(name, row, self._choose([0, -1, -999, 9999]))
        value = self._choose(["unknown", "?", "TBD", "-"])
        is_text = name in self._list_text_columns()
        return (
            {name: value} if is_text and self.checks.rejects_new_category(name, row, value) else {}
        )

    def _accept_number(self, name: str, row: int, value: float) -> Edit:
        return {name: value} if self.checks.rejects_number(name, row, value) else {}

    def _format_date(self, name: str, date: pd.Timestamp) -> Edit:
        return {name: date.strftime(str(infer_date_format(self.clean[name])))}

    def _list_text_columns(self) -> list[str]:
        return list(self.table.categories.select_dtypes("str"))

    def _choose(self, choices: Sequence[Any]) -> Any:
        return choices[int(self.rng.integers(len(choices)))]
