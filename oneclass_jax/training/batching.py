"""Training data and batch sampling."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from oneclass_jax.training.config import Training
from oneclass_jax.training.step import Batch, Params

PADDING = -1
"""The row index that marks padding in a batch."""


class Table(NamedTuple):
    """Training data.

    Attributes:
        rows: The training rows, shape `(n_rows, n_columns)`.
        nearest: The indices into `rows` of each row's neighbors, shape `(n_rows, n_neighbors)`,
            for objectives that use neighbors.
        layout: The value of `Batch.layout`.
    """

    rows: Float[Array | np.ndarray, "rows columns"]
    nearest: Int[Array | np.ndarray, "rows neighbors"] | None = None
    layout: dict[str, Any] | None = None

    def get_batch(self, indices: Int[Array, " rows"]) -> Batch:
        """Return the rows at `indices`. `PADDING` repeats the first row to keep losses finite."""
        is_valid = indices != PADDING
        indices = jnp.where(is_valid, indices, indices[0])
        rows = jnp.asarray(self.rows)
        nearest = None if self.nearest is None else rows[jnp.asarray(self.nearest)[indices]]
        return Batch(rows[indices], is_valid.astype(rows.dtype), nearest, self.layout)


class Member(NamedTuple):
    """A training job for one network, such as one seed or one ensemble member.

    Attributes:
        table: The training data.
        seed: The seed for initialization, shuffling and training noise.
        positions: The indices of the rows to train on. None selects all rows.
        params: The initial parameters, as NumPy arrays. None calls the objective's `init`.
        steps: This network's value of `Training.steps`, if it differs.
    """

    table: Table
    seed: int
    positions: np.ndarray | None = None
    params: Params | None = None
    steps: int | None = None


@dataclass
class BatchSampler:
    """The row indices of every step: one shuffle per epoch, with the last batch padded.

    A batch depends only on the seed and the step, so resuming needs no sampler state.

    >>> from oneclass_jax import AdamW
    >>> sampler = BatchSampler(np.arange(5), Training(AdamW(1e-3), batch_size=3, epochs=2), seed=0)
    >>> sampler.total_steps, sorted(sampler.get_batches(2, 4).ravel().tolist())
    (4, [-1, 0, 1, 2, 3, 4])
    """

    indices: np.ndarray
    training: Training
    seed: int
    _cached_epoch: tuple[int, np.ndarray] | None = None

    @classmethod
    def from_member(cls, member: Member, training: Training) -> "BatchSampler":
        """Return the sampler of `member`, or raise `ValueError` if it has no rows."""
        n_rows = len(member.table.rows)
        indices = np.arange(n_rows) if member.positions is None else member.positions
        if not len(indices):
            raise ValueError("a member has no rows to train on")
        if member.steps is not None:
            training = replace(training, steps=member.steps)
        return cls(indices, training, member.seed)

    @cached_property
    def steps_per_epoch(self) -> int:
        """The number of batches in one pass over `indices`."""
        return math.ceil(len(self.indices) / self.training.batch_size)

    @property
    def total_steps(self) -> int:
        """The number of steps in the run."""
        if self.training.epochs:
            return self.training.epochs * self.steps_per_epoch
        return self.training.steps or 0

    def get_batches(self, start: int, stop: int) -> np.ndarray:
        """Return the row indices of steps `range(start, stop)`, shape `(n_steps, batch_size)`."""
        epochs_and_offsets = (divmod(step, self.steps_per_epoch) for step in range(start, stop))
        batches = [self._get_epoch(epoch)[offset] for epoch, offset in epochs_and_offsets]
        return np.array(batches, np.int32).reshape(-1, self.training.batch_size)

    def _get_epoch(self, epoch: int) -> np.ndarray:
        if self._cached_epoch is None or self._cached_epoch[0] != epoch:
            batches = np.full((self.steps_per_epoch, self.training.batch_size), PADDING, np.int32)
            shuffled = np.random.default_rng([self.seed, epoch]).permutation(self.indices)
            batches.ravel()[: len(shuffled)] = shuffled
            self._cached_epoch = epoch, batches
        return self._cached_epoch[1]
