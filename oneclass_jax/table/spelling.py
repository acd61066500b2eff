"""The user's options for number and date formats, and the error that asks for one."""

from dataclasses import dataclass
from typing import Literal

DecimalSeparator = Literal[".", ","]


@dataclass(frozen=True)
class Spelling:
    """The format of numbers and dates in text cells. A field that is None is inferred per column.

    Attributes:
        decimal: The decimal separator. Cells that use the other one are malformed.
        day_first: Whether `01/02/2027` is 1 February. Cells in the other order are malformed.
        default_decimal: The decimal separator of columns whose cells do not determine one.

    Raises:
        ValueError: If a field has any other value.
    """

    decimal: DecimalSeparator | None = None
    day_first: bool | None = None
    default_decimal: DecimalSeparator | None = None

    def __post_init__(self) -> None:
        separators = {self.decimal, self.default_decimal}
        if not separators <= {None, ".", ","} or self.day_first not in (None, True, False):
            raise ValueError(f"decimal must be '.' or ',', and day_first a boolean; got {self}")


class AmbiguousSpelling(ValueError):
    """A cell has two readings, and nothing in its column selects one.

    Attributes:
        setting: The field of `Spelling` that resolves the ambiguity.
        cause: The message without the advice on how to resolve it.
    """

    def __init__(self, column: object, cell: str, setting: str) -> None:
        super().__init__(column, cell, setting)  # unpickling calls the constructor with these
        subject = "decimal separator" if setting == "decimal" else "order of day and month"
        self.setting = setting
        self.cause = f"cannot infer the {subject} of {cell!r} in column {column!r}"

    def __str__(self) -> str:
        first, second = (".", ",") if self.setting == "decimal" else (True, False)
        return (
            f"{self.cause}; pass spelling=Spelling({self.setting}={first!r}) "
            f"or Spelling({self.setting}={second!r})"
        )
