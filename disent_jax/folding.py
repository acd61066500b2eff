"""Disent-AD's layers, rearranged to compute the same function with fewer matrix products.

The logits need only `(query W_k^T) . encoding`, since the key bias cancels in the softmax, and the
attention-weighted sum commutes with the decoder's first kernel. Every layer before attention thus
acts on a single token, and consecutive linear layers can be composed once per batch.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from disent_jax.piecewise import (
    LinearSegments,
    PiecewiseLinear,
    leaky_relu,
    tabulate_layers,
    tabulate_two_layers,
)
from oneclass_jax.layers import Affine, Layer

# Break-even points of each rewrite, in tokens per batch divided by the network width.
_MIN_TOKENS_PER_WIDTH_TO_FOLD = 2
_MIN_TOKENS_PER_WIDTH_TO_TABULATE = 8


class Projections(NamedTuple):
    """The attention inputs of each token. The heads share the keys."""

    keys: Float[Array, "rows tokens width"]
    queries: list[Float[Array, "rows tokens width"]]
    values: list[Float[Array, "rows tokens hidden"]]
    """Already multiplied by the decoder's first kernel."""


class Projector(NamedTuple):
    """The encoder, and per head the chains of affine maps from an encoding to query and value."""

    encoder: tuple[Any, ...]
    queries: Sequence[tuple[Affine, ...]]
    values: Sequence[tuple[Affine, ...]]

    @classmethod
    def from_layers(
        cls, encoder: Sequence[Layer], heads: Sequence[Sequence[Affine]], decoder_input: Affine
    ) -> "Projector":
        """Build a projector from the paper's layers.

        Args:
            encoder: The encoder's layers, in order.
            heads: Each head's query, key and value layers.
            decoder_input: The decoder's first layer. The caller adds its bias after attention.
        """
        scale = len(decoder_input.kernel) ** -0.5
        return cls(
            tuple(encoder),
            [(query, _build_linear(key.kernel.T * scale)) for query, key, _ in heads],
            [(value, _build_linear(decoder_input.kernel)) for _, _, value in heads],
        )

    def __call__(self, tokens: Float[Array, "rows tokens token_size"]) -> Projections:
        """Return the keys, queries and values of `tokens`."""
        keys = self.encode_tokens(tokens)
        queries, values = (
            [functools.reduce(lambda x, layer: layer(x), chain, keys) for chain in chains]
            for chains in (self.queries, self.values)
        )
        return Projections(keys, queries, values)

    def encode_tokens(self, tokens: Float[Array, "rows tokens token_size"]) -> Array:
        """Return the encoding of each token, which is also its key."""
        return apply_leaky_layers(self.encoder[1:], self.encoder[0](tokens))

    def fold_chains(self, n_tokens: float = float("inf")) -> "Projector":
        """Compose each chain into one map, unless that is slower for a batch of `n_tokens`."""
        if n_tokens < _MIN_TOKENS_PER_WIDTH_TO_FOLD * len(self.encoder[-1].bias):
            return self
        queries, values = (
            [(functools.reduce(Affine.compose, chain),) for chain in chains]
            for chains in (self.queries, self.values)
        )
        return Projector(self.encoder, queries, values)

    def tabulate_first_layers(self, n_tokens: int) -> "Projector":
        """Replace the first two encoder layers with a differentiable lookup table.

        Returns `self` if tokens are not scalars, or a batch of `n_tokens` is too small to gain.
        """
        first, second, third = self.encoder
        if len(first.kernel) > 1 or n_tokens < _MIN_TOKENS_PER_WIDTH_TO_TABULATE * len(third.bias):
            return self
        return self._replace(encoder=(tabulate_two_layers(first, second), third))

    def optimize_for_inference(self) -> "Projector | TabulatedProjector":
        """Return the fastest equivalent for constant weights. Runs on the host, outside `jit`."""
        encoder, queries, values = folded = jax.device_get(self).fold_chains()
        if len(encoder[0].kernel) > 1:
            return folded
        keys = tabulate_layers(encoder)
        query_segments, value_segments = (
            [keys.segments.compose(layer) for (layer,) in chains] for chains in (queries, values)
        )
        return TabulatedProjector(keys, query_segments, value_segments)


class TabulatedProjector(NamedTuple):
    """Every projection of a scalar token as a lookup table. The tables share the keys' knots."""

    keys: PiecewiseLinear
    queries: list[LinearSegments]
    values: list[LinearSegments]

    def __call__(self, tokens: Float[Array, "rows tokens 1"]) -> Projections:
        """Return the keys, queries and values of `tokens`."""
        indices = self.keys.find_segments(tokens)
        return Projections(
            self.keys.segments(indices, tokens),
            [segments(indices, tokens) for segments in self.queries],
            [segments(indices, tokens) for segments in self.values],
        )


def apply_leaky_layers(layers: Sequence[Layer], x: Array) -> Array:
    """Apply `layers` to `x` in order, with LeakyReLU before each."""
    return functools.reduce(lambda x, layer: layer(leaky_relu(x)), layers, x)


def _build_linear(kernel: Array) -> Affine:
    return Affine(kernel, jnp.zeros_like(kernel[0]))
