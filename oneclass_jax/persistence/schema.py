"""Every key of a saved model, and the conversion of its objects to JSON values and arrays.

Keys are written out here so that renaming a Python identifier cannot change the file format. The
exceptions belong to each method: its own arguments and settings are saved under their public
keyword names, and its parameters under the names that its Flax modules declare.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from oneclass_jax.drift import Profile, derive_profiles
from oneclass_jax.drift.conditions import Conditions
from oneclass_jax.fitting.recipe import Recipe, flatten_settings, override_settings
from oneclass_jax.persistence.feedback import (
    deserialize_feedback,
    serialize_feedback_arrays,
    serialize_feedback_metadata,
)
from oneclass_jax.persistence.relations import deserialize_relations, serialize_relations
from oneclass_jax.scoring.fitted import FittedModel
from oneclass_jax.scoring.model import Scorer
from oneclass_jax.scoring.scaling import Scaling, Standardizer
from oneclass_jax.scoring.stored import StoredRows
from oneclass_jax.table import Spelling, TableEncoder
from oneclass_jax.table.columns import COLUMN_TYPES, Column, CountedCategory
from oneclass_jax.table.formats import ColumnFormat, SpellingOptions
from oneclass_jax.table.relational import RelationalEncoder
from oneclass_jax.updating.state import FittedState

# The module that defines each built-in method, by saved class name. Loading imports it.
METHOD_MODULES = {"AGNI": "agni_jax.estimator", "DisentAD": "disent_jax.estimator"}

# Each table maps a saved key to the Python name that holds its value.
_ARGUMENT_KEYS = {
    "recipe": "recipe",
    "options": "options",
    "column_types": "column_types",
    "spelling": "spelling",
    "time_ordered": "time_ordered",
    "false_alarm_rate": "false_alarm_rate",
    "random_state": "random_state",
    "verbose": "verbose",
}
_SETTING_KEYS = {
    "scaling": "scaling",
    "max_stored": "max_stored",
    "batch_size": "batch_size",
    "epochs": "epochs",
    "steps": "steps",
    "learning_rate": "learning_rate",
    "weight_decay": "weight_decay",
    "anneal": "anneal",
    "folds": "folds",
    "distance_neighbors": "distance_neighbors",
    "network_weight": "network_weight",
    "learned_weight": "learned_weight",
    "distance_weight": "distance_weight",
    "center_weight": "center_weight",
    "ridge_weight": "ridge_weight",
    "root_weight": "root_weight",
    "gap_weight": "gap_weight",
    "tail_weight": "tail_weight",
    "cell_weight": "cell_weight",
    "ridge_neighbors": "ridge_neighbors",
    "max_candidates": "max_candidates",
}
_STORED_KEYS = {
    "rows": "rows",
    "positions": "training_indices",
    "folds": "folds",
    "scores": "scores",
    "cells": "cells",
}
_FORMAT_KEYS = {"decimal": "decimal", "day_first": "day_first"}
_SPELLING_KEYS = _FORMAT_KEYS | {"default_decimal": "default_decimal"}
_COLUMN_CLASSES = COLUMN_TYPES | {"counted_category": CountedCategory}
_COLUMN_KEYS = {
    "number": {"median": "median", "far": "out_of_range_value", "has_blanks": "has_missing"},
    "category": {"levels": "levels", "labels": "labels", "novelty": "novelty"},
    "counted_category": {
        "levels": "levels",
        "labels": "labels",
        "novelty": "novelty",
        "counts": "counts",
    },
    "date": {"cycles": "cycles", "has_blanks": "has_missing", "notation": "notation"},
    "ignore": {"reason": "reason"},
}


def serialize_metadata(
    method: str, arguments: Mapping[str, Any], state: FittedState
) -> dict[str, Any]:
    """Return the JSON values of a detector with class name `method` and constructor `arguments`."""
    return {
        "method": method,
        "arguments": _serialize_arguments(arguments),
        "recipe": _serialize_recipe(state.recipe),
        "encoder": _serialize_encoder(state.encoder),
        "time_ordered": state.time_ordered,
        "drift_levels": [list(item.conditions.levels.items()) for item in state.drift_profiles],
        "row_count": state.row_count,
        "feedback": state.feedback and serialize_feedback_metadata(state.feedback),
    }


def serialize_arrays(state: FittedState) -> dict[str, Any]:
    """Return the learned arrays. Derived arrays, such as the neighbor index, are omitted."""
    model = state.model
    arrays = {
        "params": model.params,
        "losses": model.losses,
        "scaling": _serialize_scaling(model.scaling),
        "training_scores": state.training_scores,
    }
    if len(model.stored.rows):  # Orbax cannot save an empty array.
        arrays["stored"] = {
            key: values
            for key, values in _get_attributes(model.stored, _STORED_KEYS).items()
            if values is not None
        }
    if isinstance(state.encoder, RelationalEncoder):
        arrays["relations"] = serialize_relations(state.encoder.relations_)[1]
    if state.feedback:
        arrays["feedback"] = serialize_feedback_arrays(state.feedback)
    if exported := model.model.export_state(model.fitted):
        arrays["balance"] = exported
    if state.drift_profiles:
        arrays["drift"] = _serialize_profiles(state.drift_profiles)
    return arrays


def deserialize_constructor(metadata: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the detector's class name and constructor arguments."""
    saved = {key: _restore_tuples(value) for key, value in metadata["arguments"].items()}
    if saved.get("options"):
        saved["options"] = {key: _restore_tuples(value) for key, value in saved["options"].items()}
    if saved.get("column_types"):
        saved["column_types"] = dict(saved["column_types"])
    if saved.get("spelling"):
        saved["spelling"] = _deserialize_spelling(saved["spelling"])
    return metadata["method"], _rename_keys(saved, _ARGUMENT_KEYS)


