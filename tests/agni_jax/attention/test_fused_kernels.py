"""Compares each fused kernel with softmax attention and its textbook gradient in NumPy."""

import functools

import chex
import jax
import numpy as np
import pytest
from scipy.special import softmax

from agni_jax.attention.dispatch import compute_attention
from agni_jax.attention.narrow_heads import approximate_exp2
from tests.support import sample_normal

RESULT_NAMES = ("outputs", "importance", "d_queries", "d_keys", "d_values")
KERNELS = ["cpu", "accelerator"]
# Shapes are (head_width, n_tokens, n_heads, n_rows), chosen so that groups and blocks need padding,
# a block is one head, and the groups are too many to unroll.
CASES = [
    ((3, 7, 3, 7), np.float32),
    ((3, 7, 3, 7), np.float64),
    ((1, 2, 1, 3), np.float64),
    ((4, 5, 2, 4), np.float32),
    ((2, 41, 8, 6), np.float32),
    ((3, 6, 2, 16), np.float32),
    ((1, 197, 1, 2), np.float32),
]


def compute_reference(queries, keys, values, d_outputs):
    scale = len(queries) ** -0.5
    weights = softmax(scale * np.einsum("cqhr,ckhr->qkhr", queries, keys), axis=1)
    d_weights = np.einsum("cqhr,ckhr->qkhr", d_outputs, values)
    d_logits = scale * weights * (d_weights - (weights * d_weights).sum(1, keepdims=True))
    return (
        np.einsum("qkhr,ckhr->cqhr", weights, values),
        weights.max(axis=(0, 2)).T,
        np.einsum("qkhr,ckhr->cqhr", d_logits, keys),
        np.einsum("qkhr,cqhr->ckhr", d_logits, queries),
        np.einsum("qkhr,cqhr->ckhr", weights, d_outputs),
    )


@functools.partial(jax.jit, static_argnums=0)
def run_kernel(kernel, queries, keys, values, d_outputs, is_token=None):
    attend = functools.partial(compute_attention, kernel=kernel, is_token=is_token)
    outputs, pullback, state = jax.vjp(attend, queries, keys, values, has_aux=True)
    return outputs, state.compute_importance(kernel), *pullback(d_outputs)


def sample_inputs(shape, dtype, logits="ordinary"):
    queries, keys, values, d_outputs = sample_normal(4, *shape)
    if logits == "large":
        queries, keys = 8 * queries, 8 * keys
    if logits == "large negative":
        # A padding logit of 0 would then exceed the logit of every valid key.
        queries[0], keys[0] = 15, keys[0] / 10 - 15
    return [array.astype(dtype) for array in (queries, keys, values, d_outputs)]


@pytest.mark.parametrize("logits", ["ordinary", "large", "large negative"])
@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
@pytest.mark.parametrize("kernel", KERNELS)
def test_outputs_importance_and_gradients_match_reference(kernel, shape, dtype, logits):
    inputs = sample_inputs(shape, dtype, logits)
    with jax.enable_x64(dtype == np.float64):
        results = run_kernel(kernel, *inputs)
    # The relative error of a weight grows with the magnitude of its logit.
    tolerance = np.finfo(dtype).eps * (30 if logits == "ordinary" else 3000)
    references = compute_reference(*map(np.float64, inputs))
    for name, actual, expected in zip(RESULT_NAMES, results, references, strict=True):
        chex.assert_type(actual, dtype)
        # A saturated softmax's gradient is a near-zero difference of terms the size of the inputs.
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)


@pytest.mark.parametrize("kernel", [*KERNELS, "reference"])
def test_padding_tokens_change_no_result(kernel):
    inputs, is_token = sample_inputs((3, 7, 2, 4), np.float32), np.arange(7) % 3 < 2
    inputs[-1][:, ~is_token] = 0  # Nothing reads a padding token's output.
    references = compute_reference(*(np.float64(array[:, is_token]) for array in inputs))
    for actual, expected in zip(run_kernel(kernel, *inputs, is_token), references, strict=True):
        np.testing.assert_allclose(actual[:, is_token], expected, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
def test_single_token_attends_to_itself(kernel):
    inputs = _, _, values, d_outputs = sample_inputs((2, 1, 1, 3), np.float32)
    outputs, importance, d_queries, d_keys, d_values = run_kernel(kernel, *inputs)
    assert_close = functools.partial(np.testing.assert_allclose, atol=1e-6)
    assert_close(outputs, values)
    assert_close(importance, 1)
    assert_close(d_values, d_outputs)
    assert_close([d_queries, d_keys], 0)


def test_approximate_exp2_has_float32_accuracy():
    x = np.linspace(-100, 0, 100_001, dtype=np.float32)
    exp2 = jax.jit(approximate_exp2)
    np.testing.assert_allclose(exp2(x), np.exp2(np.float64(x)), rtol=3e-7)
    assert 0 <= np.max(exp2(x - 1e4)) < 1e-29
