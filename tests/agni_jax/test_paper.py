"""Compares `PaperAGNI` with the paper's equations, in float64."""

import functools
import re
from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

from agni_jax import AGNIConfig, PaperAGNI
from agni_jax.paper.model import build_paper_recipe, get_paper_batch_size
from oneclass_jax import Batch
from tests.agni_jax import reference
from tests.support import compute_relative_error, sample_normal, sample_params

pytestmark = pytest.mark.usefixtures("float64", "unoptimized_compilation")

SIZES = {"heads": 2, "feedforward": 7, "hidden": 9, "latent": 4}
NARROW = AGNIConfig(width=6, layers=2, **SIZES)
WIDE = AGNIConfig(width=10, layers=1, **SIZES)
NON_DEFAULT = replace(
    WIDE,
    norm="pre",
    activation="gelu",
    class_token=True,
    neighbor_gradients=False,
    fusion="neighbor-mean",
)
ROWS = sample_normal(8, 5)
TOLERANCE = 1e-10


@functools.cache
def jit_apply(config):
    return jax.jit(
        lambda params, rows, is_valid: PaperAGNI(config).apply(params, rows, is_valid=is_valid)
    )


@functools.cache
def jit_loss_and_gradient(config):
    return jax.jit(jax.value_and_grad(PaperAGNI(config).loss))


def build_scenario(name, config):
    """Return parameters, rows and their validity mask for the scenario `name`."""
    params, rows, is_valid = sample_params(PaperAGNI(config), ROWS), ROWS.copy(), np.ones(8, bool)
    if name == "duplicate rows":
        rows[[3, 6]], rows[7] = rows[1], rows[2]
    if name == "equal importances":
        for array in params["encoder"]["layers"]["qkv"].values():
            array[-1, ..., : config.width] = 0
    if name == "padding":
        # Duplicates of valid rows, which would be their nearest neighbors if not excluded.
        rows[5:], is_valid[5:] = rows[:3], False
    if name == "too few neighbors":
        is_valid[3:] = False
    if name == "one row":
        is_valid[1:] = False
    return params, rows, is_valid


SCENARIOS = [
    "generic",
    "duplicate rows",
    "equal importances",
    "padding",
    "too few neighbors",
    "one row",
]


def assert_outputs_match(config, params, rows, is_valid):
    output = jit_apply(config)(params, rows, is_valid)
    expected = reference.run_forward(params, rows[is_valid], config)
    for name, values in output._asdict().items():
        if name in ("mask", "neighbors"):
            np.testing.assert_array_equal(values[is_valid], expected[name], name)
        else:
            assert compute_relative_error(values[is_valid], expected[name]) < TOLERANCE, name
    return output


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize(
    "config", [NARROW, WIDE, NON_DEFAULT], ids=["narrow", "wide", "non-default"]
)
def test_outputs_match_reference(config, name):
    output = assert_outputs_match(config, *build_scenario(name, config))
    chex.assert_shape([output.reconstruction, output.importance, output.mask], (8, 5))
    chex.assert_shape(output.attention, (8, 2, 5, 5))
    chex.assert_shape(output.neighbors, (8, 3))
    chex.assert_shape(output.score, (8,))
    chex.assert_type(output.score, np.float64)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("config", [NARROW, NON_DEFAULT], ids=["narrow", "non-default"])
def test_loss_and_gradients_match_reference(config, name):
    assert_gradients_match(jit_loss_and_gradient(config), config, name)


def assert_gradients_match(compute_loss_and_gradients, config, name):
    params, rows, is_valid = build_scenario(name, config)
    batch = Batch(rows, 1.0 * is_valid)
    loss, gradients = compute_loss_and_gradients(params, batch, jax.random.key(0))
    expected_loss = reference.run_forward(params, rows[is_valid], config)["score"].mean()
    assert compute_relative_error(loss, expected_loss) < TOLERANCE
    # An error in any entry of an array changes the derivative along a random direction.
    for seed, (path, gradient) in enumerate(jax.tree.leaves_with_path(jax.device_get(gradients))):
        names, direction = [part.key for part in path], sample_normal(*gradient.shape, seed=seed)
        expected = reference.compute_derivative(params, names, direction, rows[is_valid], config)
        assert compute_relative_error((gradient * direction).sum(), expected) < 1e-8, names


@pytest.mark.parametrize("max_merged_cells", [0, ROWS.size], ids=["two passes", "merged passes"])
def test_accelerator_loss_and_gradients_match_reference(max_merged_cells, monkeypatch):
    monkeypatch.setattr("jax.lax.platform_dependent", lambda *args, cpu, default: default(*args))
    monkeypatch.setattr("agni_jax.paper.network._MAX_MERGED_CELLS", max_merged_cells)
    config = replace(NARROW, class_token=True)
    assert_gradients_match(jax.jit(jax.value_and_grad(PaperAGNI(config).loss)), config, "padding")


def test_row_blocks_with_padding_match_reference(monkeypatch):
    monkeypatch.setattr("agni_jax.paper.network.round_down_to_power_of_two", lambda _: 3)
    assert_gradients_match(jax.jit(jax.value_and_grad(PaperAGNI(NARROW).loss)), NARROW, "padding")


