"""Exit codes and logging to standard error."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

_LOGGER_NAMES = ("agni_jax", "oneclass_jax")


class ExitCode(IntEnum):
    """The exit codes of the `agni` command."""

    SUCCESS = 0
    FAILURE = 1
    USAGE_ERROR = 2
    ANOMALIES_FOUND = 3
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class _SingleLineFormatter(logging.Formatter):
    """Replaces control characters, so that text from a file cannot inject terminal escapes."""

    def format(self, record: logging.LogRecord) -> str:
        return "".join(char if char.isprintable() else " " for char in record.getMessage())


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Send this project's log records of level INFO and above to standard error in the block."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter())
    with ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            # Orbax's absl logging adds a root handler, which would print each record again.
            stack.callback(setattr, logger, "propagate", logger.propagate)
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            logger.propagate = False
        yield
