"""The textbook formula of scaled dot-product attention, with rows on the last axis."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Heads = Float[Array, "head_width tokens heads rows"]
Normalizers = Float[Array, "tokens heads rows"]


def compute_softmax_weights(queries: Heads, keys: Heads) -> Float[Array, "rows heads queries keys"]:
    """Return the attention weights `softmax(queries . keys / sqrt(head_width))`."""
    logits = jnp.einsum("cqhr,ckhr->rhqk", queries, keys)
    return jax.nn.softmax(logits / math.sqrt(len(queries)), axis=-1)


def mix_values(weights: Float[Array, "rows heads queries keys"], values: Heads) -> Heads:
    """Return the sum of `values` under each query's `weights`."""
    return jnp.einsum("rhqk,ckhr->cqhr", weights, values)
