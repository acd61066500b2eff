"""Gradient accumulation over microbatches, for losses that are a weighted sum over rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import Array, Float

from oneclass_jax.execution.padding import pad_to_multiple
from oneclass_jax.training.step import Batch, Params

RowLosses = Callable[[Params, Array], Float[Array, " rows"]]


def compute_microbatched_mean(
    compute_losses: RowLosses, params: Params, batch: Batch, max_rows: int
) -> Float[Array, ""]:
    """Compute `batch.mean(compute_losses(params, batch.rows))` in bounded memory.

    Args:
        compute_losses: Maps parameters and rows to one loss per row.
        params: Parameters. The result is differentiable in these, not in the rows.
        batch: Rows and their weights.
        max_rows: Maximum number of rows per microbatch.

    Returns:
        The weighted mean loss.
    """
    count = math.ceil(len(batch.rows) / max_rows)
    if count == 1:
        return batch.mean(compute_losses(params, batch.rows))
    rows = pad_to_multiple(batch.rows, 0, count, "edge")
    weights = pad_to_multiple(batch.weights / batch.weights.sum(), 0, count)
    microbatches = rows.reshape(count, -1, rows.shape[1]), weights.reshape(count, -1)
    return _accumulate_loss(compute_losses, params, microbatches)


# Autodiff through the loop would store the activations of every microbatch.
@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _accumulate_loss(compute_losses: RowLosses, params: Params, microbatches: Any) -> Array:
    return _accumulate_loss_and_gradient(compute_losses, params, microbatches)[0]


def _accumulate_loss_and_gradient(
    compute_losses: RowLosses, params: Params, microbatches: tuple[Array, Array]
) -> Any:
    def compute_sum(params: Params, rows: Array, weights: Array) -> Array:
        return compute_losses(params, rows[0]) @ weights[0]

    # Splitting the rows beforehand keeps each microbatch contiguous; Optax would interleave them.
    accumulate = optax.microbatch(jax.value_and_grad(compute_sum), (1, 2), microbatch_size=1)
    return accumulate(params, *microbatches)


@_accumulate_loss.defjvp
def _compute_loss_jvp(compute_losses: RowLosses, primals: Any, tangents: Any) -> Any:
    loss, gradient = _accumulate_loss_and_gradient(compute_losses, *primals)
    return loss, optax.tree.vdot(gradient, tangents[0])
