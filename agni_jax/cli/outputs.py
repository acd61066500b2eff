"""The outputs that `agni score` and `agni scan` share: path checks, reasons and the report."""

import logging
import os
import stat
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from agni_jax.cli.options import build_reader
from oneclass_jax import Detector
from oneclass_jax.io.atomic import check_overwritable, open_atomic
from oneclass_jax.io.overwriting import record_checksum, verify_checksum
from oneclass_jax.io.writers import check_score_path, write_scores
from oneclass_jax.reasons import Reason, compute_reasons
from oneclass_jax.table.frames import find_columns
lazy from oneclass_jax.report import ReportBuilder  # Matplotlib takes most of a second to import

_logger = logging.getLogger(__name__)


def check_output_paths(options: Namespace, input_names: Sequence[str]) -> None:
    """Validate `options.output` and `options.report` for an input with columns `input_names`.

    Raises:
        ValueError: If two paths name the same file, or the output format is unsupported.
        OSError: If a path cannot be written or must not be overwritten.
    """
    if _is_same_file(options.table, options.output):
        raise ValueError("the output is the input file; choose another")
    if options.output:
        check_score_path(options.output, input_names)
    if options.report:
        if options.output and options.report.resolve() == options.output.resolve():
            raise ValueError("--report and -o name the same file")
        check_overwritable(options.report, "a report, or has been modified", _is_unmodified_report)


def explain_flags(
    detector: Detector, frame: pd.DataFrame, is_flagged: np.ndarray, flagged_features: np.ndarray
) -> dict[int, list[Reason]]:
    """Return the reasons of each row of `frame` that `is_flagged`, by row index.

    `flagged_features` holds the encoded flagged rows, shape `(n_flagged, n_features)`.
    """
    indices = np.flatnonzero(is_flagged).tolist()
    found = compute_reasons(detector, frame[is_flagged], flagged_features) if indices else []
    return dict(zip(indices, found, strict=True))


def format_reasons(flagged_reasons: Mapping[int, list[Reason]], n_rows: int) -> pa.Array:
    """Return one line of reasons for each row. It is empty for a row that is not flagged."""
    texts = np.full(n_rows, "", object)
    for index, row_reasons in flagged_reasons.items():
        texts[index] = "; ".join(map(str, row_reasons))
    return pa.array(texts, pa.large_string())


def write_output(
    options: Namespace, chunks: Iterator[pa.Table], detector: Detector, input_names: Sequence[str]
) -> None:
    """Write the `chunks` that `detector` scored, from an input with columns `input_names`."""
    number_columns = _find_number_columns(detector, input_names)
    write_scores(options.output, chunks, number_columns, escape_formulas=options.escape_formulas)


def _find_number_columns(detector: Detector, input_names: Sequence[str]) -> set[int]:
    """Return the indices of the input columns that hold numbers with a decimal point."""
    encoder = detector.encoder_
    spellings = encoder.spellings_
    names = [
        name
        for name, column_type in encoder.types_.items()
        if column_type == "number" and spellings[name].decimal != ","
    ]
    # The columns of a model fitted on an array are named by their indices.
    return set(find_columns(names, input_names) if encoder.by_name_ else names)


def create_report_builder(options: Namespace, detector: Detector) -> ReportBuilder | None:
    """Return an empty report builder if `options.report` is set, and otherwise None."""
    return ReportBuilder(detector) if options.report else None


def write_report(options: Namespace, builder: ReportBuilder | None, **page_arguments: Any) -> None:
    """Write the report of `builder`, if any, and log the paths of all outputs."""
    if options.output:
        _logger.info(f"Wrote {options.output}")
    if builder:
        title = f"Anomalous rows in {Path(build_reader(options).name).name}"
        with open_atomic(options.report) as stream:
            stream.write(builder.render_page(title, **page_arguments).encode())
            record_checksum(stream)
        _logger.info(f"Wrote {options.report}")


def _is_same_file(input_path: str, output_path: Path | None) -> bool:
    """Compare inodes, which also detects links and shell redirections."""
    with suppress(OSError):
        input_stat = os.fstat(sys.stdin.fileno()) if input_path == "-" else Path(input_path).stat()
        output_stat = output_path.stat() if output_path else os.fstat(sys.stdout.fileno())
        return stat.S_ISREG(input_stat.st_mode) and os.path.samestat(input_stat, output_stat)
    return False


def _is_unmodified_report(path: Path) -> bool:
    with path.open("rb") as stream:
        is_report = b'<meta name="generator" content="agni-jax">' in stream.read(200)
    return is_report and verify_checksum(path) is not False
