"""The fit of a default recipe on its stored rows and new ones, from its trained networks."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from oneclass_jax.drift import update_profiles
from oneclass_jax.execution.streaming import stack_trees
from oneclass_jax.fitting.crossfit import WarmStart
from oneclass_jax.fitting.jobs import FitJob, fit_jobs
from oneclass_jax.fitting.recipe import Recipe, convert_to_dict
from oneclass_jax.fitting.time_order import TimeOrder
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.scoring.expert import ColumnPadding
from oneclass_jax.scoring.stored import sample_indices
from oneclass_jax.table import TableEncoder
from oneclass_jax.table.relational import RelationalEncoder
from oneclass_jax.training.engine import Progress
from oneclass_jax.training.step import Params
from oneclass_jax.updating.extension import Selection, build_training_set, match_table
from oneclass_jax.updating.feedback import fit_feedback, match_rows
from oneclass_jax.updating.state import FittedState
from oneclass_jax.updating.tokens import transfer_params

# Of a fresh fit's steps. The networks of a mixed table may have new tokens and classes to learn.
_TRAINING_FRACTION, _MIXED_TRAINING_FRACTION = 0.1, 0.2
# Of the stored rows, if the new rows would otherwise be lost among many earlier ones.
_MIN_NEW_FRACTION = 0.25
# The new rows of a time series form folds of at least this fraction of a stored fold.
_MIN_FOLD_FRACTION = 0.25


def add_normal_rows(
    state: FittedState,
    X: Any,
    resolve_recipe: Callable[[int, int, TableEncoder], Recipe],
    seed: int,
    false_alarm_rate: float,
    progress: Progress | None,
) -> FittedState:
    """Return the state after training on the stored rows and on `X`. `state` is not modified.

    Args:
        state: The state of a default recipe.
        X: The new rows.
        resolve_recipe: Returns the recipe for a number of rows and of features, and an encoder.
        seed: The seed of all randomness.
        false_alarm_rate: Passed to `fit_feedback`.
        progress: Passed to `fit_jobs`.
    """
    table, model = state.encoder.read_table(X), state.model
    new_features, row_count = state.encoder.transform(table), state.row_count + len(table)
    selection = _select_rows(state, new_features, seed)
    encoder, rows, cells = build_training_set(state.encoder, model, table, selection)
    recipe = resolve_recipe(row_count, rows.shape[1], encoder)
    time_order = TimeOrder(np.arange(len(rows)), np.zeros(1, int)) if state.time_ordered else None
    job = FitJob(recipe, rows, seed, encoder.prescaled_, time_order)
    [(model, scores)] = fit_jobs([_reuse_networks(job, state, encoder, selection)], None, progress)

    earlier_indices = state.model.stored.training_indices[selection.stored]
    indices = np.append(earlier_indices, state.row_count + selection.new)
    kept = model.stored.training_indices
    stored = model.stored._replace(
        training_indices=indices[kept], cells=None if cells is None else cells[kept]
    )
    model, feedback = replace(model, stored=stored), state.feedback
    if feedback:
        feedback, scores = fit_feedback(
            feedback.reviewed, encoder, model, state.time_ordered, false_alarm_rate
        )
    profiles = update_profiles(
        state.drift_profiles, match_table(table, encoder), state.time_ordered
    )
    return FittedState(
        recipe, encoder, state.time_ordered, model, scores, profiles, row_count, feedback
    )


def _select_rows(state: FittedState, new_features: np.ndarray, seed: int) -> Selection:
    """Drop the confirmed anomalies, and sample about uniformly from all rows seen so far."""
    model, max_stored = state.model, state.recipe.max_stored
    stored, new = np.arange(len(model.stored.rows)), np.arange(len(new_features))
    if state.feedback and (classifier := state.feedback.adjustment.classifier):
        stored = np.setdiff1d(stored, match_rows(classifier.anomalies, model.stored.rows))
        new = new[match_rows(model.scaling.encode(new_features), classifier.anomalies) < 0]
    new_fraction = max(len(new) / (state.row_count + len(new)), _MIN_NEW_FRACTION)
    n_new = min(len(new), max(round(new_fraction * max_stored), max_stored - len(stored)))
    return Selection(
        stored[sample_indices(len(stored), max_stored - n_new, seed)],
        new[sample_indices(len(new), n_new, seed)],
    )


def _reuse_networks(
    job: FitJob, state: FittedState, encoder: TableEncoder, selection: Selection
) -> FitJob:
    """Keep the stored rows' folds, and shorten `job` if the networks fit its features.

    A stored row must stay in its fold, whose network alone has never trained on it.
    """
    stored, recipe = state.model.stored, job.recipe
    n_folds = cast(Ensemble, recipe.model).folds
    if stored.folds is None or n_folds != cast(Ensemble, state.recipe.model).folds:
        return job
    indices = np.arange(len(selection.new))
    if state.time_ordered:
        fold_size = max(len(indices), _MIN_FOLD_FRACTION * len(stored.rows)) / n_folds
        new_folds = ((state.row_count + indices) // fold_size).astype(int) % n_folds
    else:
        new_folds = np.random.default_rng(job.seed).permutation(state.row_count + indices) % n_folds
    folds = np.append(stored.folds[selection.stored], new_folds)
    if len(np.unique(folds)) < 2:
        return job
    if (params := _transfer_params(job, state, encoder)) is None:
        return job._replace(warm_start=WarmStart(folds, None))
    is_mixed = isinstance(encoder, RelationalEncoder)
    fraction = _MIXED_TRAINING_FRACTION if is_mixed else _TRAINING_FRACTION
    name = "steps" if recipe.training.epochs is None else "epochs"
    length: dict[str, Any] = {name: math.ceil(fraction * getattr(recipe.training, name))}
    recipe = replace(recipe, training=replace(recipe.training, **length))
    return job._replace(recipe=recipe, warm_start=WarmStart(folds, params))


def _transfer_params(job: FitJob, state: FittedState, encoder: TableEncoder) -> Params | None:
    """Return the trained parameters for the features of `encoder`, or None if they do not fit."""
    ensemble, earlier = cast(Ensemble, job.recipe.model), state.encoder
    if convert_to_dict(ensemble) != convert_to_dict(state.recipe.model):
        return None
    if isinstance(earlier, RelationalEncoder) and isinstance(encoder, RelationalEncoder):
        padding = ColumnPadding(ensemble.expert, job.rows.shape[1])
        initial = stack_trees([padding.sample_params(job.seed + x) for x in range(ensemble.folds)])
        return transfer_params(state.model.params, earlier, initial, encoder)
    names = encoder.get_feature_names_out(), earlier.get_feature_names_out()
    return state.model.params if np.array_equal(*names) else None
