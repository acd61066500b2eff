"""Disent-AD as a scikit-learn outlier detector."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from disent_jax.columns import ColumnDisent
from disent_jax.default import build_default_recipe
from disent_jax.paper import build_paper_recipe
from oneclass_jax import Detector, Recipe, Spelling
from oneclass_jax.fitting.recipe import build_column_recipe
from oneclass_jax.scoring.variables import Variables
from oneclass_jax.validation import check_choice


class DisentAD(Detector):
    """Reconstruction from two disentangled subsets of a row's columns.

    A setting that is None takes the recipe's value; `settings()` returns all of them.

    Args:
        recipe: "default", or "paper" for the published method.
        width: The size of a token's embedding.
        epochs: The number of passes over the training rows.
        batch_size: The number of rows per training step.
        learning_rate: The optimizer's learning rate.
        options: Any other setting by name, such as the fields of `DisentConfig`.
        column_types: "number", "category", "date" or "ignore" for any column, by name.
        spelling: The number and date format of text cells. None infers it.
        time_ordered: Whether the training rows are a time series. None infers it.
        false_alarm_rate: The fraction of normal rows to flag. It can change after fitting.
        random_state: The seed, which makes the fit reproducible.
        verbose: Whether to show a progress bar on standard error.
    """

    def __init__(
        self,
        *,
        recipe: Literal["default", "paper"] = "default",
        width: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        options: Mapping[str, Any] | None = None,
        column_types: Mapping[Any, str] | None = None,
        spelling: Spelling | None = None,
        time_ordered: bool | None = None,
        false_alarm_rate: float = 0.01,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.recipe = recipe
        self.width = width
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.options = options
        self.column_types = column_types
        self.spelling = spelling
        self.time_ordered = time_ordered
        self.false_alarm_rate = false_alarm_rate
        self.random_state = random_state
        self.verbose = verbose

    def _recipe(self, n_rows: int, n_columns: int) -> Recipe:
        check_choice(("default", "paper"), recipe=self.recipe)
        if self.recipe == "paper":
            return build_paper_recipe(patches=(self.options or {}).get("patches", False))
        return build_default_recipe(n_columns)

    def _build_column_recipe(self, n_rows: int, variables: Variables) -> Recipe | None:
        return (
            build_column_recipe(ColumnDisent(variables), n_rows)
            if self.recipe == "default"
            else None
        )
