"""`python -m benchmarks.adbench`"""

# JAX and scikit-learn take seconds to import, which --help and a usage error do not need.
__lazy_modules__ = ["benchmarks.adbench.command", "oneclass_jax.runtime"]

import sys
from collections.abc import Sequence

from benchmarks.adbench.command import run_benchmark
from benchmarks.adbench.options import parse_options
from benchmarks.common import run_command
from oneclass_jax.runtime import configure


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments` (default: `sys.argv`) and return its exit code."""

    def parse_and_run() -> int:
        options = parse_options(arguments)
        configure()
        return run_benchmark(options)

    return run_command(parse_and_run)


if __name__ == "__main__":
    sys.exit(main())
