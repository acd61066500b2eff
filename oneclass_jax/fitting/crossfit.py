"""Cross-fitting: each training row is scored by the one network that did not train on it.

The out-of-fold scores normalize the ensemble's terms and calibrate its p-values, so no separate
validation set is needed.
"""

from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from oneclass_jax.execution.devices import REPLICATED, get_mesh, shard_to_mesh
from oneclass_jax.execution.padding import pad_to_shape
from oneclass_jax.execution.streaming import Chunk, concatenate_chunks, evaluate_chunks, stack_trees
from oneclass_jax.fitting.time_order import TimeOrder
from oneclass_jax.scoring.ensemble import Ensemble, EnsembleState, Terms
from oneclass_jax.scoring.expert import ColumnPadding, PaddedExpert
from oneclass_jax.scoring.fitted import AssessFunction, FittedModel, build_retriever, check_scores
from oneclass_jax.scoring.neighbors import NeighborIndex, fill_missing
from oneclass_jax.scoring.scaling import Scaling
from oneclass_jax.scoring.stored import StoredRows
from oneclass_jax.training.batching import Member, Table
from oneclass_jax.training.engine import Trained
from oneclass_jax.training.step import Params

# Bounds the weight of a term that is constant on most normal rows.
_MIN_TERM_SCALE = 0.01
# Relative to the kNN distance's scale. On a ring the centroid distance is nearly constant, and its
# decrease at the center must not outweigh the increase in the kNN distance.
_MIN_CENTROID_SCALE_RATIO = 2 / 3
# The cell excess is 0 for most normal rows, so its scale is a higher quantile, with this minimum.
_MIN_CELL_EXCESS_SCALE = 0.1


class WarmStart(NamedTuple):
    """What a fit takes over from an earlier one.

    Attributes:
        folds: The fold of each row, shape `(n_rows,)`.
        params: The members' stacked parameters, or None to initialize them anew.
    """

    folds: np.ndarray
    params: Params | None


def _assign_folds(
    n_rows: int, stored: StoredRows, n_folds: int, seed: int, time_order: TimeOrder | None
) -> tuple[np.ndarray, bool]:
    """Return the fold of each row, and whether the folds are contiguous in time.

    Random folds, with equal numbers of `stored` rows, also serve series too short to split.
    """
    if time_order is not None:
        folds = time_order.assign_folds(n_folds)
        if len(np.unique(folds[stored.training_indices])) > 1:
            return folds, True
    folds = np.arange(n_rows) % n_folds
    n_stored = len(stored.rows)
    folds[stored.training_indices] = np.random.default_rng(seed).permutation(n_stored) % n_folds
    return folds, False


def _compute_term_scales(totals: np.ndarray) -> list[float]:
    """Return each term's divisor, which for most is the 90th percentile minus the median."""
    median, upper_decile, extreme = np.quantile(totals, [0.5, 0.9, 0.98], axis=0)
    scales = Terms.from_flat(np.maximum(upper_decile - median, _MIN_TERM_SCALE))
    min_centroid_scale = _MIN_CENTROID_SCALE_RATIO * scales.knn_distance
    return scales._replace(
        centroid_distance=max(scales.centroid_distance, min_centroid_scale),
        cell_excess=max(Terms.from_flat(extreme).cell_excess, _MIN_CELL_EXCESS_SCALE),
    ).flatten()


