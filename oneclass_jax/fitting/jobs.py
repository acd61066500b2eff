"""Fit orchestration, from recipes and feature matrices to fitted models."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from oneclass_jax.execution.devices import get_mesh, get_thread_count, ignore_caller_mesh, is_cpu
from oneclass_jax.execution.threads import map_in_threads, open_thread_pool
from oneclass_jax.fitting.crossfit import CrossFit, WarmStart
from oneclass_jax.fitting.recipe import Recipe
from oneclass_jax.fitting.stacking import (
    StackableModel,
    crop_networks,
    get_stacking_bucket,
    pad_members,
)
from oneclass_jax.fitting.time_order import TimeOrder
from oneclass_jax.fitting.trimming import compute_kth_distances, find_outliers, rescale_distances
from oneclass_jax.scoring.calibration import widen_dependent_scores
from oneclass_jax.scoring.columns import ColumnExpert
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.scoring.fitted import FittedModel
from oneclass_jax.scoring.model import Model
from oneclass_jax.scoring.scaling import Scaling
from oneclass_jax.scoring.stored import StoredRows
from oneclass_jax.training.batching import Member, Table
from oneclass_jax.training.engine import Progress, Trained, TrainingRun
from oneclass_jax.training.step import Objective


class FitJob(NamedTuple):
    """The inputs of one fit.

    Attributes:
        recipe: The model and its training settings.
        rows: Unscaled features, shape `(n_rows, n_features)`.
        seed: The seed of all randomness in the fit.
        prescaled: The mask that `Scaling.fit` takes.
        time_order: The order of the rows, if they are a time series.
        warm_start: What an ensemble takes over from an earlier fit.
    """

    recipe: Recipe
    rows: np.ndarray
    seed: int
    prescaled: np.ndarray | bool = False
    time_order: TimeOrder | None = None
    warm_start: WarmStart | None = None

    @property
    def time_ordered(self) -> bool:
        """Whether the rows are in time order, so that folds must be contiguous."""
        return self.time_order is not None

    def fit_scaling(self) -> Scaling:
        """Fit the recipe's scaling on `rows`."""
        return Scaling.fit(self.rows, self.recipe.scaling, self.prescaled)


class FitResult(NamedTuple):
    """A fitted model, and the scores of its training rows, on which p-values are calibrated."""

    model: FittedModel
    training_scores: np.ndarray


class _FitPlan(NamedTuple):
    """The networks that a job trains, and the steps before and after.

    Attributes:
        objective: The loss of every network.
        members: The networks. Their tables have the final shapes, and `prepare` fills them in.
        finalize: Turns the trained networks into the model and its training scores.
        prepare: Runs before training.
        compile_scoring: Compiles the programs of `finalize` ahead of use.
    """

    objective: Objective
    members: list[Member]
    finalize: Callable[[list[Trained]], tuple[FittedModel, np.ndarray]]
    prepare: Callable[[], None] = lambda: None
    compile_scoring: Callable[[], None] = lambda: None


def fit_jobs(
    jobs: Sequence[FitJob], checkpoint_dir: str | os.PathLike | None, progress: Progress | None
) -> list[FitResult]:
    """Fit every job. Jobs of the same recipe and padded width train in parallel.

    Their tables and step counts may differ. `checkpoint_dir` and `progress` are passed to `train`.
    """
    groups = defaultdict(list)
    for index, job in enumerate(jobs):
        recipe, width = job.recipe, _get_width_bucket(job)
        groups[replace(recipe, training=replace(recipe.training, steps=1)), width].append(index)
    results: dict[int, FitResult] = {}
    for indices in groups.values():
        group_results = _fit_group([jobs[index] for index in indices], checkpoint_dir, progress)
        results.update(zip(indices, group_results, strict=True))
    return [_widen_training_scores(job, results[index]) for index, job in enumerate(jobs)]


