"""The default network. Its estimator is covered by the contract tests."""

import chex
import jax
import numpy as np
import pytest

from agni_jax import GuidedAGNI, GuidedConfig
from oneclass_jax import Batch
from tests.support import sample_normal

pytestmark = pytest.mark.usefixtures("float64", "unoptimized_compilation")
SMALL_SETTINGS = {"n_neighbors": 4, "max_tokens": 6, "width": 8, "hidden": 8}


def build_case(n_columns, **settings):
    """Return a model, random parameters and a batch with neighbors."""
    model = GuidedAGNI(GuidedConfig(**SMALL_SETTINGS | settings))
    batch = Batch(sample_normal(8, n_columns), np.ones(8), sample_normal(8, 4, n_columns, seed=1))
    shapes, rng = jax.eval_shape(model.init, jax.random.key(0), batch), np.random.default_rng(2)
    return model, jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape), shapes), batch


def compute_output(model, params, batch, key=None):
    return jax.device_get(jax.jit(model.apply)(params, batch.rows, batch.nearest, key))


@pytest.mark.parametrize(
    ("n_columns", "n_tokens", "mask_count"), [(1, 1, 1), (5, 5, 4), (15, 6, 4)]
)
def test_masks_cover_each_column_once_in_importance_order(n_columns, n_tokens, mask_count):
    output = compute_output(*build_case(n_columns))
    chex.assert_shape(output.attention, (8, 1, n_tokens, n_tokens))
    chex.assert_shape(output.masks, (8, mask_count, n_columns))
    chex.assert_shape([*output.marginal, *output.conditioned], (8, n_columns))
    np.testing.assert_allclose(output.importance, output.attention.max(axis=(1, 2)))
    assert (output.masks.sum(axis=1) == 1).all()
    ranks = (-output.importance).argsort(axis=1).argsort(axis=1)
    expected = (ranks % mask_count)[:, np.arange(n_columns) % n_tokens]
    np.testing.assert_array_equal(output.masks.argmax(axis=1), expected)


@pytest.mark.parametrize("n_columns", [5, 15])
def test_prediction_is_independent_of_its_target_cell(n_columns):
    model, params, batch = build_case(n_columns)

    def predict_row(row):
        output = model.apply(params, row[None], batch.nearest[:1])
        return [cells[0] for cells in (output.local_scale, *output.marginal, *output.conditioned)]

    local_scale_jacobian, *jacobians = jax.jit(jax.jacfwd(predict_row))(batch.rows[0])
    np.testing.assert_array_equal(local_scale_jacobian, 0)
    for jacobian in jacobians:
        np.testing.assert_allclose(np.diagonal(jacobian), 0, atol=1e-12)
        assert np.abs(jacobian).max() > 1e-3


@pytest.mark.parametrize("mask_ratio", [0.1, 0.25, 0.3, 0.4, 0.5, 0.7, 0.9, 0.99])
def test_masks_cover_the_requested_fraction_and_every_column(mask_ratio):
    masks = compute_output(*build_case(20, mask_ratio=mask_ratio, max_tokens=20)).masks
    assert np.abs(masks.sum(axis=2) - min(20 * mask_ratio, 19)).max() <= 1
    assert masks.any(axis=1).all()
    assert not masks.all(axis=2).any()


def test_initial_conditioned_mean_weights_neighbors_by_visible_distance():
    model, _, batch = build_case(5)
    output = compute_output(model, jax.jit(model.init)(jax.random.key(0), batch), batch)
    for index, (row, nearest) in enumerate(zip(batch.rows, batch.nearest, strict=True)):
        for mask, actual in zip(output.masks[index], output.neighbor_weights[index], strict=True):
            weights = (((nearest - row)[:, ~mask] ** 2).sum(axis=1) + 1e-3) ** -2
            expected = np.average(nearest[:, mask], axis=0, weights=weights)
            np.testing.assert_allclose(actual, weights / weights.sum())
            np.testing.assert_allclose(output.conditioned.mean[index, mask], expected)


def test_loss_and_gradient_are_finite_and_independent_of_padding():
    model, params, batch = build_case(5)
    batch = batch._replace(weights=np.arange(8) < 5.0)
    other = batch._replace(rows=np.where(batch.weights[:, None], batch.rows, 9))
    compute_loss_and_gradient = jax.jit(jax.value_and_grad(model.loss))
    first, second = (
        compute_loss_and_gradient(params, rows, jax.random.key(3)) for rows in (batch, other)
    )
    chex.assert_tree_all_finite(first)
    chex.assert_trees_all_close(first, second, atol=1e-12)


@pytest.mark.parametrize(
    "settings", [{"mask_ratio": 1}, {"heads": 3}, {"max_tokens": 1}, {"masking": "none"}]
)
def test_invalid_setting_raises_with_its_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GuidedConfig(**settings)
