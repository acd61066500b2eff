"""`python -m benchmarks.reproduction`: rerun an experiment of either paper."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.arguments import add_run_options, build_number_parser, check_names, parse_names
from benchmarks.common import UsageError, run_command
from benchmarks.data.loading import collect_datasets
from benchmarks.data.options import add_data_options, resolve_data_options
from benchmarks.reproduction.diagnostics import DIAGNOSTICS
from benchmarks.reproduction.execution import run_variants, save_figure, write_report
from benchmarks.reproduction.experiments import EXPERIMENTS, override_epochs
from oneclass_jax import runtime
from oneclass_jax.io.atomic import write_atomically


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments` (default: `sys.argv`) and return its exit code."""
    choices = EXPERIMENTS | DIAGNOSTICS
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.reproduction",
        description=__doc__,
        epilog="\n".join(f"{name:22}{entry.title}" for name, entry in choices.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("name", choices=choices, metavar="EXPERIMENT", help="one of those below")
    add("--methods", type=parse_names, metavar="A,B", help="only these variants")
    add("--runs", type=Path, metavar="CSV", help="report these runs instead of running any")
    add(
        "--epochs",
        type=build_number_parser(int, 1),
        metavar="N",
        help="train the papers' recipes for N epochs",
    )
    add_run_options(parser, default_seeds=None)
    add_data_options(parser, default="the experiment's")
    options = parser.parse_args(arguments)
    runtime.configure()
    try:
        return run_command(lambda: _run_experiment(options.name, options))
    except OSError as error:
        parser.exit(2, f"error: {error}\n")


def _run_experiment(name: str, options: argparse.Namespace) -> int:
    resolve_data_options(options)
    if name in DIAGNOSTICS and (options.runs or options.methods or options.epochs):
        raise UsageError(
            f"{name} plots single models, so it takes no --runs, --methods or --epochs"
        )
    if options.runs:
        print(write_report(name, EXPERIMENTS[name], pd.read_csv(options.runs), options.out))
        return 0
    requested = options.datasets or (EXPERIMENTS | DIAGNOSTICS)[name].datasets
    datasets, missing = collect_datasets(requested, options.data_dir, options.mirror)
    if missing:
        print(f"Missing: {', '.join(missing)}", file=sys.stderr)
    if name in DIAGNOSTICS:
        figure = DIAGNOSTICS[name].plot_figure(datasets, options.out / "checkpoints" / name)
        save_figure(figure, options.out / f"{name}.png")
        return 0
    experiment = EXPERIMENTS[name]
    variants = experiment.variants
    check_names("variant", labels := options.methods or list(variants), variants)
    selected = {label: variants[label] for label in labels}
    if options.epochs:
        selected = {label: override_epochs(selected[label], options.epochs) for label in labels}
    n_seeds = options.seeds or experiment.n_seeds
    runs, has_failures = run_variants(
        selected, datasets, n_seeds, options.out, experiment.runs_in_order
    )
    if options.epochs:
        runs["epochs"] = options.epochs
    write_atomically(options.out / f"{name}.csv", runs.to_csv(index=False).encode())
    print(write_report(name, experiment, runs, options.out))
    return int(has_failures)


if __name__ == "__main__":
    sys.exit(main())
