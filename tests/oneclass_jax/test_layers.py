import jax
import numpy as np

from oneclass_jax.layers import MLP, init_params


def test_dense_initialization_is_uniform_within_inverse_sqrt_fan_in(
    unoptimized_compilation,
):
    initialize = jax.jit(lambda key, rows: init_params(MLP((2000,)), key, rows))
    for values in initialize(jax.random.key(0), np.zeros((1, 25), np.float32))["layer0"].values():
        quantiles = np.quantile(np.asarray(values), [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quantiles, [-0.2, -0.1, 0, 0.1, 0.2], atol=0.015)
