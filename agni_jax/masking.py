"""Per-row token masks, built from a priority for each token."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from oneclass_jax.scoring.search import top_k


def build_top_k_mask(
    priority: Float[Array, "rows tokens"], k: int, limit: Int[Array, ""] | None = None
) -> Bool[Array, "rows tokens"]:
    """Return True at each row's `k` highest priorities. Ties go to the lower index.

    `limit` lowers `k` at run time.

    >>> build_top_k_mask(jnp.array([[0.2, 0.9, 0.2, 0.1]]), 2).tolist()
    [[True, True, False, False]]
    """
    _, indices = top_k(priority, k)
    if limit is not None:
        indices = jnp.where(jnp.arange(k)[None] < limit, indices, -1)
    return (indices[:, :, None] == jnp.arange(priority.shape[1])[None, None]).any(axis=1)


def build_covering_masks(
    priority: Float[Array, "rows tokens"],
    is_token: Bool[Array, " tokens"],
    mask_ratio: float,
    n_masks: Int[Array, ""] | int,
    mask_indices: Int[Array, "#rows masks"],
) -> Bool[Array, "rows masks tokens"]:
    """Build masks that together cover every token, and separate those of highest priority.

    Tokens are assigned to `n_masks` groups round-robin, in order of descending priority. Mask `i`
    covers group `i`, and as much of the next groups as it takes to reach `mask_ratio`.

    Args:
        priority: Priority of each token. Ties go to the lower index.
        is_token: False for padding, which is never masked.
        mask_ratio: Fraction of the tokens in each mask, if that leaves a token visible.
        n_masks: Number of groups, at most the number of tokens.
        mask_indices: The masks to build for each row. Those from `n_masks` on are empty.

    >>> priority, is_token = jnp.array([[0.2, 0.9, 0.2, 0.1]]), jnp.ones(4, bool)
    >>> build_covering_masks(priority, is_token, 0.5, 2, jnp.array([[0, 1]])).astype(int).tolist()
    [[[0, 1, 1, 0], [1, 0, 0, 1]]]
    """
    ranks, n_tokens = jnp.arange(len(is_token)), is_token.sum()
    groups = ranks % n_masks
    group_sizes = (n_tokens - groups - 1) // n_masks + 1
    # The groups lie on a circle, one unit each. A mask is an arc that starts at its group.
    coordinates = groups + (ranks // n_masks + 0.5) / group_sizes
    arc_length = jnp.maximum(1, n_masks * jnp.minimum(mask_ratio, 1 - 1 / n_tokens))

    _, order = top_k(jnp.where(is_token[None], priority, -jnp.inf), len(is_token))
    is_at_rank = order[:, :, None] == ranks[None, None]
    token_coordinates = jnp.where(is_at_rank, coordinates[None, :, None], 0).sum(axis=1)
    starts = mask_indices[:, :, None]
    offsets = token_coordinates[:, None] - starts
    is_on_arc = jnp.where(offsets < 0, offsets + n_masks, offsets) < arc_length
    return is_on_arc & is_token[None, None] & (starts < n_masks)


def sample_random_priority(
    rows: Float[Array, "rows columns"], n_tokens: int, key: Array | None
) -> Float[Array, "rows tokens"]:
    """Sample uniform priorities that do not depend on the other rows in the batch.

    Args:
        rows: Input rows. A hash of each row's bits is folded into `key`.
        n_tokens: Number of priorities per row.
        key: PRNG key, or None for a fixed one.

    Returns:
        Priorities in [0, 1).
    """
    key = jax.random.key(0) if key is None else key
    multipliers = 2 * jnp.arange(rows.shape[1], dtype=jnp.uint32)[None] + 1
    hashes = (rows.astype(jnp.float32).view(jnp.uint32) * multipliers).sum(axis=1, dtype=jnp.uint32)

    def sample_row(row_hash: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, row_hash), (n_tokens,))

    return jax.vmap(sample_row)(hashes)
