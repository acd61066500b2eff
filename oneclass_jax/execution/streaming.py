"""Chunked evaluation of pure functions on all devices, in constant memory.

A chunk is one call of a compiled program, padded to a fixed capacity. The program loops over only
the blocks that hold real rows. So one executable serves every row count, a single row costs one
block, and a row's result depends neither on its index nor on the other rows.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Int

from oneclass_jax.execution.devices import (
    REPLICATED,
    SHARDED,
    get_mesh,
    get_thread_count,
    ignore_caller_mesh,
    is_cpu,
    shard_to_mesh,
)
from oneclass_jax.execution.padding import round_down_to_power_of_two
from oneclass_jax.execution.programs import Program, get_cached_function
from oneclass_jax.execution.threads import map_in_threads

# A block fits in a CPU core's cache, or saturates an accelerator.
_CPU_VALUES_PER_BLOCK = 1 << 17
_MAX_CPU_BLOCK_SIZE = 256
_ACCELERATOR_VALUES_PER_BLOCK = 1 << 25
_MAX_ACCELERATOR_BLOCK_SIZE = 16_384
_MIN_BLOCK_SIZE = 8
# Rows per call that amortize its dispatch.
_TARGET_CHUNK_SIZE = 512


class ChunkFunction(Hashable, Protocol):
    """A hashable pure function of a device's padded rows, for `Chunk.call`."""

    @property
    def quick_compile(self) -> bool:
        """The argument of `Program`."""

    @property
    def is_search(self) -> bool:
        """The argument of `Program`."""

    def __call__(self, constants: Any, n_rows: Array, /, *arrays: Any) -> Any:
        """Return the outputs for the first `n_rows` rows of `arrays`."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows that are evaluated in one call, divided evenly among the devices.

    Attributes:
        span: The indices of the rows.
        mesh: The devices.
        capacity: The padded number of rows per device.
    """

    span: slice
    mesh: Mesh
    capacity: int

    def transfer(self, array: np.ndarray, width: int | None = None) -> Array:
        """Send the result of `pad` to the devices."""
        return shard_to_mesh(self.pad(array, width), self.mesh)

    def pad(self, array: np.ndarray, width: int | None = None) -> np.ndarray:
        """Pad `array`, one entry per row, to the capacity and to `width`."""
        row_shape = array.shape[1:] if width is None else (width,)
        padded = np.zeros((self.mesh.size, self.capacity, *row_shape), array.dtype)
        for shard, (start, stop) in zip(padded, self._get_bounds(), strict=True):
            shard[tuple(map(slice, (stop - start, *array.shape[1:])))] = array[start:stop]
        return padded.reshape(len(padded) * self.capacity, *row_shape)

    @ignore_caller_mesh()
    def call(self, function: ChunkFunction, constants: Any, *arrays: Any, offset: int = 0) -> Any:
        """Start `function(constants, n_rows, *arrays)` on each device's rows.

        Args:
            function: Its outputs have a leading row axis.
            constants: A pytree that `shard_to_mesh` has replicated.
            *arrays: Results of `transfer` or of an earlier `call`. Those of `pad` have less
                overhead, but compile a separate program.
            offset: If `arrays` hold only a part of each device's rows, the index of its first.
        """
        counts = np.array([stop - start - offset for start, stop in self._get_bounds()], np.int32)
        program = get_cached_function(
            _build_chunk_function, function, self.mesh, n_columns=arrays[0].shape[-1]
        )
        return program(constants, counts.clip(0, len(arrays[0]) // self.mesh.size), arrays)

    def fetch(self, *parts: Array) -> np.ndarray:
        """Return a result of `call`, or its consecutive parts, on the host and without padding."""
        shards = [
            np.asarray(part).reshape(self.mesh.size, len(part) // self.mesh.size, *part.shape[1:])
            for part in parts
        ]
        return np.concatenate(
            [
                part[index][: max(0, stop - start - part_index * len(part[index]))]
                for index, (start, stop) in enumerate(self._get_bounds())
                for part_index, part in enumerate(shards)
            ]
        )

    @property
    def rows_per_device(self) -> int:
        """The largest number of real rows on one device."""
        return -(-(self.span.stop - self.span.start) // self.mesh.size)

    def _get_bounds(self) -> list[tuple[int, int]]:
        n_rows, n_shards = self.span.stop - self.span.start, self.mesh.size
        return list(itertools.pairwise(n_rows * shard // n_shards for shard in range(n_shards + 1)))


def get_block_size(row_cost: int, mesh: Mesh) -> int:
    """Return the rows per block, given the number of values in a row's widest activation."""
    if is_cpu(mesh):
        n_rows = min(_CPU_VALUES_PER_BLOCK // row_cost, _MAX_CPU_BLOCK_SIZE)
    else:
        n_rows = min(_ACCELERATOR_VALUES_PER_BLOCK // row_cost, _MAX_ACCELERATOR_BLOCK_SIZE)
    return round_down_to_power_of_two(max(n_rows, _MIN_BLOCK_SIZE))


def get_chunk_capacity(block_size: int) -> int:
    """Return a number of rows per device and call that amortizes the dispatch."""
    if not is_cpu(get_mesh()):
        return block_size
    return max(block_size, min(_TARGET_CHUNK_SIZE, 16 * block_size))


def evaluate_chunks[Result](
    evaluate: Callable[[Chunk], Result], n_rows: int, capacity: int
) -> Iterator[Result]:
    """Yield `evaluate(chunk)` for consecutive chunks that cover `n_rows` rows."""
    mesh = get_mesh()
    thread_count = get_thread_count(mesh)
    size = min(capacity * mesh.size, max(_TARGET_CHUNK_SIZE, -(-n_rows // thread_count)))
    if not is_cpu(mesh):
        size = capacity * mesh.size  # A partial chunk costs an accelerator as much as a full one.
    spans = (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))
    return map_in_threads(evaluate, [Chunk(span, mesh, capacity) for span in spans], thread_count)


def map_blocks(function: Callable, n_rows: Int[Array, ""], block_size: int, *arrays: Array) -> Any:
    """Apply `function` to the blocks of `arrays` that hold the first `n_rows` rows.

    Each output is concatenated along its first axis, with zeros for the other blocks. `block_size`
    divides the length of `arrays`, or exceeds it.
    """
    n_blocks = len(arrays[0]) // block_size
    if n_blocks <= 1:
        return function(*arrays)
    blocks = [array.reshape(n_blocks, block_size, *array.shape[1:]) for array in arrays]
    jitted = jax.jit(function, inline=True)  # So that `eval_shape` and the loop share one trace.
    # Each scalar operation costs a kernel to compile, so indices are not wrapped or floor-divided.
    get_block = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    set_block = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

    def evaluate_block(index: Array, outputs: Any) -> Any:
        results = jitted(*(get_block(x, index) for x in blocks))
        return jax.tree.map(
            lambda output, result: set_block(output, result, index), outputs, results
        )

    shapes = jax.eval_shape(jitted, *(array[0] for array in blocks))
    zeros = jax.tree.map(lambda shape: jnp.zeros((n_blocks, *shape.shape), shape.dtype), shapes)
    n_used_blocks = lax.div(n_rows + (block_size - 1), jnp.asarray(block_size, n_rows.dtype))
    outputs = lax.fori_loop(0, n_used_blocks, evaluate_block, zeros)
    return jax.tree.map(lambda output: lax.collapse(output, 0, 2), outputs)


def map_rows(function: Callable, constants: Any, rows: np.ndarray, row_cost: int) -> Any:
    """Return `function(constants, rows)` as NumPy arrays, evaluated in chunks.

    Args:
        function: A hashable pure function whose outputs have one entry per row.
        constants: A pytree that is replicated on every device.
        rows: The input, with a leading row axis.
        row_cost: The number of values in a row's widest activation.
    """
    mesh = get_mesh()
    constants = shard_to_mesh(constants, mesh, REPLICATED)
    blockwise = _BlockwiseFunction(function, get_block_size(row_cost, mesh))

    def evaluate_chunk(chunk: Chunk) -> Any:
        outputs = chunk.call(blockwise, constants, chunk.transfer(rows[chunk.span]))
        return jax.tree.map(chunk.fetch, outputs)

    capacity = get_chunk_capacity(blockwise.block_size)
    return concatenate_chunks(evaluate_chunks(evaluate_chunk, len(rows), capacity))


def concatenate_chunks(chunks: Iterable[Any]) -> Any:
    """Concatenate pytrees along the first axis of each leaf."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


def stack_trees(trees: Iterable[Any]) -> Any:
    """Stack pytrees of equal shapes along a new first axis of each leaf."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


@dataclass(frozen=True)
class _BlockwiseFunction:
    quick_compile = is_search = False

    function: Callable
    block_size: int

    def __call__(self, constants: Any, n_rows: Array, *arrays: Array) -> Any:
        return map_blocks(partial(self.function, constants), n_rows, self.block_size, *arrays)


def _build_chunk_function(function: ChunkFunction, mesh: Mesh) -> Program:
    def evaluate_shard(constants: Any, counts: Array, arrays: tuple[Array, ...]) -> Any:
        return function(constants, counts[0], *arrays)

    in_specs = REPLICATED, SHARDED, SHARDED
    return Program(
        evaluate_shard,
        function,
        mesh,
        in_specs,
        quick_compile=function.quick_compile,
        is_search=function.is_search,
    )
