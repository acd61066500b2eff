"""The transformer encoder, which maps each row to a latent vector.

The width is the first axis, so element-wise operations fill whole vector registers however narrow
the model is. Inside the layers, the last axis is the one that the attention kernel parallelizes:
rows on a CPU, and tokens on an accelerator.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from agni_jax.attention import narrow_heads
from agni_jax.attention.dispatch import AttentionState, Kernel, compute_attention, select_kernel
from agni_jax.paper.config import AGNIConfig
from agni_jax.tokenizer import Tokenizer
from oneclass_jax.layers import MLP, Affine, build_dense, build_uniform_initializer


class Encoding(NamedTuple):
    """Outputs of `Encoder`. Under `jit`, unused fields are not computed."""

    latent: Float[Array, "rows latent"]
    pooled: Float[Array, "rows width"]
    importance: Float[Array, "rows tokens"]
    attention: Float[Array, "rows heads tokens tokens"]


class EncoderLayer(nn.Module):
    """Self-attention, then a feed-forward block, each with a residual connection and LayerNorm."""

    config: AGNIConfig
    on_cpu: bool
    training: bool = False

    @nn.compact
    def __call__(self, tokens: Array, is_token: Array | None) -> tuple[Array, AttentionState]:
        """Return the updated `tokens` and the attention state, as `nn.scan` requires."""
        config, width = self.config, self.config.width
        dropout = nn.Dropout(config.dropout, deterministic=not self.training)

        def normalize(position: str, name: str, x: Array) -> Array:
            if position != config.norm:
                return x
            return nn.LayerNorm(
                epsilon=1e-5,
                reduction_axes=0,
                feature_axes=0,
                use_fast_variance=not self.on_cpu,
                name=name,
            )(x.reshape(width, -1)).reshape(x.shape)

        def project(name: str, x: Array, n_outputs: int) -> Array:
            kernel, bias = build_dense(name, len(x), n_outputs)
            if self.on_cpu and n_outputs > len(x):
                # The kernel's gradient then transposes the narrower operand, which is faster.
                kernel = jax.lax.optimization_barrier(kernel.T).T
            return Affine(kernel, bias).apply_feature_major(x)

        projected = project("qkv", normalize("pre", "norm0", tokens), 3 * width)
        heads = _swap_layout(projected.reshape(3, config.heads, -1, *tokens.shape[1:]), self.on_cpu)
        kernel = _get_kernel(config, self.on_cpu)
        queries, keys, values = heads.transpose(0, 2, 3, 1, 4)
        outputs, attention = compute_attention(queries, keys, values, kernel, is_token)
        outputs = _swap_layout(outputs.transpose(2, 0, 1, 3), self.on_cpu).reshape(tokens.shape)
        update = project("out", outputs, width)
        tokens = normalize("post", "norm0", tokens + dropout(update))

        hidden = project("up", normalize("pre", "norm1", tokens), config.feedforward)
        update = project("down", getattr(nn, config.activation)(hidden), width)
        return normalize("post", "norm1", tokens + dropout(update)), attention


class Encoder(nn.Module):
    """The tokenizer, the transformer layers and a three-layer MLP.

    Attributes:
        config: Network settings.
        on_cpu: Whether to optimize for a CPU or for an accelerator. The parameters and, up to
            rounding, the results are the same.
    """

    config: AGNIConfig
    on_cpu: bool = True

    @nn.compact
    def __call__(
        self,
        rows: Float[Array, "rows columns"],
        training: bool = False,
        is_column: Bool[Array, " columns"] | None = None,
    ) -> Encoding:
        """Encode `rows`.

        Args:
            rows: Standardized input rows.
            training: Whether to apply dropout, which requires a "dropout" PRNG key.
            is_column: False for padding columns, which change no output.
        """
        config, on_cpu, is_token = self.config, self.on_cpu, is_column
        tokens = Tokenizer(config.width, name="tokenizer")(rows)
        column_tokens = slice(tokens.shape[1])
        if config.class_token:
            class_token = self.param(
                "class_token", build_uniform_initializer(config.width), (config.width, 1, 1)
            )
            tokens = jnp.concatenate([tokens, jnp.tile(class_token, (1, 1, len(rows)))], axis=1)
            is_token = None if is_column is None else jnp.append(is_column, True)

        # On a CPU, recomputing these narrow activations in the backward pass is faster than loading
        # them from memory. An accelerator is limited by its kernel count, which a loop increases.
        policy = jax.checkpoint_policies.save_only_these_names(narrow_heads.CHECKPOINT_NAME)
        layers = nn.scan(
            nn.remat(EncoderLayer, prevent_cse=False, policy=policy) if on_cpu else EncoderLayer,
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=nn.broadcast,
            length=config.layers,
            unroll=1 if on_cpu else config.layers,
        )
        tokens, attention_states = layers(config, on_cpu, training, name="layers")(
            _swap_layout(tokens, on_cpu), is_token
        )
        tokens = _swap_layout(tokens, on_cpu)
        last_attention = AttentionState(*(stacked[-1] for stacked in attention_states))

        is_pooled = None if is_token is None else is_token[None, :, None]
        summary = tokens if is_pooled is None else jnp.where(is_pooled, tokens, 0)
        summary = summary[:, -1:] if config.class_token else summary
        mlp = MLP((config.hidden, config.hidden, config.latent), name="mlp")
        return Encoding(
            latent=mlp(summary.reshape(-1, len(rows)).T),
            pooled=tokens.max(axis=1, initial=-jnp.inf, where=is_pooled).T,
            importance=last_attention.compute_importance(_get_kernel(config, on_cpu))[
                :, column_tokens
            ],
            attention=last_attention.compute_weights()[:, :, column_tokens, column_tokens],
        )


def _get_kernel(config: AGNIConfig, on_cpu: bool) -> Kernel:
    if not config.fused_attention:
        return "reference"
    return select_kernel(config.width // config.heads, on_cpu)


def _swap_layout(x: Array, on_cpu: bool) -> Array:
    """Convert between [..., token, row] and the layout inside the layers, in either direction."""
    return x if on_cpu else x.mT
