"""Synthetic tables for timing."""

import numpy as np


def generate_factor_table(n_rows: int, n_columns: int, seed: int) -> np.ndarray:
    """Sample `(n_rows, n_columns)` values from a model of five latent factors plus noise.

    The factor loadings do not depend on `seed`, so all seeds share one distribution.
    """
    loadings = np.random.default_rng(2).normal(size=(5, n_columns))
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 5)) @ loadings + rng.normal(0, 0.3, (n_rows, n_columns))