def fit_without_outliers(job: FitJob, progress: Progress | None) -> tuple[FitResult, np.ndarray]:
    """Fit on the rows that `find_outliers` does not select.

    Returns:
        The result, whose training indices refer to all of `job.rows`, and a score for every row:
        the training score for inliers and the held-out score for outliers or, if it is larger,
        the rescaled many-neighbor distance, which the anomalies left in training cannot mask.
    """
    distances = compute_kth_distances(job.fit_scaling().drop_sentinels().encode(job.rows), job.seed)
    is_outlier = find_outliers(distances)
    inliers = np.flatnonzero(~is_outlier)
    time_order = job.time_order and job.time_order.select_rows(~is_outlier)
    inlier_job = job._replace(rows=job.rows[inliers], time_order=time_order)
    [(model, training_scores)] = _fit_group([inlier_job], None, progress)
    stored = model.stored._replace(training_indices=inliers[model.stored.training_indices])
    scores = np.empty(len(job.rows))
    scores[inliers] = training_scores
    if is_outlier.any():
        scores[is_outlier] = model.compute_scores(job.rows[is_outlier])
    # Rare but valid categories are far from most rows of a mixed table.
    if not isinstance(getattr(job.recipe.model, "expert", None), ColumnExpert):
        scores = np.maximum(scores, rescale_distances(distances, training_scores))
    return _widen_training_scores(
        inlier_job, FitResult(replace(model, stored=stored), training_scores)
    ), scores


def _get_width_bucket(job: FitJob) -> int:
    model, n_columns = job.recipe.model, job.rows.shape[1]
    # A CPU has no idle capacity for padding columns to use.
    if isinstance(model, StackableModel) and not is_cpu(get_mesh()):
        return get_stacking_bucket(n_columns)
    return model.get_padded_width(n_columns)


def _widen_training_scores(job: FitJob, result: FitResult) -> FitResult:
    if job.time_order is None:
        return result
    scores, indices = result.training_scores.copy(), job.time_order.indices
    scores[indices] = widen_dependent_scores(scores[indices])
    return result._replace(training_scores=scores)


@ignore_caller_mesh()
def _fit_group(
    jobs: list[FitJob], checkpoint_dir: str | os.PathLike | None, progress: Progress | None
) -> list[FitResult]:
    mesh = get_mesh()
    # An accelerator would idle during each job's host work. On a CPU, that work has the cores.
    map_jobs = partial(map_in_threads, thread_count=1 if is_cpu(mesh) else get_thread_count(mesh))
    plans = list(map_jobs(_plan_fit, jobs))
    training = jobs[0].recipe.training
    members = [
        member
        if job.recipe.training == training
        else member._replace(steps=job.recipe.training.steps)
        for job, plan in zip(jobs, plans, strict=True)
        for member in plan.members
    ]
    objective = plans[0].objective
    padded_members = pad_members(objective, training, members)
    with open_thread_pool(2) as submit:
        training_run = submit(TrainingRun, objective, training, padded_members)
        scoring_compiled = submit(plans[0].compile_scoring)
        list(map_jobs(lambda plan: plan.prepare(), plans))
        trained = training_run.result().train_networks(checkpoint_dir, progress)
        networks = iter(crop_networks(objective, members, trained))
        scoring_compiled.result()
    finalizers = [partial(plan.finalize, [next(networks) for _ in plan.members]) for plan in plans]
    return list(map_jobs(lambda finalize: FitResult(*finalize()), finalizers))


def _plan_fit(job: FitJob) -> _FitPlan:
    model, scaling = job.recipe.model, job.fit_scaling()
    max_stored = job.recipe.max_stored if model.retrieves else 0
    stored = StoredRows.sample(job.rows, max_stored, job.seed)
    stored = stored._replace(rows=scaling.encode(stored.rows))
    if not isinstance(model, Ensemble):
        return _plan_single_fit(job, model, scaling, stored)
    fit = CrossFit(model, job.rows, scaling, stored, job.seed, job.time_order, job.warm_start)
    return _FitPlan(
        model.expert, fit.members, fit.finalize, fit.find_neighbors, fit.compile_scoring
    )


def _plan_single_fit(job: FitJob, model: Model, scaling: Scaling, stored: StoredRows) -> _FitPlan:
    """Plan one network that trains on every row and scores those same rows."""

    def finalize_fit(networks: list[Trained]) -> tuple[FittedModel, np.ndarray]:
        params, losses = networks[0].state.params, networks[0].losses
        state = jax.device_get(model.freeze(params, stored.rows))
        fitted_model = FittedModel(model, params, state, scaling, stored, losses)
        return fitted_model, fitted_model.compute_scores(job.rows)

    return _FitPlan(model, [Member(Table(scaling.encode(job.rows)), job.seed)], finalize_fit)
