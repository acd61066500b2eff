"""Disent-AD's forward pass for a few tokens per row, such as the paper's three patches.

A softmax depends only on the differences between its logits. The query layers are therefore
transposed and applied to the other keys' offsets from the first key, which are one token fewer
than the queries. Attention uses multiply-adds, since its matrix products would be tiny.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from disent_jax.folding import Projector, apply_leaky_layers
from oneclass_jax.layers import Affine, Layer

TOKEN_COUNTS = range(2, 5)
"""The numbers of tokens per row for which this module is used."""


def reconstruct_tokens(
    projector: Projector,
    decoder_bias: Float[Array, "1 hidden"],
    decoder: Sequence[Layer],
    tokens: Float[Array, "rows tokens token_size"],
) -> tuple[Float[Array, "heads rows tokens tokens"], Float[Array, "heads rows tokens token_size"]]:
    """Return each head's attention map and reconstruction of `tokens`, which have no padding.

    The other arguments are the fields of `Layers`.
    """
    keys = projector.encode_tokens(tokens.swapaxes(0, 1))
    offsets = keys[1:] - keys[:1]
    maps, reconstructions = [], []
    for query_chain, value_chain in zip(projector.queries, projector.values, strict=True):
        weights = jax.nn.softmax(_compute_relative_logits(query_chain, keys, offsets), axis=1)
        # Each row of a map sums to 1, so affine maps commute with it.
        terms = (weights[:, index, :, None] * x[None] for index, x in enumerate(offsets, start=1))
        outputs = functools.reduce(lambda x, layer: layer(x), value_chain, sum(terms, keys[:1]))
        maps.append(weights.transpose(2, 0, 1))
        reconstructions.append(apply_leaky_layers(decoder, outputs + decoder_bias[None]))
    return jnp.stack(maps), jnp.stack(reconstructions).swapaxes(1, 2)


def _compute_relative_logits(
    query_chain: Sequence[Affine],
    keys: Float[Array, "tokens rows width"],
    offsets: Float[Array, "tokens-1 rows width"],
) -> Float[Array, "queries keys rows"]:
    """Return each query's logits minus its logit for the first key."""
    bias_terms = jnp.zeros_like(offsets[..., 0])
    for kernel, bias in reversed(query_chain):
        bias_terms += (offsets * bias[None, None]).sum(axis=-1)
        offsets = (offsets.reshape(-1, len(bias)) @ kernel.T).reshape(offsets.shape)
    logits = (keys[:, None] * offsets[None]).sum(axis=-1) + bias_terms[None]
    return jnp.pad(logits, ((0, 0), (1, 0), (0, 0)))