def test_gradient_lowers_for_accelerators_without_loops():
    model, rows = PaperAGNI(NARROW), sample_normal(4, 40)
    args = sample_params(model, rows), Batch(rows, np.ones(4)), jax.random.key(0)
    traced = jax.jit(jax.grad(model.loss)).trace(*args)
    for platform in ("cpu", "cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.while" in program) == (platform == "cpu")


def test_unfused_attention_supports_forward_mode():
    params = sample_params(PaperAGNI(NARROW), ROWS)
    model = PaperAGNI(replace(NARROW, fused_attention=False))
    jacobian = jax.jit(jax.jacfwd(lambda rows: model.apply(params, rows).score))(ROWS)
    direction = sample_normal(*ROWS.shape, seed=1)
    complex_scores = reference.run_forward(params, ROWS + 1e-30j * direction, NARROW)["score"]
    actual = (np.asarray(jacobian) * direction).sum(axis=(1, 2))
    assert compute_relative_error(actual, complex_scores.imag / 1e-30) < 1e-8


def test_single_column_is_not_masked():
    rows = ROWS[:, :1]
    params = sample_params(PaperAGNI(NARROW), rows)
    assert not assert_outputs_match(NARROW, params, rows, np.ones(8, bool)).mask.any()


def test_ties_select_lower_index():
    output = jit_apply(NARROW)(*build_scenario("equal importances", NARROW))
    np.testing.assert_allclose(output.importance, 1 / 5)
    np.testing.assert_array_equal(output.mask, [[True, True, False, False, False]] * 8)
    assert output.neighbors[:2].tolist() == [[1, 2, 3], [0, 2, 3]]


@pytest.mark.parametrize(
    "changes",
    [
        {"masking": "none", "retrieval": "embedding", "fusion": "mean"},
        {"retrieval": "none", "mask_ratio": 0.8},
        {"neighbor_latents": "masked", "own_neighbor": True, "n_neighbors": 2},
    ],
    ids=lambda changes: " ".join(changes),
)
def test_variants_match_reference(changes):
    config = replace(WIDE, **changes)
    for name in ("generic", "padding", "too few neighbors", "one row"):
        assert_outputs_match(config, *build_scenario(name, config))


def test_dropout_applies_only_in_training():
    config = replace(WIDE, dropout=0.5, retrieval="none", masking="none")
    params, rows, is_valid = build_scenario("generic", config)
    loss = jax.jit(PaperAGNI(config).loss)
    first, repeated, other = (
        float(loss(params, Batch(rows, 1.0 * is_valid), jax.random.key(seed))) for seed in (0, 0, 1)
    )
    assert first == repeated != other
    assert_outputs_match(config, params, rows, is_valid)


def test_in_batch_score_excludes_padding():
    params, rows, is_valid = build_scenario("padding", WIDE)
    scores = jax.jit(PaperAGNI(WIDE).in_batch_score)(params, rows, is_valid)
    expected = reference.run_forward(params, rows[is_valid], WIDE)["score"]
    assert compute_relative_error(scores[is_valid], expected) < TOLERANCE


assess = jax.jit(PaperAGNI(WIDE).assess)


@pytest.mark.parametrize("n_stored", [2, 40])
def test_scoring_retrieves_from_stored_rows(n_stored):
    model = PaperAGNI(WIDE)
    params, stored = sample_params(model, ROWS), sample_normal(n_stored, 5, seed=1)
    stored[:2] = ROWS[:2]
    skipped = np.array([[0]] + [[-1]] * 7)
    assessment = assess(model.freeze(params, stored), ROWS, skipped)
    expected = reference.run_forward(params, ROWS, WIDE, stored, skipped)

    np.testing.assert_array_equal(assessment.neighbors, expected["neighbors"])
    assert 0 not in assessment.neighbors[0]
    assert assessment.neighbors[1, 0] == 1
    assert compute_relative_error(assessment.expected, expected["reconstruction"]) < TOLERANCE
    assert (
        compute_relative_error(
            assessment.column_contributions, (ROWS - expected["reconstruction"]) ** 2
        )
        < TOLERANCE
    )
    assert compute_relative_error(assessment.attention, expected["attention"]) < TOLERANCE


def test_recipe_has_published_settings():
    recipe = build_paper_recipe(3000)
    config, training = recipe.model.config, recipe.training
    assert (config.width, config.layers, config.heads, config.feedforward) == (24, 6, 8, 48)
    assert (config.hidden, config.latent, config.mask_ratio, config.n_neighbors) == (
        128,
        64,
        0.5,
        3,
    )
    assert (training.optimizer.learning_rate, training.optimizer.weight_decay) == (1e-4, 1e-5)
    assert (training.epochs, training.batch_size, recipe.scaling) == (100, 128, "standard")


@pytest.mark.parametrize(("limit", "size"), [(1000, 64), (5000, 128), (10_000, 256), (50_000, 512)])
def test_batch_size_doubles_at_published_thresholds(limit, size):
    assert (get_paper_batch_size(limit - 1), get_paper_batch_size(limit)) == (size, 2 * size)


@pytest.mark.parametrize("shape", [(0, 5), (8, 0), (8,), (2, 8, 5)])
def test_apply_rejects_non_matrix_input(shape):
    with pytest.raises(ValueError, match=re.escape(str(shape))):
        PaperAGNI(WIDE).apply({}, np.zeros(shape))
