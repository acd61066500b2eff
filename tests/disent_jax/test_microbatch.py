import jax
import numpy as np
import pytest

from disent_jax.microbatch import compute_microbatched_mean
from oneclass_jax import Batch
from tests.support import sample_normal


@pytest.mark.parametrize("max_rows", [1, 3, 5, 10])
def test_microbatches_give_full_batch_mean_and_gradient(float64, max_rows):
    rows, params, is_valid = sample_normal(10, 3), sample_normal(3, seed=1), np.arange(10) < 7
    sizes = []

    def compute_losses(params, rows):
        sizes.append(len(rows))
        # Infinite on a row of zeros, so zero padding of the last microbatch would fail.
        return (rows @ params) ** -2

    def compute_scaled_loss(params):
        return 3 * compute_microbatched_mean(
            compute_losses, params, Batch(rows, 1.0 * is_valid), max_rows
        )

    value, gradient = jax.jit(jax.value_and_grad(compute_scaled_loss))(params)
    forward_gradient = jax.jit(jax.jacfwd(compute_scaled_loss))(params)
    np.testing.assert_allclose(forward_gradient, gradient)
    products = rows[is_valid] @ params
    np.testing.assert_allclose(value, 3 * np.mean(products**-2))
    np.testing.assert_allclose(gradient, -6 * products**-3 @ rows[is_valid] / 7)
    assert max(sizes) <= max_rows
