"""The weighted sum of several networks' terms and closed-form terms, as pure functions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from oneclass_jax.execution.padding import pad_to_shape
from oneclass_jax.scoring.cell_statistics import CellStatistics
from oneclass_jax.scoring.expert import ColumnPadding, Expert, PaddedExpert, Verdict
from oneclass_jax.scoring.model import Assessment, Scorer
from oneclass_jax.scoring.neighbors import NeighborIndex, Partition
from oneclass_jax.scoring.terms import (
    apportion_norm,
    compute_learned_distance,
    compute_ridge_residual,
    compute_root_distance,
)
from oneclass_jax.training.step import Params
from oneclass_jax.validation import check_between, check_counts

# A lower bound of `row_cost`. It limits a CPU block, and so the latency of one row, to 32 rows.
_MIN_ROW_COST = 4096


class Terms[T](NamedTuple):
    """One value for each term of an ensemble's score, in the order in which they are saved.

    Without the neighbor distances, any row that a network can reconstruct is normal, such as the
    center of a ring. Without the centroid distance, rows near a few training outliers are normal.

    Attributes:
        networks: The networks' reconstruction terms.
        learned_distance: The distance to the nearest rows, in the networks' scales.
        knn_distance: The Euclidean distance to the nearest rows.
        centroid_distance: The Euclidean distance to the mean of the stored rows.
        ridge_residual: The distance to the best regularized combination of the nearest rows.
        root_distance: The smallest sum of the roots of the offsets to one of the nearest rows.
        value_gap: The sum of each cell's distance to the closest value among the nearest rows.
        tail_depth: How far the cells are in their columns' tails.
        cell_excess: How far one cell's regression residual exceeds its column's threshold.
    """

    networks: Sequence[T]
    learned_distance: T
    knn_distance: T
    centroid_distance: T
    ridge_residual: T
    root_distance: T
    value_gap: T
    tail_depth: T
    cell_excess: T

    @classmethod
    def from_flat(cls, values: Iterable[T]) -> "Terms[T]":
        """Invert `flatten`."""
        flat, n_distances = list(values), len(cls._fields) - 1
        return cls(flat[:-n_distances], *flat[-n_distances:])

    def flatten(self) -> list[T]:
        """Return the values as one list."""
        return [*self.networks, *self[1:]]


class EnsembleState(NamedTuple):
    """The scoring state of an `Ensemble`. Column axes are padded to the width of `ColumnPadding`.

    Attributes:
        params: The scoring members' parameters, with a leading member axis.
        layout: The expert's description of the real columns.
        is_column: True for the real columns, shape `(width,)`.
        neighbor_index: The stored rows.
        centroid: The mean of the stored rows, shape `(width,)`.
        cell_statistics: Those of the stored rows, or None if their terms have weight 0.
        member_weights: The averaging weight of each member, shape `(n_members,)`. Members with
            weight 0 are skipped.
        term_weights: The weight of each term, shape `(n_terms,)`.
        baseline: Each term's mean on normal rows, shape `(n_terms, width)`. It is subtracted.
    """

    params: Params
    layout: dict[str, np.ndarray]
    is_column: np.ndarray
    neighbor_index: NeighborIndex
    centroid: np.ndarray
    cell_statistics: CellStatistics | None
    member_weights: np.ndarray
    term_weights: np.ndarray
    baseline: np.ndarray


@dataclass(frozen=True)
class Ensemble(Scorer[EnsembleState]):
    """Networks that each hold out one fold of the rows, plus the other terms of `Terms`.

    Attributes:
        expert: The network of every member.
        folds: The number of folds, and so of members.
        distance_neighbors: The number of neighbors that the kNN distance averages over.
        network_weight: The weight of each reconstruction term.
        learned_weight: The weight of the learned distance.
        distance_weight: The weight of the kNN distance.
        center_weight: The weight of the centroid distance.
        ridge_weight: The weight of the ridge residual.
        root_weight: The weight of the root distance.
        gap_weight: The weight of the value gap.
        tail_weight: The weight of the tail depth.
        cell_weight: The weight of the cell excess.
        ridge_neighbors: The number of neighbors that the ridge residual, the root distance and the
            value gap use.
        max_candidates: The number of stored rows that a search compares a row with. The search is
            exact unless more are stored.
        scoring_members: The number of members whose mean scores a new row, or None for all. The
            others only provide out-of-fold scores.
    """

    retrieves = True

    expert: Expert
    folds: int = 3
    distance_neighbors: int = 3
    network_weight: float = 1.0
    learned_weight: float = 1.5
    distance_weight: float = 1.0
    center_weight: float = 0.5
    ridge_weight: float = 1.0
    ridge_neighbors: int = 16
    max_candidates: int = 2048
    root_weight: float = 0.0
    gap_weight: float = 0.0
    tail_weight: float = 0.0
    cell_weight: float = 0.0
    scoring_members: int | None = None

    def __post_init__(self) -> None:
        check_counts(2, folds=self.folds)
        check_counts(
            distance_neighbors=self.distance_neighbors, ridge_neighbors=self.ridge_neighbors
        )
        check_counts(self.n_retrieved + 2, max_candidates=self.max_candidates)
        if self.scoring_members is not None:
            check_counts(scoring_members=self.scoring_members)
        weights = {name: value for name, value in vars(self).items() if name.endswith("_weight")}
        check_between(0, math.inf, include_low=True, **weights)
        if not any(weights.values()):
            raise ValueError(f"{', '.join(weights)} cannot all be 0")

    @property
    def n_retrieved(self) -> int:
        """The number of neighbors that the expert and the distances need."""
        return max(self.expert.n_neighbors, self.distance_neighbors, self.ridge_neighbors)

    @property
    def hashes_rows(self) -> bool:
        """See `Scorer.hashes_rows`."""
        return not isinstance(self.expert, PaddedExpert) or self.expert.hashes_rows

    def get_term_weights(self, n_terms: int) -> list[float]:
        """Return the configured weight of each of `n_terms` terms, as in `Terms.flatten`."""
        return Terms(
            networks=[self.network_weight] * (n_terms - len(Terms._fields) + 1),
            learned_distance=self.learned_weight,
            knn_distance=self.distance_weight,
            centroid_distance=self.center_weight,
            ridge_residual=self.ridge_weight,
            root_distance=self.root_weight,
            value_gap=self.gap_weight,
            tail_depth=self.tail_weight,
            cell_excess=self.cell_weight,
        ).flatten()

    def fit_cell_statistics(self, rows: np.ndarray) -> CellStatistics | None:
        """Return the statistics of scaled `rows`, or None if no term uses them."""
        if not (self.tail_weight or self.cell_weight):
            return None
        return CellStatistics.fit(rows, self.get_padded_width(rows.shape[1]))

    def build_neighbor_index(
        self, stored: np.ndarray, indices: np.ndarray | None = None
    ) -> NeighborIndex:
        """Index the `stored` rows at `indices`, or all of them."""
        indices = np.arange(len(stored)) if indices is None else indices
        width = self.get_padded_width(stored.shape[1])
        partition = Partition.fit(stored, indices, width, self.max_candidates)
        return NeighborIndex.from_partition(stored, partition, width, self.max_candidates)

    def freeze(
        self, params: Params, stored: np.ndarray, index: NeighborIndex | None = None
    ) -> EnsembleState:
        """Return a state with unnormalized terms. `index` is built from `stored` unless given."""
        padding = ColumnPadding(self.expert, stored.shape[1])
        n_terms = self._count_network_terms(params, stored) + len(Terms._fields) - 1
        centroid = stored.mean(axis=0, dtype=np.float64).astype(stored.dtype)
        n_members = min(self.scoring_members or self.folds, self.folds)
        params = jax.tree.map(lambda leaf: leaf[:n_members], jax.device_get(params))
        return EnsembleState(
            params=padding.pad_params(params),
            layout=padding.build_layout(),
            is_column=np.arange(padding.width) < padding.n_columns,
            neighbor_index=self.build_neighbor_index(stored) if index is None else index,
            centroid=pad_to_shape(centroid, (padding.width,)),
            cell_statistics=self.fit_cell_statistics(stored),
            member_weights=np.full(n_members, 1 / n_members, stored.dtype),
            term_weights=np.ones(n_terms, stored.dtype),
            baseline=np.zeros((n_terms, padding.width), stored.dtype),
        )

    def assess(
        self,
        fitted: EnsembleState,
        rows: Float[Array, "rows columns"],
        skipped: Int[Array, "rows skips"] | None = None,
    ) -> Assessment:
        """See `Scorer.assess`. The members' attention heads are concatenated."""
        n_columns = rows.shape[1]
        rows = jnp.pad(rows, ((0, 0), (0, self.get_padded_width(n_columns) - n_columns)))
        skipped = jnp.zeros((len(rows), 0), jnp.int32) if skipped is None else jnp.asarray(skipped)
        neighbors = fitted.neighbor_index.find_nearest(rows, self.n_retrieved, skipped)
        terms, expected, attention, _ = self.assess_retrieved(fitted, rows, neighbors)
        attention = self.crop_attention(attention, n_columns)
        return Assessment(terms[:, :, :n_columns], expected[:, :n_columns], attention, neighbors)

    # By default GPUs multiply with 10-bit mantissas, which changes masks and so scores.
    @jax.default_matmul_precision("highest")
    def assess_retrieved(self, fitted: EnsembleState, rows: Array, indices: Array) -> Assessment:
        """Return the padded assessment of padded `rows`, whose neighbors are at `indices`."""
        nearest = fitted.neighbor_index.gather_rows(indices)
        offsets = nearest - rows[:, None]
        verdict = self._average_members(fitted, rows, nearest[:, : self.expert.n_neighbors])
        knn_distance = apportion_norm(offsets[:, : self.distance_neighbors] ** 2).mean(axis=1)
        scales = jnp.where(fitted.is_column[None], verdict.units, 1)
        learned_neighbors = max(self.expert.n_neighbors, self.distance_neighbors)
        learned_distance = compute_learned_distance(offsets[:, :learned_neighbors], scales)
        # The learned distance is apportioned like `knn_distance`. Apportioning it by its own
        # scales would attribute an out-of-range number to a category column.
        ratio = learned_distance / jnp.maximum(knn_distance.sum(axis=1), 1e-15)
        ridge_offsets, statistics = offsets[:, : self.ridge_neighbors], fitted.cell_statistics
        zeros = jnp.zeros_like(rows)
        unweighted = Terms(
            jnp.unstack(verdict.terms, axis=1),
            ratio[:, None] * knn_distance,
            knn_distance,
            apportion_norm((rows - fitted.centroid[None]) ** 2),
            compute_ridge_residual(ridge_offsets),
            compute_root_distance(ridge_offsets) if self.root_weight else zeros,
            jnp.abs(ridge_offsets).min(axis=1) if self.gap_weight else zeros,
            statistics.compute_tail_depth(rows) if statistics else zeros,
            statistics.compute_cell_excess(rows, knn_distance) if statistics else zeros,
        )
        terms = jnp.stack(unweighted.flatten(), axis=1)
        terms = (terms - fitted.baseline[None]) * fitted.term_weights[None, :, None]
        return Assessment(terms, verdict.expected, verdict.attention, indices)

    def export_state(self, fitted: EnsembleState) -> dict[str, np.ndarray]:
        """Return the normalization of the terms, and the partition of the stored rows."""
        n_columns = int(fitted.is_column.sum())
        partition = fitted.neighbor_index.get_partition(n_columns)
        return {
            "weights": fitted.term_weights,
            "baseline": fitted.baseline[:, :n_columns],
            "centroids": partition.centroids,
            "candidates": partition.candidates,
        }

    def restore_state(
        self, params: Params, stored: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> EnsembleState:
        """Return the state that `export_state` gave `arrays` for."""
        partition = Partition(arrays["centroids"], arrays["candidates"])
        width = self.get_padded_width(stored.shape[1])
        index = NeighborIndex.from_partition(stored, partition, width, self.max_candidates)
        state = self.freeze(params, stored, index)
        baseline = pad_to_shape(arrays["baseline"], state.baseline.shape)
        return state._replace(term_weights=arrays["weights"], baseline=baseline)

    def get_padded_width(self, n_columns: int) -> int:
        """See `Scorer.get_padded_width`."""
        return ColumnPadding(self.expert, n_columns).width

    def get_neighbor_index(self, fitted: EnsembleState) -> NeighborIndex:
        """Return the index of the stored rows."""
        return fitted.neighbor_index

    def crop_attention[Weights: (Array, np.ndarray)](
        self, attention: Weights, n_columns: int
    ) -> Weights:
        """See `Scorer.crop_attention`."""
        n_tokens = len(self.tokens(n_columns))
        return attention[:, :, :n_tokens, :n_tokens]

    def tokens(self, n_columns: int) -> Sequence[Sequence[int]]:
        """Return the token layout of `expert`."""
        return self.expert.tokens(n_columns)

    def row_cost(self, n_columns: int) -> int:
        """Return the larger of the costs of `expert` and of the distances."""
        return max(self.expert.row_cost(n_columns), self.n_retrieved * n_columns, _MIN_ROW_COST)

    def _average_members(self, fitted: EnsembleState, rows: Array, nearest: Array) -> Verdict:
        """Return the weighted mean of the members' outputs, with all their attention heads."""

        # Jitted so that its two uses share one trace.
        @jax.jit
        def run_member(params: Params) -> Verdict:
            return self.expert.judge(params, rows, nearest, **fitted.layout)

        if len(fitted.member_weights) == 1:
            return run_member(jax.tree.map(lambda leaf: leaf[0], fitted.params))

        def run_member_if_active(member: tuple[Params, Array]) -> Verdict:
            params, weight = member
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_member, params))
            return lax.cond(weight > 0, run_member, lambda _: zeros, params)

        outputs = lax.map(run_member_if_active, (fitted.params, fitted.member_weights))
        terms, units, expected = (
            (values * lax.broadcast_in_dim(fitted.member_weights, values.shape, [0])).sum(axis=0)
            for values in (outputs.terms, outputs.units, outputs.expected)
        )
        return Verdict(terms, units, expected, jnp.concatenate(outputs.attention, axis=1))

    def _count_network_terms(self, params: Params, stored: np.ndarray) -> int:
        if isinstance(self.expert, PaddedExpert):
            return self.expert.n_terms
        member_params = jax.tree.map(lambda leaf: leaf[0], params)
        nearest = np.zeros((1, self.expert.n_neighbors, stored.shape[1]), stored.dtype)
        return jax.eval_shape(self.expert.judge, member_params, stored[:1], nearest).terms.shape[1]
