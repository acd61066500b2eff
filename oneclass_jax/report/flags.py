"""The report's summaries of all flagged rows: their table, their reasons and their events."""

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oneclass_jax.reasons import Reason, format_cell, format_decoded_cell
from oneclass_jax.report.timeline import merge_flags
from oneclass_jax.table import TableEncoder
from oneclass_jax.table.dates import convert_days_to_dates
from oneclass_jax.table.frames import find_columns

MAX_LISTED_ROWS = 500
_MAX_LISTED_EVENTS = 50
_MAX_EVENT_REASONS = 3
_MAX_LABEL_COLUMNS = 3


class FlaggedRow(NamedTuple):
    """One row of the table of flagged rows. `labels` are its cells in `find_label_columns`."""

    score: float
    row_number: int
    labels: list[str]
    reasons: list[Reason]


class Event(NamedTuple):
    """Flags that are near each other in time.

    Attributes:
        start, stop: The range of the event, as indices into the rows in chronological order.
        first_row_number, last_row_number: Its first and last row, counted from 1 in the table.
        first_time, last_time: Their timestamps, or "" without any.
        n_flagged: The number of flagged rows in it.
        max_score: Their highest score.
        reasons: The most frequent main reasons, and their counts.
    """

    start: int
    stop: int
    first_row_number: int
    last_row_number: int
    first_time: str
    last_time: str
    n_flagged: int
    max_score: float
    reasons: list[tuple[Any, int]]


def find_label_columns(encoder: TableEncoder, frame: pd.DataFrame) -> list[int]:
    """Return the indices of the first columns that the model does not use, such as IDs."""
    used = encoder.layout_.column_indices
    if encoder.by_name_:
        used = np.array(find_columns(encoder.active_columns_, frame.columns))
    return np.setdiff1d(np.arange(frame.shape[1]), used)[:_MAX_LABEL_COLUMNS].tolist()


class FlagSummary:
    """Accumulates the flagged rows of a table that is scored in chunks.

    Attributes:
        top_rows: The `MAX_LISTED_ROWS` flagged rows with the highest scores, in descending order.
        main_counts, reason_counts: For each column, the number of flagged rows of which it is the
            first reason, and any reason.
    """

    def __init__(self) -> None:
        self.top_rows: list[FlaggedRow] = []
        self.main_counts: Counter[Any] = Counter()
        self.reason_counts: Counter[Any] = Counter()
        self._row_indices: list[np.ndarray] = []
        self._main_columns: list[Any] = []

    @property
    def n_flagged(self) -> int:
        """The number of flagged rows."""
        return len(self._main_columns)

    def add_rows(
        self,
        labels: pd.DataFrame,
        scores: np.ndarray,
        flagged_reasons: Mapping[int, list[Reason]],
        row_offset: int,
    ) -> None:
        """Record a chunk that starts at `row_offset`. The mapping's keys index the chunk."""
        self._row_indices.append(row_offset + np.array(list(flagged_reasons), int))
        main_columns = [row[0].column if row else None for row in flagged_reasons.values()]
        self._main_columns += main_columns
        self.main_counts.update(main_columns)
        self.reason_counts.update(item.column for row in flagged_reasons.values() for item in row)
        indices = heapq.nlargest(MAX_LISTED_ROWS, flagged_reasons, key=scores.__getitem__)
        candidates = [
            FlaggedRow(
                scores[index],
                row_offset + index + 1,
                list(map(format_cell, cells)),
                flagged_reasons[index],
            )
            for index, cells in zip(indices, labels.take(indices).to_numpy(object), strict=True)
        ]
        self.top_rows = heapq.nlargest(
            MAX_LISTED_ROWS, self.top_rows + candidates, key=lambda row: row.score
        )

    def find_events(
        self, scores: np.ndarray, order: np.ndarray, days: np.ndarray | None, rate: float
    ) -> tuple[int, int, list[Event]]:
        """Merge the flags into events.

        Args:
            scores, days: The score and the timestamp of each row of the table.
            order: The row indices in chronological order.
            rate: The fraction of rows that would be flagged by chance.

        Returns:
            The number of events, the number with several flags, and the largest of those in
            chronological order.
        """
        flag_ids = np.full(len(scores), -1)
        flag_ids[np.concatenate(self._row_indices)] = np.arange(self.n_flagged)
        flag_indices = np.flatnonzero(flag_ids[order] >= 0)
        starts = merge_flags(flag_indices, rate)
        counts = np.diff(starts, append=len(flag_indices))
        n_multiple = int(np.count_nonzero(counts > 1))
        events = []
        for index in sorted(
            np.argsort(-counts, kind="stable")[: min(n_multiple, _MAX_LISTED_EVENTS)]
        ):
            indices = flag_indices[starts[index] : starts[index] + counts[index]]
            rows = order[indices]
            first, last = rows[[0, -1]].tolist()
            columns = Counter(self._main_columns[flag_id] for flag_id in flag_ids[rows].tolist())
            columns.pop(None, None)
            events.append(
                Event(
                    int(indices[0]),
                    int(indices[-1]) + 1,
                    first + 1,
                    last + 1,
                    _format_time(days, first),
                    _format_time(days, last),
                    len(rows),
                    scores[rows].max(),
                    columns.most_common(_MAX_EVENT_REASONS),
                )
            )
        return len(starts), n_multiple, events


def _format_time(days: np.ndarray | None, index: int) -> str:
    return "" if days is None else format_decoded_cell(convert_days_to_dates(days[[index]]).item())
