"""Migration of saved models from earlier formats, with unchanged scores."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from oneclass_jax.execution.padding import get_padded_size, pad_rows
from oneclass_jax.fitting.recipe import Recipe, flatten_settings, override_settings
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.scoring.neighbors import Partition
from oneclass_jax.training.batching import Table

_SETTINGS_ADDED_IN_FORMAT_2 = {"learned_weight", "center_weight", "noise"}
_WEIGHTS_ADDED_IN_FORMAT_3 = (
    "ridge_weight",
    "root_weight",
    "gap_weight",
    "tail_weight",
    "cell_weight",
)


def migrate_model(
    version: int, recipe: Recipe, arrays: dict[str, Any]
) -> tuple[Recipe, dict[str, Any]]:
    """Convert the `recipe` and `arrays` of a model of format `version` to the current format."""
    is_ensemble = "balance" in arrays  # In formats 1 and 2, only ensembles have this key.
    if version == 1 and is_ensemble:
        recipe, arrays = _migrate_format_1_ensemble(recipe, arrays)
    if version <= 2 and is_ensemble:
        recipe, arrays = _migrate_format_2_ensemble(recipe, arrays)
        arrays = arrays | {
            "stored": _add_stored_scores(arrays["stored"], arrays["training_scores"])
        }
    if version <= 2:  # One clipping limit served all columns.
        scaling = arrays["scaling"]
        limit = np.full(scaling["first"].shape[1], scaling["limit"].item())
        arrays = arrays | {"scaling": scaling | {"limit": limit}}
    return recipe, arrays


def _migrate_format_1_ensemble(
    recipe: Recipe, arrays: dict[str, Any]
) -> tuple[Recipe, dict[str, Any]]:
    """Add the learned distance, the centroid distance and training noise, all with weight 0."""
    ensemble = cast(Ensemble, recipe.model)
    table = Table(arrays["stored"]["rows"], np.zeros((1, ensemble.expert.n_neighbors), int))
    batch = table.get_batch(jnp.arange(1))
    shapes = jax.eval_shape(ensemble.expert.init, jax.random.key(0), batch)
    zeros = jax.tree.map(lambda leaf: np.zeros((ensemble.folds, *leaf.shape), leaf.dtype), shapes)
    params = zeros | arrays["params"] if isinstance(zeros, dict) else arrays["params"]
    # The kNN distance was the last term. One new term precedes it and one follows.
    normalization = jax.tree.map(
        lambda terms: np.insert(terms, [-1, len(terms)], 0, axis=0), arrays["balance"]
    )
    added_settings = _SETTINGS_ADDED_IN_FORMAT_2 & flatten_settings(recipe).keys()
    recipe = override_settings(recipe, dict.fromkeys(added_settings, 0))
    return recipe, arrays | {"params": params, "balance": normalization}


def _migrate_format_2_ensemble(
    recipe: Recipe, arrays: dict[str, Any]
) -> tuple[Recipe, dict[str, Any]]:
    """Append five terms with weight 0, and keep the exact search, all members and the masks."""
    rows = arrays["stored"]["rows"]
    max_candidates = get_padded_size(len(rows))
    settings: dict[str, Any] = {
        **dict.fromkeys(_WEIGHTS_ADDED_IN_FORMAT_3, 0),
        "ridge_neighbors": 1,
        "scoring_members": None,
        "max_candidates": max_candidates,
    }
    if mask_ratio := flatten_settings(recipe).get("mask_ratio"):
        settings["mask_ratio"] = 1 / max(2, round(1 / mask_ratio))
    partition = Partition.fit(rows, np.arange(len(rows)), rows.shape[1], max_candidates)
    n_added = len(_WEIGHTS_ADDED_IN_FORMAT_3)
    balance = jax.tree.map(lambda terms: pad_rows(terms, len(terms) + n_added), arrays["balance"])
    balance |= {"centroids": partition.centroids, "candidates": partition.candidates}
    return override_settings(recipe, settings), arrays | {"balance": balance}


def _add_stored_scores(stored: dict[str, Any], training_scores: np.ndarray) -> dict[str, Any]:
    if len(training_scores) == len(stored["rows"]):
        return stored | {"scores": training_scores}
    # The positions of a scan also count its outliers, which have no training score.
    if stored["positions"].max() >= len(training_scores):
        return stored
    return stored | {"scores": training_scores[stored["positions"]]}
