"""The default AGNI network: each column is masked in turn and predicted twice.

Attention weights determine which columns share a mask. The marginal prediction uses only the
visible columns; the neighbor-conditioned prediction also uses the nearest training rows. Each has a
mean and a scale. A third head predicts the local scale of the data from the nearest rows.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from agni_jax.masking import build_covering_masks, sample_random_priority
from agni_jax.tokenizer import build_tokenizer_specs, embed_tokens, expand_to_columns
from oneclass_jax.attention import Weights, compute_attention
from oneclass_jax.layers import Affine
from oneclass_jax.parameters import Axis, ParamSpec, ParamSpecs, build_dense_specs, declare_params
from oneclass_jax.scoring.terms import Prediction
from oneclass_jax.training.step import Params
from oneclass_jax.validation import (
    check_between,
    check_counts,
    check_heads,
    check_literals,
    check_matrix,
)

# Scale of the Gumbel noise added to the log-importance in training. With fixed masks, the network
# overfits small tables.
_MASK_NOISE_SCALE = 5.0


@dataclass(frozen=True)
class GuidedConfig:
    """Settings of the default network. `docs/methods.md` describes each.

    Raises:
        ValueError: If a setting is out of range, or `heads` does not divide `width`.
    """

    mask_ratio: float = 0.25
    n_neighbors: int = 16
    masking: Literal["attention", "random"] = "attention"
    max_tokens: int = 16
    width: int = 4
    heads: int = 1
    hidden: int = 32
    min_spread: float = 0.2

    def __post_init__(self) -> None:
        check_literals(self)
        check_between(0, 1, mask_ratio=self.mask_ratio)
        check_between(0, jnp.inf, min_spread=self.min_spread)
        check_counts(2, max_tokens=self.max_tokens)
        check_counts(
            n_neighbors=self.n_neighbors, width=self.width, heads=self.heads, hidden=self.hidden
        )
        check_heads(self.heads, self.width)

    def get_mask_count(self, n_columns: int) -> int:
        """Return the number of masks that together cover each of `n_columns` columns."""
        return min(math.ceil(round(1 / self.mask_ratio, 9)), n_columns, self.max_tokens)


class GuidedOutput(NamedTuple):
    """Outputs of `GuidedNetwork`. Predictions are zero in cells that no mask covers."""

    marginal: Prediction
    """Prediction from the visible columns only."""
    conditioned: Prediction
    """Prediction from the visible columns and the neighbors."""
    attention: Float[Array, "rows heads tokens tokens"]
    """Attention weights of the unmasked row, indexed [row, head, query, key]."""
    importance: Float[Array, "rows tokens"]
    """Maximum attention weight of each key token."""
    masks: Bool[Array, "rows masks columns"]
    """True at the masked columns."""
    neighbor_weights: Float[Array, "rows masks neighbors"]
    """Averaging weight of each neighbor under each mask."""
    local_scale: Float[Array, "rows columns"]
    """The predicted offset between a normal row and its nearest neighbors."""


class GuidedNetwork(nn.Module):
    """The Flax module of `AGNI()`.

    >>> rows = jax.random.normal(jax.random.key(0), (4, 6))
    >>> nearest = jax.random.normal(jax.random.key(1), (4, 16, 6))
    >>> output, _ = jax.jit(GuidedNetwork().init_with_output)(jax.random.key(2), rows, nearest)
    >>> output.conditioned.mean.shape, output.masks[0].sum(axis=0).tolist()
    ((4, 6), [1, 1, 1, 1, 1, 1])
    """

    config: GuidedConfig = GuidedConfig()

    @nn.compact
    def __call__(
        self,
        rows: Float[Array, "rows columns"],
        nearest: Float[Array, "rows neighbors columns"],
        key: Array | None = None,
    ) -> GuidedOutput:
        """Declare the parameters and call `predict_masked_cells`, which documents the arguments."""
        check_matrix(rows)
        params = declare_params(self, build_param_specs(self.config, rows.shape[1]))
        return predict_masked_cells(self.config, params, rows, nearest, key)


def build_param_specs(config: GuidedConfig, n_columns: int) -> ParamSpecs:
    """Return the parameters for `n_columns` columns. Their names are keys of saved models."""
    width, n_tokens = config.width, min(n_columns, config.max_tokens)
    attention_output = (width // config.heads, n_tokens, config.heads)

    def build_mlp_specs(inputs: list[Axis], hidden_width: int, n_outputs: int) -> ParamSpecs:
        return {
            **{f"in{index}": build_dense_specs(x, hidden_width) for index, x in enumerate(inputs)},
            "middle": build_dense_specs(hidden_width, hidden_width),
            "out": build_dense_specs(hidden_width, (n_outputs, n_columns), zero=True),
        }

    return {
        "mixer": {
            "tokenizer": build_tokenizer_specs(width, n_tokens, n_columns),
            "marker": ParamSpec((width, n_tokens), fan_in=1),
            "qkv": build_dense_specs(width, 3 * width),
        },
        "alone": build_mlp_specs([n_columns, n_columns, attention_output], config.hidden, 2),
        "informed": {
            "gains": ParamSpec((3, 1, 1, n_columns)),
            "sharpness": ParamSpec(()),
            "correction": build_mlp_specs([n_columns] * 3, config.hidden, 2),
        },
        "spacing": {
            "_Predictor_0": build_mlp_specs([n_columns], config.hidden // 2 or 1, 1),
            "overall": ParamSpec((1, n_columns)),
        },
    }


def predict_masked_cells(
    config: GuidedConfig,
    params: Params,
    rows: Float[Array, "rows columns"],
    nearest: Float[Array, "rows neighbors columns"],
    key: Array | None = None,
    is_column: Bool[Array, " columns"] | None = None,
) -> GuidedOutput:
    """Run the forward pass.

    Args:
        config: Network settings.
        params: Parameters as `build_param_specs` declares them.
        rows: Scaled input rows.
        nearest: Each row's nearest training rows.
        key: PRNG key for training, which samples one mask per row. None applies all masks.
        is_column: False for trailing columns of zero padding, which affect no other column.

    Returns:
        The predictions and the intermediate results.

    Raises:
        ValueError: If `rows` is not a non-empty matrix.
    """
    check_matrix(rows)
    n_columns = rows.shape[1]
    is_column = jnp.ones(n_columns, bool) if is_column is None else is_column
    is_token = is_column[: config.max_tokens]

    no_mask = jnp.zeros((len(rows), len(is_token)), rows.dtype)
    _, attention = _apply_self_attention(config, params["mixer"], rows, no_mask, is_token)
    importance = jax.lax.stop_gradient(attention).max(axis=(1, 2)).T
    # As floats behind barriers; fused into their consumers, the masks would not vectorize.
    token_masks = _build_masks(config, rows, importance, is_token, key).astype(rows.dtype)
    token_masks = jax.lax.optimization_barrier(token_masks)
    masks = expand_to_columns(token_masks, n_columns) * is_column.astype(rows.dtype)[None, None]
    masks = jax.lax.optimization_barrier(masks)

    visible = rows[:, None] * (1 - masks)
    pass_rows, pass_masks = (jax.lax.collapse(x, 0, 2) for x in (visible, token_masks))
    encoded, _ = _apply_self_attention(config, params["mixer"], pass_rows, pass_masks, is_token)
    features = [visible, masks, encoded.reshape(*masks.shape[:2], -1)]
    mean, log_scale = jnp.split(_apply_mlp(params["alone"], features), 2, axis=-1)
    marginal = Prediction(mean, jnp.exp(log_scale) + config.min_spread)
    conditioned, weights = _predict_from_neighbors(
        config, params["informed"], rows, nearest, masks, is_column
    )

    coverage = jnp.maximum(masks.sum(axis=1), 1)
    marginal, conditioned = jax.tree.map(
        lambda cells: jnp.where(masks > 0, cells, 0).sum(axis=1) / coverage, (marginal, conditioned)
    )
    local_scale = _predict_local_scale(config, params["spacing"], nearest)
    return GuidedOutput(
        marginal, conditioned, attention.T, importance, masks > 0, weights, local_scale
    )


def _apply_self_attention(
    config: GuidedConfig,
    params: Params,
    rows: Float[Array, "rows columns"],
    mask: Float[Array, "rows tokens"],
    is_token: Bool[Array, " tokens"],
) -> tuple[Float[Array, "rows features"], Weights]:
    tokens = embed_tokens(params["tokenizer"], rows)
    tokens += mask.T[None] * params["marker"][:, :, None]
    projected = Affine(**params["qkv"]).apply_feature_major(tokens)
    heads = projected.reshape(3, config.heads, -1, *tokens.shape[1:]).transpose(0, 2, 3, 1, 4)
    queries, keys, values = jnp.unstack(heads)
    outputs, attention = compute_attention(queries, keys, values, is_token)
    return outputs.reshape(-1, len(rows)).T, attention


def _apply_mlp(params: Params, features: list[Array]) -> Array:
    """A residual MLP whose first layer has a block of weights for each array of `features`."""
    hidden = nn.relu(sum(Affine(**params[f"in{index}"])(x) for index, x in enumerate(features)))
    hidden += nn.relu(Affine(**params["middle"])(hidden))
    return Affine(**params["out"])(hidden)


def _predict_from_neighbors(
    config: GuidedConfig,
    params: Params,
    rows: Float[Array, "rows columns"],
    nearest: Float[Array, "rows neighbors columns"],
    masks: Float[Array, "rows masks columns"],
    is_column: Bool[Array, " columns"],
) -> tuple[Prediction, Float[Array, "rows masks neighbors"]]:
    """Weighted mean and scale of the neighbors, plus a learned correction.

    The weights decrease with a learned distance over the visible columns.
    """
    min_scale = config.min_spread
    # The factor 2 doubles the effective learning rate of these few parameters.
    log_metric, mean_gain, scale_gain = jnp.unstack(2 * params["gains"])
    inverse_temperature = 2 * jnp.exp(2 * params["sharpness"])

    offsets = nearest - rows[:, None]
    metric = (1 - masks) * jnp.exp(log_metric)
    distances = jnp.einsum("rnc,rmc->rmn", offsets**2, metric)
    weights = nn.softmax(-inverse_temperature * jnp.log(distances + 1e-3))
    mean_offset = jnp.einsum("rmn,rnc->rmc", weights, offsets)
    variance = jnp.maximum(jnp.einsum("rmn,rnc->rmc", weights, offsets**2) - mean_offset**2, 0)
    mean, scale = rows[:, None] + mean_offset, jnp.sqrt(variance + min_scale**2)

    residual = (1 - masks) * mean_offset / scale
    half_log_scale = jnp.log(scale) * (is_column.astype(scale.dtype) / 2)[None, None]
    features = [mean, residual * jax.lax.rsqrt(1 + jnp.abs(residual)), half_log_scale]
    mean_shift, log_scale_shift = jnp.split(_apply_mlp(params["correction"], features), 2, axis=-1)
    log_scale = (1 + scale_gain) * half_log_scale + log_scale_shift
    prediction = Prediction(
        (1 + mean_gain) * mean + mean_shift * scale, jnp.exp(log_scale) + min_scale
    )
    return prediction, weights


def _predict_local_scale(
    config: GuidedConfig, params: Params, nearest: Float[Array, "rows neighbors columns"]
) -> Float[Array, "rows columns"]:
    """Predict from the neighbors only, so that an anomalous row cannot inflate its own scale."""
    log_scale = _apply_mlp(params["_Predictor_0"], [nearest.mean(axis=1)]) + 2 * params["overall"]
    return (jnp.exp(log_scale) + config.min_spread) / 2


def _build_masks(
    config: GuidedConfig,
    rows: Array,
    importance: Float[Array, "rows tokens"],
    is_token: Bool[Array, " tokens"],
    key: Array | None,
) -> Bool[Array, "rows masks tokens"]:
    priority = jnp.log(importance + 1e-30)
    if config.masking == "random":
        priority = sample_random_priority(rows, len(is_token), key)
    max_count = config.get_mask_count(rows.shape[1])
    n_masks, mask_indices = jnp.minimum(max_count, is_token.sum()), jnp.arange(max_count)[None]
    if key is not None:
        priority += _MASK_NOISE_SCALE * jax.random.gumbel(key, priority.shape, priority.dtype)
        mask_indices = jnp.arange(len(rows))[:, None] % n_masks
    return build_covering_masks(priority, is_token, config.mask_ratio, n_masks, mask_indices)
