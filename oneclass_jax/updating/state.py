"""The state of a fitted detector, which an update replaces as a whole."""

from typing import NamedTuple

import numpy as np

from oneclass_jax.drift import Profile
from oneclass_jax.fitting.recipe import Recipe
from oneclass_jax.scoring.ensemble import Ensemble
from oneclass_jax.scoring.fitted import FittedModel
from oneclass_jax.table import TableEncoder
from oneclass_jax.updating.feedback import Feedback


class FittedState(NamedTuple):
    """Everything that fitting and updating a detector produce.

    Attributes:
        row_count: The number of rows passed to the fit and to every `partial_fit` since.
    """

    recipe: Recipe
    encoder: TableEncoder
    time_ordered: bool
    model: FittedModel
    training_scores: np.ndarray
    drift_profiles: tuple[Profile, ...]
    row_count: int
    feedback: Feedback | None = None

    def check_updatable(self, method_name: str) -> None:
        """Raise `ValueError` unless the model has stored rows with out-of-fold scores."""
        if not isinstance(self.recipe.model, Ensemble):
            raise ValueError(
                f"{method_name} needs a default recipe. This detector has a single network, as "
                "under recipe='paper', and so no held-out scores to recalibrate on"
            )
        if self.model.stored.scores is None:
            raise ValueError(
                f"{method_name} needs the scores of the stored rows, which a large scan in model "
                "format 1 or 2 did not save; scan the table again"
            )
