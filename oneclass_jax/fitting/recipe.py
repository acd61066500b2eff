"""Recipes, which are presets of model and training settings, and overrides by name."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from oneclass_jax.scoring.columns import ColumnExpert
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.scoring.model import Model
from oneclass_jax.scoring.scaling import ScalingKind
from oneclass_jax.training.config import AdamW, Training
from oneclass_jax.validation import check_counts, check_literals

_Path = tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    """A model with its training and preprocessing settings.

    Attributes:
        model: The pure functions to train and score with.
        training: The optimizer, batch size and run length.
        scaling: The feature scaling: "none", "standard" or "soft".
        max_stored: The maximum number of training rows that are kept for retrieval, which bounds
            the model's size and scoring time. An ensemble trains on these rows only.
    """

    model: Model | Ensemble
    training: Training
    scaling: ScalingKind = "standard"
    max_stored: int = 32_768

    def __post_init__(self) -> None:
        check_literals(self)
        check_counts(2, max_stored=self.max_stored)


def build_column_recipe(expert: ColumnExpert, n_rows: int) -> Recipe:
    """Return the default recipe of a method's `expert` for a mixed table of `n_rows` rows."""
    weight_decay = min(max(0.3, 900 / n_rows), 1.5)  # Small tables would be memorized.
    optimizer = AdamW(learning_rate=0.02, weight_decay=weight_decay, anneal=True)
    training = Training(optimizer, batch_size=64, steps=min(max(200, n_rows // 8), 1000))
    ensemble = Ensemble(
        expert, learned_weight=0.02, distance_weight=0.1, center_weight=0.1, ridge_weight=0.12
    )
    return Recipe(ensemble, training, scaling="none")


def override_settings[Settings](settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return a copy of nested dataclasses with some leaf fields replaced.

    Args:
        settings: A dataclass, whose fields may be dataclasses.
        overrides: The new values, by the keys of `flatten_settings`.

    Raises:
        ValueError: If a key is unknown or ambiguous, or a value is invalid.

    >>> from oneclass_jax.training.config import AdamW, Training
    >>> override_settings(Training(AdamW(1e-3), 64, epochs=5), {"learning_rate": 0.1}).optimizer
    AdamW(learning_rate=0.1, weight_decay=0.0, anneal=False)
    """
    paths = _get_paths_by_key(settings)
    for key in sorted(overrides.keys() - paths.keys()):
        if matches := [other for other, path in paths.items() if path[-1] == key]:
            raise ValueError(f"the setting {key!r} is ambiguous; use {' or '.join(matches)}")
        raise ValueError(f"unknown setting {key!r}; this recipe has {', '.join(sorted(paths))}")
    return _replace_fields(settings, {paths[key]: value for key, value in overrides.items()}, ())


def flatten_settings(settings: Any) -> dict[str, Any]:
    """Return the leaf fields of nested dataclasses.

    A key is the field's name or, if several fields have that name, its dotted path, such as
    "model.steps" and "training.steps".
    """
    paths = _get_paths_by_key(settings)
    return {key: reduce(getattr, path, settings) for key, path in paths.items()}


def convert_to_dict(settings: Any) -> Any:
    """Return nested dataclasses as nested dictionaries."""
    if not dataclasses.is_dataclass(settings):
        return settings
    return {name: convert_to_dict(value) for name, value in _get_fields(settings).items()}


def _get_fields(settings: Any) -> dict[str, Any]:
    return {
        field.name: getattr(settings, field.name)
        for field in dataclasses.fields(settings)
        if field.metadata.get("is_setting", True)
    }


def _get_paths_by_key(settings: Any) -> dict[str, _Path]:
    paths = list(_iter_leaf_paths(settings, ()))
    name_counts = Counter(path[-1] for path in paths)
    return {path[-1] if name_counts[path[-1]] == 1 else ".".join(path): path for path in paths}


def _iter_leaf_paths(value: Any, path: _Path) -> Iterator[_Path]:
    if not dataclasses.is_dataclass(value):
        yield path
        return
    for name, child in _get_fields(value).items():
        yield from _iter_leaf_paths(child, (*path, name))


def _replace_fields(value: Any, overrides: Mapping[_Path, Any], path: _Path) -> Any:
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return overrides.get(path, value)
    fields = {
        field.name: _replace_fields(getattr(value, field.name), overrides, (*path, field.name))
        for field in dataclasses.fields(value)
    }
    return dataclasses.replace(value, **fields)
