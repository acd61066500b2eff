"""AGNI: mask the most attended columns, then reconstruct the row from it and its neighbors."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from agni_jax.attention.narrow_heads import VECTOR_LANES
from agni_jax.masking import build_top_k_mask, sample_random_priority
from agni_jax.paper.config import AGNIConfig
from agni_jax.paper.encoder import Encoder, Encoding
from agni_jax.paper.retrieval import Memory, fuse_latents
from oneclass_jax.execution.padding import round_down_to_power_of_two
from oneclass_jax.execution.row_blocks import map_row_blocks
from oneclass_jax.layers import MLP, apply_params
from oneclass_jax.training.step import Params
from oneclass_jax.validation import check_matrix

_MAX_MERGED_CELLS = 8192
# A block's activations fit in a CPU core's cache.
_CPU_BLOCK_CELLS = 1536


class AGNIOutput(NamedTuple):
    """Outputs of `AGNINetwork`. Under `jit`, unused fields are not computed."""

    score: Float[Array, " rows"]
    """Squared reconstruction error."""
    reconstruction: Float[Array, "rows columns"]
    attention: Float[Array, "rows heads tokens tokens"]
    """The last layer's attention weights of the unmasked row, indexed [row, head, query, key]."""
    importance: Float[Array, "rows tokens"]
    """Maximum weight of each key token in `attention`."""
    mask: Bool[Array, "rows columns"]
    """True at the masked columns."""
    neighbors: Int[Array, "rows neighbors"]
    """Indices into the batch or the memory, most similar first, padded with -1."""
    signature: Float[Array, "rows width"]
    """The vector by whose cosine similarity rows are retrieved."""
    neighbor_latent: Float[Array, "rows latent"]
    """The latent vector that the decoder receives when this row is retrieved."""


class AGNINetwork(nn.Module):
    """The Flax module of the published model. `config` selects among the paper's variants.

    >>> network = AGNINetwork(AGNIConfig(layers=1, mask_ratio=0.4))
    >>> rows = jax.random.normal(jax.random.key(0), (8, 5))
    >>> variables = jax.jit(network.init)(jax.random.key(1), rows)
    >>> output = jax.jit(network.apply)(variables, rows)
    >>> output.attention.shape, output.neighbors.shape, int(output.mask[0].sum())
    ((8, 8, 5, 5), (8, 3), 2)
    """

    config: AGNIConfig = AGNIConfig()

    @nn.compact
    def __call__(
        self,
        rows: Float[Array, "rows columns"],
        memory: Memory | None = None,
        *,
        is_valid: Bool[Array, " rows"] | None = None,
        skipped: Int[Array, "rows skips"] | None = None,
        key: Array | None = None,
        training: bool = False,
        layout: dict[str, Array] | None = None,
    ) -> AGNIOutput:
        """Reconstruct `rows` from their visible columns and their neighbors.

        Args:
            rows: Standardized input rows.
            memory: The rows to retrieve from. None retrieves from `rows`.
            is_valid: False for padding rows, which are never retrieved. Unused with `memory`.
            skipped: For each row, the indices that it must not retrieve.
            key: PRNG key for `masking="random"`.
            training: Whether to apply dropout.
            layout: The result of `PaperAGNI.build_layout`, if `rows` has padding columns.

        Returns:
            The reconstruction, the score and the intermediate results.

        Raises:
            ValueError: If `rows` is not a non-empty matrix.
        """
        check_matrix(rows)
        config = self.config
        if self.is_initializing():
            Encoder(config, name="encoder")(rows)
        dropout_key = self.make_rng("dropout") if training and config.dropout else None
        encode = functools.partial(
            lax.platform_dependent,
            cpu=functools.partial(_encode_rows, config, training, on_cpu=True),
            default=functools.partial(_encode_rows, config, training, on_cpu=False),
        )
        encoder_params: Params = self.get_variable("params", "encoder")
        unmasked, mask, masked_latent = encode(encoder_params, rows, key, dropout_key, layout)

        signature = unmasked.pooled if config.retrieval == "embedding" else unmasked.importance
        neighbor_latent = masked_latent if config.neighbor_latents == "masked" else unmasked.latent
        if not config.neighbor_gradients:
            neighbor_latent = lax.stop_gradient(neighbor_latent)
        context = masked_latent
        neighbors = no_indices = jnp.zeros((len(rows), 0), jnp.int32)
        if config.retrieval != "none":
            if memory is None:
                is_valid = jnp.ones(len(rows), bool) if is_valid is None else is_valid
                memory = Memory.from_signatures(signature, neighbor_latent, is_valid)
                skipped = jnp.arange(len(rows))[:, None] if skipped is None else skipped
            skipped = no_indices if skipped is None or config.own_neighbor else skipped
            neighbors = memory.retrieve_neighbors(signature, config.n_neighbors, skipped)
            context = fuse_latents(config.fusion, context, memory.latents, neighbors)

        reconstruction = MLP((config.hidden, config.hidden, rows.shape[1]), name="decoder")(context)
        if layout:
            reconstruction = jnp.where(layout["is_column"][None], reconstruction, 0)
        return AGNIOutput(
            score=((rows - reconstruction) ** 2).sum(axis=1),
            reconstruction=reconstruction,
            attention=unmasked.attention,
            importance=unmasked.importance,
            mask=mask,
            neighbors=neighbors,
            signature=signature,
            neighbor_latent=neighbor_latent,
        )


