"""AGNI as published: its loss, score and training settings."""

import bisect
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from agni_jax.attention.narrow_heads import VECTOR_LANES
from agni_jax.paper.config import AGNIConfig
from agni_jax.paper.network import AGNINetwork, AGNIOutput
from agni_jax.paper.retrieval import Memory
from oneclass_jax import AdamW, Assessment, Batch, Recipe, Training
from oneclass_jax.execution.padding import get_padded_size, pad_rows
from oneclass_jax.execution.streaming import map_rows
from oneclass_jax.fitting.stacking import StackableModel
from oneclass_jax.layers import apply_params, init_params
from oneclass_jax.parameters import ParamSpec
from oneclass_jax.training.step import Params
from oneclass_jax.validation import check_counts


def get_paper_batch_size(n_rows: int) -> int:
    """Return the paper's batch size for a training or test set of `n_rows` rows.

    >>> [get_paper_batch_size(n_rows) for n_rows in (999, 1_000, 9_999, 50_000)]
    [64, 128, 256, 1024]
    """
    return 64 << bisect.bisect_right((1_000, 5_000, 10_000, 50_000), n_rows)


def build_paper_recipe(n_rows: int) -> Recipe:
    """Return the published recipe for a training set of `n_rows` rows."""
    optimizer = AdamW(learning_rate=1e-4, weight_decay=1e-5)
    return Recipe(PaperAGNI(), Training(optimizer, get_paper_batch_size(n_rows), epochs=100))


class PaperState(NamedTuple):
    """The scoring state of `PaperAGNI`."""

    params: Params
    memory: Memory


@dataclass(frozen=True)
class PaperAGNI(StackableModel):
    """AGNI as pure functions. The loss and the score are the squared reconstruction error.

    Attributes:
        config: Network settings.
    """

    retrieves = True
    min_shard_size = VECTOR_LANES

    config: AGNIConfig = field(default_factory=AGNIConfig)

    def apply(self, params: Params, rows: Array, *args: Any, **kwargs: Any) -> AGNIOutput:
        """Apply `AGNINetwork` with `params`. See `AGNINetwork.__call__` for the arguments."""
        return apply_params(AGNINetwork(self.config), params, rows, *args, **kwargs)

    def init(self, key: Array, batch: Batch) -> Params:
        """Return initial parameters for the shape and dtype of `batch`."""
        return init_params(AGNINetwork(self.config), key, batch.rows)

    def loss(self, params: Params, batch: Batch, key: Array) -> Float[Array, ""]:
        """Return the mean in-batch score of `batch`. `key` seeds dropout and random masking."""
        output = self.apply(
            params,
            batch.rows,
            is_valid=batch.weights > 0,
            key=key,
            training=True,
            layout=batch.layout,
            rngs={"dropout": key},
        )
        return batch.mean(output.score)

    def build_layout(self, n_columns: int, width: int) -> dict[str, np.ndarray]:
        """Return which of `width` columns are real, and how many of those to mask."""
        n_masked = np.array(self.config.get_masked_count(n_columns), np.int32)
        return {"is_column": np.arange(width) < n_columns, "n_masked": n_masked}

    def build_param_specs(self, n_columns: int) -> Any:
        """Return the parameter shapes, in which the encoder's MLP reads flattened tokens."""
        specs, config = super().build_param_specs(n_columns), self.config
        input_axes = config.width, 1 if config.class_token else n_columns
        specs["encoder"]["mlp"]["layer0"]["kernel"] = ParamSpec((input_axes, config.hidden))
        return specs

    def in_batch_score(
        self,
        params: Params,
        rows: Float[Array, "rows columns"],
        is_valid: Bool[Array, " rows"] | None = None,
    ) -> Float[Array, " rows"]:
        """Score `rows` as the paper does, with neighbors retrieved from `rows`.

        Args:
            params: Network parameters.
            rows: One batch of standardized rows.
            is_valid: False for padding rows, which are never retrieved.

        Returns:
            The squared reconstruction error of each row.
        """
        return self.apply(params, rows, is_valid=is_valid).score

    def score_in_batches(
        self, params: Params, rows: np.ndarray, batch_size: int | None = None
    ) -> np.ndarray:
        """Return `in_batch_score` for consecutive batches of `rows`, on the host.

        Raises:
            ValueError: If `batch_size` is neither None, for the paper's rule, nor positive.
        """
        size = get_paper_batch_size(len(rows)) if batch_size is None else batch_size
        check_counts(batch_size=size)
        params, scores = jax.device_put(params), []
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            is_valid = np.arange(size) < len(batch)
            scores.append(_compute_in_batch_score(self, params, pad_rows(batch, size), is_valid))
        return np.concatenate(scores, dtype=np.float64)[: len(rows)]

    def freeze(self, params: Params, stored: np.ndarray) -> PaperState:
        """Precompute the scoring state: `params` and a retrieval index of the `stored` rows."""
        encoded = map_rows(_EncodeMemory(self), params, stored, self.row_cost(stored.shape[1]))
        size = get_padded_size(len(stored))
        signatures, latents = (pad_rows(array, size) for array in encoded)
        return PaperState(params, _build_memory(signatures, latents, np.arange(size) < len(stored)))

    def assess(
        self,
        fitted: PaperState,
        rows: Float[Array, "rows columns"],
        skipped: Int[Array, "rows skips"] | None = None,
    ) -> Assessment:
        """Decompose the score of each row by column.

        Args:
            fitted: The result of `freeze`.
            rows: Standardized rows to score.
            skipped: For each row, the indices of stored rows that it must not retrieve.

        Returns:
            One term, the squared error, with the reconstruction, attention and neighbor indices.
        """
        output = self.apply(fitted.params, rows, fitted.memory, skipped=skipped)
        terms = jnp.square(rows - output.reconstruction)[:, None]
        return Assessment(terms, output.reconstruction, output.attention, output.neighbors)

    def row_cost(self, n_columns: int) -> int:
        """Return the element count of the largest activation per row."""
        return n_columns * 3 * self.config.width


_compute_in_batch_score = jax.jit(PaperAGNI.in_batch_score, static_argnums=0)
_build_memory = jax.jit(Memory.from_signatures)


@dataclass(frozen=True)
class _EncodeMemory:
    """Computes each row's signature and latent vector. Hashable, as `map_rows` requires."""

    model: PaperAGNI

    def __call__(self, params: Params, rows: Array) -> tuple[Array, Array]:
        output = self.model.apply(params, rows)
        return output.signature, output.neighbor_latent
