"""Disent-AD's forward pass for training, with all heads in each matrix product.

The value layers follow the attention-weighted sum, so that sum reads the shared encodings rather
than values of twice their width.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from disent_jax.folding import Projector, apply_leaky_layers
from oneclass_jax.layers import Affine, Layer

Chains = Sequence[tuple[Affine, ...]]
Maps = Float[Array, "heads rows tokens tokens"]

# A matrix unit pads fewer tokens than this to its tile size, and fused multiply-adds are faster.
_MIN_TOKENS_FOR_MATMUL = 5


def reconstruct_tokens(
    projector: Projector,
    decoder_bias: Float[Array, "1 hidden"],
    decoder: Sequence[Layer],
    tokens: Float[Array, "rows tokens token_size"],
    on_cpu: bool,
) -> tuple[Maps, Float[Array, "heads rows tokens token_size"]]:
    """Return each head's attention map and reconstruction of `tokens`, which have no padding.

    `on_cpu` selects the layout of the heads. The other arguments are the fields of `Layers`.
    """
    # The dense layers get matrices: with more axes, XLA inserts transposes between them.
    keys = projector.encode_tokens(lax.collapse(tokens, 0, 2))
    attend = _attend_interleaved if on_cpu else _attend_stacked
    maps, mixed_keys = attend(projector.queries, keys, *tokens.shape[:2])
    # Each row of a map sums to 1, so affine maps commute with it.
    outputs = _apply_chains(projector.values, mixed_keys)
    reconstructions = apply_leaky_layers(decoder, lax.collapse(outputs, 0, 2) + decoder_bias)
    return maps, reconstructions.reshape(len(maps), *tokens.shape)


def _attend_stacked(chains: Chains, keys: Array, n_rows: int, n_tokens: int) -> tuple[Maps, Array]:
    """Return the maps and the weighted sums of `keys`, with the heads as a batch axis."""
    keys = jnp.broadcast_to(keys, (len(chains), *keys.shape))
    queries = _apply_chains(chains, keys)
    queries, keys = (x.reshape(len(chains), n_rows, n_tokens, -1) for x in (queries, keys))
    if n_tokens < _MIN_TOKENS_FOR_MATMUL:
        maps = jax.nn.softmax((queries[..., None, :] * keys[..., None, :, :]).sum(axis=-1))
        mixed_keys = (maps[..., None] * keys[..., None, :, :]).sum(axis=-2)
    else:
        maps = jax.nn.softmax(queries @ keys.mT)
        mixed_keys = maps @ keys
    return maps, lax.collapse(mixed_keys, 1, 3)


def _attend_interleaved(
    chains: Chains, keys: Array, n_rows: int, n_tokens: int
) -> tuple[Maps, Array]:
    """Like `_attend_stacked`, with the heads as more queries: fewer and larger products."""
    layers = [functools.reduce(Affine.compose, chain) for chain in chains]
    queries = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, axis=-1), *layers)(keys)
    queries, keys = (x.reshape(n_rows, -1, keys.shape[-1]) for x in (queries, keys))
    maps = jax.nn.softmax(queries @ keys.mT)
    mixed_keys = (maps @ keys).reshape(n_rows * n_tokens, len(chains), -1).swapaxes(0, 1)
    return jnp.moveaxis(maps.reshape(n_rows, n_tokens, len(chains), n_tokens), 2, 0), mixed_keys


def _apply_chains(chains: Chains, x: Float[Array, "heads ..."]) -> Array:
    layers = jax.tree.map(lambda *arrays: jnp.stack(arrays), *chains)
    return functools.reduce(lambda x, layer: jax.vmap(Affine.__call__)(layer, x), layers, x)