def _encode_rows(
    config: AGNIConfig,
    training: bool,
    params: Params,
    rows: Float[Array, "rows columns"],
    mask_key: Array | None,
    dropout_key: Array | None,
    layout: dict[str, Array] | None,
    on_cpu: bool,
) -> tuple[Encoding, Bool[Array, "rows columns"], Float[Array, "rows latent"]]:
    """Return the encoding of the unmasked rows, their masks, and the masked rows' latents."""
    is_column, n_masked = (layout["is_column"], layout["n_masked"]) if layout else (None, None)

    def encode(params: Params, rows: Array, pass_index: int) -> Encoding:
        rngs = (
            {} if dropout_key is None else {"dropout": jax.random.fold_in(dropout_key, pass_index)}
        )
        apply = functools.partial(
            apply_params, Encoder(config, on_cpu), params, training=training, is_column=is_column
        )
        # With dropout, every block would draw the same masks.
        if rngs or not (on_cpu and training):
            return apply(rows, rngs=rngs)
        block_size = max(VECTOR_LANES, _CPU_BLOCK_CELLS // rows.shape[1])
        return map_row_blocks(apply, rows, round_down_to_power_of_two(block_size))

    # Small batches leave an accelerator idle. There, an extra forward pass that only finds the
    # masks takes fewer kernels than a second backward pass.
    is_merged = (
        training
        and not on_cpu
        and not config.dropout
        and config.masking != "none"
        and rows.size <= _MAX_MERGED_CELLS
    )
    unmasked = encode(lax.stop_gradient(params) if is_merged else params, rows, 0)
    priority = unmasked.importance
    if config.masking == "random":
        priority = sample_random_priority(rows, rows.shape[1], mask_key)
    if is_column is not None:
        priority = jnp.where(is_column[None], priority, -jnp.inf)
    mask = build_top_k_mask(priority, config.get_masked_count(rows.shape[1]), n_masked)
    if config.masking == "none":
        return unmasked, mask, unmasked.latent
    masked_rows = jnp.where(mask, 0, rows)
    if not is_merged:
        return unmasked, mask, encode(params, masked_rows, 1).latent
    merged = encode(params, jnp.concatenate([rows, masked_rows]), 1)
    latent, masked_latent = jnp.split(merged.latent, 2)
    return unmasked._replace(latent=latent), mask, masked_latent
