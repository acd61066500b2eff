"""`python -m benchmarks.growth`: time and memory of the default estimators, in fresh processes."""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from benchmarks.arguments import build_number_parser, check_names, parse_names
from benchmarks.common import UsageError, format_markdown_row, format_markdown_table
from benchmarks.growth.launcher import REPOSITORY, Launcher
from benchmarks.growth.measurements import COLD_START, MEASUREMENTS, WARM_START, Case
from benchmarks.growth.probes import ESTIMATORS

_DEFAULT_MEASUREMENTS = ["start", "score", "row", "shapes"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments` (default: `sys.argv`), printing rows as they finish."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    names = options.measurements or (["shapes"] if options.shapes else _DEFAULT_MEASUREMENTS)
    try:
        check_names("measurement", names, MEASUREMENTS)
        check_names("method", options.methods, ESTIMATORS)
    except UsageError as error:
        parser.error(str(error))
    checkouts = [REPOSITORY]
    header = ["Measurement", "Method", "Shape", "Quantity", "Value"]
    if options.baseline:
        if not (options.baseline / "agni_jax").is_dir():
            parser.error(f"--baseline {options.baseline} is not a checkout: it has no agni_jax/")
        checkouts.append(options.baseline.resolve())
        header += ["Baseline", "Improvement"]

    print(format_markdown_table(header, []), end="", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        launchers = [Launcher(path, Path(directory), options.configure) for path in checkouts]
        for name, case in _list_cases(names, options):
            try:
                results = [MEASUREMENTS[name].measure(launcher, case) for launcher in launchers]
            except subprocess.CalledProcessError as error:
                parser.exit(1, f"error: {name} failed with exit code {error.returncode}: {case}\n")
            labels = [name, case.method, f"{case.n_rows:,} x {case.n_columns:,}"]
            for cells in format_results(*results):
                print(format_markdown_row([*labels, *cells]), end="", flush=True)


def format_results(
    values: Mapping[str, float], baseline_values: Mapping[str, float] | None = None
) -> Iterator[list[str]]:
    """Yield the cells of each quantity: name, value and, with a baseline, its value and the ratio.

    A ratio above 1 is an improvement: quantities named "rows/s" are rates, the others are costs.
    """
    if baseline_values is None:
        yield from ([name, _format_number(value)] for name, value in values.items())
        return
    comparisons = [(name, value, baseline_values[name]) for name, value in values.items()]
    if WARM_START in values:
        name = f"{WARM_START}, against the baseline with no cache"
        comparisons.append((name, values[WARM_START], baseline_values[COLD_START]))
    for name, value, baseline in comparisons:
        numerator, denominator = (value, baseline) if "rows/s" in name else (baseline, value)
        ratio = f"{numerator / denominator:.2f}x" if denominator else "-"
        yield [name, _format_number(value), _format_number(baseline), ratio]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _list_cases(names: Sequence[str], options: argparse.Namespace) -> Iterator[tuple[str, Case]]:
    for name in names:
        measurement = MEASUREMENTS[name]
        shapes = options.shapes or measurement.shapes
        for (n_rows, n_columns), method in product(shapes, options.methods):
            n_scored_rows = options.rows or measurement.n_scored_rows or n_rows
            yield name, Case(method, n_rows, options.columns or n_columns, n_scored_rows)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.growth",
        description=__doc__,
        epilog="\n".join(f"{name:12}{item.description}" for name, item in MEASUREMENTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, parse_count = parser.add_argument, build_number_parser(int, 1)
    add(
        "--measurements",
        type=parse_names,
        metavar="A,B",
        help=f"from those below (default: {','.join(_DEFAULT_MEASUREMENTS)}; with --shape, shapes)",
    )
    add("--methods", type=parse_names, default="agni,disent", metavar="A,B", help="default: both")
    add(
        "--shape",
        nargs=2,
        type=parse_count,
        action="append",
        metavar=("ROWS", "COLUMNS"),
        dest="shapes",
        help="shape of the training table; repeatable (default: the measurement's)",
    )
    add("--rows", type=parse_count, metavar="N", help="rows to score (default: the measurement's)")
    add("--columns", type=parse_count, metavar="N", help="replace the width of every shape")
    add("--baseline", type=Path, metavar="DIRECTORY", help="also measure this other checkout")
    add("--configure", action="store_true", help="call oneclass_jax.runtime.configure() first")
    return parser


if __name__ == "__main__":
    main()
