"""The papers' recipes train tables of different widths together, and padding changes no result."""

import chex
import jax
import numpy as np
import pytest

from agni_jax import AGNIConfig, PaperAGNI
from disent_jax import DisentAD, DisentConfig, PaperDisent
from oneclass_jax import Batch, fit_together
from oneclass_jax.execution.padding import pad_to_shape
from oneclass_jax.fitting import jobs
from oneclass_jax.parameters import resize_params
from oneclass_jax.training import engine
from tests.support import sample_normal

SMALL_AGNI = {"layers": 1, "width": 6, "heads": 2, "feedforward": 4, "hidden": 8, "latent": 4}
MODELS = {
    "agni": PaperAGNI(AGNIConfig(**SMALL_AGNI | {"layers": 2})),
    "agni, variants": PaperAGNI(
        AGNIConfig(
            **SMALL_AGNI,
            masking="random",
            retrieval="embedding",
            class_token=True,
            fused_attention=False,
        )
    ),
    "disent": PaperDisent(DisentConfig(width=4, heads=1, complement=True, row_norm="minmax")),
    "disent, patches": PaperDisent(
        DisentConfig(width=4, patches=True, row_norm="standard", shuffle_seed=0)
    ),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_padding_changes_neither_loss_nor_gradient(model, float64, unoptimized_compilation):
    specs, padded_specs = map(model.build_param_specs, (5, 9))
    rng, key = np.random.default_rng(0), jax.random.key(0)
    params = jax.tree.map(lambda spec: rng.normal(0, 0.5, spec.shape), specs)
    rows, differentiate = sample_normal(8, 5), jax.jit(jax.value_and_grad(model.loss))
    loss, gradient = jax.device_get(differentiate(params, Batch.of(rows), key))

    batch = Batch.of(pad_to_shape(rows, (8, 9)))._replace(layout=model.build_layout(5, 9))
    actual = differentiate(resize_params(params, specs, padded_specs), batch, key)
    expected = loss, resize_params(gradient, specs, padded_specs)
    chex.assert_trees_all_close(actual, expected, rtol=1e-6, atol=1e-8)


def test_accelerator_trains_different_widths_under_one_vmap(monkeypatch, unoptimized_compilation):
    tables, run_shapes = [sample_normal(30, 3), sample_normal(70, 6, seed=1)], []

    def choose_slot_count(run):
        run_shapes.append((len(run.members), run.n_columns))
        return 2 * run.mesh.size

    def fit_detectors():
        settings = {"options": {"width": 4}, "epochs": 2, "batch_size": 16, "learning_rate": 0.003}
        detectors = [DisentAD.paper(**settings, random_state=0) for _ in tables]
        fit_together(detectors, tables)
        return detectors

    monkeypatch.setattr(engine.TrainingRun, "_choose_slot_count", choose_slot_count)
    separate = fit_detectors()
    assert set(run_shapes) == {(1, 3), (1, 6)}
    run_shapes.clear()
    monkeypatch.setattr(jobs, "is_cpu", lambda mesh: False)
    for actual, expected in zip(fit_detectors(), separate, strict=True):
        np.testing.assert_allclose(actual.model_.losses, expected.model_.losses, rtol=1e-3)
        np.testing.assert_allclose(actual.training_scores_, expected.training_scores_, atol=0.02)
    assert set(run_shapes) == {(2, 6)}
