"""The scikit-learn estimator that every method subclasses: construction, fitting and saving."""

import importlib
import os
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from oneclass_jax.drift import Profile
from oneclass_jax.estimator.scoring import ScoringMixin
from oneclass_jax.estimator.settings import accepts_arguments, apply_arguments, merge_settings
from oneclass_jax.fitting.jobs import FitJob, FitResult, fit_jobs, fit_without_outliers
from oneclass_jax.fitting.recipe import Recipe, convert_to_dict
from oneclass_jax.persistence import load_detector, save_detector
from oneclass_jax.persistence.schema import METHOD_MODULES
from oneclass_jax.scoring.calibration import Calibration
from oneclass_jax.scoring.variables import Variables
from oneclass_jax.table import Spelling, TableEncoder
from oneclass_jax.table.reading import has_no_rows
from oneclass_jax.table.relational import RelationalEncoder, fit_relational_if_mixed, read_cells
from oneclass_jax.training.engine import Progress
from oneclass_jax.updating.feedback import fit_feedback, merge_reviewed_rows, validate_labels
from oneclass_jax.updating.incremental import add_normal_rows
from oneclass_jax.updating.state import FittedState
from oneclass_jax.validation import check_between, check_choice

_detector_classes: dict[str, type] = {}


class Detector(ScoringMixin, OutlierMixin, BaseEstimator, metaclass=ABCMeta):
    """A one-class anomaly detector. A subclass implements `_recipe`, and may define `__init__`.

    In every method, `X` is an array or a data frame of shape `(n_rows, n_columns)`, or one or more
    records (dicts). Methods that need a fitted detector raise `NotFittedError` without one, and
    `ValueError` if `X` lacks a training column or cannot be parsed.

    Args:
        options: Settings that override the recipe's, by name.
        column_types: "number", "category", "date" or "ignore" for any column, by name.
        spelling: The number and date format of text cells. None infers it.
        time_ordered: Whether the training rows are a time series. None infers it.
        false_alarm_rate: The fraction of normal rows to flag. It can change after fitting.
        random_state: The seed, which makes the fit reproducible.
        verbose: Whether to show a progress bar on standard error.

    Attributes:
        column_types_: The type of each column; "ignore" for the ignored ones.
        encoder_: The fitted `TableEncoder`, whose `left_out_` says why a column is ignored.
        time_ordered_: Whether the training rows were treated as a time series.
        model_: The `FittedModel`: pure functions, parameters, scaling and stored rows.
        n_samples_seen_: The number of rows passed to the fit and to each `partial_fit` since.
        drift_profiles_: The summaries of the training columns that `measure_drift` uses.
        training_scores_: The score of each training row, on which p-values are calibrated. Under
            a default recipe these are out-of-fold scores. For a time series, those above the
            median are widened by a safety margin. After `add_feedback` they are the out-of-sample
            scores of a sample of the training rows.
    """

    # The defaults for a subclass whose `__init__` omits some arguments.
    false_alarm_rate: float = 0.01
    random_state: int | np.random.RandomState | None = None
    options: Mapping[str, Any] | None = None
    verbose: bool = False
    column_types: Mapping[Any, str] | None = None
    spelling: Spelling | None = None
    time_ordered: bool | None = None

    _fitted_arguments: dict[str, Any]

    def __init__(
        self,
        *,
        options: Mapping[str, Any] | None = options,
        column_types: Mapping[Any, str] | None = column_types,
        spelling: Spelling | None = spelling,
        time_ordered: bool | None = time_ordered,
        false_alarm_rate: float = false_alarm_rate,
        random_state: int | np.random.RandomState | None = random_state,
        verbose: bool = verbose,
    ) -> None:
        self.options = options
        self.column_types = column_types
        self.spelling = spelling
        self.time_ordered = time_ordered
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state
        self.verbose = verbose

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _detector_classes[cls.__name__] = cls

    @abstractmethod
    def _recipe(self, n_rows: int, n_columns: int) -> Recipe:
        """Return the recipe for a feature matrix of this shape, before the user's overrides."""

    def _build_column_recipe(self, n_rows: int, variables: Variables) -> Recipe | None:
        """Return the recipe for a mixed table, or None to use `_recipe` on one-hot features."""
        return None

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """Return an unfitted detector with the published recipe: one network, trained on all rows.

        Args:
            **settings: Constructor arguments, and any setting that `options` accepts.
        """
        arguments = {
            name: settings.pop(name) for name in cls._get_param_names() if name in settings
        }
        options = merge_settings(settings, arguments.pop("options", None))
        arguments.update(recipe="paper", options=options or None)
        return cls(**arguments)

    def settings(self, n_rows: int | None = None, n_columns: int | None = None) -> dict[str, Any]:
        """Return all settings as nested dictionaries.

        They are those of the last fit or, if `n_rows` or `n_columns` is given or the detector is
        not fitted, those for a feature matrix of that shape.
        """
        if n_rows is None and n_columns is None and hasattr(self, "model_"):
            return convert_to_dict(self._fitted_recipe)
        return convert_to_dict(self._resolve_recipe(n_rows or 1, n_columns or 1))

    def fit(
        self, X: ArrayLike, y: object = None, *, checkpoint_dir: str | os.PathLike | None = None
    ) -> Self:
        """Fit the detector and return it. If the fit fails, the previous state is kept.

        Args:
            X: At least two rows, which are mostly normal.
            y: Ignored.
            checkpoint_dir: With a fixed `random_state`, an interrupted fit resumes from here.

        Raises:
            ValueError: If a setting is invalid or `X` has no usable column.
            MemoryError: If one training step does not fit in memory.
            FloatingPointError: If training diverges.
        """
        with _open_progress_bar(self.verbose) as progress:
            fit_together([self], [X], checkpoint_dir=checkpoint_dir, progress=progress)
        return self

    def scan(self, X: ArrayLike) -> np.ndarray:
        """Fit on an unlabeled table, and return the score of each row, shape `(n_rows,)`.

        Rows that are far from most others are excluded from training, so that a cluster of
        anomalies is not learned as normal, and are scored as held-out rows. The other rows get
        their training scores, which are out-of-fold under a default recipe. On a numeric table, a
        score is raised to the row's rescaled distance from the nearest tenth of the rows, if that
        is larger, so it can exceed the sum of `explain`. Raises as `fit` does.
        """
        encoder, job = self._prepare_fit(X)
        with _open_progress_bar(self.verbose) as progress:
            result, scores = fit_without_outliers(job, progress)
        self._set_fitted_state(_build_fitted_state(X, encoder, job, result))
        return scores

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add normal rows and their category values, train briefly, and recalibrate.

        An unfitted detector is fitted. Feedback is kept, and confirmed anomalies are removed from
        the training rows. If the update fails, the previous state is kept.

        Args:
            X: Rows that are mostly normal. Those of a time series continue it.
            y: Ignored.

        Raises:
            ValueError: If the detector has a paper's recipe. See also `fit`.
        """
        if not hasattr(self, "model_"):
            return self.fit(X)
        state, rate = self._get_updatable_state("partial_fit"), self.false_alarm_rate
        with _open_progress_bar(self.verbose) as progress:
            state = add_normal_rows(
                state, X, self._resolve_recipe, self._draw_seed(), rate, progress
            )
        self._set_fitted_state(state)
        return self

    def add_feedback(self, rows: ArrayLike, is_anomaly: ArrayLike) -> Self:
        """Learn from reviewed rows without training the networks, and recalibrate.

        Rows like a confirmed anomaly rise, and rows like a confirmed false alarm fall. Scores
        change their scale. Feedback accumulates until the next `fit`, and a later label for a row
        replaces the earlier one. If the call fails, the previous state is kept.

        Args:
            rows: Any number of reviewed rows.
            is_anomaly: True or False for each row, or one value for all of them.

        Raises:
            ValueError: If a label is not a boolean, 0 or 1, or the detector has a paper's recipe.
        """
        check_is_fitted(self)
        state = self._get_updatable_state("add_feedback")
        if has_no_rows(rows):
            validate_labels(is_anomaly, np.empty(0))
            return self
        earlier = state.feedback.reviewed if state.feedback else None
        reviewed = merge_reviewed_rows(earlier, rows, is_anomaly, state.encoder, state.model)
        feedback, scores = fit_feedback(
            reviewed, state.encoder, state.model, state.time_ordered, self.false_alarm_rate
        )
        arguments = self._fitted_arguments
        self._set_fitted_state(state._replace(training_scores=scores, feedback=feedback))
        self._fitted_arguments = arguments
        return self

    def save(self, path: str | os.PathLike) -> None:
        """Write the detector, including its stored training rows, to one file atomically.

        Raises:
            OSError: If `path` is not writable, or exists and is not a model.
            TypeError: If a setting has a type that JSON cannot represent.
        """
        check_is_fitted(self)
        arguments = self._fitted_arguments | {"false_alarm_rate": self.false_alarm_rate}
        save_detector(path, type(self).__name__, arguments, self._get_fitted_state())

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Return the detector saved at `path`, as an instance of this class or of a subclass.

        Any class other than `AGNI` and `DisentAD` must have been imported.

        Raises:
            ValueError: If the file is not a readable model, or its class is not such a subclass.
        """

        def construct_detector(
            name: str, arguments: dict[str, Any], encoder: TableEncoder
        ) -> tuple[Self, Recipe]:
            if name in METHOD_MODULES:
                importlib.import_module(METHOD_MODULES[name])
            saved_class = cls if name == cls.__name__ else _detector_classes.get(name)
            if saved_class is None or not issubclass(saved_class, cls):
                raise ValueError(
                    f"{path} contains a model of {name}; import that class and call {name}.load"
                )
            detector: Self = saved_class(**arguments)
            return detector, detector._select_recipe(1, 1, encoder)

        detector: Self
        detector, state = load_detector(path, construct_detector)
        detector._set_fitted_state(state)
        return detector

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _select_recipe(self, n_rows: int, n_columns: int, encoder: TableEncoder | None) -> Recipe:
        recipe = None
        if isinstance(encoder, RelationalEncoder):
            recipe = self._build_column_recipe(n_rows, Variables(encoder.relations_.specs))
        return recipe or self._recipe(n_rows, n_columns)

    def _resolve_recipe(
        self, n_rows: int, n_columns: int, encoder: TableEncoder | None = None
    ) -> Recipe:
        recipe = self._select_recipe(n_rows, n_columns, encoder)
        return apply_arguments(recipe, self.get_params(deep=False), self.options)

    def _fit_encoder(self, X: ArrayLike) -> TableEncoder:
        recipe = self._build_column_recipe(1, Variables())
        if recipe and accepts_arguments(recipe, self.get_params(deep=False), self.options):
            encoder = fit_relational_if_mixed(X, self.column_types, self.spelling)
        else:
            encoder = TableEncoder(self.column_types, self.spelling).fit(X)
        # Features stay arrays under scikit-learn's global `transform_output` setting.
        return encoder.set_output(transform="default")

    def _prepare_fit(self, X: ArrayLike) -> tuple[TableEncoder, FitJob]:
        """Encode `X` without modifying `self`, so that a failed fit keeps the previous state."""
        check_between(0, 1, false_alarm_rate=self.false_alarm_rate)
        check_choice((None, False, True), time_ordered=self.time_ordered)
        encoder = self._fit_encoder(X)
        rows = encoder.encode_training_rows(X).astype(np.float64, copy=False)
        recipe, seed = self._resolve_recipe(len(rows), rows.shape[1], encoder), self._draw_seed()
        time_ordered = encoder.in_time_order_ if self.time_ordered is None else self.time_ordered
        time_order = encoder.get_time_order(len(rows)) if time_ordered else None
        return encoder, FitJob(recipe, rows, seed, encoder.prescaled_, time_order)

    def _draw_seed(self) -> int:
        # `check_random_state(None)` would advance NumPy's global generator.
        seed = np.random.RandomState() if self.random_state is None else self.random_state
        return int(check_random_state(seed).randint(2**31 - 1))

    def _get_fitted_state(self) -> FittedState:
        return FittedState(
            self._fitted_recipe,
            self.encoder_,
            self.time_ordered_,
            self.model_,
            self.training_scores_,
            self.drift_profiles_,
            self.n_samples_seen_,
            self._feedback,
        )

    def _get_updatable_state(self, method_name: str) -> FittedState:
        check_between(0, 1, false_alarm_rate=self.false_alarm_rate)
        state = self._get_fitted_state()
        state.check_updatable(method_name)
        return state

    def _set_fitted_state(self, state: FittedState) -> None:
        self.encoder_, self.time_ordered_ = state.encoder, state.time_ordered
        self.model_, self.training_scores_ = state.model, state.training_scores
        self._fitted_arguments, self._fitted_recipe = self.get_params(deep=False), state.recipe
        self.drift_profiles_ = state.drift_profiles
        self.n_samples_seen_, self._feedback = state.row_count, state.feedback
        self._calibration = Calibration(np.sort(state.training_scores))


