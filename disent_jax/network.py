"""Disent-AD: two dissimilar attention maps, each of which must reconstruct the whole row."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from disent_jax import batched_heads, few_tokens
from disent_jax.config import DisentConfig
from disent_jax.folding import Projections, Projector, TabulatedProjector, apply_leaky_layers
from disent_jax.patches import (
    PADDING,
    RowScaler,
    TokenColumns,
    average_by_column,
    get_token_columns,
    sum_by_column,
    tokenize_rows,
)
from oneclass_jax.layers import Affine, Layer, build_dense
from oneclass_jax.validation import check_matrix


class DisentOutput(NamedTuple):
    """Outputs of a Disent-AD network. Under `jit`, unused fields are not computed."""

    score: Float[Array, " rows"]
    """Squared reconstruction error, summed over the attention maps."""
    parts: Float[Array, "rows columns"]
    """Each column's contribution to `score`."""
    expected: Float[Array, "rows columns"]
    """Mean reconstruction of each column, in the units of the input rows."""
    tokens: Float[Array, "rows tokens token_size"]
    """The input after row normalization and tokenization."""
    reconstructions: Float[Array, "rows maps tokens token_size"]
    attention: Float[Array, "rows maps tokens tokens"]
    reconstruction_loss: Float[Array, " rows"]
    disentangling_loss: Float[Array, " rows"]
    """Cosine similarity of the attention maps, averaged over pairs."""
    log_scales: Float[Array, "rows maps tokens token_size"] | None = None
    """Predicted log-scale of each reconstruction error; None without a scale head."""

    def compute_losses(self, config: DisentConfig) -> Float[Array, " rows"]:
        """Return the training loss of each row, weighted by `config.disentangling_weight`."""
        return self.reconstruction_loss + config.disentangling_weight * self.disentangling_loss


class Layers(NamedTuple):
    """The network's weights, arranged for `reconstruct_rows`."""

    projector: Projector | TabulatedProjector
    decoder_bias: Float[Array, "#tokens hidden"]
    """Bias of the decoder's first layer, whose kernel is part of `projector`."""
    decoder: list[Layer]
    """The decoder's remaining layers."""


class DisentNetwork(nn.Module):
    """The Flax module of the published model. `config` selects among the paper's variants.

    >>> network = DisentNetwork(DisentConfig(width=8, patches=True))
    >>> rows = jax.random.normal(jax.random.key(0), (4, 9))
    >>> output = jax.jit(network.apply)(jax.jit(network.init)(jax.random.key(1), rows), rows)
    >>> output.attention.shape, output.reconstructions.shape
    ((4, 2, 3, 3), (4, 2, 3, 5))
    """

    config: DisentConfig = DisentConfig()

    def __call__(self, rows: Float[Array, "rows columns"]) -> DisentOutput:
        """Reconstruct `rows` from each attention map.

        Raises:
            ValueError: If `rows` is not a non-empty matrix.
        """
        check_matrix(rows)
        token_size = get_token_columns(self.config, rows.shape[1]).shape[1]
        return reconstruct_rows(self.config, self.build_layers(token_size), rows)

    @nn.compact
    def build_layers(self, token_size: int) -> Layers:
        """Declare and return the weights for tokens of `token_size` values."""
        width = self.config.width
        encoder = _build_dense_layers("encoder", token_size, 2 * width, 2 * width, width)
        heads = [
            [build_dense(name, width, width) for name in names]
            for names in get_head_names(self.config)
        ]
        first, *remaining = _build_dense_layers("decoder", width, 2 * width, 2 * width, token_size)
        return Layers(Projector.from_layers(encoder, heads, first), first.bias[None], [*remaining])


def get_head_names(config: DisentConfig) -> list[list[str]]:
    """Return the parameter names of each head's query, key and value layers."""
    return [[f"{name}{head}" for name in ("query", "key", "value")] for head in range(config.heads)]