def deserialize_recipe(metadata: Mapping[str, Any], template: Recipe) -> Recipe:
    """Return `template` with every saved setting, so that newer defaults cannot change a model."""
    saved = _rename_keys(metadata["recipe"], _SETTING_KEYS)
    if metadata["format"] < 3:  # Fields with the same name shared one key.
        names = {key: key.rpartition(".")[2] for key in flatten_settings(template) if "." in key}
        shared = {key: saved[name] for key, name in names.items() if name in saved}
        saved = {key: saved[key] for key in saved.keys() - names.values()} | shared
    return override_settings(template, {key: _restore_tuples(saved[key]) for key in saved})


def deserialize_state(
    metadata: Mapping[str, Any], arrays: Mapping[str, Any], recipe: Recipe, encoder: TableEncoder
) -> FittedState:
    """Invert `serialize_metadata` and `serialize_arrays`, given `recipe` and `encoder`."""
    model = _deserialize_model(recipe.model, arrays)
    time_ordered, scores = metadata["time_ordered"], arrays["training_scores"]
    if "drift" in arrays:
        profiles = _deserialize_profiles(metadata["drift_levels"], arrays["drift"])
    else:
        profiles = derive_profiles(encoder, model, time_ordered, len(scores))
    # Formats 1 and 2 have no "row_count". After a scan, the indices exceed the number of scores.
    min_row_count = max(len(scores), int(model.stored.training_indices.max(initial=0)) + 1)
    row_count, feedback = metadata.get("row_count", min_row_count), None
    if metadata.get("feedback"):
        feedback = deserialize_feedback(metadata["feedback"], arrays["feedback"])
    return FittedState(recipe, encoder, time_ordered, model, scores, profiles, row_count, feedback)


def _serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    settings = flatten_settings(recipe)
    for key, value in settings.items():
        if not _is_serializable(value):
            raise TypeError(
                f"cannot save the setting {key}={value!r}; use None, booleans, numbers, strings "
                "or tuples of these"
            )
    return _rename_keys(settings, _invert_keys(_SETTING_KEYS))


def _is_serializable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_serializable, value))
    return value is None or isinstance(value, int | float | str | np.number | np.bool)


def _serialize_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    saved = _rename_keys(arguments, _invert_keys(_ARGUMENT_KEYS))
    if isinstance(saved.get("random_state"), np.random.RandomState):
        saved["random_state"] = None
    if saved.get("column_types"):  # JSON's keys are strings, but column names need not be.
        saved["column_types"] = list(saved["column_types"].items())
    if saved.get("spelling"):
        saved["spelling"] = _serialize_spelling(saved["spelling"])
    return saved


def _serialize_encoder(encoder: TableEncoder) -> dict[str, Any]:
    return {
        "columns": [
            [name, *_serialize_column(column)] for name, column in encoder.columns_.items()
        ],
        "relations": serialize_relations(encoder.relations_)[0]
        if isinstance(encoder, RelationalEncoder)
        else None,
        "formats": [
            [name, _get_attributes(column_format, _FORMAT_KEYS)]
            for name, column_format in encoder.formats_.items()
        ],
        "options": _serialize_spelling(encoder.spelling),
        "by_name": encoder.by_name_,
        "in_time_order": encoder.in_time_order_,
    }


