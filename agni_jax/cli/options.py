"""Conversion between command-line options and the library's objects."""

import logging
import sys
from argparse import Namespace

from agni_jax import AGNI
from disent_jax import DisentAD
from oneclass_jax import Detector, Spelling, TableEncoder
from oneclass_jax.io.messages import TableReadError, format_list
from oneclass_jax.io.readers import Dialect, TableReader
from oneclass_jax.table import AmbiguousSpelling

_logger = logging.getLogger(__name__)

_METHODS = {"agni": AGNI, "disent": DisentAD}
_READER_PARAMETERS = ("separator", "encoding", "header_row", "data_row", "sheet")
_SPELLING_OPTIONS = {
    "decimal": "--decimal . or --decimal ,",
    "day_first": "--day-first or --month-first",
}
_TYPE_HEADINGS = {"number": "Numbers", "category": "Categories", "date": "Dates"}


def build_reader(options: Namespace) -> TableReader:
    """Return a reader of `options.table` with the reading options applied."""
    parameters = {name: getattr(options, name) for name in _READER_PARAMETERS}
    return TableReader(options.table, **parameters)


def build_spelling(options: Namespace, dialect: Dialect) -> Spelling:
    """Return the format options. A comma-separated file defaults to a decimal point."""
    is_comma_separated = dialect.separator == ","
    return Spelling(
        options.decimal, options.day_first, default_decimal="." if is_comma_separated else None
    )


def build_detector(options: Namespace, dialect: Dialect) -> Detector:
    """Return an unfitted detector for the training options and a file of the given `dialect`."""
    return _METHODS[options.method](
        column_types=dict(options.type) | dict.fromkeys(options.ignore, "ignore"),
        spelling=build_spelling(options, dialect),
        time_ordered=options.time_order,
        false_alarm_rate=getattr(options, "false_alarm_rate", 0.01),
        random_state=options.seed,
        verbose=sys.stderr.isatty(),
    )


def format_error(error: ValueError) -> str:
    """Return the message of `error`, naming command-line options instead of Python parameters."""
    if isinstance(error, AmbiguousSpelling):
        return f"{error.cause}. Pass {_SPELLING_OPTIONS[error.setting]}"
    if isinstance(error, TableReadError):
        return error.format_message(lambda name, value: f"--{name.replace('_', '-')} {value}")
    return str(error)


def log_column_types(encoder: TableEncoder, time_ordered: bool) -> None:
    """Log the column types of the fitted `encoder` and the options that override them."""
    for column_type, heading in _TYPE_HEADINGS.items():
        if names := [name for name, actual in encoder.types_.items() if actual == column_type]:
            _logger.info("%s: %s", heading, format_list(names))
    if ignored := [f"{name} ({reason})" for name, reason in encoder.left_out_.items()]:
        _logger.info("Ignored: %s", format_list(ignored))
    _logger.info("To change a type, use --type COLUMN=number|category|date or --ignore COLUMN")
    if time_ordered:
        _logger.info("The rows are in time order, so calibration uses contiguous folds")
