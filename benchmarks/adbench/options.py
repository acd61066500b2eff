"""Command-line options. Imports are light, so `--help` and usage errors return immediately."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from benchmarks.arguments import (
    add_run_options,
    build_number_parser,
    build_pattern_parser,
    parse_names,
)
from benchmarks.common import UsageError
from benchmarks.data.options import add_data_options, resolve_data_options
from benchmarks.data.splits import PROTOCOLS

_DEFAULT_METHODS = "agni,disent,knn,knn-mean,iforest"
_DEFAULT_LABELLED_METHODS = "agni,disent,boosting,extra-trees"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse `arguments` (None for `sys.argv`) and fill in the defaults.

    Raises:
        UsageError: If an option is invalid.
    """
    options = _build_parser().parse_args(arguments)
    resolve_data_options(options)
    if options.protocol is None:
        options.protocol = "disent" if options.datasets == ["disent-suite"] else "random"
    if options.methods is None:
        is_labelled = bool(options.labelled_anomalies)
        options.methods = parse_names(
            _DEFAULT_LABELLED_METHODS if is_labelled else _DEFAULT_METHODS
        )
    if options.max_training_rows and not options.labelled_anomalies:
        raise UsageError("--max-training-rows requires --labelled-anomalies")
    if PROTOCOLS[options.protocol].is_transductive and (
        options.contamination or options.labelled_anomalies
    ):
        raise UsageError(
            f"--protocol {options.protocol} trains on all rows; "
            "omit --contamination and --labelled-anomalies"
        )
    _check_cluster_options(options.coordinator, options.num_processes, options.process_id)
    return options


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="python -m benchmarks.adbench",
        description="Train and score one-class detectors on the same splits of ADBench. "
        "A rerun skips finished work. The manual is docs/benchmark.md.",
    )
    add = parser.add_argument
    add(
        "--methods",
        type=parse_names,
        metavar="A,B",
        help=f"default: {_DEFAULT_METHODS}; also agni-paper, disent-paper, PyOD's lof, "
        "ocsvm, pca, ecod, deepsvdd, vae and lunar, and the variants in the manual",
    )
    add_run_options(parser)

    add = parser.add_argument_group("splits").add_argument
    add("--protocol", choices=PROTOCOLS, help="default: random, or disent for disent-suite")
    add(
        "--contamination",
        type=build_number_parser(float, 0, limit=1),
        default=0.0,
        metavar="FRACTION",
        help="move test anomalies into training, up to this fraction of the training rows",
    )
    add(
        "--noise-columns",
        type=build_number_parser(float, 0),
        default=0.0,
        metavar="RATIO",
        help="add this many standard normal columns per original column",
    )
    add(
        "--max-rows",
        type=build_number_parser(int, 100),
        metavar="N",
        help="sample at most this many rows of a data set (default: the protocol's limit)",
    )

    add = parser.add_argument_group("labels").add_argument
    add(
        "--labelled-anomalies",
        type=_parse_label_counts,
        metavar="N,M",
        help="give each method this many labelled anomalies from the test rows. The methods are "
        f"then {_DEFAULT_LABELLED_METHODS} (the default), agni-updated, disent-updated, devnet "
        "and xgbod",
    )
    add(
        "--max-training-rows",
        type=build_number_parser(int, 10),
        metavar="N",
        help="with --labelled-anomalies, sample N training rows and about 2N test rows",
    )

    add_data_options(parser, default="adbench")

    add = parser.add_argument_group("several machines").add_argument
    add(
        "--distributed",
        action="store_true",
        help="detect the other processes from SLURM or the TPU pod",
    )
    add(
        "--coordinator",
        type=build_pattern_parser(r"\S+:\d+", "HOST:PORT"),
        metavar="HOST:PORT",
        help="where process 0 listens",
    )
    add("--num-processes", type=build_number_parser(int, 1), metavar="N", help="with --coordinator")
    add(
        "--process-id",
        type=build_number_parser(int, 0),
        metavar="I",
        help="with --coordinator; 0 to N-1",
    )
    return parser


def _parse_label_counts(text: str) -> tuple[int, ...]:
    names = parse_names(text)
    if not all(name.isdecimal() and int(name) > 0 for name in names):
        raise argparse.ArgumentTypeError(f"must be positive integers, got {text}")
    return tuple(sorted(set(map(int, names))))


def _check_cluster_options(
    coordinator: str | None, n_processes: int | None, process_id: int | None
) -> None:
    if coordinator is None and n_processes is None and process_id is None:
        return
    if coordinator is None or n_processes is None or process_id is None:
        raise UsageError("--coordinator, --num-processes and --process-id must be passed together")
    if process_id >= n_processes:
        raise UsageError(
            f"--process-id must be below --num-processes, {n_processes}, got {process_id}"
        )
