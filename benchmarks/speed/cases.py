"""Benchmark cases: a method, a task and an input shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

METHODS = ("agni", "disent")
TASKS = ("train", "score", "row")
SCORED_ROW_COUNT = 100_000
STORED_ROW_COUNT = 4096

# By column count, the papers' batch sizes for annthyroid (Disent-AD: thyroid), cover (pima, the
# closest), cardio, satellite, optdigits and musk (Disent-AD: arrhythmia, the closest).
BATCH_SIZES = {
    "agni": {6: 128, 10: 512, 21: 64, 36: 128, 64: 128, 166: 128},
    "disent": {6: 512, 10: 128, 21: 128, 36: 512, 64: 128, 166: 64},
}
# Column counts of the data sets on which Disent-AD's paper uses patches, at four times the width.
_PATCHED_COLUMN_COUNTS = (36, 64)
_BATCHES_PER_EPOCH = 8


@dataclass(frozen=True)
class Case:
    """One measurement. Its unit of work is a training step of every seed, or a scored row.

    Attributes:
        method: One of `METHODS`.
        task: "train", "score" (many rows) or "row" (one row per call).
        n_columns: Number of input columns.
        batch_size: Rows per training step.
        n_seeds: Number of networks that train together.
        is_random_shape: Whether the shape was sampled rather than taken from the papers.
    """

    method: str
    task: str
    n_columns: int
    batch_size: int
    n_seeds: int = 1
    is_random_shape: bool = False

    @property
    def has_patches(self) -> bool:
        """Whether the tokens are Disent-AD's patches."""
        is_patched_shape = self.n_columns in _PATCHED_COLUMN_COUNTS and not self.is_random_shape
        return self.method == "disent" and is_patched_shape

    @property
    def n_tokens(self) -> int:
        """Number of tokens per row."""
        return 3 if self.has_patches else self.n_columns

    def sample_rows(self, n_rows: int, seed: int) -> np.ndarray:
        """Return standard normal rows. No value repeats, so no result can be reused."""
        return np.random.default_rng(seed).standard_normal((n_rows, self.n_columns), np.float32)

    def sample_training_rows(self, seed: int) -> np.ndarray:
        """Return the training set of the network with this `seed`."""
        return self.sample_rows(_BATCHES_PER_EPOCH * self.batch_size, seed)

    def sample_scored_rows(self) -> np.ndarray:
        """Return the input of the "score" or "row" task."""
        return self.sample_rows(SCORED_ROW_COUNT if self.task == "score" else 1, seed=1)

    def count_flops_per_unit(self) -> float:
        """Return the matrix-product FLOPs of one unit of work, by the paper's formulas."""
        count = _count_agni_products if self.method == "agni" else _count_disent_products
        return 2 * count(self) * (3 * self.n_seeds * self.batch_size if self.task == "train" else 1)


def build_cases(
    methods: Sequence[str],
    tasks: Sequence[str],
    seed_counts: Sequence[int],
    column_counts: Sequence[int],
    random_shape_count: int,
    shape_seed: int,
) -> list[Case]:
    """Return every combination of a method, a task and a shape.

    Args:
        methods: Entries of `METHODS`.
        tasks: Entries of `TASKS`.
        seed_counts: Numbers of networks that train together; applies to "train" only.
        column_counts: The fixed shapes, each at its batch size in `BATCH_SIZES` or else 128.
        random_shape_count: Number of additional, sampled shapes.
        shape_seed: Seed of the sampled shapes.
    """
    rng = np.random.default_rng(shape_seed)
    random_shapes = [
        (int(rng.integers(3, 50)), int(rng.choice([64, 128, 256])), True)
        for _ in range(random_shape_count)
    ]
    return [
        Case(method, task, n_columns, batch_size, n_seeds, is_random_shape)
        for method in methods
        for task in tasks
        for n_seeds in (seed_counts if task == "train" else [1])
        for n_columns, batch_size, is_random_shape in [
            *((count, BATCH_SIZES[method].get(count, 128), False) for count in column_counts),
            *random_shapes,
        ]
    ]


def _count_agni_products(case: Case) -> int:
    n_columns = case.n_columns
    layer = n_columns * (4 * 24 * 24 + 2 * 24 * 48) + 2 * n_columns**2 * 24
    encoder_mlp, decoder = 128 * (24 * n_columns + 128 + 64), 128 * (4 * 64 + 128 + n_columns)
    n_candidates = case.batch_size if case.task == "train" else STORED_ROW_COUNT
    return 2 * (6 * layer + encoder_mlp) + decoder + n_candidates * n_columns


def _count_disent_products(case: Case) -> int:
    token_size, width = (-(-case.n_columns // 2), 512) if case.has_patches else (1, 128)
    return case.n_tokens * (24 * width**2 + 6 * width * token_size + 4 * case.n_tokens * width)
