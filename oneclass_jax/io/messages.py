"""The reader's error types, and list formatting for messages."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Suggestion(NamedTuple):
    """A `TableReader` parameter value that would resolve an error, and what it would do."""

    parameter: str
    value: object
    purpose: str


class TableReadError(ValueError):
    """A file cannot be read as a table, or can be read in more than one way.

    Args:
        reason: What is wrong with the file.
        suggestions: Reader parameters that would resolve the error.
    """

    def __init__(self, reason: str, *suggestions: Suggestion) -> None:
        super().__init__(reason, *suggestions)
        self.reason, self.suggestions = reason, suggestions

    def __str__(self) -> str:
        return self.format_message("{}={!r}".format)

    def format_message(self, format_argument: Callable[[str, object], str]) -> str:
        """Return the message, with each suggestion written by `format_argument(parameter, value)`.

        >>> str(TableReadError("row 1 is data", Suggestion("header_row", 0, "for no header")))
        'row 1 is data. Pass header_row=0 for no header'
        """
        choices = [
            f"{format_argument(parameter, value)} {purpose}"
            for parameter, value, purpose in self.suggestions
        ]
        return f"{self.reason}. Pass {', or '.join(choices)}" if choices else self.reason


def format_list(items: Iterable[object], max_count: int = 20) -> str:
    """Join the first `max_count` of `items` with commas, and count the rest.

    >>> format_list("abcd", max_count=2)
    'a, b and 2 more'
    """
    texts = list(map(str, items))
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix
