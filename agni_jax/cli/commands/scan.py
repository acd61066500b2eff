"""`agni scan`: fit on an unlabeled table and rank its rows."""

import logging
import math
from argparse import Namespace

import pyarrow as pa
from scipy.stats import rankdata

from agni_jax.cli.console import ExitCode
from agni_jax.cli.options import build_detector, build_reader, log_column_types
from agni_jax.cli.outputs import (
    check_output_paths,
    create_report_builder,
    explain_flags,
    format_reasons,
    write_output,
    write_report,
)
from oneclass_jax.io.results import SCAN_COLUMNS, append_results
from oneclass_jax.scoring.tail import count_outliers
from oneclass_jax.table.frames import convert_to_pandas

_logger = logging.getLogger(__name__)

_OUTPUT_CHUNK_ROWS = 50_000


def run_scan(options: Namespace) -> ExitCode:
    """Rank the rows of `options.table`, flag the `options.top` fraction and write the results."""
    with build_reader(options).open() as file:
        check_output_paths(options, file.column_names)
        table = file.read_all()
    detector, frame = build_detector(options, file.dialect), convert_to_pandas(table)
    _logger.info(f"Scanning {len(frame):,} rows of {file.name}")
    scores = detector.scan(frame)
    detector = detector.with_spelling(frame)
    log_column_types(detector.encoder_, detector.time_ordered_)

    ranks = rankdata(-scores, method="ordinal").astype(int)
    n_flagged = max(1, math.ceil(round(options.top * len(frame), 6)))
    is_flagged = ranks <= n_flagged
    flagged_features = detector.encoder_.transform(frame[is_flagged])
    reasons = explain_flags(detector, frame, is_flagged, flagged_features)
    results = scores, ranks, is_flagged, format_reasons(reasons, len(frame))
    batches = append_results(table, SCAN_COLUMNS, results).to_batches(_OUTPUT_CHUNK_ROWS)
    write_output(options, map(pa.table, batches), detector, file.column_names)
    _logger.info(
        f"Flagged the {n_flagged:,} most anomalous of {len(frame):,} rows; "
        "that implies no false-alarm rate"
    )
    _logger.info(_format_outlier_count(count_outliers(scores), n_flagged, len(frame)))
    if report_builder := create_report_builder(options, detector):
        report_builder.add_rows(frame, scores, reasons)
    write_report(options, report_builder, by_rank=True)
    return ExitCode.SUCCESS


def _format_outlier_count(n_outliers: int, n_flagged: int, n_rows: int) -> str:
    if not n_outliers:
        return "No row lies clearly beyond the tail of the rest"
    subject = "1 row lies" if n_outliers == 1 else f"{n_outliers:,} rows lie"
    text = f"{subject} clearly beyond the tail of the rest"
    if n_outliers <= n_flagged:
        return f"{text}: {'rank 1' if n_outliers == 1 else f'ranks 1 to {n_outliers:,}'}"
    return f"{text}; --top {math.ceil(1000 * n_outliers / n_rows) / 10:g}% flags them all"
