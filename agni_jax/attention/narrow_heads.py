"""Fused attention for narrow heads on a CPU, where batched matrix products are inefficient.

The paper's heads have width 3. Batched matrix products would fill a fraction of each vector
register and write a tokens x tokens array per head and row, which makes a direct JAX port slower
than PyTorch on a CPU. Here each (head, row) pair is a SIMD lane, dot products are unrolled into
multiply-adds, and the weights exist only for one cache-sized block of lanes at a time: the backward
pass recomputes them from their log-sum-exp. Logits are in base 2.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from agni_jax.attention.reference import Heads, Normalizers
from oneclass_jax.execution.padding import pad_to_multiple

Vectors = Float[Array, "head_width tokens lanes"]
Scalars = Float[Array, "tokens lanes"]
Blocks = Float[Array, "blocks ... tokens lanes"]
Pairs = Float[Array, "groups group_size tokens lanes"]

VECTOR_LANES = 16
"""The float32 values in the widest SIMD register. Row counts are best a multiple of it."""
CHECKPOINT_NAME = "narrow-attention"
"""The name by which a `jax.checkpoint` policy can save the outputs of `compute_attention`."""

# LLVM unrolls a sum of four terms and then vectorizes over the lanes; it does not for eight.
_MAX_GROUP_SIZE = 4
# Up to this many groups are added in one unrolled expression, which is vectorized too.
_MAX_UNROLLED_GROUPS = 48
# Token pairs times lanes per block, such that the groups' partial sums stay in a core's cache.
_TILE_SIZE = 32_768
# Coefficients of 2^x on [-0.5, 0.5], accurate to 1e-7, highest degree first.
_EXP2_COEFFICIENTS = (1.32647288e-3, 9.67151394e-3, 5.55073375e-2, 0.240222421, 0.693146978, 1.0)


def compute_attention(queries: Heads, keys: Heads, values: Heads) -> tuple[Heads, Normalizers]:
    """Compute scaled dot-product attention. Supports reverse-mode differentiation only.

    Args:
        queries: Shape `(head_width, n_tokens, n_heads, n_rows)`.
        keys: Same shape.
        values: Same shape.

    Returns:
        The attention output, in the shape of `values`, and the base-2 log-sum-exp of each query's
        logits, which has no gradient.
    """
    blocks = _attend_blocks(*map(_split_lanes, (_scale_to_base_2(queries), keys, values)))
    outputs, normalizers = (_merge_lanes(x, keys.shape[-2:]) for x in blocks)
    return outputs, normalizers


def compute_max_weights(
    queries: Heads, keys: Heads, normalizers: Normalizers
) -> Float[Array, "tokens heads rows"]:
    """Return each key's maximum weight over queries, given `compute_attention`'s log-sum-exp."""
    inputs = map(_split_lanes, (_scale_to_base_2(queries), keys, normalizers))
    return _merge_lanes(_map_blocks(_compute_key_maxima, *inputs), keys.shape[-2:])


def _scale_to_base_2(queries: Heads) -> Heads:
    return queries * (math.log2(math.e) / math.sqrt(len(queries)))


def _split_lanes(x: Float[Array, "... tokens heads rows"]) -> Blocks:
    """Divide the (head, row) pairs into blocks that fit in a CPU core's cache."""
    n_tokens, n_heads, n_rows = x.shape[-3:]
    n_lanes, max_size = n_heads * n_rows, _TILE_SIZE // n_tokens**2
    if n_rows % VECTOR_LANES == 0:  # With one head per block, no array is transposed.
        max_size = min(max_size, n_rows)
    sizes = range(VECTOR_LANES, max_size + 1, VECTOR_LANES)
    size = max((size for size in sizes if n_lanes % size == 0), default=min(n_lanes, VECTOR_LANES))
    lanes = pad_to_multiple(x.reshape(*x.shape[:-2], -1), -1, size)
    return jnp.moveaxis(lanes.reshape(*lanes.shape[:-1], -1, size), -2, 0)


def _merge_lanes(blocks: Blocks, shape: tuple[int, ...]) -> Float[Array, "... tokens heads rows"]:
    """Invert `_split_lanes`, given the `shape` of the heads and rows."""
    lanes = jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)
    return lanes[..., : math.prod(shape)].reshape(*lanes.shape[:-1], *shape)


@jax.custom_vjp
def _attend_blocks(queries: Blocks, keys: Blocks, values: Blocks) -> tuple[Blocks, Blocks]:
    return _map_blocks(_compute_outputs, queries, keys, values)


def _run_forward(*inputs: Blocks) -> tuple[Any, Any]:
    outputs = tuple(checkpoint_name(x, CHECKPOINT_NAME) for x in _attend_blocks(*inputs))
    return outputs, (*inputs, *outputs)


def _run_backward(residuals: Any, cotangents: tuple[Blocks, Blocks]) -> Any:
    return _map_blocks(_compute_gradients, *residuals, cotangents[0])


_attend_blocks.defvjp(_run_forward, _run_backward)


