"""Neighbor retrieval by cosine similarity, and fusion of the neighbors' latent vectors."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from oneclass_jax.scoring.search import MISSING, Index


class Memory(NamedTuple):
    """The retrieval index: over the batch in training, over stored training rows in scoring."""

    search: Index
    latents: Float[Array, "stored latent"]

    @classmethod
    def from_signatures(
        cls,
        signatures: Float[Array, "stored width"],
        latents: Float[Array, "stored latent"],
        is_valid: Bool[Array, " stored"],
    ) -> "Memory":
        """Build a retrieval index.

        Args:
            signatures: Each row's `AGNIOutput.signature`.
            latents: Each row's `AGNIOutput.neighbor_latent`.
            is_valid: False for padding rows, which are never retrieved.
        """
        return cls(Index.from_points(_normalize_vectors(signatures), is_valid), latents)

    def retrieve_neighbors(
        self, signatures: Float[Array, "rows width"], k: int, skipped: Int[Array, "rows skips"]
    ) -> Int[Array, "rows k"]:
        """Find the stored rows with the highest cosine similarity to each query.

        Args:
            signatures: Query vectors.
            k: Number of neighbors.
            skipped: For each query, the indices of stored rows to exclude.

        Returns:
            Indices in order of descending similarity, padded with -1 if fewer than `k` exist.
        """
        return self.search.find_nearest(_normalize_vectors(signatures), k, skipped)


def fuse_latents(
    fusion: str,
    latent: Float[Array, "rows latent"],
    stored_latents: Float[Array, "stored latent"],
    neighbors: Int[Array, "rows k"],
) -> Float[Array, "rows context"]:
    """Combine each row's latent vector with those of its neighbors.

    Args:
        fusion: "concat", "neighbor-mean" or "mean", as in `AGNIConfig`.
        latent: Latent vectors of the masked rows.
        stored_latents: Latent vectors of the retrievable rows.
        neighbors: Indices into `stored_latents`. A -1 is concatenated as zeros, and excluded from
            a mean.

    Returns:
        The decoder's input.
    """
    is_found = (neighbors != MISSING)[:, :, None]
    retrieved = jnp.where(is_found, stored_latents[neighbors], 0)
    if fusion == "mean":
        return (latent + retrieved.sum(axis=1)) / (1 + is_found.sum(axis=1))
    if fusion == "neighbor-mean":
        retrieved = retrieved.sum(axis=1) / jnp.maximum(is_found.sum(axis=1), 1)
    return jnp.concatenate([latent, retrieved.reshape(len(latent), -1)], axis=1)


def _normalize_vectors(vectors: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
    """Scale to unit length, so that Euclidean distance ranks as cosine similarity does."""
    vectors = lax.stop_gradient(vectors)
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
