"""Scoring of unscaled features with a fitted model, whose arrays stay on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from oneclass_jax.execution.devices import REPLICATED, get_mesh, shard_to_mesh
from oneclass_jax.execution.streaming import (
    Chunk,
    concatenate_chunks,
    evaluate_chunks,
    get_block_size,
    get_chunk_capacity,
    map_blocks,
)
from oneclass_jax.scoring.model import Scorer
from oneclass_jax.scoring.retrieval import RetrievalState, Retriever
from oneclass_jax.scoring.scaling import Scaling
from oneclass_jax.scoring.stored import DuplicateIndex, StoredRows
from oneclass_jax.training.step import Params

Output = Literal["scores", "contributions", "expected", "neighbors", "attention"]

_MAX_ATTENTION_CHUNK_PAIRS = 1 << 22


@dataclass(frozen=True, eq=False)
class FittedModel[State]:
    """A model and its learned arrays, on the host. They are sent to the devices on first use.

    Attributes:
        model: The pure functions.
        params: The trained parameters.
        fitted: The scoring state, as `model.score` and `model.assess` take it.
        scaling: The transform from features to the model's input.
        stored: The training rows that are kept for retrieval.
        losses: The loss of each training step, with a leading member axis for an ensemble.
    """

    model: Scorer[State]
    params: Params
    fitted: State
    scaling: Scaling
    stored: StoredRows
    losses: np.ndarray
    _device_cache: dict[Mesh, tuple[Retriever, State, "AssessFunction"]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_device_cache": {}}

    def assess(
        self, rows: np.ndarray, outputs: Sequence[Output], originals: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Evaluate the model once, and return the requested outputs.

        Args:
            rows: Unscaled features, shape `(n_rows, n_features)`.
            outputs: "scores" has shape `(n_rows,)`. "contributions" splits them by feature, and
                "expected" is the unscaled reconstruction, both in the shape of `rows`. "neighbors"
                and "attention" are as in `Assessment`.
            originals: If `rows` were imputed, the rows whose duplicates the neighbor search
                excludes in place of their own.

        Raises:
            FloatingPointError: If a requested score or contribution is not finite.
        """
        results = concatenate_chunks(self._iter_outputs(rows, outputs, originals))
        for output, values in zip(outputs, results, strict=True):
            if output in ("scores", "contributions"):
                check_scores(values.reshape(len(rows), -1).sum(axis=1))
        return results

    def compute_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the anomaly scores of unscaled `rows`, shape `(n_rows,)`. See `assess`."""
        return self.assess(rows, ["scores"])[0]

    def _iter_outputs(
        self, rows: np.ndarray, outputs: Sequence[Output], originals: np.ndarray | None
    ) -> Iterator[list[np.ndarray]]:
        n_columns = rows.shape[1]
        retriever, state, function = self._get_device_setup(n_columns)
        if "attention" in outputs:
            function = AssessFunction.build(self.model, n_columns, with_attention=True)

        def fetch_output(chunk: Chunk, parts: list[dict[str, Array]], output: Output) -> np.ndarray:
            name = "term_totals" if output == "scores" else output
            values = chunk.fetch(*(part[name] for part in parts))
            if output == "scores":
                return values.sum(axis=1, dtype=np.float64)
            if output == "contributions":
                return values[:, :n_columns].astype(np.float64)
            if output == "expected":
                return self.scaling.decode(values[:, :n_columns])
            if output == "attention":
                return self.model.crop_attention(values, n_columns)
            return values

        def evaluate_chunk(chunk: Chunk) -> list[np.ndarray]:
            retrieved = retriever.retrieve(chunk, rows, function.capacity, originals)
            parts = [
                chunk.call(function, state, *arrays, offset=index * function.capacity)
                for index, arrays in enumerate(retrieved)
            ]
            return [fetch_output(chunk, parts, output) for output in outputs]

        capacity = retriever.get_chunk_capacity(len(rows), function.capacity)
        return evaluate_chunks(evaluate_chunk, len(rows), capacity)

    def _get_device_setup(self, n_columns: int) -> tuple[Retriever, State, "AssessFunction"]:
        mesh = get_mesh()
        if (setup := self._device_cache.get(mesh)) is None:
            state = shard_to_mesh(self.fitted, mesh, REPLICATED)
            index = self.model.get_neighbor_index(state)
            retriever = build_retriever(self.model, self.scaling, self.stored, index)
            setup = retriever, state, AssessFunction.build(self.model, n_columns)
            self._device_cache.clear()
            self._device_cache[mesh] = setup
        return setup


def build_retriever(model: Scorer, scaling: Scaling, stored: StoredRows, index: Any) -> Retriever:
    """Send the arrays of retrieval to the devices. `index` is the neighbor index, or None."""
    width = model.get_padded_width(stored.rows.shape[1])
    state = RetrievalState(
        None if model.hashes_rows else scaling.compression.pad_columns(width),
        DuplicateIndex.from_rows(stored.rows, width) if len(stored.rows) else None,
        index,
    )
    state = shard_to_mesh(state, get_mesh(), REPLICATED)
    return Retriever(
        scaling, width, model.n_retrieved, index is not None and index.is_partitioned, state
    )


@dataclass(frozen=True)
class AssessFunction:
    """The second program of scoring, for `Chunk.call`: the model, and sums of its terms.

    Attributes:
        model: The pure functions.
        block_size: The rows per block.
        capacity: The rows per device and chunk.
        with_attention: Whether to return the attention weights, which are large.
    """

    is_search = False

    model: Scorer
    block_size: int
    capacity: int
    with_attention: bool

    @classmethod
    def build(cls, model: Scorer, n_columns: int, with_attention: bool = False) -> "AssessFunction":
        """Choose the block and chunk sizes for the selected devices."""
        width = model.get_padded_width(n_columns)
        block_size = get_block_size(model.row_cost(width), get_mesh())
        capacity = get_chunk_capacity(block_size)
        n_pairs = len(model.tokens(width)) ** 2 if with_attention else 1
        while capacity > 1 and capacity * n_pairs > _MAX_ATTENTION_CHUNK_PAIRS:
            capacity //= 2
        return cls(model, min(block_size, capacity), capacity, with_attention)

    @property
    def quick_compile(self) -> bool:
        """True for ensembles, whose small networks take longer to optimize than to run."""
        return self.model.n_retrieved > 0

    def __call__(self, state: Any, n_rows: Array, *arrays: Array) -> dict[str, Array]:
        """Return the outputs by name. "term_sums" has one `(n_terms, width)` entry per block."""

        def assess_block(rows: Array, indices: Array, is_valid: Array) -> dict[str, Any]:
            assessment = self.model.assess_retrieved(state, rows, indices)
            valid_terms = jnp.where(is_valid[:, None, None], assessment.terms, 0)
            return {
                "term_totals": assessment.terms.sum(axis=2),
                "term_sums": valid_terms.sum(axis=0, keepdims=True),
                "contributions": assessment.column_contributions,
                "expected": assessment.expected,
                "neighbors": assessment.neighbors,
                "attention": assessment.attention if self.with_attention else None,
            }

        rows, indices = arrays
        is_valid = jnp.arange(len(rows)) < n_rows
        return map_blocks(assess_block, n_rows, self.block_size, rows, indices, is_valid)


def check_scores(scores: np.ndarray) -> np.ndarray:
    """Return `scores`, or raise `FloatingPointError` if any is not finite."""
    if (indices := np.flatnonzero(~np.isfinite(scores))).size:
        raise FloatingPointError(
            f"the score of row {indices[0]} is {scores[indices[0]]}: training diverged, or the row "
            "overflows float32. Lower learning_rate or scale the columns down"
        )
    return scores