def _compute_outputs(queries: Vectors, keys: Vectors, values: Vectors) -> tuple[Vectors, Scalars]:
    max_logits = _reduce_max(_compute_dot_products(_group_tokens(keys, "edge"), queries))
    # If both loops shared the logits, XLA would store them, which is slower than recomputing them.
    keys, queries, max_logits = lax.optimization_barrier((keys, queries, max_logits))
    logits = _compute_dot_products(_group_tokens(keys, "edge"), queries)
    weights = approximate_exp2(logits - max_logits[None, None])
    factors = _group_tokens(jnp.ones_like(max_logits)), *_group_tokens(values)
    weight_sums, *sums = _reduce_sums([weights * factor for factor in factors])
    return jnp.stack(sums) / weight_sums[None], max_logits + jnp.log2(weight_sums)


def _compute_key_maxima(queries: Vectors, keys: Vectors, normalizers: Scalars) -> Scalars:
    logits = _compute_dot_products(_group_tokens(queries, "edge"), keys)
    return approximate_exp2(_reduce_max(logits - _group_tokens(normalizers, "edge")))


def _compute_gradients(
    queries: Vectors,
    keys: Vectors,
    values: Vectors,
    outputs: Vectors,
    normalizers: Scalars,
    d_outputs: Vectors,
) -> tuple[Vectors, ...]:
    """Compute the weights once, and sum over their keys and over their queries. Padding adds 0."""
    n_tokens = len(normalizers)
    mean_d_weights = functools.reduce(operator.add, outputs * d_outputs)
    queries, normalizers, d_outputs, mean_d_weights, keys, values = map(
        _group_tokens, (queries, normalizers, d_outputs, mean_d_weights, keys, values)
    )
    keys, values = (x.reshape(len(x), -1, x.shape[-1]) for x in (keys, values))
    weights = approximate_exp2(_compute_dot_products(queries, keys) - normalizers)
    weights = lax.optimization_barrier(weights)
    d_logits = weights * (_compute_dot_products(d_outputs, values) - mean_d_weights)
    d_logits = lax.optimization_barrier(d_logits)

    by_key = d_logits.reshape(keys.shape[1], *d_logits.shape[:2], -1)
    d_queries = _reduce_sums([by_key * key.reshape(1, *by_key.shape[1:]) for key in keys], axis=1)
    d_keys = _reduce_sums([d_logits * query for query in queries])
    d_values = _reduce_sums([weights * d_output for d_output in d_outputs])
    gradients = [jnp.stack(sums)[:, :n_tokens] for sums in (d_queries, d_keys, d_values)]
    return gradients[0] * math.log(2), gradients[1] * math.log(2), gradients[2]


def _map_blocks(kernel: Callable, *arrays: Blocks) -> Any:
    # If the slicing were fused into the kernel, multi-threaded XLA would not vectorize it.
    return lax.map(lambda inputs: kernel(*lax.optimization_barrier(inputs)), arrays)


def _group_tokens(x: Array, mode: str = "constant") -> Array:
    """Reshape the reduced operand from [..., tokens, lanes] to [..., groups, size, 1, lanes]."""
    n_tokens, sizes = x.shape[-2], (_MAX_GROUP_SIZE, _MAX_GROUP_SIZE - 1)
    group_size = min(sizes, key=lambda size: -n_tokens % size + n_tokens / size)
    padded = pad_to_multiple(x, -2, group_size, mode)
    # If the padding were fused into its consumers, XLA would not vectorize them.
    return lax.optimization_barrier(padded.reshape(*x.shape[:-2], -1, group_size, 1, x.shape[-1]))


def _compute_dot_products(grouped: Array, vectors: Vectors) -> Pairs:
    products = [left * right[None, None] for left, right in zip(grouped, vectors, strict=True)]
    return functools.reduce(operator.add, products)


def _reduce_sums(terms: Sequence[Array], axis: int = 0) -> Sequence[Scalars]:
    """Sum each of `terms` over the groups at `axis` and the group's members at the next axis.

    One variadic reduction computes the subexpressions that the terms share only once.
    """

    def reduce_axis(terms: Sequence[Array], axis: int) -> Sequence[Array]:
        zeros = [jnp.zeros((), term.dtype) for term in terms]
        sums = lax.reduce(list(terms), zeros, lambda a, b: list(map(operator.add, a, b)), (axis,))
        return lax.optimization_barrier(sums)

    terms = reduce_axis(terms, axis + 1)
    if terms[0].shape[axis] > _MAX_UNROLLED_GROUPS:
        return reduce_axis(terms, axis)
    sums = [functools.reduce(operator.add, jnp.unstack(term, axis=axis)) for term in terms]
    return lax.optimization_barrier(sums)


def _reduce_max(terms: Pairs) -> Scalars:
    """Take the maximum such that XLA neither materializes `terms` nor merges the two loops."""
    lowest = jnp.array(-jnp.inf, terms.dtype)
    for axis in (1, 0):
        terms = lax.reduce(terms, lowest, lambda a, b: lax.select(a > b, a, b), (axis,))
        terms = lax.optimization_barrier(terms)
    return terms


def approximate_exp2(x: Array) -> Array:
    """Return `2 ** x` for `x <= 0`, in half the CPU instructions of XLA's general `exp2`."""
    x = jnp.clip(x, -100, 0)
    if x.dtype != jnp.float32:
        return jnp.exp2(x)
    exponent = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction: Any = x - exponent
    mantissa: Any = functools.reduce(lambda sum_, term: sum_ * fraction + term, _EXP2_COEFFICIENTS)
    return (mantissa.view(jnp.int32) + (exponent.astype(jnp.int32) << 23)).view(jnp.float32)
