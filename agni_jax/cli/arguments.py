"""The argument parser. It imports only the standard library, so that --help is fast."""

import argparse
import codecs
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from agni_jax.cli.console import ExitCode

_COLUMN_TYPES = ("number", "category", "date", "ignore")
_TABLE_HELP = "a CSV, TSV, Parquet or Excel file, or - for standard input"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(ExitCode.USAGE_ERROR, f"error: {message} (see {self.prog} --help)\n")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse `arguments`, or `sys.argv` if it is None. Exits on --help or a usage error."""
    parser = _Parser(prog="agni", description="Find and explain the anomalous rows of a table.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )

    demo = add_command("demo", "fit and score a generated table, and write a report")
    demo.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("agni-demo"),
        metavar="DIRECTORY",
        help="default: %(default)s",
    )

    fit = add_command("fit", "fit a model on mostly normal rows")
    fit.add_argument("table", help=_TABLE_HELP)
    fit.add_argument(
        "-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write"
    )
    _add_rate_option(fit, default=0.01)

    score = add_command("score", "flag anomalous rows with a fitted model, with reasons")
    score.add_argument("model", type=Path, help="a file that `agni fit` wrote")
    score.add_argument("table", help=_TABLE_HELP)
    _add_output_options(score)
    _add_rate_option(score, default=None)
    score.add_argument(
        "--fail-on-anomaly", action="store_true", help="exit with status 3 if any row is flagged"
    )

    update = add_command("update", "add normal rows, or reviewed rows, to a fitted model")
    update.add_argument("model", type=Path, help="a file that `agni fit` or `agni update` wrote")
    update.add_argument("table", help=_TABLE_HELP)
    update.add_argument(
        "-o", "--output", type=Path, required=True, metavar="NEW_MODEL", help="the file to write"
    )
    update.add_argument(
        "--label",
        metavar="COLUMN",
        help="learn from the rows where this column says yes (an anomaly) or no, and skip those "
        "where it is empty (default: add every row as normal)",
    )
    update.add_argument(
        "--anomaly",
        action="append",
        default=[],
        metavar="VALUE",
        help="a label that means an anomaly; repeatable (default: yes, 1, true, x, anomaly...)",
    )

    scan = add_command("scan", "rank the rows of one unlabeled table, most anomalous first")
    scan.add_argument("table", help=_TABLE_HELP)
    _add_output_options(scan)
    scan.add_argument(
        "--top",
        type=_parse_fraction,
        default=0.01,
        metavar="FRACTION",
        help="of the rows to flag (default: 1%%)",
    )

    evaluate = add_command(
        "evaluate", "measure accuracy on a labeled table, beside kNN and IForest"
    )
    evaluate.add_argument("table", help=_TABLE_HELP)
    evaluate.add_argument("--label", required=True, metavar="COLUMN", help="the column of labels")
    evaluate.add_argument(
        "--anomaly",
        action="append",
        default=[],
        metavar="VALUE",
        help="a label that means an anomaly; repeatable (default: the rarer of two)",
    )
    _add_rate_option(evaluate, default=0.01)

    for subparser in (fit, scan, evaluate):
        _add_training_options(subparser)
    for subparser in (fit, score, update, scan, evaluate):
        _add_reading_options(subparser)
    return parser.parse_args(arguments)


def _add_rate_option(parser: argparse.ArgumentParser, default: float | None) -> None:
    default_text = f"{100 * default:g}%%" if default else "the model's"
    parser.add_argument(
        "--false-alarm-rate",
        type=_parse_fraction,
        default=default,
        metavar="FRACTION",
        help=f"of normal rows to flag, as 0.05 or 5%% (default: {default_text})",
    )


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "-o",
        "--output",
        type=lambda text: None if text == "-" else Path(text),
        metavar="FILE",
        help=".csv, .tsv, .parquet or .xlsx (default: CSV on standard output)",
    )
    add_argument("--report", type=Path, metavar="HTML", help="also write a report")
    add_argument(
        "--escape-formulas",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="in CSV and TSV, put ' before text that a spreadsheet would evaluate (default: yes)",
    )


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("training").add_argument
    add_argument("--method", choices=("agni", "disent"), default="agni", help="default: agni")
    add_argument(
        "--ignore", action="append", default=[], metavar="COLUMN", help="exclude; repeatable"
    )
    add_argument(
        "--type",
        action="append",
        default=[],
        type=_parse_column_type,
        metavar="COLUMN=TYPE",
        help="number, category or date; repeatable",
    )
    add_argument(
        "--time-order",
        action=argparse.BooleanOptionalAction,
        help="whether rows are in time order (default: if a date or time column is sorted)",
    )
    add_argument(
        "--seed", type=_parse_non_negative_integer, default=0, metavar="N", help="default: 0"
    )


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group(
        "reading (default: detected from the file)"
    ).add_argument
    add_argument("--separator", type=_parse_separator, metavar="CHARACTER", help="or `tab`")
    add_argument("--encoding", type=_parse_encoding, metavar="NAME", help="such as cp1252")
    add_argument(
        "--header-row",
        type=_parse_non_negative_integer,
        metavar="N",
        help="the row of column names; 0 for none",
    )
    add_argument(
        "--data-row", type=_parse_non_negative_integer, metavar="N", help="the first row of data"
    )
    add_argument("--sheet", metavar="NAME", help="default: the first visible one with a table")
    add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    add_argument("--day-first", action="store_const", const=True, help="01/02/2027 is in February")
    add_argument(
        "--month-first",
        action="store_const",
        const=False,
        dest="day_first",
        help="01/02/2027 is in January",
    )


def _parse_fraction(text: str) -> float:
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = math.nan
    if not 0 < fraction < 1:
        raise argparse.ArgumentTypeError(f"expected a fraction such as 0.05 or 5%, got {text!r}")
    return fraction


def _parse_non_negative_integer(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got {text!r}")
    return int(text)


def _parse_column_type(text: str) -> tuple[str, str]:
    name, _, column_type = text.rpartition("=")
    if not name or column_type not in _COLUMN_TYPES:
        raise argparse.ArgumentTypeError(f"expected COLUMN={'|'.join(_COLUMN_TYPES)}, got {text!r}")
    return name, column_type


def _parse_separator(text: str) -> str:
    separator = "\t" if text in ("tab", r"\t") else text
    if len(separator) != 1:
        raise argparse.ArgumentTypeError(f"expected one character or `tab`, got {text!r}")
    return separator


def _parse_encoding(text: str) -> str:
    try:
        "".encode(codecs.lookup(text).name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a known encoding") from None
    return text
