"""The network of `DisentAD()` for mixed tables, whose tokens are whole columns."""

import math
from dataclasses import dataclass

import jax
from jaxtyping import Array, Float

from disent_jax.network import compute_mean_cosine
from oneclass_jax import Batch
from oneclass_jax.parameters import ParamSpecs
from oneclass_jax.scoring.columns import (
    Attention,
    ColumnExpert,
    ColumnOutput,
    decode_contexts,
    embed_slots,
    gather_slots,
    mask_keys,
)
from oneclass_jax.scoring.variables import VariableLayout
from oneclass_jax.training.step import Params
from oneclass_jax.validation import check_between, check_counts


@dataclass(frozen=True)
class ColumnDisent(ColumnExpert):
    """Predicts each column once per attention head, with one decoder, from dissimilar subsets.

    Attributes:
        heads: The number of attention maps.
        disentangling_weight: The weight of the cosine between the maps in the loss.
    """

    n_neighbors = 0

    heads: int = 2
    disentangling_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(heads=self.heads)
        check_between(0, math.inf, include_low=True, disentangling_weight=self.disentangling_weight)

    def build_param_specs(self, n_columns: int, n_heads: int = 1) -> ParamSpecs:
        """Return the shared parameters, with affinities for each head."""
        return super().build_param_specs(n_columns, self.heads)

    def predict_columns(
        self, params: Params, batch: Batch, layout: VariableLayout, key: Array | None = None
    ) -> ColumnOutput:
        """See `ColumnExpert.predict_columns`."""
        slots = gather_slots(batch.rows, layout)
        tokens, attention = embed_slots(params, slots, layout)
        if key is not None:
            is_masked = jax.random.bernoulli(key, self.mask_ratio, attention.saliences.shape)
            attention = mask_keys(attention, is_masked)
        likelihood = decode_contexts(params, attention.apply(tokens), slots, layout)
        return ColumnOutput(likelihood, attention)

    def compute_penalties(self, attention: Attention) -> Float[Array, " tokens"]:
        """Return the disentangling loss: the cosine between the heads' weights of each query."""
        return self.disentangling_weight * compute_mean_cosine(list(attention.affinities))
