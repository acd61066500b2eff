"""Disent-AD as published: its loss, score and training settings."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from disent_jax.config import DisentConfig
from disent_jax.microbatch import compute_microbatched_mean
from disent_jax.network import DisentNetwork, DisentOutput, Layers, reconstruct_rows
from disent_jax.patches import get_token_columns, pad_token_columns
from oneclass_jax import AdamW, Assessment, Batch, Recipe, Training
from oneclass_jax.fitting.stacking import StackableModel
from oneclass_jax.layers import apply_params, init_params
from oneclass_jax.training.step import Params

# Tokens per microbatch. On a CPU they should fit in cache, but be enough to amortize the gradient
# accumulation. On an accelerator they only have to fit in memory.
_CPU_TOKENS, _CPU_TOKENS_OF_WIDE_LAYERS = 1536, 768
_ACCELERATOR_TOKENS = 65_536
# The largest network width whose weights fit in a CPU core's cache.
_MAX_CACHED_WIDTH = 128


def build_paper_recipe(patches: bool) -> Recipe:
    """Return the published recipe, for patch tokens if `patches` and else for scalar tokens."""
    width, epochs = (512, 200) if patches else (128, 100)
    model = PaperDisent(DisentConfig(width=width, patches=patches))
    training = Training(AdamW(learning_rate=1e-4), batch_size=64, epochs=epochs)
    return Recipe(model, training, scaling="none")


@dataclass(frozen=True)
class PaperDisent(StackableModel):
    """Disent-AD as pure functions. The score is the squared reconstruction error.

    Attributes:
        config: Network settings.
    """

    config: DisentConfig = field(default_factory=DisentConfig)

    @property
    def has_wide_layers(self) -> bool:
        """Whether the weights exceed a CPU core's cache, which selects the compiler's options."""
        return self.config.width > _MAX_CACHED_WIDTH

    def apply(self, params: Params, rows: Float[Array, "rows columns"]) -> DisentOutput:
        """Apply `DisentNetwork` with `params` to `rows`."""
        return apply_params(DisentNetwork(self.config), params, rows)

    def init(self, key: Array, batch: Batch) -> Params:
        """Return initial parameters for the shape and dtype of `batch`."""
        return init_params(DisentNetwork(self.config), key, batch.rows)

    def loss(self, params: Params, batch: Batch, key: Array | None = None) -> Float[Array, ""]:
        """Return the mean reconstruction plus disentangling loss of `batch`. `key` is unused."""
        return lax.platform_dependent(
            self._build_layers(params),
            batch,
            cpu=functools.partial(self._compute_loss, on_cpu=True),
            default=functools.partial(self._compute_loss, on_cpu=False),
        )

    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Return the token layout of `n_columns` columns, padded to that of `width` columns."""
        return {"token_columns": pad_token_columns(self.config, n_columns, width)}

    def freeze(self, params: Params, stored: np.ndarray | None = None) -> Layers:
        """Precompute the scoring state from `params`, on the host. `stored` is unused."""
        layers = self._build_layers(params)
        return layers._replace(projector=layers.projector.optimize_for_inference())

    def assess(
        self,
        fitted: Layers,
        rows: Float[Array, "rows columns"],
        skipped: Int[Array, "rows skips"] | None = None,
    ) -> Assessment:
        """Decompose the score of each row by column.

        Args:
            fitted: The result of `freeze`.
            rows: Rows to score.
            skipped: Unused, since this model retrieves no rows.

        Returns:
            One term, the squared error, with the mean reconstruction and the attention maps.
        """
        output = reconstruct_rows(self.config, fitted, rows)
        return Assessment(output.parts[:, None], output.expected, output.attention)

    def tokens(self, n_columns: int) -> list[list[int]]:
        """Return the column indices of each attention token."""
        return get_token_columns(self.config, n_columns).tolist()

    def row_cost(self, n_columns: int) -> int:
        """Return the per-row element count that determines the scoring block size."""
        # Weights that exceed the cache are reloaded for each block, so wide networks report a lower
        # cost to get larger blocks.
        width = min(self.config.width, max(1, _MAX_CACHED_WIDTH**2 // self.config.width))
        return len(self.tokens(n_columns)) * 2 * width

    def _build_layers(self, params: Params) -> Any:
        token_size = len(params["encoder0"]["kernel"])
        return apply_params(DisentNetwork(self.config), params, token_size, method="build_layers")

    def _compute_loss(self, layers: Any, batch: Batch, on_cpu: bool) -> Float[Array, ""]:
        tokens_per_row = len(get_token_columns(self.config, batch.rows.shape[1]))
        n_tokens = len(batch.rows) * tokens_per_row
        projector, max_tokens = layers.projector.fold_chains(n_tokens), _ACCELERATOR_TOKENS
        if on_cpu:
            projector = projector.tabulate_first_layers(n_tokens)
            max_tokens = _CPU_TOKENS_OF_WIDE_LAYERS if self.has_wide_layers else _CPU_TOKENS
        layers = layers._replace(projector=projector)
        if batch.layout:  # Only narrow tables are padded, and they need no microbatches.
            output = reconstruct_rows(
                self.config, layers, batch.rows, batch.layout["token_columns"]
            )
            return batch.mean(output.compute_losses(self.config))
        max_rows = max(1, max_tokens // tokens_per_row)
        compute_losses = functools.partial(self._compute_row_losses, on_cpu=on_cpu)
        return compute_microbatched_mean(compute_losses, layers, batch, max_rows)

    def _compute_row_losses(
        self, layers: Layers, rows: Array, on_cpu: bool
    ) -> Float[Array, " rows"]:
        output = reconstruct_rows(self.config, layers, rows, on_cpu=on_cpu, training=True)
        return output.compute_losses(self.config)
