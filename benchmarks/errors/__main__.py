"""`python -m benchmarks.errors`: how many errors in mixed tables each method ranks first."""

import argparse
import importlib.util
import itertools
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from benchmarks.arguments import build_number_parser, check_names, parse_names
from benchmarks.common import UsageError
from benchmarks.errors.baselines import BASELINES
from benchmarks.errors.evaluation import DEFAULT_METHODS, METHODS, PROTOCOLS, evaluate_method
from benchmarks.errors.injection import DirtyTable
from benchmarks.errors.sources import GENERATORS, SUITES, generate_dirty_table, read_dirty_table
from benchmarks.errors.summary import format_summary
from oneclass_jax import runtime

_JOB_COLUMNS = ["table", "protocol", "seed", "method"]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.errors", description=__doc__)
    add = parser.add_argument
    add(
        "tables",
        nargs="*",
        metavar="TABLE",
        help=f"a clean CSV, or one of {', '.join([*SUITES, *GENERATORS])} (default: reporting)",
    )
    add(
        "--with-key",
        nargs=2,
        type=Path,
        action="append",
        default=[],
        metavar=("CSV", "KEY"),
        help="a table that already has errors, and the CSV file that lists them",
    )
    add(
        "--methods",
        type=parse_names,
        default=DEFAULT_METHODS,
        metavar="A,B",
        help=f"any of {', '.join(METHODS)} (default: all but the untrained ones)",
    )
    add("--protocol", choices=PROTOCOLS, default="scan", help="default: %(default)s")
    add(
        "--seeds",
        type=build_number_parser(int, 1),
        default=1,
        metavar="N",
        help="run seeds 0 to N-1 (default: 1)",
    )
    add("--out", type=Path, metavar="CSV", help="add the counts to this file, and skip its runs")
    return parser


def load_tables(options: argparse.Namespace) -> dict[tuple[str, int], DirtyTable]:
    """Return the requested tables by name and seed."""
    requested = options.tables or ([] if options.with_key else ["reporting"])
    names = [name for entry in requested for name in SUITES.get(entry, [entry])]
    files = [(Path(name), None) for name in names if name not in GENERATORS] + options.with_key
    for path, _ in files:
        if not path.suffix and not path.exists():
            check_names("table", [str(path)], [*SUITES, *GENERATORS])
    if len({path.name for path, _ in files}) < len(files):
        raise UsageError("results are listed by file name, so the CSV files need distinct names")
    tables = {}
    for seed in range(options.seeds):
        for path, key_path in files:
            tables[path.name, seed] = read_dirty_table(path, key_path, seed)
        for name in filter(GENERATORS.__contains__, names):
            tables[name, seed] = generate_dirty_table(name, seed)
    return tables


def read_results(path: Path | None) -> dict[tuple, pd.DataFrame]:
    """Return the counts in the file `path`, if it exists, by the values of `_JOB_COLUMNS`."""
    if path is None or not path.exists():
        return {}
    results = pd.read_csv(path)
    if list(results.columns[: len(_JOB_COLUMNS)]) != _JOB_COLUMNS:
        raise UsageError(f"--out {path} exists and is not a result file of this benchmark")
    return dict(iter(results.groupby(_JOB_COLUMNS)))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments` (default: `sys.argv`) and print the summary."""
    parser = build_parser()
    options = parser.parse_args(arguments)
    try:
        check_names("method", options.methods, METHODS)
        if BASELINES.keys() & options.methods and not importlib.util.find_spec("pyod"):
            raise UsageError("the baselines need PyOD: pip install '.[benchmark]'")
        saved = read_results(options.out)
        if options.out:
            options.out.parent.mkdir(parents=True, exist_ok=True)
        tables = load_tables(options)
    except (UsageError, OSError, ValueError) as error:
        parser.error(str(error))
    runtime.configure()

    results = []
    for (name, seed), method in tqdm(list(itertools.product(tables, options.methods)), unit="run"):
        job = (name, options.protocol, seed, method)
        if (counts := saved.get(job)) is None:
            counts = evaluate_method(method, tables[name, seed], options.protocol, seed)
            counts = pd.DataFrame([job], columns=_JOB_COLUMNS).merge(counts, how="cross")
            if options.out:
                counts.to_csv(options.out, mode="a", header=not options.out.exists(), index=False)
        results.append(counts)
    print(format_summary(pd.concat(results)), end="")


if __name__ == "__main__":
    main()
