"""Usage errors, interruptible calls and Markdown tables, shared by the benchmark commands."""

import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any


class UsageError(Exception):
    """An invalid request. Commands print its message without a traceback."""


def run_command(command: Callable[[], int]) -> int:
    """Call a resumable command and return its exit code, or 2 after a `UsageError`.

    On Ctrl-C the process exits immediately with code 130.
    """
    try:
        return command()
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to resume.", file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for compilers, devices and other machines


def call_interruptibly(function: Callable[[], Any], timeout_s: float | None = None) -> Any:
    """Return `function()`, run in a thread so that Ctrl-C interrupts a blocking native call.

    Raises:
        multiprocessing.TimeoutError: If the call takes longer than `timeout_s`.
    """
    with ThreadPool(1) as pool:  # daemon threads, so an abandoned call does not delay the exit
        return pool.apply_async(function).get(timeout_s)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with one line for each of `rows`."""
    return "".join(map(format_markdown_row, [header, ["---"] * len(header), *rows]))


def format_markdown_row(cells: Sequence[str]) -> str:
    """Return one line of a Markdown table, with its newline."""
    return f"| {' | '.join(cells)} |\n"


def wrap_text(text: str) -> str:
    """Wrap `text` at 100 characters without breaking paths or hyphenated names."""
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
