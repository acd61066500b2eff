"""The compiled part of training: initialization, and a segment of steps for many networks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Int

from oneclass_jax.execution.devices import ROW_AXIS
from oneclass_jax.execution.programs import Program
from oneclass_jax.execution.row_blocks import count_row_shards
from oneclass_jax.training.batching import PADDING, Table
from oneclass_jax.training.config import AdamW
from oneclass_jax.training.packing import Packing
from oneclass_jax.training.step import Batch, Objective, Params, TrainState, init_state, train_step

SEGMENT_STEPS = 64
"""The maximum number of steps in a segment."""


def build_init_function(objective: Objective, optimizer: AdamW) -> Any:
    """Return the jitted function `(seed, batch) -> state` for one network."""

    def init_network(seed: Int[Array, ""], batch: Batch) -> TrainState:
        return init_state(objective, optimizer.build(), jax.random.key(seed), batch)

    # It runs once, and optimizing its random-number loops would take longer than training.
    return jax.jit(init_network, compiler_options={"xla_backend_optimization_level": 0})


class _PackedObjective(NamedTuple):
    objective: Objective
    packing: Packing

    def loss(self, params: Params, batch: Batch, key: Array) -> Array:
        if count_row_shards() > 1:
            params = lax.pmean(params, ROW_AXIS)  # Its derivative averages the shards' gradients.
        return self.objective.loss(self.packing.unpack(params), batch, key)


def build_segment_function(
    objective: Objective, optimizer: AdamW, packing: Packing, mesh: Mesh, quick_compile: bool
) -> Program:
    """Return the program `(states, tables, total_steps, indices) -> (states, losses)`.

    Every argument and result has a leading network axis, which is sharded over `mesh`. `indices`
    has shape `(n_networks, SEGMENT_STEPS, batch_size)`. A step whose indices are all `PADDING`
    leaves its network unchanged, so one executable serves runs and segments of any length. The
    parameters and their moments are in the layout of `packing`.
    """
    packed: Any = _PackedObjective(objective, packing)

    def run_step(
        state: TrainState, table: Table, total_steps: Array, indices: Array
    ) -> tuple[TrainState, Array]:
        return train_step(packed, optimizer.build(total_steps), state, table.get_batch(indices))

    def run_step_unless_idle(state: TrainState, *arguments: Any) -> tuple[TrainState, Array]:
        is_idle, updated = arguments[-1][0] == PADDING, run_step(state, *arguments)
        return jax.tree.map(lambda old, new: jnp.where(is_idle, old, new), (state, 0), updated)

    def run_loop(
        step: Callable, states: TrainState, tables: Table, total_steps: Array, indices: Array
    ) -> tuple[TrainState, Array]:
        def run_iteration(index: Array, carry: tuple[TrainState, Array]) -> Any:
            states, loss = step(carry[0], tables, total_steps, indices[..., index, :])
            return states, carry[1].at[..., index].set(loss)

        # Padding steps come last, so the loop can end with the longest run.
        n_steps = (indices[..., 0] != PADDING).sum(axis=-1).max()
        losses = jnp.zeros(indices.shape[:-1], tables.rows.dtype)
        return lax.fori_loop(0, n_steps, run_iteration, (states, losses))

    def run_segment(*arguments: Any) -> tuple[TrainState, Array]:
        if len(arguments[-1]) > 1:
            return run_loop(jax.vmap(run_step_unless_idle), *arguments)
        # An axis of length 1 would prevent XLA from folding transposes into the matrix products.
        results = run_loop(run_step, *jax.tree.map(lambda leaf: leaf[0], arguments))
        return jax.tree.map(lambda leaf: leaf[None], results)

    return Program(
        run_segment,
        (objective, optimizer, packing),
        mesh,
        quick_compile=quick_compile,
        trains_wide_layers=getattr(objective, "has_wide_layers", False),
    )
