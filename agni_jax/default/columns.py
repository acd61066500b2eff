"""The network of `AGNI()` for mixed tables, whose tokens are whole columns."""

import math
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from oneclass_jax import Batch
from oneclass_jax.parameters import ParamSpec, ParamSpecs
from oneclass_jax.scoring.columns import (
    MAX_INPUT,
    Attention,
    ColumnExpert,
    ColumnOutput,
    Slots,
    decode_contexts,
    embed_slots,
    gather_slots,
    mask_keys,
)
from oneclass_jax.scoring.search import top_k
from oneclass_jax.scoring.variables import MAX_SLOTS, VariableLayout
from oneclass_jax.training.step import Params
from oneclass_jax.validation import check_counts, check_literals

# Scale of the Gumbel noise on the log-importance. Without it, the same keys would always be masked.
_MASK_NOISE_SCALE = 5.0


@dataclass(frozen=True)
class ColumnAGNI(ColumnExpert):
    """Predicts each column from the others and from the nearest training rows.

    Attributes:
        n_neighbors: The number of nearest rows.
        masking: Whether training prefers to mask the tokens that get the most attention.
    """

    n_neighbors: int = 8
    masking: Literal["attention", "random"] = "attention"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_literals(self)
        check_counts(n_neighbors=self.n_neighbors)

    def build_param_specs(self, n_columns: int, n_heads: int = 1) -> ParamSpecs:
        """Return the shared parameters, and the embedding of the neighbors' values."""
        shape = self.variables.n_tokens, self.width, MAX_SLOTS
        return {**super().build_param_specs(n_columns), "neighbor_kernel": ParamSpec(shape)}

    def predict_columns(
        self, params: Params, batch: Batch, layout: VariableLayout, key: Array | None = None
    ) -> ColumnOutput:
        """See `ColumnExpert.predict_columns`."""
        slots = gather_slots(batch.rows, layout)
        tokens, attention = embed_slots(params, slots, layout)
        if key is not None:
            attention = mask_keys(attention, self._sample_masks(attention, layout, key))
        contexts = attention.apply(tokens)
        contexts += (params["neighbor_kernel"] @ _average_neighbors(batch, attention, layout))[
            :, :, None
        ]
        return ColumnOutput(decode_contexts(params, contexts, slots, layout), attention)

    def _sample_masks(
        self, attention: Attention, layout: VariableLayout, key: Array
    ) -> Bool[Array, "tokens rows"]:
        """Mask the tokens of highest importance: the largest attention weight that each gets."""
        n_tokens, n_rows = attention.saliences.shape
        priority = _MASK_NOISE_SCALE * jax.random.gumbel(key, (n_rows, n_tokens + 1))
        priority, rounding = (
            priority[:, 1:],
            jnp.exp(-jnp.exp(-priority[:, :1] / _MASK_NOISE_SCALE)),
        )
        if self.masking == "attention":
            is_used = layout.is_visible & layout.is_target[:, None]
            affinity = attention.affinities[0].max(axis=0, where=is_used, initial=1e-30)
            priority += jax.lax.stop_gradient(jnp.log(affinity[None] * attention.saliences.T))
        max_count = math.ceil(self.mask_ratio * n_tokens)
        _, indices = top_k(jnp.where(layout.is_input[None], priority, -jnp.inf), max_count)
        # Random rounding gives a narrow table its fraction of one token.
        is_counted = (
            jnp.arange(max_count)[None] + rounding < self.mask_ratio * layout.is_input.sum()
        )
        is_selected = indices[None] == jnp.arange(n_tokens)[:, None, None]
        return (is_selected & is_counted[None]).any(axis=2)


def _average_neighbors(batch: Batch, attention: Attention, layout: VariableLayout) -> Slots:
    """Return each token's mean over the neighbors, weighted by their distance on its keys."""
    nearest: Float[Array, "rows neighbors features"] = jnp.asarray(batch.nearest)
    membership = jax.nn.one_hot(layout.feature_slots // MAX_SLOTS, len(layout.is_input))
    metric = membership @ jax.lax.stop_gradient(attention.affinities[0] * layout.is_visible).T
    distances = (nearest - batch.rows[:, None]) ** 2 @ metric
    weights = jax.nn.softmax(-2 * jnp.log(distances + 1e-2), axis=1)
    means = gather_slots(((weights @ membership.T) * nearest).sum(axis=1), layout)
    return means.clip(-MAX_INPUT, MAX_INPUT)
