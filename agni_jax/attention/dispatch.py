"""Attention for the published encoder, with the kernel selected by platform and head width."""

import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from agni_jax.attention import narrow_heads, online_softmax
from agni_jax.attention.reference import Heads, Normalizers, compute_softmax_weights, mix_values

Kernel = Literal["reference", "cpu", "accelerator"]

_FUSED_KERNELS: dict[Kernel, Any] = {"cpu": narrow_heads, "accelerator": online_softmax}
_MAX_FUSED_HEAD_WIDTH = 4
_PADDING_LOGIT = -1e9


def select_kernel(head_width: int, on_cpu: bool) -> Kernel:
    """Return the fastest kernel for heads of `head_width`, on a CPU or else an accelerator."""
    if head_width > _MAX_FUSED_HEAD_WIDTH:
        return "reference"
    return "cpu" if on_cpu else "accelerator"


class AttentionState(NamedTuple):
    """The arrays that determine one layer's attention weights, linear in the token count."""

    queries: Heads
    keys: Heads
    normalizers: Normalizers
    """Log-sum-exp of each query's logits, in the kernel's base. Zero for the reference kernel."""

    def compute_weights(self) -> Float[Array, "rows heads queries keys"]:
        """Return the attention weights."""
        return compute_softmax_weights(self.queries, self.keys)

    def compute_importance(self, kernel: Kernel) -> Float[Array, "rows tokens"]:
        """Return each key's maximum weight over heads and queries, without a gradient.

        Args:
            kernel: The kernel that computed this state.
        """
        state = lax.stop_gradient(self)
        if kernel == "reference":
            return state.compute_weights().max(axis=(1, 2))
        return _FUSED_KERNELS[kernel].compute_max_weights(*state).max(axis=1).T


def compute_attention(
    queries: Heads,
    keys: Heads,
    values: Heads,
    kernel: Kernel,
    is_token: Bool[Array, " tokens"] | None = None,
) -> tuple[Heads, AttentionState]:
    """Compute scaled dot-product attention.

    Args:
        queries: Shape `(head_width, n_tokens, n_heads, n_rows)`.
        keys: Same shape.
        values: Same shape.
        kernel: The implementation. Each runs on any platform, and only "reference" supports
            forward-mode differentiation.
        is_token: False for padding tokens, which change no other token's output or importance.

    Returns:
        The attention output, in the shape of `values`, and the state that gives the weights.
    """
    if is_token is not None:
        outputs, state = compute_attention(*_mask_tokens(queries, keys, values, is_token), kernel)
        return outputs[:-1], state
    if kernel == "reference":
        state = AttentionState(queries, keys, jnp.zeros_like(queries[0]))
        return mix_values(state.compute_weights(), values), state
    outputs, normalizers = _FUSED_KERNELS[kernel].compute_attention(queries, keys, values)
    return outputs, AttentionState(queries, keys, normalizers)


def _mask_tokens(
    queries: Heads, keys: Heads, values: Heads, is_token: Bool[Array, " tokens"]
) -> tuple[Heads, Heads, Heads]:
    """Append a component that adds `_PADDING_LOGIT` at padding keys, so kernels need no mask."""
    is_token, ones = is_token[None, :, None, None], jnp.ones_like(queries[:1])
    # A padding query repeats the first one, which leaves each key's maximum weight unchanged.
    queries = jnp.where(is_token, queries, queries[:, :1]) * math.sqrt(1 + 1 / len(queries))
    return (
        jnp.concatenate([queries, ones]),
        jnp.concatenate([keys, jnp.where(is_token, 0, _PADDING_LOGIT * ones)]),
        jnp.concatenate([values, ones]),
    )
