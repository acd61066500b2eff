"""Time the published models in JAX and in PyTorch."""

import argparse
import dataclasses
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed.cases import BATCH_SIZES, METHODS, TASKS, build_cases

_QUICK_DEFAULTS = {
    "tasks": ["train", "score"],
    "columns": [21, 36, 166],
    "random_shapes": 0,
    "seconds": 0.25,
}


def parse_arguments() -> argparse.Namespace:
    """Return the validated command-line options, or exit with a usage error."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add("--seeds", nargs="+", type=int, default=[5, 1], metavar="N", help="default: 5 1")
    add("--columns", nargs="*", type=int, default=list(BATCH_SIZES["agni"]), metavar="N")
    add("--random-shapes", type=int, default=2, help="additional sampled shapes (default: 2)")
    add("--shape-seed", type=int, default=0)
    add("--seconds", type=float, default=2.0, help="duration of a timed run (default: 2)")
    add("--rounds", type=int, default=3, help="timed runs of each library (default: 3)")
    add("--jobs", type=int, default=1, help="cases to compile concurrently (default: 1)")
    add("--no-compile", action="store_true", help="do not try torch.compile")
    add("--quick", action="store_true", help="short runs of training and scoring at three shapes")
    add("--out", type=Path, default=Path("results/speed.csv"), help="default: %(default)s")
    if parser.parse_args().quick:
        parser.set_defaults(**_QUICK_DEFAULTS)
    options = parser.parse_args()
    if min(options.columns, default=3) < 3:
        parser.error("--columns must be at least 3")
    if min(options.rounds, options.seconds, options.jobs, *options.seeds) <= 0:
        parser.error("--rounds, --seconds, --jobs and --seeds must be positive")
    if not options.columns and options.random_shapes < 1:
        parser.error("no shapes to time: pass --columns or --random-shapes")
    if not find_spec("torch"):
        parser.error("PyTorch is not installed: install the `benchmark` extra")
    return options


def main() -> None:
    """Run the selected cases, write them to `--out` as they finish, and print the tables."""
    options = parse_arguments()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share one GPU.
    if options.jobs > 1:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    # Imported after parsing, so that --help and usage errors are immediate.
    import pandas as pd
    from tqdm import tqdm

    from benchmarks.speed.comparison import TimingConfig, benchmark_cases
    from benchmarks.speed.machine import measure_machine
    from benchmarks.speed.tables import format_speed_tables
    from benchmarks.speed.workers import call_in_worker

    machine = call_in_worker(measure_machine)
    config = TimingConfig(options.seconds, options.rounds, not options.no_compile, options.jobs)
    cases = build_cases(
        options.methods,
        options.tasks,
        options.seeds,
        options.columns,
        options.random_shapes,
        options.shape_seed,
    )
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results = []
    measurements = zip(cases, benchmark_cases(cases, machine, config), strict=True)
    for case, measurement in tqdm(measurements, total=len(cases), unit="case", file=sys.stderr):
        metadata = {"has_patches": case.has_patches, "machine": machine.description}
        results.append(dataclasses.asdict(case) | metadata | measurement)
        pd.DataFrame(results).to_csv(options.out, index=False, float_format="%.4g")
    print(machine.description + "\n", *format_speed_tables(pd.DataFrame(results)), sep="\n")


if __name__ == "__main__":
    main()
