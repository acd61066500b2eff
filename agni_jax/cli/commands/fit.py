"""`agni fit`: fit a detector on a table and save it."""

import logging
from argparse import Namespace

from agni_jax.cli.console import ExitCode
from agni_jax.cli.options import build_detector, build_reader, log_column_types
from oneclass_jax.persistence.archive import check_model_path
from oneclass_jax.table.frames import convert_to_pandas

_logger = logging.getLogger(__name__)


def run_fit(options: Namespace) -> ExitCode:
    """Fit a detector on `options.table` and save it to `options.output`."""
    check_model_path(options.output)
    with build_reader(options).open() as file:
        frame = convert_to_pandas(file.read_all())
    _logger.info(f"Fitting on {len(frame):,} rows of {file.name}")
    detector = build_detector(options, file.dialect).fit(frame)
    log_column_types(detector.encoder_, detector.time_ordered_)
    _logger.info(f"Rows that score above {detector.threshold_:.3g} will be flagged")
    detector.save(options.output)
    _logger.info(f"Wrote {options.output}, which contains training rows")
    return ExitCode.SUCCESS