class CrossFit:
    """The fit of one ensemble. Each training row is searched once, for training and calibration.

    Args:
        ensemble: The model.
        rows: Unscaled training features, shape `(n_rows, n_features)`.
        scaling: The transform of `rows`.
        stored: The scaled rows that the networks train on and retrieve.
        seed: The seed of the folds and the networks.
        time_order: The order of the rows, if they are a time series.
        warm_start: Folds and parameters to use in place of new ones.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        rows: np.ndarray,
        scaling: Scaling,
        stored: StoredRows,
        seed: int,
        time_order: TimeOrder | None,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.ensemble, self.rows, self.scaling, self.stored = ensemble, rows, scaling, stored
        self.folds, self.is_contiguous = _assign_folds(
            len(rows), stored, ensemble.folds, seed, time_order
        )
        if warm_start:
            self.folds = warm_start.folds
        self.padding = ColumnPadding(ensemble.expert, rows.shape[1])
        self.index = ensemble.build_neighbor_index(stored.rows)
        self.function = AssessFunction.build(ensemble, rows.shape[1])
        self.neighbors = np.zeros((len(rows), ensemble.n_retrieved), np.int32)

        n_stored, n_neighbors = len(stored.rows), ensemble.expert.n_neighbors
        self.table = Table(
            pad_to_shape(stored.rows, (n_stored, self.padding.width)),
            np.zeros((n_stored, n_neighbors), np.int32) if n_neighbors else None,
            self.padding.build_layout(),
        )
        stored_folds = self.folds[stored.training_indices]
        seeds = np.random.SeedSequence(seed).generate_state(ensemble.folds).tolist()
        self.members = [
            Member(
                self.table,
                seed,
                np.flatnonzero(stored_folds != fold),
                self.padding.sample_params(seed),
            )
            for fold, seed in enumerate(seeds)
        ]
        if warm_start and warm_start.params is not None:
            params = self.padding.pad_params(warm_start.params)
            self.members = [
                member._replace(params=jax.tree.map(itemgetter(fold), params))
                for fold, member in enumerate(self.members)
            ]

    def find_neighbors(self) -> None:
        """Search every row as if it were held out, and fill in the table of `members`.

        A contiguous fold is excluded from its own search: adjacent rows of a time series are nearly
        duplicates, and future rows will have no such neighbors.
        """
        training_indices = self.stored.training_indices
        if not self.is_contiguous:
            self.neighbors = self._search_rows(slice(None), self.index)
        else:
            for fold in np.unique(self.folds):
                others = np.flatnonzero(self.folds[training_indices] != fold)
                index = self.ensemble.build_neighbor_index(self.stored.rows, others)
                self.neighbors[self.folds == fold] = self._search_rows(self.folds == fold, index)
        if (nearest := self.table.nearest) is not None:
            nearest[:] = fill_missing(self.neighbors[training_indices, : nearest.shape[1]])

    def compile_scoring(self) -> None:
        """Compile the program of `finalize` ahead of use, if the initial parameters are known."""
        if self.members[0].params is not None:
            _, state = self._freeze([member.params for member in self.members])
            self._compute_terms(shard_to_mesh(state, get_mesh(), REPLICATED), np.arange(1))

    def finalize(self, networks: list[Trained]) -> tuple[FittedModel[EnsembleState], np.ndarray]:
        """Return the model with normalized terms, and the out-of-fold score of each row."""
        member_params = [network.state.params for network in networks]
        params, state = self._freeze(member_params)
        totals, baseline = self._compute_out_of_fold_terms(state, member_params)
        scales = _compute_term_scales(totals)
        if isinstance(expert := self.ensemble.expert, PaddedExpert) and expert.term_scale:
            scales[: expert.n_terms] = [expert.term_scale] * expert.n_terms
        weights = np.divide(self.ensemble.get_term_weights(len(scales)), scales)
        scores = check_scores((totals - baseline.sum(axis=1)) @ weights)
        state = state._replace(
            term_weights=weights.astype(np.float32), baseline=baseline.astype(np.float32)
        )
        # If `epochs` is set, a network with one more row may take more steps.
        n_steps = min(len(network.losses) for network in networks)
        losses = np.stack([network.losses[:n_steps] for network in networks])
        indices = self.stored.training_indices
        stored = self.stored._replace(folds=self.folds[indices], scores=scores[indices])
        return FittedModel(self.ensemble, params, state, self.scaling, stored, losses), scores

    def _freeze(self, member_params: list[Params]) -> tuple[Params, EnsembleState]:
        """Return the members' stacked parameters without padding, and their scoring state."""
        params = self.padding.crop_params(stack_trees(member_params))
        return params, self.ensemble.freeze(params, self.stored.rows, self.index)

    def _search_rows(self, selection: slice | np.ndarray, index: NeighborIndex) -> np.ndarray:
        is_stored = np.zeros(len(self.rows), bool)
        is_stored[self.stored.training_indices] = True
        rows, is_stored = self.rows[selection], is_stored[selection]
        retriever = build_retriever(self.ensemble, self.scaling, self.stored, index)

        part_size = self.function.capacity

        def search_chunk(chunk: Chunk) -> np.ndarray:
            parts = retriever.retrieve(chunk, rows, part_size, is_stored=is_stored)
            return chunk.fetch(*(neighbors for _, neighbors in parts))

        capacity = retriever.get_chunk_capacity(len(rows), part_size)
        return concatenate_chunks(evaluate_chunks(search_chunk, len(rows), capacity))

    def _compute_out_of_fold_terms(
        self, state: EnsembleState, member_params: list[Params]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms' sums `(n_rows, n_terms)` and their means `(n_terms, width)`."""
        totals = np.empty((len(self.rows), len(state.term_weights)))
        sums = np.zeros(state.baseline.shape)
        # The shapes of `state` are kept, so that new rows are scored by the same program.
        n_members = len(state.member_weights)
        state = state._replace(member_weights=np.eye(n_members, dtype=np.float32)[0])
        state = shard_to_mesh(state, get_mesh(), REPLICATED)
        for fold in np.unique(self.folds):
            training_rows = self.stored.rows[self.members[fold].positions]
            params = stack_trees([member_params[fold]] * n_members)
            arrays = params, self.ensemble.fit_cell_statistics(training_rows)
            params, statistics = shard_to_mesh(arrays, get_mesh(), REPLICATED)
            member_state = state._replace(params=params, cell_statistics=statistics)
            held_out = np.flatnonzero(self.folds == fold)
            totals[held_out], fold_sums = self._compute_terms(member_state, held_out)
            sums += fold_sums.sum(axis=0, dtype=np.float64)
        return totals, sums / len(self.rows)

    def _compute_terms(self, state: EnsembleState, indices: np.ndarray) -> list[np.ndarray]:
        """Return the terms of the rows at `indices`, summed by row and summed by block."""

        def assess_chunk(chunk: Chunk) -> list[np.ndarray]:
            selected = indices[chunk.span]
            rows = chunk.transfer(self.scaling.encode(self.rows[selected]), self.padding.width)
            outputs = chunk.call(
                self.function, state, rows, chunk.transfer(self.neighbors[selected])
            )
            return [chunk.fetch(outputs["term_totals"]), np.asarray(outputs["term_sums"])]

        return concatenate_chunks(
            evaluate_chunks(assess_chunk, len(indices), self.function.capacity)
        )
