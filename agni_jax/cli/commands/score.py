"""`agni score`: stream a table through a saved detector."""

import logging
from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from agni_jax.cli.console import ExitCode
from agni_jax.cli.options import build_reader, build_spelling
from agni_jax.cli.outputs import (
    check_output_paths,
    create_report_builder,
    explain_flags,
    format_reasons,
    write_output,
    write_report,
)
from oneclass_jax import Detector
from oneclass_jax.drift import DriftMonitor, format_drift_notice
from oneclass_jax.io.results import SCORE_COLUMNS, append_results
from oneclass_jax.table import FormatVotes
from oneclass_jax.table.frames import convert_to_pandas
lazy from oneclass_jax.report import ReportBuilder  # Matplotlib takes most of a second to import

_logger = logging.getLogger(__name__)


def run_score(options: Namespace) -> ExitCode:
    """Score `options.table` with the saved `options.model`, and write the scores and the report."""
    detector = Detector.load(options.model)
    detector.false_alarm_rate = options.false_alarm_rate or detector.false_alarm_rate
    with build_reader(options).open() as file:
        check_output_paths(options, file.column_names)
        # A separate pass decides the formats, so that they do not depend on chunk boundaries.
        votes = FormatVotes(detector.encoder_, build_spelling(options, file.dialect))
        n_rows = 0
        for chunk in file.iter_chunks():
            votes.add_chunk(chunk)
            n_rows += len(chunk)
        detector = detector.with_spelling(votes)
        accumulator = _ScoreAccumulator(detector, n_rows, create_report_builder(options, detector))
        scored_chunks = accumulator.score_chunks(file.iter_chunks())
        write_output(options, scored_chunks, detector, file.column_names)
    n_flagged, rate = accumulator.n_flagged, detector.false_alarm_rate_
    _logger.info(
        f"Flagged {n_flagged:,} of {n_rows:,} rows; chance alone would flag about "
        f"{rate * n_rows:,.0f} ({100 * rate:.3g}%)"
    )
    drift = accumulator.drift_monitor.compare_columns() if accumulator.drift_monitor else None
    if notice := None if drift is None else format_drift_notice(drift):
        _logger.info(f"{notice} If the change is legitimate, add recent rows with agni update.")
    write_report(options, accumulator.report_builder, drift=drift)
    return ExitCode.ANOMALIES_FOUND if options.fail_on_anomaly and n_flagged else ExitCode.SUCCESS


class _ScoreAccumulator:
    """Scores chunks, and accumulates the statistics for the summary and the report."""

    def __init__(
        self, detector: Detector, n_rows: int, report_builder: ReportBuilder | None
    ) -> None:
        self.detector, self.report_builder = detector, report_builder
        self.threshold = detector.threshold_
        self.n_flagged = 0
        profiles = detector.drift_profiles_
        self.drift_monitor = DriftMonitor(detector.encoder_, profiles, n_rows) if profiles else None

    def score_chunks(self, chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield each chunk with `SCORE_COLUMNS` appended, showing progress on a terminal."""
        with tqdm(desc="Scoring", unit=" rows", unit_scale=True, leave=False, disable=None) as bar:
            for chunk in chunks:
                yield self._score_chunk(chunk)
                bar.update(len(chunk))

    def _score_chunk(self, chunk: pa.Table) -> pa.Table:
        detector, frame = self.detector, convert_to_pandas(chunk)
        table, block_scores, flagged_features = detector.encoder_.read_table(frame), [], []
        for features in detector.encoder_.iter_blocks(table):
            block_scores.append(scores := detector.assess_features(features, "scores"))
            flagged_features.append(features[scores > self.threshold])
        scores = np.concatenate(block_scores)
        is_flagged = scores > self.threshold
        if self.drift_monitor:
            self.drift_monitor.add_rows(table)
        self.n_flagged += int(is_flagged.sum())
        reasons = explain_flags(detector, frame, is_flagged, np.concatenate(flagged_features))
        if self.report_builder:
            self.report_builder.add_rows(frame, scores, reasons)
        texts = format_reasons(reasons, len(frame))
        results = scores, detector.p_value_of(scores), is_flagged, texts
        return append_results(chunk, SCORE_COLUMNS, results)
