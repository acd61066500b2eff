"""The model file: its container, its schema and its migrations."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from oneclass_jax.fitting.recipe import Recipe
from oneclass_jax.persistence import schema
from oneclass_jax.persistence.archive import read_archive, write_archive
from oneclass_jax.persistence.migration import migrate_model
from oneclass_jax.table import TableEncoder
from oneclass_jax.updating.state import FittedState


def save_detector(
    path: str | os.PathLike, method: str, arguments: Mapping[str, Any], state: FittedState
) -> None:
    """Write a detector's class name `method`, constructor `arguments` and `state` to `path`."""
    metadata = schema.serialize_metadata(method, arguments, state)
    write_archive(path, metadata, schema.serialize_arrays(state))


def load_detector[T](
    path: str | os.PathLike,
    construct: Callable[[str, dict[str, Any], TableEncoder], tuple[T, Recipe]],
) -> tuple[T, FittedState]:
    """Read a model file of any format up to the current one.

    Args:
        path: The file that `save_detector` wrote.
        construct: Takes the saved class name, constructor arguments and encoder. Returns an
            unfitted detector and a recipe of the right structure, whose settings are then replaced.

    Returns:
        The unfitted detector and its saved state.
    """
    metadata, arrays = read_archive(path)
    encoder = schema.deserialize_encoder(metadata, arrays)
    detector, template = construct(*schema.deserialize_constructor(metadata), encoder)
    recipe = schema.deserialize_recipe(metadata, template)
    recipe, arrays = migrate_model(metadata["format"], recipe, arrays)
    return detector, schema.deserialize_state(metadata, arrays, recipe, encoder)
