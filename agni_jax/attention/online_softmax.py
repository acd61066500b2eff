"""Fused attention for narrow heads on accelerators, written as reductions that XLA fuses whole.

Each thread owns one token and loops over a group of the other tokens, so no tokens x tokens array
is stored. The forward pass is an online softmax, and the backward pass recomputes the weights from
their log-sum-exp. Tokens are on the last axis, so the threads of a warp load the same addresses.

XLA stores an operand of a reduction that has several consumers. The products of a weight with a
vector are therefore formed inside the reducers, and each operand is consumed once.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from agni_jax.attention.reference import Heads, Normalizers

Vectors = Float[Array, "head_width heads rows tokens"]
Scalars = Float[Array, "heads rows tokens"]
Pairs = Float[Array, "heads rows groups group_size tokens"]

# From 32 terms, XLA splits a reduction over threads and stores its operands first.
_MAX_GROUP_SIZE = 31
_MASKED_LOGIT = -1e30


def compute_attention(queries: Heads, keys: Heads, values: Heads) -> tuple[Heads, Normalizers]:
    """Compute scaled dot-product attention. Supports reverse-mode differentiation only.

    Args:
        queries: Shape `(head_width, n_tokens, n_heads, n_rows)`.
        keys: Same shape.
        values: Same shape.

    Returns:
        The attention output, in the shape of `values`, and the log-sum-exp of each query's logits,
        which has no gradient.
    """
    inputs = map(_move_tokens_last, (queries / math.sqrt(len(queries)), keys, values))
    outputs, normalizers = _compute_outputs(*inputs)
    return jnp.moveaxis(outputs, -1, -3), jnp.moveaxis(normalizers, -1, -3)


def compute_max_weights(
    queries: Heads, keys: Heads, normalizers: Normalizers
) -> Float[Array, "tokens heads rows"]:
    """Return each key's maximum weight over queries, given `compute_attention`'s log-sum-exp."""
    inputs = queries / math.sqrt(len(queries)), keys, normalizers
    queries, keys, normalizers = map(_move_tokens_last, inputs)
    logits = _compute_dot_products(_group_tokens(queries), _broadcast_tokens(keys))
    log_weights = logits - _group_tokens(normalizers, -_MASKED_LOGIT)
    # The barrier keeps XLA from merging the two reductions into a longer one.
    maxima = lax.optimization_barrier(log_weights.max(axis=-2)).max(axis=-2)
    return jnp.moveaxis(jnp.exp(maxima), -1, -3)


@jax.custom_vjp
def _compute_outputs(queries: Vectors, keys: Vectors, values: Vectors) -> tuple[Vectors, Scalars]:
    logits = _compute_dot_products(_group_tokens(keys), _broadcast_tokens(queries))
    logits += _group_tokens(jnp.zeros((1, 1, keys.shape[-1]), keys.dtype), _MASKED_LOGIT)
    terms = [logits, jnp.ones_like(logits), *_group_tokens(values)]
    identity = [_MASKED_LOGIT] + [0] * (1 + len(values))
    terms = _reduce_terms(terms, identity, _merge_softmax_sums)
    max_logits, weight_sums, *sums = _reduce_terms(terms, identity, _merge_softmax_sums)
    return jnp.stack(sums) / weight_sums[None], max_logits + jnp.log(weight_sums)


def _merge_softmax_sums(left: list[Array], right: list[Array]) -> list[Array]:
    """Add two partial sums, each given as a maximum logit and the sums relative to it."""
    is_left_larger, ratio = left[0] > right[0], jnp.exp(-jnp.abs(left[0] - right[0]))
    left_scale, right_scale = (
        jnp.where(is_left_larger, 1, ratio),
        jnp.where(is_left_larger, ratio, 1),
    )
    sums = [left_scale * a + right_scale * b for a, b in zip(left[1:], right[1:], strict=True)]
    return [jnp.where(is_left_larger, left[0], right[0]), *sums]


def _run_forward(*inputs: Vectors) -> tuple[Any, Any]:
    outputs = _compute_outputs(*inputs)
    return outputs, (*inputs, *outputs)


def _run_backward(residuals: Any, cotangents: tuple[Vectors, Scalars]) -> tuple[Vectors, ...]:
    """Compute all three gradients in one loop, with the thread's token as query and as key."""
    queries, keys, values, outputs, normalizers = residuals
    d_outputs, head_width = cotangents[0], len(queries)
    mean_d_weights = _compute_dot_products(outputs, d_outputs)

    def compute_weights_and_errors(as_query: Callable, as_key: Callable) -> tuple[Pairs, Pairs]:
        logits = _compute_dot_products(as_query(queries), as_key(keys))
        d_weights = _compute_dot_products(as_query(d_outputs), as_key(values))
        # The upper bound keeps the weights of zero-padded keys finite.
        weights = jnp.exp(jnp.minimum(logits - as_query(normalizers), 0))
        return weights, d_weights - as_query(mean_d_weights)

    def expand_terms(terms: Sequence[Array]) -> list[Array]:
        d_logit, weight, error, *vectors = terms
        scales = [scale for scale in (d_logit, weight * error, weight) for _ in range(head_width)]
        return list(map(operator.mul, scales, vectors))

    def merge_terms(left: list[Array], right: list[Array]) -> list[Array]:
        sums = map(operator.add, expand_terms(left), expand_terms(right))
        return [jnp.ones_like(left[0])] * 3 + list(sums)

    terms = [
        operator.mul(*compute_weights_and_errors(_broadcast_tokens, _group_tokens)),
        *compute_weights_and_errors(_group_tokens, _broadcast_tokens),
        *(component for x in (keys, queries, d_outputs) for component in _group_tokens(x)),
    ]
    terms = _reduce_terms(terms, [1] * 3 + [0] * 3 * head_width, merge_terms)
    # The three scales are now 1, unless there was a single term and nothing to merge.
    sums = terms[3:] if keys.shape[-1] > 1 else expand_terms(terms)
    return tuple(jnp.split(jnp.stack([x.sum(axis=-2) for x in sums]), 3))


_compute_outputs.defvjp(_run_forward, _run_backward)


def _reduce_terms(terms: Sequence[Array], identity: list, merge: Callable) -> list[Array]:
    """Reduce the second-last axis of all `terms` in one loop."""
    terms = jnp.broadcast_arrays(*terms)
    if terms[0].shape[-2] == 1:
        return [term[..., 0, :] for term in terms]
    initial_values = [jnp.asarray(value, terms[0].dtype) for value in identity]
    return lax.reduce(list(terms), initial_values, merge, (terms[0].ndim - 2,))


def _move_tokens_last(x: Float[Array, "... tokens heads rows"]) -> Array:
    return jnp.moveaxis(x, -3, -1)


def _group_tokens(x: Array, padding_value: float = 0) -> Array:
    """Reshape the reduced operand from [..., tokens] to [..., groups, group_size, 1]."""
    n_groups = math.ceil(x.shape[-1] / _MAX_GROUP_SIZE)
    widths = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % n_groups)]
    return jnp.pad(x, widths, constant_values=padding_value).reshape(*x.shape[:-1], n_groups, -1, 1)


def _broadcast_tokens(x: Array) -> Array:
    return x[..., None, None, :]


def _compute_dot_products(left: Array, right: Array) -> Array:
    return functools.reduce(operator.add, map(operator.mul, left, right))
