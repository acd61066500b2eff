"""Seeded splits of a labeled table into training rows and test rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np


class LabeledTable(NamedTuple):
    """Features of shape `(n_rows, n_columns)` and boolean labels of shape `(n_rows,)`.

    `rows` is a NumPy array or a SciPy CSR array.
    """

    rows: Any
    is_anomaly: np.ndarray


class Split(NamedTuple):
    """Training rows, test rows, and the labels of the test rows."""

    train: np.ndarray
    test: np.ndarray
    is_anomaly: np.ndarray


@dataclass(frozen=True)
class SplitProtocol:
    """How a table is sampled, ordered and scaled.

    If `is_transductive`, every sampled row, normal or not, is both a training and a test row.
    """

    min_rows: int = 0
    max_rows: int | None = 50_000
    shuffles: bool = True
    scales_columns: bool = True
    is_transductive: bool = False

    def get_sample_size(self, n_rows: int) -> int:
        """Return the number of training plus test rows for a table of `n_rows` rows."""
        return min(max(n_rows, self.min_rows), self.max_rows or n_rows)


PROTOCOLS = {
    "random": SplitProtocol(),
    # Livernoche et al. (DTE), whose baseline results the AGNI paper reprints.
    "paper": SplitProtocol(min_rows=1_000, shuffles=False),
    "disent": SplitProtocol(max_rows=None, scales_columns=False),
    "scan": SplitProtocol(is_transductive=True),
}


@dataclass(frozen=True)
class Splitter:
    """A protocol with optional perturbations. A split depends only on the table and the seed.

    Attributes:
        protocol: A key of `PROTOCOLS`.
        contamination: Maximum fraction of the training rows that are anomalies.
        noise_columns: Number of standard normal columns to add per original column.
        max_rows: Replaces the protocol's limit on the number of rows.
    """

    protocol: str = "random"
    contamination: float = 0.0
    noise_columns: float = 0.0
    max_rows: int | None = None

    def get_protocol(self) -> SplitProtocol:
        """Return the protocol, with `max_rows` applied."""
        protocol = PROTOCOLS[self.protocol]
        return replace(protocol, max_rows=self.max_rows or protocol.max_rows)

    def get_output_shape(self, n_rows: int, n_columns: int) -> tuple[int, int]:
        """Return the shape of the training and test rows together, for a table of this shape."""
        n_noise_columns = round(self.noise_columns * n_columns)
        return self.get_protocol().get_sample_size(n_rows), n_columns + n_noise_columns

    def split_table(self, table: LabeledTable, seed: int, raw: bool = False) -> Split:
        """Return the split for `seed`. `raw` skips the protocol's column scaling."""
        _, build_split = self.split_lazily(table, seed, raw)
        return build_split()

    def split_lazily(
        self, table: LabeledTable, seed: int, raw: bool = False
    ) -> tuple[np.ndarray, Callable[[], Split]]:
        """Like `split_table`, but defer copying the test rows, which need no memory during a fit.

        Returns:
            The training rows, and a function to call once for the complete split.
        """
        protocol = self.get_protocol()
        # Independent streams, so that a perturbation changes nothing else about the split.
        sampling_rng, contamination_rng, noise_rng = np.random.default_rng(seed).spawn(3)
        train_indices, test_indices = _sample_indices(table.is_anomaly, protocol, sampling_rng)
        if self.contamination:
            train_indices, test_indices = _contaminate_indices(
                train_indices, test_indices, table.is_anomaly, self.contamination, contamination_rng
            )
        _, n_columns = self.get_output_shape(*table.rows.shape)
        train = _gather_rows(table, train_indices, n_columns, noise_rng)
        standardize = _fit_standardizer(train) if protocol.scales_columns and not raw else None
        if standardize:
            standardize(train)

        def build_split() -> Split:
            if protocol.is_transductive:
                return Split(train, train, table.is_anomaly[test_indices])
            test = _gather_rows(table, test_indices, n_columns, noise_rng)
            if standardize:
                standardize(test)
            return Split(train, test, table.is_anomaly[test_indices])

        return train, build_split


def _gather_rows(
    table: LabeledTable, indices: np.ndarray, n_columns: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a dense float64 copy of the rows at `indices`, with noise up to `n_columns`."""
    rows = table.rows[indices]
    rows = np.asarray(rows if isinstance(rows, np.ndarray) else rows.toarray(), np.float64)
    if n_noise_columns := n_columns - rows.shape[1]:
        return np.hstack([rows, rng.standard_normal((len(rows), n_noise_columns))])
    return rows


def _sample_indices(
    is_anomaly: np.ndarray, protocol: SplitProtocol, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training rows and of the test rows."""
    n_rows = len(is_anomaly)
    size = protocol.get_sample_size(n_rows)
    if protocol.is_transductive:
        sample = _sample_stratified(is_anomaly, size, rng)
        return sample, sample
    sample = np.arange(n_rows) if size == n_rows else rng.choice(n_rows, size, size > n_rows)
    normals, anomalies = sample[~is_anomaly[sample]], sample[is_anomaly[sample]]
    if protocol.shuffles:
        normals = rng.permutation(normals)
    n_train = round(len(normals) / 2)
    test = np.concatenate([normals[n_train:], anomalies])
    return normals[:n_train], rng.permutation(test) if protocol.shuffles else test


def _sample_stratified(is_anomaly: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` shuffled indices with the table's fraction of anomalies, rounded up."""
    n_anomalies = math.ceil(is_anomaly.sum() * size / len(is_anomaly))
    anomalies = rng.choice(np.flatnonzero(is_anomaly), n_anomalies, replace=False)
    normals = rng.choice(np.flatnonzero(~is_anomaly), size - n_anomalies, replace=False)
    return rng.permutation(np.concatenate([anomalies, normals]))


def _contaminate_indices(
    train: np.ndarray,
    test: np.ndarray,
    is_anomaly: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Move up to half of the test anomalies, until they are `fraction` of the training rows."""
    candidates = rng.permutation(np.flatnonzero(is_anomaly[test]))
    counts = np.arange(1, len(candidates) // 2 + 1)
    moved = candidates[: np.sum(counts / (len(train) + counts) <= fraction)]
    return rng.permutation(np.concatenate([train, test[moved]])), np.delete(test, moved)


def _fit_standardizer(train: np.ndarray) -> Callable[[np.ndarray], None]:
    """Return a function that standardizes rows in place with the statistics of `train`."""
    # Rounding gives a constant column a tiny nonzero deviation, so the range detects constants.
    mean, scale = train.mean(axis=0), np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1.0)

    def standardize_rows(rows: np.ndarray) -> None:
        rows -= mean
        rows /= scale

    return standardize_rows