def reconstruct_rows(
    config: DisentConfig,
    layers: Layers,
    rows: Float[Array, "rows columns"],
    token_columns: TokenColumns | None = None,
    on_cpu: bool = True,
    training: bool = False,
) -> DisentOutput:
    """Run the forward pass: reconstruct each row once per attention map.

    Args:
        config: Network settings.
        layers: Network weights.
        rows: Input rows, before row normalization.
        token_columns: A padded token layout, in place of the one that `config` implies.
        on_cpu: Whether to optimize for a CPU or for an accelerator.
        training: Whether to optimize for differentiation. Neither flag changes the result.

    Returns:
        The reconstructions, with the scores and losses derived from them.
    """
    # The specialized modules support neither padded tokens nor the complement.
    is_plain = token_columns is None and not config.complement
    if token_columns is None:
        token_columns = get_token_columns(config, rows.shape[1])
    tokens = tokenize_rows(config, rows, token_columns)
    projector, decoder_bias, decoder = layers
    has_few_tokens = on_cpu and len(token_columns) in few_tokens.TOKEN_COUNTS
    if (training or has_few_tokens) and is_plain and isinstance(projector, Projector):
        arguments = projector, decoder_bias, decoder, tokens
        if has_few_tokens:
            stacked = few_tokens.reconstruct_tokens(*arguments)
        else:
            stacked = batched_heads.reconstruct_tokens(*arguments, on_cpu)
        maps, reconstructions = list(stacked[0]), stacked[1].swapaxes(0, 1)
    else:
        is_token = token_columns[:, 0] != PADDING
        maps, outputs = _compute_attention(projector(tokens), is_token, config.complement)
        decoded = [apply_leaky_layers(decoder, x + decoder_bias[None]) for x in outputs]
        reconstructions = jnp.stack(decoded, axis=1)
    return build_output(config, rows, token_columns, maps, reconstructions)


def build_output(
    config: DisentConfig,
    rows: Float[Array, "rows columns"],
    token_columns: TokenColumns,
    maps: list[Float[Array, "rows tokens tokens"]],
    reconstructions: Float[Array, "rows maps tokens token_size"],
) -> DisentOutput:
    """Derive the scores and losses of `rows` from their attention maps and reconstructions."""
    n_columns, is_value = rows.shape[1], token_columns != PADDING
    scaler = RowScaler.fit(rows, config.row_norm, token_columns)
    tokens = tokenize_rows(config, rows, token_columns)
    errors = jnp.where(is_value[None], ((reconstructions - tokens[:, None]) ** 2).sum(axis=1), 0)
    mean_reconstruction = average_by_column(reconstructions.mean(axis=1), token_columns, n_columns)
    return DisentOutput(
        score=errors.sum(axis=(1, 2)),
        parts=sum_by_column(errors, token_columns, n_columns),
        expected=mean_reconstruction * scaler.scale + scaler.offset,
        tokens=tokens,
        reconstructions=reconstructions,
        attention=jnp.stack(maps, axis=1),
        reconstruction_loss=errors.mean(axis=(1, 2), where=is_value[None]),
        disentangling_loss=compute_mean_cosine(maps),
    )


def _compute_attention(
    projections: Projections, is_token: Bool[Array, " tokens"], complement: bool
) -> tuple[list[Array], list[Array]]:
    """Return the attention maps and their outputs. With `complement`, the second map is `1 - A`."""
    keys, head_queries, head_values = projections
    is_key, is_query = is_token[None, None], is_token[None, :, None]
    logits = [jnp.einsum("rqc,rkc->rqk", queries, keys) for queries in head_queries]
    maps = [jax.nn.softmax(jnp.where(is_key, x, -jnp.inf)) for x in logits]
    if complement:
        maps, head_values = [maps[0], jnp.where(is_key, 1 - maps[0], 0)], head_values * 2
    maps = [jnp.where(is_query, weights, 0) for weights in maps]
    return maps, [weights @ values for weights, values in zip(maps, head_values, strict=True)]


def compute_mean_cosine(maps: list[Float[Array, "rows tokens tokens"]]) -> Float[Array, " rows"]:
    """Return the cosine similarity of the flattened maps, averaged over pairs; 0 for one map."""
    axes = range(1, maps[0].ndim)
    # The lower bound covers the complement of a one-token map, which is all zeros.
    norms = [jnp.sqrt(jnp.maximum((x**2).sum(axis=axes), 1e-16)) for x in maps]
    pairs = list(itertools.combinations(range(len(maps)), 2))
    cosines = ((maps[a] * maps[b]).sum(axis=axes) / (norms[a] * norms[b]) for a, b in pairs)
    return sum(cosines, jnp.zeros_like(norms[0])) / max(1, len(pairs))


def _build_dense_layers(prefix: str, *widths: int) -> list[Affine]:
    shapes = itertools.pairwise(widths)
    return [build_dense(f"{prefix}{index}", *shape) for index, shape in enumerate(shapes)]