def fit_together(
    detectors: Sequence[Detector],
    tables: Sequence[ArrayLike],
    checkpoint_dir: str | os.PathLike | None = None,
    progress: Progress | None = None,
) -> None:
    """Fit each detector on its own table, training in parallel on all devices.

    Args:
        detectors: The detectors to fit in place.
        tables: One table per detector.
        checkpoint_dir: See `Detector.fit`.
        progress: Called with the completed and total steps every 0.5 to 2 seconds. An exception
            from it stops the fit.

    Raises:
        ValueError: If the numbers of detectors and tables differ. See also `Detector.fit`.
    """
    if len(detectors) != len(tables):
        raise ValueError(f"got {len(detectors)} detectors and {len(tables)} tables")
    prepared = [detector._prepare_fit(X) for detector, X in zip(detectors, tables, strict=True)]
    results = fit_jobs([job for _, job in prepared], checkpoint_dir, progress)
    for detector, X, pair, result in zip(detectors, tables, prepared, results, strict=True):
        detector._set_fitted_state(_build_fitted_state(X, *pair, result))


def _build_fitted_state(
    X: ArrayLike, encoder: TableEncoder, job: FitJob, result: FitResult
) -> FittedState:
    table, (model, scores) = encoder.read_table(X, lenient=True), result
    if isinstance(encoder, RelationalEncoder):
        cells = read_cells(table, model.stored.training_indices)
        model = replace(model, stored=model.stored._replace(cells=cells))
    profiles = (Profile.fit(table, job.time_order),)
    return FittedState(
        job.recipe, encoder, job.time_ordered, model, scores, profiles, len(job.rows)
    )


@contextmanager
def _open_progress_bar(verbose: bool) -> Iterator[Progress]:
    with tqdm(desc="Training", unit="step", disable=not verbose) as bar:

        def update_bar(completed_steps: int, total_steps: int) -> None:
            bar.total = total_steps
            bar.update(completed_steps - bar.n)

        yield update_bar
