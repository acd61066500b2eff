"""The resolution of a detector's constructor arguments into a recipe."""

from collections.abc import Mapping
from typing import Any

from oneclass_jax.fitting.recipe import Recipe, flatten_settings, override_settings

# The constructor arguments that do not override a setting of the recipe.
_TABLE_ARGUMENTS = {"column_types", "spelling", "time_ordered"}
_ESTIMATOR_ARGUMENTS = {"recipe", "options", "false_alarm_rate", "random_state", "verbose"}


def apply_arguments(
    recipe: Recipe, arguments: Mapping[str, Any], options: Mapping[str, Any] | None
) -> Recipe:
    """Return `recipe`, overridden by the constructor `arguments` that are not None and `options`.

    Raises:
        ValueError: If a setting is unknown or invalid, or two settings conflict.
    """
    overrides = _collect_overrides(arguments, options)
    known_keys = flatten_settings(recipe)
    steps_key, epochs_key = (
        name if name in known_keys else f"training.{name}" for name in ("steps", "epochs")
    )
    # `Training` ignores steps if it has epochs, including those of the recipe.
    steps = overrides.get(steps_key)
    if steps is not None and overrides.setdefault(epochs_key, None) is not None:
        raise ValueError(
            f"{epochs_key}={overrides[epochs_key]!r} conflicts with {steps_key}={steps!r}; "
            "set only one"
        )
    return override_settings(recipe, overrides)


def accepts_arguments(
    recipe: Recipe, arguments: Mapping[str, Any], options: Mapping[str, Any] | None
) -> bool:
    """Return whether the `recipe` for mixed tables has every setting that the user overrides."""
    # The features of a mixed table are already scaled.
    known_keys = flatten_settings(recipe).keys() - {"scaling"}
    return _collect_overrides(arguments, options).keys() <= known_keys


def _collect_overrides(
    arguments: Mapping[str, Any], options: Mapping[str, Any] | None
) -> dict[str, Any]:
    settings = {
        name: value
        for name, value in arguments.items()
        if name not in _TABLE_ARGUMENTS | _ESTIMATOR_ARGUMENTS and value is not None
    }
    return merge_settings(settings, options)


def merge_settings(
    arguments: Mapping[str, Any], options: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the union of both, or raise `ValueError` if they differ on a name."""
    merged = {**arguments, **(options or {})}
    for name, value in arguments.items():
        if merged[name] is not value and merged[name] != value:
            raise ValueError(
                f"{name}={value!r} conflicts with options[{name!r}]={merged[name]!r}; set only one"
            )
    return merged
