"""The host training loop: many networks on many devices, with progress and checkpoints."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax.sharding import NamedSharding

from oneclass_jax.checkpoint import restore_checkpoint, save_checkpoint
from oneclass_jax.execution.devices import (
    DEVICE_AXIS,
    SHARDED,
    get_free_bytes,
    get_row_sharded_mesh,
    get_thread_count,
    ignore_caller_mesh,
    is_cpu,
    shard_to_mesh,
)
from oneclass_jax.execution.padding import get_table_capacity, pad_rows
from oneclass_jax.execution.programs import get_cached_function
from oneclass_jax.execution.streaming import concatenate_chunks, stack_trees
from oneclass_jax.execution.threads import map_in_threads
from oneclass_jax.training.batching import PADDING, BatchSampler, Member, Table
from oneclass_jax.training.config import Training
from oneclass_jax.training.packing import Packing
from oneclass_jax.training.scheduling import StepRange, schedule_rounds
from oneclass_jax.training.segment import SEGMENT_STEPS, build_init_function, build_segment_function
from oneclass_jax.training.step import Batch, Objective, TrainState

Progress = Callable[[int, int], None]
"""A callback that receives the completed and the total number of steps."""

# A call copies the training state once, so the segments of a large network last longer.
_MIN_SEGMENT_SECONDS, _MAX_SEGMENT_SECONDS = 0.5, 2.0
_STATE_BYTES_PER_SEGMENT_SECOND = 30e6
_CHECKPOINT_SECONDS = 60.0
# On a CPU core, `vmap` is faster only for tiny batches, whose steps are mostly kernel overhead.
_MAX_CPU_BATCH_VALUES = 512


class Trained(NamedTuple):
    """The result of training one network: its final `state`, and `losses` of shape `(n_steps,)`."""

    state: TrainState
    losses: np.ndarray


def train(
    objective: Objective,
    training: Training,
    members: Sequence[Member],
    *,
    initial_networks: Sequence[Trained] | None = None,
    checkpoint_dir: str | os.PathLike | None = None,
    progress: Progress | None = None,
) -> list[Trained]:
    """Train one network per member in parallel, in the dtype of the members' tables.

    Args:
        objective: The initializer and loss, shared by all networks.
        training: The optimizer, batch size and run length.
        members: The data and seed of each network. All tables have the same number of columns.
        initial_networks: The results of a shorter run of `members`, to continue from.
        checkpoint_dir: If given, the same call resumes after an interruption, to the same result.
        progress: Called with the completed and total steps after compilation, and then every 0.5
            to 2 seconds. An exception from it stops training.

    Returns:
        One result per member, on the host.

    Raises:
        ValueError: If `members` is empty or a member has no rows.
        MemoryError: If one step of one network does not fit in memory.
        FloatingPointError: If a loss is not finite.
    """
    run = TrainingRun(objective, training, members)
    for index, (state, losses) in enumerate(initial_networks or ()):
        run.networks[index] = Trained(state, pad_rows(losses, run.total_steps[index]))
    return run.train_networks(checkpoint_dir, progress)


def init_member_states(
    objective: Objective, training: Training, members: Sequence[Member]
) -> Iterator[TrainState]:
    """Yield the state of each of `members` before its first step, on the host."""
    optimizer, first = training.optimizer, members[0]
    if len({member.params is None for member in members}) > 1:
        raise ValueError("either all members or none must have initial params")
    if first.params is not None:
        shapes = jax.eval_shape(optimizer.build().init, first.params)
        opt_state = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
        for member in members:
            key: Any = np.random.SeedSequence(member.seed).generate_state(2)
            yield TrainState(member.params, opt_state, key, cast(Any, np.int32(0)))
        return
    init_network = get_cached_function(
        build_init_function,
        cast(Hashable, objective),
        optimizer,
        n_columns=first.table.rows.shape[1],
    )
    batch = _build_dummy_batch(first.table, training.batch_size)
    for member in members:
        yield jax.device_get(init_network(np.uint32(member.seed), batch))


class TrainingRun:
    """The networks of one call to `train`. Those of the current round reside on the devices.

    The constructor compiles the programs, for which only the shapes of the tables matter.
    """

    @ignore_caller_mesh()
    def __init__(self, objective: Objective, training: Training, members: Sequence[Member]) -> None:
        if not members:
            raise ValueError("there are no members to train")
        self.objective, self.training, self.members = objective, training, members
        self.samplers = [BatchSampler.from_member(member, training) for member in members]
        self.total_steps = [sampler.total_steps for sampler in self.samplers]
        self.n_columns = members[0].table.rows.shape[1]
        max_rows = max(len(member.table.rows) for member in members)
        self.n_rows = get_table_capacity(max_rows, self.n_columns)
        min_shard_size = getattr(objective, "min_shard_size", training.batch_size)
        self.mesh = get_row_sharded_mesh(len(members), training.batch_size // min_shard_size)
        # Objectives with a layout share programs between tables, and most train briefly.
        self.has_layout = bool(members[0].table.layout)
        states = init_member_states(objective, training, members)
        self.networks = [
            Trained(state, np.zeros(n_steps))
            for state, n_steps in zip(states, self.total_steps, strict=True)
        ]
        self.packing = Packing.from_params(self.networks[0].state.params)
        settings = cast(Hashable, objective), training.optimizer, self.packing, self.mesh
        quick_compile = getattr(objective, "quick_compile", self.has_layout)
        self.run_segment = get_cached_function(
            build_segment_function, *settings, quick_compile, n_columns=self.n_columns
        )
        # A small network's step occupies one core, so threads share a single CPU device.
        is_threaded = self.has_layout and is_cpu(self.mesh) and self.mesh.size == 1
        self.thread_count = min(get_thread_count(self.mesh), len(members)) if is_threaded else 1
        self.slot_count = self._choose_slot_count() * self.thread_count
        self._active: tuple[list[int], TrainState] | None = None

    @ignore_caller_mesh()
    def train_networks(
        self, checkpoint_dir: str | os.PathLike | None, progress: Progress | None
    ) -> list[Trained]:
        """Train to completion. See `train` for the arguments and the result."""
        directory = None
        if checkpoint_dir is not None:
            directory = Path(checkpoint_dir) / self.compute_fingerprint()
            self.networks = restore_checkpoint(directory, self.networks)
        last_save_time = time.monotonic()
        try:
            for _ in self.iter_segments():
                if directory and time.monotonic() - last_save_time > _CHECKPOINT_SECONDS:
                    save_checkpoint(directory, self.fetch_networks(), self.count_completed_steps())
                    last_save_time = time.monotonic()
                if progress:
                    progress(self.count_completed_steps(), sum(self.total_steps))
        finally:
            if directory:
                save_checkpoint(directory, self.fetch_networks(), self.count_completed_steps())
        return self.fetch_networks()

    def compute_fingerprint(self) -> str:
        """Return a hash of all inputs, so that only an identical run resumes from a checkpoint."""
        digest = hashlib.sha256(repr((self.objective, self.training)).encode())
        for leaf in jax.tree.leaves(list(self.members)):
            digest.update(repr(np.shape(leaf)).encode() + np.asarray(leaf).tobytes())
        return digest.hexdigest()[:16]

    def count_completed_steps(self) -> int:
        """Return the number of completed steps, summed over the networks."""
        return sum(self._get_current_steps())

    def fetch_networks(self) -> list[Trained]:
        """Copy the active networks to the host, and return the current state of all networks."""
        if self._active:
            network_indices, states = self._active[0], jax.device_get(self._active[1])
            for slot, index in enumerate(network_indices):
                state = jax.tree.map(lambda leaf, slot=slot: leaf[slot].copy(), states)
                state = _map_param_trees(self.packing.unpack, state)
                self.networks[index] = self.networks[index]._replace(state=state)
        return self.networks

    def iter_segments(self) -> Iterator[None]:
        """Train to completion, yielding before the first segment and after each segment."""
        state_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.networks[0].state))
        segment_length, seconds = 1, state_bytes / _STATE_BYTES_PER_SEGMENT_SECOND
        seconds = min(max(seconds, _MIN_SEGMENT_SECONDS), _MAX_SEGMENT_SECONDS)
        for round_index, ranges in enumerate(schedule_rounds(self.total_steps, self.slot_count)):
            network_indices = [step_range.network_index for step_range in ranges]
            states, tables, total_steps = jax.block_until_ready(
                shard_to_mesh(self._stack_inputs(network_indices, self.slot_count), self.mesh)
            )
            if not round_index:
                yield
            while steps := self._get_next_steps(ranges, segment_length):
                start_time = time.monotonic()
                indices = shard_to_mesh(self._get_row_indices(network_indices, steps), self.mesh)
                states, losses = self._run_segment(states, tables, total_steps, indices)
                self._record_losses(network_indices, steps, np.asarray(losses))
                self._active = network_indices, states
                steps_per_second = max(map(len, steps)) / (time.monotonic() - start_time)
                segment_length = int(np.clip(steps_per_second * seconds, 1, SEGMENT_STEPS))
                yield
            self.fetch_networks()
            self._active = None

    def _run_segment(self, *arguments: Any) -> tuple[TrainState, Any]:
        """Call the program once or, with several threads, once for each slot."""
        if self.thread_count == 1:
            return self.run_segment(*arguments)

        def run_slot(slot: int) -> Any:
            inputs = jax.tree.map(lambda leaf: np.asarray(leaf)[slot : slot + 1], arguments)
            return jax.device_get(self.run_segment(*shard_to_mesh(inputs, self.mesh)))

        slots = range(self.slot_count)
        return concatenate_chunks(map_in_threads(run_slot, slots, self.thread_count))

    def _get_current_steps(self) -> list[int]:
        steps = [int(network.state.step) for network in self.networks]
        if self._active:
            network_indices, states = self._active
            for index, step in zip(network_indices, np.asarray(states.step), strict=False):
                steps[index] = int(step)
        return steps

    def _get_next_steps(self, ranges: list[StepRange], segment_length: int) -> list[range]:
        """Return each active network's steps in the next segment, or [] after the round."""
        current_steps = self._get_current_steps()
        steps = [range(current_steps[index], end)[:segment_length] for index, end in ranges]
        return steps if any(steps) else []

    def _get_row_indices(self, network_indices: list[int], steps: list[range]) -> np.ndarray:
        shape = (self.slot_count, SEGMENT_STEPS, self.training.batch_size)
        row_indices = np.full(shape, PADDING, np.int32)
        for slot, (index, span) in enumerate(zip(network_indices, steps, strict=True)):
            row_indices[slot, : len(span)] = self.samplers[index].get_batches(span.start, span.stop)
        return row_indices

    def _record_losses(
        self, network_indices: list[int], steps: list[range], losses: np.ndarray
    ) -> None:
        for index, span, segment_losses in zip(network_indices, steps, losses, strict=False):
            if (diverged := np.flatnonzero(~np.isfinite(segment_losses))).size:
                raise FloatingPointError(
                    f"training diverged: the loss is {segment_losses[diverged[0]]} at step "
                    f"{span[diverged[0]]}. Lower learning_rate or scale the columns down"
                )
            self.networks[index].losses[span] = segment_losses[: len(span)]

    def _stack_inputs(self, network_indices: list[int], slot_count: int) -> Any:
        """Stack states, tables and step counts by slot. Unused slots hold idle copies."""
        indices = np.resize(network_indices, slot_count)
        states = [_map_param_trees(self.packing.pack, self.networks[i].state) for i in indices]
        tables = [self.members[index].table for index in indices]

        def stack_padded(*leaves: np.ndarray) -> np.ndarray:
            stacked = np.zeros((slot_count, self.n_rows, *leaves[0].shape[1:]), leaves[0].dtype)
            for slot, leaf in enumerate(leaves):
                stacked[slot, : len(leaf)] = leaf
            return stacked

        rows, nearest = jax.tree.map(stack_padded, *(table[:2] for table in tables))
        layout = stack_trees(table.layout for table in tables)
        total_steps = np.array(self.total_steps, np.int32)[indices]
        return stack_trees(states), Table(rows, nearest, layout), total_steps

    def _choose_slot_count(self) -> int:
        """Return the number of networks to train in parallel, within cache and memory limits."""
        networks_per_device = math.ceil(len(self.members) / self.mesh.shape[DEVICE_AXIS])
        if is_cpu(self.mesh):
            max_networks = _MAX_CPU_BATCH_VALUES // (self.training.batch_size * self.n_columns)
            max_networks = 1 if self.has_layout else max(1, max_networks)
            networks_per_device = min(networks_per_device, max_networks)
        while True:
            required_bytes = self._estimate_device_bytes(networks_per_device)
            free_bytes = get_free_bytes(self.mesh) / self.thread_count
            if required_bytes <= free_bytes:
                return networks_per_device * self.mesh.shape[DEVICE_AXIS]
            if networks_per_device == 1:
                raise MemoryError(
                    f"one training step needs {required_bytes / 1e9:.1f} GB and "
                    f"{free_bytes / 1e9:.1f} GB is free. Lower batch_size (now "
                    f"{self.training.batch_size}) or width, or use the default recipe, whose "
                    "memory use is bounded"
                )
            networks_per_device = max(1, int(networks_per_device * free_bytes / required_bytes))

    def _estimate_device_bytes(self, networks_per_device: int) -> int:
        """Return the compiler's estimate. Training reuses the executable that is compiled here."""
        sharding = NamedSharding(self.mesh, SHARDED)
        row_indices = np.empty((1, SEGMENT_STEPS, self.training.batch_size), np.int32)
        arguments = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(
                (networks_per_device * self.mesh.shape[DEVICE_AXIS], *leaf.shape[1:]),
                leaf.dtype,
                sharding=sharding,
            ),
            (*self._stack_inputs([0], slot_count=1), row_indices),
        )
        sizes = self.run_segment.compile(*arguments).memory_analysis()
        return sizes.temp_size_in_bytes + sizes.argument_size_in_bytes


def _map_param_trees(function: Callable, state: TrainState) -> TrainState:
    """Apply `function` to the parameters and to each of Adam's moments."""
    adam, *others = cast(Any, state.opt_state)
    adam = adam._replace(mu=function(adam.mu), nu=function(adam.nu))
    return state._replace(params=function(state.params), opt_state=(adam, *others))


def _build_dummy_batch(table: Table, batch_size: int) -> Batch:
    shapes = jax.eval_shape(Table.get_batch, table, np.zeros(batch_size, np.int32))
    return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
