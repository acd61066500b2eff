"""The default recipes share compiled programs between tables, and padding changes no result."""

import chex
import jax
import numpy as np
import pytest

from agni_jax import AGNI, GuidedAGNI, GuidedConfig
from disent_jax import DisentAD, DisentConfig, EmbeddedDisent
from oneclass_jax import Batch, fit_together, use_devices
from oneclass_jax.execution.padding import pad_to_shape
from oneclass_jax.scoring.expert import ColumnPadding
from oneclass_jax.scoring.retrieval import Retriever
from oneclass_jax.training import engine
from tests.support import sample_normal

PATCHES = {"width": 4, "patches": True, "n_patches": 16, "patch_ratio": 0}
CASES = {
    "agni, fewer columns than masks": (GuidedAGNI(), 2),
    "agni, shared tokens": (GuidedAGNI(GuidedConfig(heads=2, mask_ratio=0.4)), 19),
    "agni, random masks": (GuidedAGNI(GuidedConfig(masking="random", max_tokens=6)), 9),
    "disent": (EmbeddedDisent(DisentConfig(width=4)), 5),
    "disent, patches": (EmbeddedDisent(DisentConfig(**PATCHES, shuffle_seed=1)), 35),
    "disent, row norm": (
        EmbeddedDisent(DisentConfig(width=4, heads=1, complement=True, row_norm="standard")),
        7,
    ),
}
DETECTORS = pytest.mark.parametrize("detector_class", [AGNI, DisentAD])


@pytest.mark.parametrize(("expert", "n_columns"), CASES.values(), ids=CASES)
def test_padding_changes_no_output_and_gets_no_gradient(
    expert, n_columns, float64, unoptimized_compilation
):
    padding, rng = ColumnPadding(expert, n_columns), np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: rng.normal(0, 0.3, x.shape), expert.build_param_specs(n_columns)
    )
    rows, nearest = sample_normal(8, n_columns), sample_normal(8, 16, n_columns, seed=1)
    expected = jax.jit(expert.judge)(params, rows, nearest)

    padded_params, layout = padding.pad_params(params), padding.build_layout()
    rows, nearest = (pad_to_shape(x, (*x.shape[:-1], padding.width)) for x in (rows, nearest))
    actual = jax.jit(expert.judge)(padded_params, rows, nearest, **layout)
    for padded, unpadded in zip(actual, expected, strict=True):
        np.testing.assert_allclose(padded[tuple(map(slice, unpadded.shape))], unpadded, atol=1e-10)
    np.testing.assert_array_equal(actual.terms[:, :, n_columns:], 0)

    batch = Batch(rows, np.ones(8), nearest, layout)
    gradient = jax.device_get(
        jax.jit(jax.grad(expert.loss))(padded_params, batch, jax.random.key(0))
    )
    chex.assert_tree_all_finite(gradient)
    chex.assert_trees_all_equal(gradient, padding.pad_params(padding.crop_params(gradient)))


@DETECTORS
def test_table_of_a_similar_shape_compiles_nothing(detector_class):
    detector_class(options={"steps": 3}).fit(sample_normal(50, 3))
    compilations = []

    def record_compilation(event, duration, **_):
        compilations.extend([event] if "backend_compile" in event else [])

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        detector = detector_class(options={"steps": 5}).fit(sample_normal(1500, 14))
        detector.explain(sample_normal(1, 14))
        detector.anomaly_score(sample_normal(3000, 14))
        assert not compilations
        jax.jit(lambda x: x + 1)(1)
        assert compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)


@DETECTORS
def test_tables_of_different_shapes_train_under_one_vmap(detector_class, monkeypatch):
    tables = [sample_normal(60, 2), sample_normal(200, 11, seed=1)]

    def fit_detectors():
        detectors = [detector_class(random_state=0, options={"steps": n}) for n in (4, 7)]
        fit_together(detectors, tables)
        return detectors

    expected, slot_counts = fit_detectors(), []

    def choose_slot_count(run):
        slot_counts.append(len(run.members))
        return len(run.members)

    monkeypatch.setattr(engine.TrainingRun, "_choose_slot_count", choose_slot_count)
    for actual, alone in zip(fit_detectors(), expected, strict=True):
        np.testing.assert_allclose(actual.model_.losses, alone.model_.losses, atol=1e-3)
        np.testing.assert_allclose(actual.training_scores_, alone.training_scores_, atol=0.05)
    assert set(slot_counts) == {6}
    assert [detector.model_.losses.shape for detector in expected] == [(3, 4), (3, 7)]


@DETECTORS
def test_score_of_a_partitioned_model_is_independent_of_the_batch(detector_class):
    detector = detector_class(random_state=0, options={"steps": 3}).fit(sample_normal(5000, 6))
    rows = sample_normal(2500, 6, seed=1)
    scores = detector.anomaly_score(rows)
    np.testing.assert_array_equal(detector.anomaly_score(rows[::-1])[::-1], scores)
    np.testing.assert_array_equal(detector.anomaly_score(rows[1234:1235]), scores[1234:1235])
    assert 0.003 < (detector.predict(rows) == -1).mean() < 0.02


@DETECTORS
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_training_and_scoring_lower_for_accelerators(detector_class, platform, monkeypatch):
    model = detector_class(options={"steps": 3}).fit(sample_normal(50, 3)).model_
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    expert, rows = model.model.expert, np.zeros((8, 16), np.float32)
    batch = Batch(
        rows, np.ones(8, np.float32), np.zeros((8, 16, 16), np.float32), model.fitted.layout
    )
    compute_gradients = jax.vmap(jax.grad(expert.loss), in_axes=(0, None, None))
    for function, arguments in (
        (compute_gradients, (model.fitted.params, batch, jax.random.key(0))),
        (model.model.score, (model.fitted, rows[:, :3])),
    ):
        lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
        assert "stablehlo.dot_general" in lowered.as_text()


@DETECTORS
def test_fit_and_scoring_ignore_the_callers_mesh(detector_class):
    rows = sample_normal(50, 3)

    def compute_scores():
        return detector_class(random_state=0, options={"steps": 3}).fit(rows).anomaly_score(rows)

    with jax.set_mesh(jax.make_mesh((2,), ("batch",))):
        actual = compute_scores()
    np.testing.assert_array_equal(actual, compute_scores())


@pytest.mark.parametrize("width", [16, 512, 1536, 2560, 3072, 6656, 50_176])
def test_every_block_size_divides_the_search_chunk(width):
    capacity = Retriever(None, width, 16, True, None).get_chunk_capacity(10**6, part_size=128)
    assert capacity >= 128
    assert capacity.bit_count() == 1


def test_threads_on_one_device_train_the_same_networks(unoptimized_compilation, monkeypatch):
    def fit_model(thread_count):
        monkeypatch.setattr(engine, "get_thread_count", lambda mesh: thread_count)
        with use_devices(jax.devices()[:1]):
            return DisentAD(random_state=0, options={"steps": 7}).fit(sample_normal(60, 3)).model_

    expected = fit_model(1)
    for model in map(fit_model, (2, 8)):
        chex.assert_trees_all_equal(
            (model.params, model.losses), (expected.params, expected.losses)
        )
