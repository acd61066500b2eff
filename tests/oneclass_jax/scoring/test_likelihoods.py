"""The likelihoods are normalized, and the factorized attention equals its definition."""

import chex
import jax
import numpy as np
import pytest

from oneclass_jax.scoring.columns import Attention
from oneclass_jax.scoring.likelihoods import evaluate_likelihood
from oneclass_jax.scoring.variables import MAX_SLOTS, Variables, VariableSpec


def evaluate(outputs, values, class_counts=()):
    layout = Variables([VariableSpec(0, 0, 4, class_counts)]).build_layout(5, 16)
    layout = layout._replace(n_classes=layout.n_classes[:1], log_marginals=layout.log_marginals[:1])
    outputs = np.broadcast_to(outputs[None, :, None], values.shape)
    return jax.jit(evaluate_likelihood)(outputs, values, layout)


@pytest.mark.parametrize("seed", range(3))
def test_probabilities_of_a_number_and_its_absence_sum_to_one(seed):
    outputs = np.random.default_rng(seed).normal(0, 0.5, MAX_SLOTS)
    outputs[-1] += 3
    values = np.zeros((1, MAX_SLOTS, 8002))
    values[0, 0, 1:], values[0, 1, 0] = np.linspace(-40, 40, 8001), 1
    missing, *densities = np.exp(evaluate(outputs, values).log_probability[0])
    assert missing > 0.1
    assert missing + 0.01 * np.sum(densities) == pytest.approx(1, abs=1e-3)


def test_zero_outputs_give_a_category_its_marginal_and_no_evidence():
    values = np.eye(MAX_SLOTS)[None, :, :3]
    likelihood = evaluate(np.zeros(MAX_SLOTS), values, [599.5, 299.5, 99.5])
    np.testing.assert_allclose(np.exp(likelihood.log_probability[0]), [0.6, 0.3, 0.1], rtol=1e-5)
    np.testing.assert_allclose(likelihood.log_probability, likelihood.log_error_probability, 1e-5)


def test_attention_equals_a_softmax_that_never_reads_the_query():
    rng = np.random.default_rng(0)
    affinities, saliences, tokens = (
        rng.normal(size=shape).astype(np.float32) for shape in ((2, 5, 5), (5, 3), (5, 4, 3))
    )
    attention = Attention(np.exp(affinities), np.exp(saliences))
    is_other = 1 - np.eye(5, dtype=np.float32)[None, None]
    weights = jax.nn.softmax(affinities[None] + saliences.T[:, None, None] * is_other)
    contexts = attention.apply(tokens)
    chex.assert_shape(contexts, (5, 4, 2, 3))
    np.testing.assert_allclose(attention.compute_weights(), weights, atol=1e-6)
    expected = np.einsum("rhqk,kwr->qwhr", weights * is_other, tokens)
    np.testing.assert_allclose(contexts, expected, atol=1e-5)
