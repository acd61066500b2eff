"""Parameter validation. Each function raises a `ValueError` that names the parameter and value."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from sklearn.utils import check_scalar


def check_counts(minimum: int = 1, /, **parameters: object) -> None:
    """Check that each keyword argument is an integer of at least `minimum`."""
    for name, value in parameters.items():
        _check_number(value, name, Integral, min_val=minimum)


def check_between(
    low: float, high: float, /, *, include_low: bool = False, **parameters: object
) -> None:
    """Check that each keyword argument is in `(low, high)`, or `[low, high)` if `include_low`."""
    boundaries = "left" if include_low else "neither"
    for name, value in parameters.items():
        _check_number(value, name, Real, min_val=low, max_val=high, include_boundaries=boundaries)


def check_choice(choices: Collection[object], /, **parameters: object) -> None:
    """Check that each keyword argument is one of `choices`."""
    for name, value in parameters.items():
        if value not in choices:
            raise ValueError(
                f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}"
            )


def check_heads(heads: int, width: int) -> None:
    """Check that the number of attention heads divides `width`."""
    if width % heads:
        raise ValueError(f"heads ({heads}) must divide width ({width})")


def check_literals(config: object) -> None:
    """Check that each field of `config` annotated as `Literal` or `bool` has an allowed value."""
    for name, hint in get_type_hints(type(config)).items():
        if hint is bool or get_origin(hint) is Literal:
            check_choice(get_args(hint) or (False, True), **{name: getattr(config, name)})


def check_matrix(rows: Any) -> None:
    """Check that `rows` is a non-empty two-dimensional array."""
    if rows.ndim != 2 or not rows.size:
        raise ValueError(
            f"expected at least one row and column, as [rows, columns]; got shape {rows.shape}"
        )


def _check_number(value: object, name: str, number_type: type, **bounds: Any) -> None:
    # `check_scalar` accepts booleans and NaN, and raises `TypeError` for other types.
    if isinstance(value, bool) or not isinstance(value, number_type) or value != value:
        description = "an integer" if number_type is Integral else "a number"
        raise ValueError(f"{name} must be {description}, got {value!r}")
    check_scalar(value, name, number_type, **bounds)
