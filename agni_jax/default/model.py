"""The recipe that `AGNI()` uses: its loss, score terms and training settings."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from agni_jax.default.network import (
    GuidedConfig,
    GuidedNetwork,
    GuidedOutput,
    build_param_specs,
    predict_masked_cells,
)
from agni_jax.tokenizer import get_token_columns
from oneclass_jax import AdamW, Batch, Ensemble, Recipe, Training, Verdict
from oneclass_jax.layers import init_params
from oneclass_jax.parameters import ParamSpecs
from oneclass_jax.scoring.expert import PaddedExpert
from oneclass_jax.scoring.neighbors import fill_missing
from oneclass_jax.scoring.search import Index
from oneclass_jax.scoring.terms import Prediction, apportion_norm, compute_student_t_nll
from oneclass_jax.training.step import Params

# Degrees of freedom of Student's t. Heavy tails bound the gradient of training outliers; lighter
# tails let a single anomalous cell dominate a score.
_TRAINING_DEGREES_OF_FREEDOM = 4
_SCORING_DEGREES_OF_FREEDOM = 8
_LOCAL_SCALE_DEGREES_OF_FREEDOM = 8
# Number of nearest neighbors whose offsets the local scale is fitted to.
_LOCAL_SCALE_NEIGHBORS = 4


def build_default_recipe(n_rows: int, n_columns: int) -> Recipe:
    """Return the default recipe for a training set of `n_rows` rows and `n_columns` features."""
    optimizer = AdamW(learning_rate=0.015, weight_decay=0.1, anneal=True)
    # More steps do not improve small tables. A step's cost grows with the width.
    steps = max(200, min(n_rows // 5, 1000, 128_000 // n_columns))
    ensemble = Ensemble(
        GuidedAGNI(),
        network_weight=1.25,
        learned_weight=2,
        distance_weight=0.75,
        center_weight=0.4,
        root_weight=2.25,
        gap_weight=1,
        tail_weight=1.5,
        cell_weight=7,
        scoring_members=1,
    )
    return Recipe(ensemble, Training(optimizer, 64, steps=steps), scaling="soft")


@dataclass(frozen=True)
class GuidedAGNI(PaddedExpert):
    """One member of the default ensemble.

    It has two score terms: the Euclidean distance from the marginal prediction, and the negative
    log-likelihood under the neighbor-conditioned prediction.

    Attributes:
        config: Network settings.
    """

    n_terms = 2

    config: GuidedConfig = field(default_factory=GuidedConfig)

    @property
    def n_neighbors(self) -> int:
        """Number of nearest training rows that the network takes for each row."""
        return self.config.n_neighbors

    @property
    def hashes_rows(self) -> bool:
        """Whether the output depends on the exact bits of a row, as random masks do."""
        return self.config.masking == "random"

    def build_param_specs(self, n_columns: int) -> ParamSpecs:
        """Return the parameter shapes for `n_columns` columns."""
        return build_param_specs(self.config, n_columns)

    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Return the mask of real columns, shape `(width,)`."""
        return {"is_column": np.arange(width) < n_columns}

    def apply(
        self,
        params: Params,
        rows: Array,
        nearest: Array | None = None,
        key: Array | None = None,
        **layout: Array,
    ) -> GuidedOutput:
        """Run the forward pass. See `predict_masked_cells` for the arguments.

        Without `nearest`, each row's neighbors are the nearest other rows of the batch.
        """
        nearest = self._find_neighbors(rows, nearest)
        return predict_masked_cells(self.config, params, rows, nearest, key, **layout)

    def init(self, key: Array, batch: Batch) -> Params:
        """Return initial parameters for the shape and dtype of `batch`."""
        nearest = self._find_neighbors(batch.rows, batch.nearest)
        return init_params(GuidedNetwork(self.config), key, batch.rows, nearest)

    def loss(self, params: Params, batch: Batch, key: Array) -> Float[Array, ""]:
        """Return the mean negative log-likelihood of the masked cells and the neighbor offsets.

        Args:
            params: Network parameters.
            batch: Training rows. Without `batch.nearest`, neighbors come from the batch.
            key: PRNG key that samples each row's mask.
        """
        layout, nearest = batch.layout or {}, self._find_neighbors(batch.rows, batch.nearest)
        output = self.apply(params, batch.rows, nearest, key, **layout)
        cell_nll = sum(
            _compute_masked_nll(batch.rows, prediction, _TRAINING_DEGREES_OF_FREEDOM)
            for prediction in (output.marginal, output.conditioned)
        )
        neighborhood = Prediction(batch.rows[:, None], output.local_scale[:, None])
        neighbor_rows = nearest[:, :_LOCAL_SCALE_NEIGHBORS]
        neighbor_nll = compute_student_t_nll(
            neighbor_rows, neighborhood, _LOCAL_SCALE_DEGREES_OF_FREEDOM
        ).mean(axis=1)
        nll = cell_nll + neighbor_nll
        return batch.mean(nll.mean(axis=1, where=layout["is_column"][None] if layout else None))

    def judge(self, params: Params, rows: Array, nearest: Array, **layout: Array) -> Verdict:
        """Run the scoring forward pass.

        Args:
            params: Network parameters.
            rows: Shape `(n_rows, n_columns)`.
            nearest: Nearest training rows, shape `(n_rows, n_neighbors, n_columns)`.
            **layout: The result of `build_layout`, if the columns are padded.

        Returns:
            The two score terms, the distance scales, the neighbor-conditioned mean and the
            attention weights.
        """
        output = self.apply(params, rows, nearest, **layout)
        terms = [
            apportion_norm((rows - output.marginal.mean) ** 2),
            _compute_masked_nll(rows, output.conditioned, _SCORING_DEGREES_OF_FREEDOM),
        ]
        # The local scale is large near training outliers. Dividing by it directly, rather than by
        # its square root, would lower the scores of nearby anomalies.
        distance_scales = jnp.sqrt(output.local_scale)
        return Verdict(
            jnp.stack(terms, axis=1), distance_scales, output.conditioned.mean, output.attention
        )

    def tokens(self, n_columns: int) -> list[range]:
        """Return the column indices of each attention token."""
        return get_token_columns(n_columns, self.config.max_tokens)

    def row_cost(self, n_columns: int) -> int:
        """Return the element count of the largest activation per row."""
        config, n_tokens = self.config, len(self.tokens(n_columns))
        token_size = max(3, n_tokens) * config.width
        attention_size = config.get_mask_count(n_columns) * n_tokens * token_size
        return max(config.n_neighbors * n_columns, attention_size)

    def _find_neighbors(self, rows: Array, nearest: Array | None) -> Array:
        if nearest is not None:
            return jnp.asarray(nearest)
        index = Index.from_points(rows, jnp.ones(len(rows), bool))
        own_indices = jnp.arange(len(rows))[:, None]
        return jnp.asarray(rows)[
            fill_missing(index.find_nearest(rows, self.n_neighbors, own_indices))
        ]


def _compute_masked_nll(rows: Array, prediction: Prediction, degrees_of_freedom: float) -> Array:
    """Zero in the cells that no mask covers, whose predicted scale is zero."""
    is_masked = prediction.scale != 0
    prediction = prediction._replace(scale=jnp.where(is_masked, prediction.scale, 1))
    return jnp.where(is_masked, compute_student_t_nll(rows, prediction, degrees_of_freedom), 0)
