"""`python -m benchmarks.throughput`: the `throughput` measurement of `benchmarks.growth`."""

import sys

from benchmarks.growth.__main__ import main

if __name__ == "__main__":
    main(["--measurements", "throughput", *sys.argv[1:]])
