"""One training step as a pure function, for the engine and for the caller's own loop."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

Params = Any


class Batch(NamedTuple):
    """The rows of one training step.

    Attributes:
        rows: Shape `(n_rows, n_columns)`.
        weights: The loss weight of each row, shape `(n_rows,)`. Padding has weight 0.
        nearest: Each row's nearest training rows, shape `(n_rows, n_neighbors, n_columns)`, for
            objectives that use neighbors.
        layout: Arrays that describe the real columns, for objectives that accept padded ones.
    """

    rows: Float[Array, "rows columns"]
    weights: Float[Array, " rows"]
    nearest: Float[Array, "rows neighbors columns"] | None = None
    layout: dict[str, Array] | None = None

    @classmethod
    def of(cls, rows: ArrayLike) -> "Batch":
        """Return a batch of `rows`, shape `(n_rows, n_columns)`, with all weights 1."""
        rows = jnp.asarray(rows)
        return cls(rows, jnp.ones(len(rows), rows.dtype))

    def mean(self, values: Float[Array, " rows"]) -> Float[Array, ""]:
        """Return the weighted mean of `values`, shape `(n_rows,)`, which excludes padding."""
        return (values * self.weights).sum() / self.weights.sum()


class Objective(Protocol):
    """The interface that `train` requires. Instances must be hashable, e.g. frozen dataclasses.

    If `loss` uses `map_row_blocks`, an attribute `min_shard_size` lets `train` divide each batch
    among spare CPU devices, in shards of at least that many rows.
    """

    def init(self, key: Array, batch: Batch) -> Params:
        """Return initial parameters, drawn with `key`, for the shape and dtype of `batch`."""

    def loss(self, params: Params, batch: Batch, key: Array) -> Float[Array, ""]:
        """Return the scalar loss on `batch`. `key` differs in every step."""


class TrainState(NamedTuple):
    """The parameters, optimizer state, PRNG key data and step count of one network."""

    params: Params
    opt_state: optax.OptState
    key: UInt32[Array, "2"]
    step: Int[Array, ""]


def init_state(
    objective: Objective, optimizer: optax.GradientTransformation, key: Array, batch: Batch
) -> TrainState:
    """Return the state before the first step, for batches with the shape and dtype of `batch`."""
    params_key, steps_key = jax.random.split(key)
    params = objective.init(params_key, batch)
    return TrainState(
        params, optimizer.init(params), jax.random.key_data(steps_key), jnp.zeros((), jnp.int32)
    )


def train_step(
    objective: Objective, optimizer: optax.GradientTransformation, state: TrainState, batch: Batch
) -> tuple[TrainState, Float[Array, ""]]:
    """Apply one update on `batch`. Return the new state and the loss before the update."""
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
    loss, gradients = jax.value_and_grad(objective.loss)(state.params, batch, key)
    updates, opt_state = optimizer.update(gradients, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    return TrainState(params, opt_state, state.key, state.step + 1), loss
