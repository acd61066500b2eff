"""Compares `PaperDisent` with the authors' code and the paper's equations, in float64."""

import functools
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from disent_jax import DisentConfig, PaperDisent
from disent_jax.paper import build_paper_recipe
from oneclass_jax import Batch
from tests.disent_jax import reference
from tests.support import compute_relative_error, sample_normal, sample_params

pytestmark = pytest.mark.usefixtures("float64", "unoptimized_compilation")

UNPATCHED = DisentConfig(width=8)
PATCHED = DisentConfig(width=8, patches=True)
SCALAR_TOKENS = [[column] for column in range(6)]
PATCH_TOKENS = [[0, 1, 2], [1, 2, 3], [3, 4, 5]]
TOLERANCE = 1e-10

apply = jax.jit(PaperDisent.apply, static_argnums=0)
compute_loss_and_gradients = jax.jit(
    jax.value_and_grad(PaperDisent.loss, argnums=1), static_argnums=0
)


def is_key_bias(layer, leaf_name):
    """The key bias shifts all logits of a query equally, so its exact gradient is zero."""
    return layer.startswith("key") and leaf_name == "bias"


@pytest.mark.parametrize(
    ("case", "config"),
    # The stored patches do not overlap, so they are thirds of a longer row.
    [("plain", UNPATCHED), ("patched", replace(PATCHED, patch_ratio=0))],
    ids=["plain", "patched"],
)
def test_loss_and_gradients_match_authors_code(shared, case, config):
    with np.load(shared / "reference" / "disent_step.npz") as file:
        stored = unflatten_dict(dict(file), sep="/")[case]
    model, params, rows = PaperDisent(config), stored["param"], stored["x"].reshape(7, -1)
    output = apply(model, params, rows)
    loss, gradients = compute_loss_and_gradients(model, params, Batch(rows, np.ones(7)))

    assert compute_relative_error(output.score, stored["score"]) < 1e-6
    for name in ("reconstruction_loss", "disentangling_loss"):
        assert compute_relative_error(np.mean(getattr(output, name)), stored[name]) < 1e-6
    assert (
        compute_relative_error(loss, stored["reconstruction_loss"] + stored["disentangling_loss"])
        < 1e-6
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(gradients, stored["grad"])
    for (layer, leaf_name), expected in flatten_dict(stored["grad"]).items():
        if is_key_bias(layer, leaf_name):
            np.testing.assert_allclose(gradients[layer][leaf_name], expected, atol=1e-12)
        else:
            assert compute_relative_error(gradients[layer][leaf_name], expected) < 1e-6, (
                layer,
                leaf_name,
            )


def assert_loss_matches_reference(loss, gradients, params, *args):
    assert compute_relative_error(loss, reference.compute_loss(params, *args)) < TOLERANCE
    # An error in any entry of an array changes the derivative along a random direction.
    for seed, (path, gradient) in enumerate(flatten_dict(jax.device_get(gradients)).items()):
        if is_key_bias(*path):
            np.testing.assert_allclose(gradient, 0, atol=1e-12)
        else:
            direction = sample_normal(*gradient.shape, seed=seed)
            expected = reference.compute_derivative(params, *path, direction, *args)
            assert compute_relative_error((gradient * direction).sum(), expected) < 1e-8, path


def sample_small_params(model, rows):
    return sample_params(model, rows, spread=0.3)


VARIANTS = {
    "unpatched": (UNPATCHED, SCALAR_TOKENS),
    "patched": (replace(PATCHED, row_norm="minmax"), PATCH_TOKENS),
    "one head": (replace(UNPATCHED, heads=1, row_norm="standard"), SCALAR_TOKENS),
    "complement": (replace(UNPATCHED, heads=1, complement=True), SCALAR_TOKENS),
    "three heads on two halves": (
        replace(PATCHED, heads=3, n_patches=2, disentangling_weight=0.25),
        [[0, 1, 2], [3, 4, 5]],
    ),
    "shuffled long patches without disentangling": (
        replace(PATCHED, patch_ratio=0.6, shuffle_seed=1, disentangling_weight=0),
        np.random.default_rng(1).permutation(6)[[[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]],
    ),
}
ROWS = sample_normal(7, 6)


@pytest.mark.parametrize("name", VARIANTS)
def test_outputs_match_reference(name):
    config, token_columns = VARIANTS[name]
    model = PaperDisent(config)
    params = sample_small_params(model, ROWS)
    output = apply(model, params, ROWS)
    n_maps, (n_tokens, token_size) = config.heads + config.complement, np.shape(token_columns)
    chex.assert_shape(output.attention, (7, n_maps, n_tokens, n_tokens))
    chex.assert_shape(output.reconstructions, (7, n_maps, n_tokens, token_size))
    for field, expected in reference.run_forward(params, ROWS, config, token_columns).items():
        np.testing.assert_allclose(
            getattr(output, field), expected, TOLERANCE, 1e-13, err_msg=field
        )


@pytest.mark.parametrize("name", VARIANTS)
def test_loss_and_gradients_match_reference_and_ignore_padding(name):
    config, token_columns = VARIANTS[name]
    model = PaperDisent(config)
    params = sample_small_params(model, ROWS)
    result = compute_loss_and_gradients(model, params, Batch(ROWS, 1.0 * (np.arange(7) < 5)))
    assert_loss_matches_reference(*result, params, ROWS[:5], config, token_columns)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_platform_specific_loss_and_gradients_match_reference(on_cpu):
    """This batch size enables folding, and on a CPU tabulation and uneven microbatches."""
    rows, token_columns = sample_normal(39, 40), np.arange(40)[:, None]
    model = PaperDisent(UNPATCHED)
    params, batch = sample_small_params(model, rows), Batch(rows, 1.0 * (np.arange(39) < 38))

    def compute_loss(params):
        return model._compute_loss(model._build_layers(params), batch, on_cpu)

    result = jax.jit(jax.value_and_grad(compute_loss))(params)
    assert_loss_matches_reference(*result, params, rows[:38], UNPATCHED, token_columns)


@pytest.mark.parametrize("name", ["three heads on two halves", "complement"])
def test_accelerator_loss_and_gradients_match_reference(name, monkeypatch):
    monkeypatch.setattr("jax.lax.platform_dependent", lambda *args, cpu, default: default(*args))
    config, token_columns = VARIANTS[name]
    model, rows = PaperDisent(config), ROWS[:4]
    params = sample_small_params(model, rows)
    result = jax.jit(jax.value_and_grad(model.loss))(params, Batch(rows, np.ones(4)))
    assert_loss_matches_reference(*result, params, rows, config, token_columns)


def test_gradient_lowers_for_accelerators_without_lookup_tables_or_microbatches():
    model, rows = PaperDisent(UNPATCHED), sample_normal(39, 40)
    args = sample_small_params(model, rows), Batch(rows, np.ones(39))
    traced = jax.jit(jax.grad(model.loss)).trace(*args)
    for platform in ("cpu", "cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        for operation in ("stablehlo.sort", "stablehlo.while"):
            assert (operation in program) == (platform == "cpu")


def test_contributions_and_expected_values_use_input_columns_and_units():
    config, token_columns = VARIANTS["patched"]
    model, rows = PaperDisent(config), 10 * ROWS + 3
    params = sample_small_params(model, rows)
    output, reference_output = (
        apply(model, params, rows),
        reference.run_forward(params, rows, config, token_columns),
    )
    errors = (reference_output["reconstructions"] - reference_output["tokens"][:, None]) ** 2
    for column in range(6):
        cells = np.equal(token_columns, column)
        mean = reference_output["reconstructions"][:, :, cells].mean(axis=(1, 2))
        expected = rows.min(axis=1) + np.ptp(rows, axis=1) * mean
        np.testing.assert_allclose(output.expected[:, column], expected)
        np.testing.assert_allclose(output.parts[:, column], errors[:, :, cells].sum(axis=(1, 2)))


@pytest.mark.parametrize("name", ["unpatched", "patched", "complement"])
def test_frozen_scores_match_reference(name):
    config, token_columns = VARIANTS[name]
    model = PaperDisent(config)
    params = sample_small_params(model, ROWS)
    score = functools.partial(jax.jit(model.score), model.freeze(params))
    for rows in (ROWS, 5 * ROWS):
        expected = reference.run_forward(params, rows, config, token_columns)["score"]
        np.testing.assert_allclose(score(rows), expected, TOLERANCE)


@pytest.mark.parametrize("name", ["patched", "one head"], ids=["minmax", "standard"])
def test_constant_rows_normalize_to_zero_with_finite_gradient(name):
    model, rows = PaperDisent(VARIANTS[name][0]), ROWS.copy()
    rows[0], rows[1] = 0, 0.1
    params = sample_small_params(model, rows)
    np.testing.assert_array_equal(apply(model, params, rows).tokens[:2], 0)
    chex.assert_tree_all_finite(
        jax.device_get(compute_loss_and_gradients(model, params, Batch(rows, np.ones(7))))
    )


def test_single_token_complement_has_finite_gradient():
    model, rows = PaperDisent(VARIANTS["complement"][0]), ROWS[:, :1]
    result = compute_loss_and_gradients(
        model, sample_small_params(model, rows), Batch(rows, np.ones(7))
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


@pytest.mark.parametrize(("patches", "width", "epochs"), [(False, 128, 100), (True, 512, 200)])
def test_recipe_has_published_settings(patches, width, epochs):
    recipe = build_paper_recipe(patches)
    config, optimizer = recipe.model.config, recipe.training.optimizer
    assert (config.width, config.heads, config.patches) == (width, 2, patches)
    assert (optimizer.learning_rate, optimizer.weight_decay) == (1e-4, 0)
    assert (recipe.training.epochs, recipe.scaling) == (epochs, "none")
