"""`python -m agni_jax` is the `agni` command."""

import sys

from agni_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