def deserialize_encoder(metadata: Mapping[str, Any], arrays: Mapping[str, Any]) -> TableEncoder:
    """Return the fitted encoder."""
    saved = metadata["encoder"]
    columns = {
        _restore_tuples(name): _deserialize_column(column_type, values)
        for name, column_type, values in saved["columns"]
    }
    # Formats 1 and 2 have one "spelling" for all columns, and no "options".
    pairs = (
        saved["formats"] if "formats" in saved else [[name, saved["spelling"]] for name in columns]
    )
    formats = {
        _restore_tuples(name): ColumnFormat(**_rename_keys(values, _FORMAT_KEYS))
        for name, values in pairs
    }
    encoder = TableEncoder(spelling=_deserialize_spelling(saved.get("options")))
    if saved.get("relations"):
        encoder = RelationalEncoder(spelling=encoder.spelling)
        encoder.relations_ = deserialize_relations(saved["relations"], arrays["relations"])
    encoder.set_fitted_state(columns, formats, saved["by_name"], saved["in_time_order"])
    return encoder.set_output(transform="default")


def _serialize_column(column: Column) -> tuple[str, dict[str, Any]]:
    name = next(name for name, cls in _COLUMN_CLASSES.items() if type(column) is cls)
    return name, _get_attributes(column, _COLUMN_KEYS[name])


def _deserialize_column(column_type: str, saved: Mapping[str, Any]) -> Column:
    return _COLUMN_CLASSES[column_type](**_rename_keys(saved, _COLUMN_KEYS[column_type]))


def _serialize_spelling(spelling: SpellingOptions) -> Any:
    if isinstance(spelling, Mapping):
        return [[name, _serialize_spelling(value)] for name, value in spelling.items()]
    return None if spelling is None else _get_attributes(spelling, _SPELLING_KEYS)


def _deserialize_spelling(saved: Any) -> Any:
    if isinstance(saved, list):
        return {_restore_tuples(name): _deserialize_spelling(value) for name, value in saved}
    return None if saved is None else Spelling(**_rename_keys(saved, _SPELLING_KEYS))


def _serialize_scaling(scaling: Scaling) -> dict[str, np.ndarray]:
    pre, post = scaling.pre_transform, scaling.post_transform
    saved = {"first": np.stack([pre.center, pre.scale]), "limit": scaling.limit}
    if post:
        saved["after_bend"] = np.stack([post.center, post.scale])
    if len(scaling.sentinels):
        saved["sentinels"] = scaling.sentinels
    return saved


def _deserialize_scaling(saved: Mapping[str, np.ndarray]) -> Scaling:
    post_transform = Standardizer(*saved["after_bend"]) if "after_bend" in saved else None
    scaling = Scaling(Standardizer(*saved["first"]), saved["limit"], post_transform)
    return scaling._replace(sentinels=saved.get("sentinels", scaling.sentinels))


def _deserialize_model(model: Scorer, arrays: Mapping[str, Any]) -> FittedModel:
    scaling = _deserialize_scaling(arrays["scaling"])
    if "stored" in arrays:
        stored = StoredRows(**_rename_keys(arrays["stored"], _STORED_KEYS))
    else:
        no_rows = np.empty((0, len(scaling.pre_transform.center)), np.float32)
        stored = StoredRows(no_rows, np.arange(0))
    state = model.restore_state(arrays["params"], stored.rows, arrays.get("balance", {}))
    state = jax.device_get(state)
    return FittedModel(model, arrays["params"], state, scaling, stored, arrays["losses"])


def _serialize_profiles(profiles: tuple[Profile, ...]) -> dict[str, np.ndarray]:
    return {
        "edges": np.stack([profile.conditions.edges for profile in profiles]),
        "tolerances": np.stack([profile.conditions.tolerances for profile in profiles]),
        "fractions": np.stack([profile.fractions for profile in profiles]),
        "design_effects": np.stack([profile.design_effects for profile in profiles]),
        "sizes": np.array([[profile.sample_size, profile.n_rows] for profile in profiles], float),
    }


def _deserialize_profiles(levels: list, saved: Mapping[str, np.ndarray]) -> tuple[Profile, ...]:
    return tuple(
        Profile(
            Conditions(saved["edges"][index], saved["tolerances"][index], dict(levels[index])),
            saved["fractions"][index],
            saved["design_effects"][index],
            sample_size,
            int(n_rows),
        )
        for index, (sample_size, n_rows) in enumerate(saved["sizes"].tolist())
    )


def _get_attributes(source: object, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(source, attribute) for key, attribute in keys.items()}


def _rename_keys(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}


def _invert_keys(keys: Mapping[str, str]) -> dict[str, str]:
    return {name: key for key, name in keys.items()}


def _restore_tuples(value: Any) -> Any:
    """Convert lists back to tuples, which JSON does not distinguish from them."""
    return tuple(map(_restore_tuples, value)) if isinstance(value, list) else value
