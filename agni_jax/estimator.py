"""AGNI as a scikit-learn outlier detector."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from agni_jax.default.columns import ColumnAGNI
from agni_jax.default.model import build_default_recipe
from agni_jax.paper.model import PaperAGNI, build_paper_recipe
from oneclass_jax import Detector, Recipe, Spelling
from oneclass_jax.fitting.recipe import build_column_recipe, flatten_settings
from oneclass_jax.scoring.variables import Variables
from oneclass_jax.validation import check_choice


class AGNI(Detector):
    """Attention-guided masking and neighbor-informed reconstruction.

    A setting that is None takes the recipe's value; `settings()` returns all of them.

    Args:
        recipe: "default", or "paper" for the published method.
        mask_ratio: The fraction of a row's columns to mask.
        n_neighbors: The number of training rows retrieved to reconstruct a row.
        epochs: The number of passes over the training rows.
        batch_size: The number of rows per training step.
        learning_rate: The optimizer's learning rate.
        options: Any other setting by name, such as the fields of `GuidedConfig` or, for the
            paper's recipe, `AGNIConfig`.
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
        mask_ratio: float | None = None,
        n_neighbors: int | None = None,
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
        self.mask_ratio = mask_ratio
        self.n_neighbors = n_neighbors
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

    def neighbors(self, X: ArrayLike) -> np.ndarray:
        """Return the indices of the training rows retrieved for each row of `X`.

        The result has shape `(n_rows, n_neighbors)`, nearest first, with -1 where too few exist.
        """
        indices = self._assess_table(X, "neighbors")
        # The distance terms may retrieve more rows than the network does.
        indices = indices[:, : flatten_settings(self._fitted_recipe)["n_neighbors"]]
        return self.model_.stored.get_training_indices(indices)

    def in_batch_score(self, X: ArrayLike, batch_size: int | None = None) -> np.ndarray:
        """Return the paper's test-time scores, shape `(n_rows,)`, with neighbors from `X` itself.

        A row's score depends on the other rows in its batch, so use `anomaly_score` except to
        reproduce the paper.

        Args:
            X: The rows to score, shuffled.
            batch_size: The number of consecutive rows per batch. None selects the paper's rule.

        Raises:
            ValueError: If the recipe is not "paper", or `batch_size` is not a positive integer.
        """
        check_is_fitted(self)
        rows = self.encoder_.transform(X)
        model, params = self.model_.model, self.model_.params
        if not isinstance(model, PaperAGNI):
            raise ValueError("in_batch_score needs the paper's recipe: fit AGNI.paper()")
        return model.score_in_batches(params, self.model_.scaling.encode(rows), batch_size)

    def _recipe(self, n_rows: int, n_columns: int) -> Recipe:
        check_choice(("default", "paper"), recipe=self.recipe)
        if self.recipe == "paper":
            return build_paper_recipe(n_rows)
        return build_default_recipe(n_rows, n_columns)

    def _build_column_recipe(self, n_rows: int, variables: Variables) -> Recipe | None:
        return (
            build_column_recipe(ColumnAGNI(variables), n_rows) if self.recipe == "default" else None
        )
