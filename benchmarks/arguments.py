"""Argument types and checks shared by the benchmark commands."""

import argparse
import difflib
import math
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from benchmarks.common import UsageError


def add_run_options(parser: argparse.ArgumentParser, default_seeds: int | None = 5) -> None:
    """Add `--seeds` and `--out` to `parser`. None leaves the seed count to the experiment."""
    add = parser.add_argument
    add(
        "--seeds",
        type=build_number_parser(int, 1),
        default=default_seeds,
        metavar="N",
        help=f"run seeds 0 to N-1 (default: {default_seeds or "the experiment's"})",
    )
    add("--out", type=Path, default="results", metavar="DIR", help="default: %(default)s")


def check_names(category: str, names: Sequence[str], choices: Collection[str]) -> None:
    """Raise `UsageError`, with the closest matches, if one of `names` is not in `choices`."""
    for name in names:
        if name not in choices:
            matches = " or ".join(difflib.get_close_matches(name, choices))
            hint = f"did you mean {matches}?" if matches else f"choose from {', '.join(choices)}"
            raise UsageError(f"unknown {category} {name!r}; {hint}")


def parse_names(text: str) -> list[str]:
    """Split a comma-separated list into distinct lower-case names."""
    return list(dict.fromkeys(name.strip().lower() for name in text.split(",")))


def build_number_parser(
    number_type: type, minimum: float, limit: float = math.inf
) -> Callable[[str], Any]:
    """Return an argparse type for a number with `minimum <= value < limit`."""

    def parse_number(text: str) -> Any:
        if not minimum <= (value := number_type(text)) < limit:
            upper_bound = f" and below {limit}" if limit < math.inf else ""
            raise argparse.ArgumentTypeError(f"must be at least {minimum}{upper_bound}, got {text}")
        return value

    parse_number.__name__ = number_type.__name__  # argparse reports "invalid <name> value"
    return parse_number


def build_pattern_parser(pattern: str, description: str) -> Callable[[str], str]:
    """Return an argparse type for text that matches `pattern`. Errors quote `description`."""

    def check_text(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"must be {description}, got {text}")
        return text

    return check_text
