"""The subcommands of `agni`, one module each."""

import gc
import warnings
from argparse import Namespace

from agni_jax.cli.commands.demo import run_demo
from agni_jax.cli.commands.evaluate import run_evaluate
from agni_jax.cli.commands.fit import run_fit
from agni_jax.cli.commands.scan import run_scan
from agni_jax.cli.commands.score import run_score
from agni_jax.cli.commands.update import run_update
from agni_jax.cli.console import ExitCode
from oneclass_jax.table import ColumnsLeftOut

_COMMANDS = {
    "demo": run_demo,
    "fit": run_fit,
    "score": run_score,
    "update": run_update,
    "scan": run_scan,
    "evaluate": run_evaluate,
}


def run_command(options: Namespace) -> ExitCode:
    """Run the subcommand that `options.command` names and return its exit code."""
    warnings.simplefilter("ignore", ColumnsLeftOut)  # `log_column_types` reports these columns
    gc.set_threshold(200_000)  # parsing allocates many small lists and no reference cycles
    return _COMMANDS[options.command](options)
