"""The pure-function interfaces that a method implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int

from oneclass_jax.training.step import Objective, Params


class Assessment(NamedTuple):
    """A model's score decomposition and diagnostics for a batch of rows.

    Attributes:
        terms: Each term of the score by column, shape `(n_rows, n_terms, n_columns)`.
        expected: The reconstructed rows, shape `(n_rows, n_columns)`.
        attention: The attention weights, shape `(n_rows, n_heads, n_tokens, n_tokens)`.
        neighbors: Indices into the stored rows, shape `(n_rows, n_neighbors)`, or None for a
            model without retrieval.
    """

    terms: Float[Array, "rows terms columns"]
    expected: Float[Array, "rows columns"]
    attention: Float[Array, "rows heads tokens tokens"]
    neighbors: Int[Array, "rows neighbors"] | None = None

    @property
    def column_contributions(self) -> Float[Array, "rows columns"]:
        """Each column's contribution to the score, shape `(n_rows, n_columns)`."""
        return self.terms.sum(axis=1)


class InputLayout(Protocol):
    """The token layout and memory cost of a network, with defaults for `Scorer` and `Expert`."""

    def tokens(self, n_columns: int, /) -> Sequence[Sequence[int]]:
        """Return the column indices of each attention token. The default is one per token."""
        return [[column] for column in range(n_columns)]

    def row_cost(self, n_columns: int, /) -> int:
        """Return the number of values in a row's widest activation, which sets the chunk size."""
        return 64 * n_columns


class Scorer[State](InputLayout, ABC):
    """Scores rows from a precomputed `State`. Subclasses are frozen dataclasses, hence hashable."""

    retrieves: ClassVar[bool] = False
    """Whether scoring retrieves stored training rows."""

    @abstractmethod
    def freeze(self, params: Params, stored: np.ndarray) -> State:
        """Precompute the scoring state.

        Args:
            params: The trained parameters.
            stored: Scaled training rows, shape `(n_stored, n_columns)`; empty unless `retrieves`.
        """

    @abstractmethod
    def assess(
        self,
        fitted: State,
        rows: Float[Array, "rows columns"],
        skipped: Int[Array, "rows skips"] | None = None,
    ) -> Assessment:
        """Decompose the score of each row, independently of the other rows.

        Args:
            fitted: The result of `freeze`.
            rows: Scaled rows, shape `(n_rows, n_columns)`.
            skipped: Indices of stored rows to exclude from each row's retrieval, shape
                `(n_rows, n_skipped)`. An entry of -1 excludes nothing.
        """

    def score(self, fitted: State, rows: Float[Array, "rows columns"]) -> Float[Array, " rows"]:
        """Return the anomaly score of each row, shape `(n_rows,)`. Higher is more anomalous."""
        return self.assess(fitted, rows).column_contributions.sum(axis=1)

    def export_state(self, fitted: State) -> dict[str, np.ndarray]:
        """Return the arrays of `fitted` that `freeze` cannot recompute, by their saved keys."""
        return {}

    def restore_state(
        self, params: Params, stored: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> State:
        """Return the state of a saved model: `freeze`, plus the `arrays` from `export_state`."""
        return self.freeze(params, stored)

    # An `Ensemble` overrides the rest, to share compiled programs between tables and methods.

    @property
    def n_retrieved(self) -> int:
        """The number of neighbors that `assess_retrieved` takes; 0 if it does its own search."""
        return 0

    @property
    def hashes_rows(self) -> bool:
        """Whether scores may depend on a row's exact bits, so that the host must scale it."""
        return True

    def get_padded_width(self, n_columns: int) -> int:
        """Return the number of columns to which the rows of `assess_retrieved` are padded."""
        return n_columns

    def get_neighbor_index(self, fitted: State) -> Any:
        """Return the `NeighborIndex` to search before `assess_retrieved`, or None."""
        return None

    def assess_retrieved(self, fitted: State, rows: Array, indices: Array) -> Assessment:
        """Return `assess` for padded `rows`, given the `indices` that `Retriever` returned."""
        return self.assess(fitted, rows, indices)

    def crop_attention[Weights: (Array, np.ndarray)](
        self, attention: Weights, n_columns: int
    ) -> Weights:
        """Remove the padding tokens from the attention weights of `assess_retrieved`."""
        return attention


class Model[State](Scorer[State], Objective):
    """A method with one network: `init` and `loss` train it, and `freeze` and `assess` score."""
