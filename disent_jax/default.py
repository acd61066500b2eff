"""The recipe that `DisentAD()` uses: the paper's network, trained as a denoising autoencoder."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from disent_jax.config import DisentConfig
from disent_jax.network import DisentOutput, build_output, get_head_names
from disent_jax.patches import (
    PADDING,
    RowScaler,
    TokenColumns,
    average_by_column,
    get_token_columns,
    pad_token_columns,
    tokenize_rows,
)
from disent_jax.piecewise import leaky_relu
from oneclass_jax import AdamW, Batch, Ensemble, Recipe, Training, Verdict
from oneclass_jax.attention import compute_attention
from oneclass_jax.layers import Affine, init_params
from oneclass_jax.parameters import ParamSpec, ParamSpecs, build_dense_specs, declare_params
from oneclass_jax.scoring.expert import PaddedExpert
from oneclass_jax.scoring.terms import Prediction, apportion_norm, compute_student_t_nll
from oneclass_jax.training.step import Params
from oneclass_jax.validation import check_between

_MAX_TOKENS = 16
_MIN_SCALE = 0.15
_DEGREES_OF_FREEDOM = 8


def build_default_recipe(n_columns: int) -> Recipe:
    """Return the default recipe for a table of `n_columns` feature columns."""
    patches = n_columns > _MAX_TOKENS
    config = DisentConfig(width=4, patches=patches, n_patches=_MAX_TOKENS, patch_ratio=0)
    training = Training(AdamW(0.03, weight_decay=0.1, anneal=True), batch_size=64, steps=300)
    ensemble = Ensemble(
        EmbeddedDisent(config),
        network_weight=0.25,
        learned_weight=1,
        distance_weight=0.5,
        center_weight=0.25,
        root_weight=1,
        gap_weight=0.75,
        tail_weight=1,
        cell_weight=6,
        scoring_members=1,
    )
    return Recipe(ensemble, training, scaling="soft")


class EmbeddedNetwork(nn.Module):
    """`DisentNetwork` with per-token first and last layers, a position bias and a scale head."""

    config: DisentConfig

    @nn.compact
    def __call__(self, rows: Float[Array, "rows columns"]) -> DisentOutput:
        """Reconstruct `rows` from each attention map. The output includes `log_scales`."""
        expert = EmbeddedDisent(self.config)
        return expert.apply(declare_params(self, expert.build_param_specs(rows.shape[1])), rows)


@dataclass(frozen=True)
class EmbeddedDisent(PaddedExpert):
    """One member of the default ensemble.

    Its score term is the square root of the paper's score. It is trained to reconstruct a row from
    a noisy copy. Its predicted scale is small where normal rows are tightly constrained, so the
    learned distance divides each column by that scale.

    Attributes:
        config: Network settings.
        noise: Standard deviation of the Gaussian noise added to training rows.

    Raises:
        ValueError: If `noise` is negative or not finite.
    """

    n_neighbors = 0
    n_terms = 1

    config: DisentConfig
    noise: float = 0.7

    def __post_init__(self) -> None:
        check_between(0, math.inf, include_low=True, noise=self.noise)

    def build_param_specs(self, n_columns: int) -> ParamSpecs:
        """Return the parameters for `n_columns` columns. Their names are keys of saved models."""
        n_tokens, token_size = get_token_columns(self.config, n_columns).shape
        width, hidden_width = self.config.width, 2 * self.config.width
        specs: dict[str, Any] = {
            "encoder1": build_dense_specs(hidden_width, hidden_width),
            "encoder2": build_dense_specs(hidden_width, width),
            "decoder0": build_dense_specs(width, hidden_width),
            "decoder1": build_dense_specs(hidden_width, hidden_width),
            "places": ParamSpec((n_tokens, hidden_width), fan_in=1),
        }
        for names in get_head_names(self.config):
            specs |= dict.fromkeys(names, build_dense_specs(width, width))
        for name, n_inputs, n_outputs in (
            ("first", token_size, hidden_width),
            ("last", hidden_width, token_size),
            ("spread", hidden_width, token_size),
        ):
            specs[f"{name}_kernel"] = ParamSpec((n_tokens, n_inputs, n_outputs), n_inputs)
            specs[f"{name}_bias"] = ParamSpec((n_tokens, n_outputs), n_inputs)
        return specs

    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Return the token layout of `n_columns` columns, padded to that of `width` columns."""
        return {"token_columns": pad_token_columns(self.config, n_columns, width)}

    def apply(
        self,
        params: Params,
        rows: Float[Array, "rows columns"],
        token_columns: TokenColumns | None = None,
    ) -> DisentOutput:
        """Run the forward pass. See `reconstruct_rows` for the arguments."""
        config = self.config
        if token_columns is None:
            token_columns = get_token_columns(config, rows.shape[1])

        # Activations have shape (features, tokens, ..., rows), so that narrow layers vectorize.
        def apply_dense(name: str, x: Array) -> Array:
            return Affine(**params[name]).apply_feature_major(x)

        tokens = tokenize_rows(config, rows, token_columns)
        hidden = jnp.einsum("tsh,rts->htr", params["first_kernel"], tokens)
        hidden = apply_dense("encoder1", leaky_relu(hidden + params["first_bias"].T[:, :, None]))
        encodings = apply_dense("encoder2", leaky_relu(hidden))
        queries, keys, values = (
            jnp.stack([apply_dense(name, encodings) for name in names], axis=2)
            for names in zip(*get_head_names(config), strict=True)
        )
        is_token = jnp.asarray(token_columns[:, 0] != PADDING)
        mixtures, weights = compute_attention(queries, keys, values, is_token)
        if config.complement:
            is_pair = (is_token[:, None] & is_token[None])[:, :, None, None]
            weights = jnp.concatenate([weights, is_pair * (1 - weights)], axis=2)
            mixtures = (values[:, :, None] * weights[None]).sum(axis=1)
        hidden = apply_dense("decoder0", mixtures) + params["places"].T[:, :, None, None]
        hidden = leaky_relu(apply_dense("decoder1", leaky_relu(hidden)))
        reconstructions, log_scales = (
            jnp.einsum("ths,htmr->rmts", params[f"{name}_kernel"], hidden)
            + params[f"{name}_bias"][None, None]
            for name in ("last", "spread")
        )
        maps = [x.T for x in jnp.unstack(weights, axis=2)]
        output = build_output(config, rows, token_columns, maps, reconstructions)
        return output._replace(log_scales=log_scales)

    def init(self, key: Array, batch: Batch) -> Params:
        """Return initial parameters for the shape and dtype of `batch`."""
        return init_params(EmbeddedNetwork(self.config), key, batch.rows)

    def loss(self, params: Params, batch: Batch, key: Array) -> Float[Array, ""]:
        """Return the mean denoising negative log-likelihood plus the disentangling loss.

        Args:
            params: Network parameters.
            batch: Training rows.
            key: PRNG key that samples the input noise.
        """
        config, rows = self.config, batch.rows
        noisy_rows = rows + self.noise * jax.random.normal(key, rows.shape, rows.dtype)
        token_columns = self._get_token_columns(rows, batch.layout)
        output = self.apply(params, noisy_rows, token_columns)
        prediction = Prediction(output.reconstructions, _compute_scales(output))
        targets = tokenize_rows(config, rows, token_columns)[:, None]
        cell_nll = compute_student_t_nll(targets, prediction, _DEGREES_OF_FREEDOM)
        nll = cell_nll.sum(axis=1).mean(axis=(1, 2), where=token_columns[None] != PADDING)
        return batch.mean(output._replace(reconstruction_loss=nll).compute_losses(config))

    def judge(self, params: Params, rows: Array, nearest: Array, **layout: Array) -> Verdict:
        """Run the scoring forward pass.

        Args:
            params: Network parameters.
            rows: Shape `(n_rows, n_columns)`.
            nearest: Unused, since `n_neighbors` is 0.
            **layout: The result of `build_layout`, if the columns are padded.

        Returns:
            The score term, the distance scales, the mean reconstruction and the attention maps.
        """
        token_columns = self._get_token_columns(rows, layout)
        output = self.apply(params, rows, token_columns)
        token_scales = _compute_scales(output).mean(axis=1)
        distance_scales = average_by_column(token_scales, token_columns, rows.shape[1])
        distance_scales *= RowScaler.fit(rows, self.config.row_norm, token_columns).scale
        terms = apportion_norm(output.parts)[:, None]
        return Verdict(terms, distance_scales, output.expected, output.attention)

    def tokens(self, n_columns: int) -> list[list[int]]:
        """Return the column indices of each attention token."""
        return get_token_columns(self.config, n_columns).tolist()

    def row_cost(self, n_columns: int) -> int:
        """Return the element count of the largest activation per row."""
        return max(n_columns, len(self.tokens(n_columns)) * 2 * self.config.width)

    def _get_token_columns(self, rows: Array, layout: dict[str, Array] | None) -> TokenColumns:
        return layout["token_columns"] if layout else get_token_columns(self.config, rows.shape[1])


def _compute_scales(output: DisentOutput) -> Float[Array, "rows maps tokens token_size"]:
    # The upper bound prevents overflow on unscaled columns.
    return jnp.exp(jnp.minimum(jnp.asarray(output.log_scales), 20)) / 2 + _MIN_SCALE
