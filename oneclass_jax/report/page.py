"""The report as one self-contained HTML page without scripts."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from oneclass_jax.drift import format_drift_notice
from oneclass_jax.estimator import Detector
from oneclass_jax.reasons import Reason, format_cell, reasons
from oneclass_jax.report.cards import build_card
from oneclass_jax.report.flags import FlagSummary, find_label_columns
from oneclass_jax.report.plots import plot_scores, plot_timeline, render_data_url
from oneclass_jax.report.timeline import TimeColumn, find_time_column, find_time_order
from oneclass_jax.scoring.tail import count_outliers
from oneclass_jax.table.ordering import is_sorted
from oneclass_jax.table.reading import validate_table

_TOP_ROW_COUNT = 10
_MAX_LISTED_COLUMNS = 20
_REASON_CHUNK_ROWS = 10_000

_render_wide_plot = partial(render_data_url, size_inches=(9.6, 2.9), margins_inches=(0.8, 0.35))


def report(detector: Detector, X: Any, title: str = "Anomaly report") -> str:
    """Score the rows of `X` with a fitted `detector` and return the report as HTML."""
    detector, table = detector.with_spelling(X), validate_table(X)
    if isinstance(table, np.ndarray):
        table = pd.DataFrame(table, columns=list(detector.column_types_))
    builder, scores = ReportBuilder(detector), detector.anomaly_score(table)
    is_flagged = scores > detector.threshold_
    for start in range(0, len(table), _REASON_CHUNK_ROWS):
        chunk = slice(start, start + _REASON_CHUNK_ROWS)
        rows, indices = table.iloc[chunk], np.flatnonzero(is_flagged[chunk]).tolist()
        found = reasons(detector, rows.take(indices)) if indices else []
        builder.add_rows(rows, scores[chunk], dict(zip(indices, found, strict=True)))
    drift = detector.measure_drift(table) if detector.drift_profiles_ else None
    return builder.render_page(title, drift=drift)


class _ScoredRow(NamedTuple):
    score: float
    row_number: int
    row: pd.DataFrame


class ReportBuilder:
    """Accumulates what the report shows of a table that is scored in chunks."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self._scores: list[np.ndarray] = []
        self._days: list[np.ndarray] = []
        self._top_rows: list[_ScoredRow] = []
        self._flags = FlagSummary()
        self._time_column: TimeColumn | None = None
        self._label_indices: list[int] = []

    def add_rows(
        self, rows: pd.DataFrame, scores: np.ndarray, flagged_reasons: Mapping[int, list[Reason]]
    ) -> None:
        """Record the next chunk of `rows`, their `scores`, and each flagged row's reasons.

        The keys of `flagged_reasons` are indices into the chunk.
        """
        if not (offset := sum(map(len, self._scores))):
            self._time_column = find_time_column(self.detector.encoder_, rows)
            self._label_indices = find_label_columns(self.detector.encoder_, rows)
        candidates = self._top_rows + [
            _ScoredRow(scores[index], offset + index + 1, rows.take([index]))
            for index in np.argsort(-scores, kind="stable")[:_TOP_ROW_COUNT]
        ]
        self._top_rows = sorted(candidates, key=lambda entry: -entry.score)[:_TOP_ROW_COUNT]
        self._flags.add_rows(rows.iloc[:, self._label_indices], scores, flagged_reasons, offset)
        self._scores.append(scores)
        if self._time_column:
            self._days.append(self._time_column.read_days(rows))

    def render_page(
        self, title: str, by_rank: bool = False, drift: pd.DataFrame | None = None
    ) -> str:
        """Return the report as HTML.

        Args:
            title: The page title.
            by_rank: Whether the rows were flagged by rank, so that there is no false-alarm rate.
            drift: The result of `measure_drift` for the table.
        """
        detector, flags, scores = self.detector, self._flags, np.concatenate(self._scores)
        threshold = float(np.sort(scores)[-flags.n_flagged]) if by_rank else detector.threshold_
        rate = flags.n_flagged / len(scores) if by_rank else detector.false_alarm_rate_
        draw_histogram = partial(plot_scores, detector, scores, threshold if by_rank else None)
        return _load_template().render(
            title=title,
            method=type(detector).__name__,
            n_rows=len(scores),
            n_flagged=flags.n_flagged,
            n_outliers=count_outliers(scores) if by_rank else None,
            n_training=detector.n_samples_seen_,
            time_ordered=detector.time_ordered_,
            rate=None if by_rank else rate,
            compute_p_value=detector.p_value_of,
            histogram=_render_wide_plot(draw_histogram),
            timeline=self._build_timeline(scores, threshold, rate),
            reason_counts=self._list_reason_counts(),
            max_listed_columns=_MAX_LISTED_COLUMNS,
            drifted=None if drift is None else _list_drifted_columns(drift),
            notice=None if drift is None else format_drift_notice(drift),
            label_names=self._top_rows[0].row.columns[self._label_indices],
            flagged_rows=flags.top_rows,
            cards=[
                {"score": score, "number": row_number, **build_card(detector, row)}
                | {"labels": [format_cell(row.iloc[0, index]) for index in self._label_indices]}
                for score, row_number, row in self._top_rows
            ],
            column_types=detector.column_types_,
            ignored_columns=detector.encoder_.left_out_,
        )

    def _list_reason_counts(self) -> list[tuple[Any, int, int]]:
        flags = self._flags
        counts = [(name, flags.main_counts[name], n) for name, n in flags.reason_counts.items()]
        return sorted(counts, key=lambda entry: entry[1:], reverse=True)

    def _build_timeline(
        self, scores: np.ndarray, threshold: float, rate: float
    ) -> dict[str, Any] | None:
        days = np.concatenate(self._days) if self._days else None
        order = find_time_order(days, len(scores), self.detector.time_ordered_)
        if order is None or len(scores) < 2:
            return None
        n_events, n_multiple, events = self._flags.find_events(scores, order, days, rate)
        axis_days = days[order] if days is not None and is_sorted(days[order]) else None
        spans = [(event.start, event.stop) for event in events]
        draw = partial(plot_timeline, self.detector, scores[order], axis_days, threshold, spans)
        return {
            "plot": _render_wide_plot(draw),
            "n_events": n_events,
            "n_multiple": n_multiple,
            "events": events,
        }


def _list_drifted_columns(drift: pd.DataFrame) -> list[Any]:
    drifted = drift[drift["has_drifted"]]
    return list(drifted.sort_values("effect_size", ascending=False, kind="stable").itertuples())


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(integer="{:,}".format, score="{:,.1f}".format)
    environment.globals["zip"] = zip
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
