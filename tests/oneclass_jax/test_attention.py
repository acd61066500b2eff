import chex
import jax
import numpy as np
import pytest
from scipy.special import softmax

from oneclass_jax.attention import compute_attention
from tests.support import sample_normal

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")


@pytest.mark.parametrize("shape", [(16, 16, 1, 24), (3, 5, 2, 7), (4, 1, 1, 1), (40, 3, 1, 2)])
@pytest.mark.parametrize("query_scale", [1, 30])
def test_outputs_and_weights_match_reference_formula(shape, query_scale):
    queries, keys, values = np.float32(sample_normal(3, *shape))
    outputs, weights = jax.jit(compute_attention)(
        query_scale * queries, keys, values, np.ones(shape[1], bool)
    )
    logits = np.einsum("cqhr,ckhr->kqhr", np.float64(query_scale * queries), keys) / np.sqrt(
        shape[0]
    )
    expected = softmax(logits, axis=0)
    chex.assert_shape(outputs, shape)
    np.testing.assert_allclose(weights, expected, atol=2e-5)
    np.testing.assert_allclose(outputs, np.einsum("kqhr,ckhr->cqhr", expected, values), atol=1e-4)


def test_gradient_matches_finite_difference(float64):
    inputs, direction = sample_normal(2, 3, 4, 5, 2, 3)
    compute_loss = jax.jit(
        lambda inputs: sum(
            (output**2).sum() for output in compute_attention(*inputs, np.arange(5) < 4)
        )
    )
    expected = (
        compute_loss(inputs + 1e-6 * direction) - compute_loss(inputs - 1e-6 * direction)
    ) / 2e-6
    np.testing.assert_allclose(
        (jax.jit(jax.grad(compute_loss))(inputs) * direction).sum(), expected, 1e-6
    )
