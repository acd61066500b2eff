"""Disent-AD's input pipeline: per-row normalization, then splitting the row into tokens."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from disent_jax.config import DisentConfig

PADDING = -1
TokenColumns = Int[Array | np.ndarray, "tokens token_size"]
"""The column index of each value of each token, or `PADDING`."""


class RowScaler(NamedTuple):
    """The per-row transform `(row - offset) / scale`."""

    offset: Float[Array, "rows 1"]
    scale: Float[Array, "rows 1"]

    @classmethod
    def fit(
        cls, rows: Float[Array, "rows columns"], row_norm: str, token_columns: TokenColumns
    ) -> "RowScaler":
        """Compute each row's offset and scale.

        Args:
            rows: Rows to normalize.
            row_norm: "none", "minmax" or "standard". The last two map a constant row to zeros.
            token_columns: Trailing columns that it does not list are padding, and are ignored.
        """
        if row_norm == "none":
            return cls(jnp.zeros_like(rows[:, :1]), jnp.ones_like(rows[:, :1]))
        n_columns = token_columns.max() + 1
        is_column = jnp.arange(rows.shape[1])[None] < n_columns
        over_columns: dict[str, Any] = {"axis": 1, "keepdims": True, "where": is_column}
        minimum = jnp.min(rows, initial=jnp.inf, **over_columns)
        maximum = jnp.max(rows, initial=-jnp.inf, **over_columns)
        is_constant = minimum == maximum
        if row_norm == "minmax":
            return cls(minimum, jnp.where(is_constant, 1, maximum - minimum))
        mean = jnp.where(is_constant, minimum, jnp.mean(rows, **over_columns))
        variance = jnp.sum((rows - mean) ** 2, **over_columns) / jnp.maximum(1, n_columns - 1)
        return cls(mean, jnp.sqrt(jnp.where(variance > 0, variance, 1)))

    def transform(self, rows: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """Return the normalized `rows`."""
        return (rows - self.offset) / self.scale


def get_token_columns(config: DisentConfig, n_columns: int) -> np.ndarray:
    """Return the column indices of each token, shape `(n_tokens, token_size)`.

    Patches are enlarged where `config.patch_ratio` would leave a column uncovered.

    >>> get_token_columns(DisentConfig(patches=True), 5).tolist()
    [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    """
    order = np.arange(n_columns)
    if config.shuffle_seed is not None:
        order = np.random.default_rng(config.shuffle_seed).permutation(n_columns)
    if not config.patches:
        return order[:, None]
    size = math.ceil(max(round(config.patch_ratio * n_columns, 9), n_columns / config.n_patches))
    starts = np.arange(config.n_patches) * (n_columns - size) // (config.n_patches - 1)
    return order[starts[:, None] + np.arange(size)]


def pad_token_columns(config: DisentConfig, n_columns: int, width: int) -> np.ndarray:
    """Return the token layout of `n_columns` columns, padded to that of `width` columns."""
    actual = get_token_columns(config, n_columns)
    padded = np.full(get_token_columns(config, width).shape, PADDING, np.int32)
    padded[: len(actual), : actual.shape[1]] = actual
    return padded


def tokenize_rows(
    config: DisentConfig, rows: Float[Array, "rows columns"], token_columns: TokenColumns
) -> Float[Array, "rows tokens token_size"]:
    """Normalize `rows` by `config.row_norm` and split them into tokens. Padding becomes zero."""
    normalized = RowScaler.fit(rows, config.row_norm, token_columns).transform(rows)
    return jnp.where(token_columns[None] == PADDING, 0, normalized[:, token_columns])


def sum_by_column(
    values: Float[Array, "rows tokens token_size"], token_columns: TokenColumns, n_columns: int
) -> Float[Array, "rows columns"]:
    """Sum the entries of `values` that have the same column index in `token_columns`."""
    sums = jnp.zeros((n_columns, len(values)), values.dtype)
    updates = jnp.moveaxis(values, 0, -1)
    return sums.at[token_columns].add(updates, mode="drop", wrap_negative_indices=False).T


def average_by_column(
    values: Float[Array, "rows tokens token_size"], token_columns: TokenColumns, n_columns: int
) -> Float[Array, "rows columns"]:
    """Average the entries of `values` that have the same column index; zero where none has."""
    counts = sum_by_column(jnp.ones_like(values[:1]), token_columns, n_columns)
    return sum_by_column(values, token_columns, n_columns) / jnp.maximum(counts, 1)
