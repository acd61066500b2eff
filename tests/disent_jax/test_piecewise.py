"""Compares the lookup tables with the layers that they replace."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from disent_jax.piecewise import PiecewiseLinear, tabulate_layers, tabulate_two_layers
from oneclass_jax.layers import Affine
from tests.support import sample_normal

pytestmark = pytest.mark.usefixtures("float64", "unoptimized_compilation")

X = np.concatenate([3 * sample_normal(500), [0, -1e6, 1e6]])[:, None]
SCENARIOS = ["random", "dead units", "equal knots"]
evaluate_table = jax.jit(PiecewiseLinear.__call__)


def build_layers(scenario):
    layers = [
        Affine(
            sample_normal(n_inputs, n_outputs, seed=seed), sample_normal(n_outputs, seed=seed + 10)
        )
        for seed, (n_inputs, n_outputs) in enumerate([(1, 12), (12, 9), (9, 4)])
    ]
    kernel, bias = layers[0]
    if scenario == "dead units":
        kernel[0, :5], bias[:5] = [0.0, 0.0, -0.0, -0.0, 0.0], [1, -1, 1, -1, 0]
    if scenario == "equal knots":
        kernel[0, :3], bias[:3] = [1, 2, -1], [0.5, 1, -0.5]
    return layers


def apply_layers(layers, x, numpy=np):
    for depth, (kernel, bias) in enumerate(layers):
        x = (numpy.where(x > 0, x, 0.2 * x) if depth else x) @ kernel + bias[None]
    return x


@jax.jit
def differentiate_table_and_layers(layers):
    def compute_value_and_vjp(function):
        values, pullback = jax.vjp(function, layers, X)
        return values, pullback(sample_normal(*values.shape) / (1 + np.abs(X)))

    return (
        compute_value_and_vjp(lambda layers, x: tabulate_two_layers(*layers)(x)),
        compute_value_and_vjp(lambda layers, x: apply_layers(layers, x, jnp)),
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_two_layer_table_matches_values_and_gradients(scenario):
    chex.assert_trees_all_close(
        *differentiate_table_and_layers(build_layers(scenario)[:2]), rtol=1e-9, atol=1e-11
    )


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_inference_table_matches_layers_including_at_knots(scenario, depth):
    layers = build_layers(scenario)[:depth]
    table, x = tabulate_layers(layers), X.copy()
    knots = table.knots[np.isfinite(table.knots)]
    x[: len(knots), 0] = knots
    np.testing.assert_allclose(
        evaluate_table(table, x), apply_layers(layers, x), rtol=1e-9, atol=1e-11
    )


def test_inference_tables_share_shape_and_preserve_float32():
    layers = [jax.tree.map(np.float32, build_layers(scenario)) for scenario in SCENARIOS]
    tables = [tabulate_layers(each) for each in layers]
    chex.assert_trees_all_equal_shapes_and_dtypes(*tables)
    values = evaluate_table(tables[0], np.float32(X))
    chex.assert_type(values, np.float32)
    np.testing.assert_allclose(values, apply_layers(layers[0], X), rtol=1e-5, atol=1e-5)
