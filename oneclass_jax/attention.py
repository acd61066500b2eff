"""Attention over a few tokens with padding, for the default networks.

On a CPU, packing 16 x 16 matrices takes longer than multiplying them. Here each (head, row) pair is
a SIMD lane, and both matrix products are elementwise products and sums.
"""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

Heads = Float[Array, "head_width tokens heads rows"]
Weights = Float[Array, "keys queries heads rows"]


def compute_attention(
    queries: Heads, keys: Heads, values: Heads, is_token: Bool[Array, " tokens"]
) -> tuple[Heads, Weights]:
    """Compute scaled dot-product attention.

    Args:
        queries: Shape `(head_width, n_tokens, n_heads, n_rows)`.
        keys: Same shape.
        values: Same shape.
        is_token: False for padding, which has zero weight as a key and zero output as a query.

    Returns:
        The attention output, in the shape of `values`, and the attention weights, shape
        `(n_keys, n_queries, n_heads, n_rows)`.
    """
    logits = jnp.where(is_token, 0, -1e30).astype(keys.dtype)[:, None, None, None]
    scaled_queries = queries / math.sqrt(len(queries))
    for key, query in zip(jnp.unstack(keys), jnp.unstack(scaled_queries), strict=True):
        logits += key[:, None] * query[None]
    # Without the barriers, XLA would recompute each intermediate in every consumer.
    logits = lax.optimization_barrier(logits)
    powers = lax.optimization_barrier(jnp.exp(logits - lax.stop_gradient(logits).max(axis=0)[None]))
    normalizers = is_token.astype(keys.dtype)[:, None, None] / powers.sum(axis=0)
    outputs = (values[:, :, None] * powers[None]).sum(axis=1) * normalizers[None]
    return outputs, powers * normalizers[None]
