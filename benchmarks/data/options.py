"""Command-line options that select data sets and their location."""

import argparse
import os
from pathlib import Path

from benchmarks.arguments import build_pattern_parser, check_names
from benchmarks.common import UsageError
from benchmarks.data.catalog import BUILTIN_DATASETS, CATALOG, SUITES

_KNOWN_NAMES = [*SUITES, *CATALOG, *BUILTIN_DATASETS]


def add_data_options(parser: argparse.ArgumentParser, default: str) -> None:
    """Add `--datasets`, `--data-dir` and `--mirror`. The help shows `default` for `--datasets`."""
    add = parser.add_argument_group("data").add_argument
    add(
        "--datasets",
        type=_parse_datasets,
        metavar="A,B",
        help=f"data sets by name, the suites {', '.join(SUITES)}, or paths of .npz files with "
        f"arrays X and y, or of directories of them (default: {default})",
    )
    add(
        "--data-dir",
        type=Path,
        action="append",
        metavar="DIR",
        help="use the files here and download nothing; repeatable (default: $ADBENCH_DIR)",
    )
    add(
        "--mirror",
        type=build_pattern_parser(r"https?://\S+", "an http:// or https:// URL"),
        default=os.environ.get("ADBENCH_MIRROR") or None,
        metavar="URL",
        help="download from this base URL instead of GitHub (default: $ADBENCH_MIRROR)",
    )


def resolve_data_options(options: argparse.Namespace) -> None:
    """Validate the data options, and default `options.data_dir` to `$ADBENCH_DIR`.

    Raises:
        UsageError: If a data set name is unknown or a data directory does not exist.
    """
    names = [item for item in options.datasets or [] if isinstance(item, str)]
    check_names("data set", names, _KNOWN_NAMES)
    if options.data_dir is None:
        paths = os.environ.get("ADBENCH_DIR", "").split(os.pathsep)
        options.data_dir = [Path(path) for path in paths if path]
    for directory in options.data_dir:
        if not directory.is_dir():
            raise UsageError(f"the data directory {directory} does not exist")


def _parse_datasets(text: str) -> list[str | Path]:
    return list(dict.fromkeys(_parse_dataset(item.strip()) for item in text.split(",")))


def _parse_dataset(text: str) -> str | Path:
    """Return a lower-case name or a path. A known name takes precedence over a directory."""
    name = text.lower()
    if not name or name in _KNOWN_NAMES:
        return name
    path = Path(text).expanduser()
    return path if name.endswith(".npz") or path.name != text or path.exists() else name
