"""The `agni` command."""

import errno
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from agni_jax.cli.arguments import parse_arguments
from agni_jax.cli.console import ExitCode, log_to_stderr

# JAX and scikit-learn take seconds to import, and --help and usage errors need neither.
lazy from agni_jax.cli.commands import run_command
lazy from agni_jax.cli.options import format_error
lazy from oneclass_jax.runtime import configure

_logger = logging.getLogger(__name__)

_SYSTEM_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and report any expected error as one line on standard error.

    Args:
        arguments: The command line without the program name. Defaults to `sys.argv[1:]`.

    Returns:
        An `ExitCode`.

    Raises:
        SystemExit: For `--help`, or if `arguments` cannot be parsed.
    """
    options = parse_arguments(arguments)
    # Raising KeyboardInterrupt unwinds the stack, which removes temporary files.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with log_to_stderr(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _logger.warning("Note: %s", message)
            try:
                configure()
                return run_command(options)
            except (OSError, ValueError, MemoryError, FloatingPointError) as error:
                return _handle_error(error)
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _handle_error(error: Exception) -> ExitCode:
    try:
        sys.stdout.flush()
    except OSError:  # Python flushes standard output at exit, which would raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    match error:
        case BrokenPipeError():
            return ExitCode.BROKEN_PIPE
        case OSError():
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            exit_code = ExitCode.FAILURE if error.errno in _SYSTEM_ERRNOS else ExitCode.USAGE_ERROR
        case ValueError():
            message, exit_code = format_error(error), ExitCode.USAGE_ERROR
        case _:
            message, exit_code = str(error) or "out of memory", ExitCode.FAILURE
    _logger.error("error: %s", message)
    return exit_code
