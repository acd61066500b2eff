"""The estimator base class, tested through a third-party method."""

import numpy as np
import pytest

from oneclass_jax import fit_together
from oneclass_jax.training.batching import BatchSampler
from tests.oneclass_jax.toy import TRAINING, BottleneckDetector
from tests.support import sample_normal


def sample_collinear_rows(n_rows, seed=0):
    return sample_normal(n_rows, 1, seed=seed) + 0.05 * sample_normal(n_rows, 3, seed=seed + 100)


ROWS = sample_collinear_rows(300)


def test_third_party_method_detects_and_explains():
    detector = BottleneckDetector().fit(ROWS)
    rows = np.array([[1.0, 1.0, 1.0], [1.0, 1.0, -1.0]])
    assert detector.predict(rows).tolist() == [1, -1]
    assert detector.explain(rows).iloc[1].idxmax() == 2
    np.testing.assert_allclose(detector.reconstruct(rows).iloc[0], 1, atol=0.1)


def test_held_out_false_alarm_rate_matches_the_setting():
    detector = BottleneckDetector(false_alarm_rate=0.05).fit(sample_collinear_rows(2000))
    assert 0.035 < (detector.predict(sample_collinear_rows(10_000, seed=1)) == -1).mean() < 0.065


def test_options_override_model_and_training_settings():
    settings = BottleneckDetector({"rank": 2, "learning_rate": 0.5}).settings()
    assert settings["model"]["rank"] == 2
    assert settings["training"]["optimizer"]["learning_rate"] == 0.5


def test_fit_together_matches_separate_fits():
    tables = [ROWS, ROWS[:, :2], 5 * ROWS[:100]]
    detectors = [BottleneckDetector(random_state=seed) for seed in range(3)]
    fit_together(detectors, tables)
    for seed, (detector, rows) in enumerate(zip(detectors, tables, strict=True)):
        separate = BottleneckDetector(random_state=seed).fit(rows)
        np.testing.assert_allclose(
            detector.anomaly_score(rows), separate.anomaly_score(rows), rtol=1e-3, atol=1e-6
        )
    with pytest.raises(ValueError, match="3 detectors and 2 tables"):
        fit_together(detectors, tables[:2])


def test_diverging_fit_raises_and_keeps_the_previous_state():
    detector = BottleneckDetector().fit(ROWS)
    scores = detector.anomaly_score(ROWS)
    with pytest.raises(FloatingPointError, match=r"diverged.*learning_rate"):
        detector.set_params(options={"learning_rate": 1e30}).fit(ROWS[:, :2])
    np.testing.assert_array_equal(detector.anomaly_score(ROWS), scores)


def test_interrupted_fit_resumes_from_checkpoint_dir(tmp_path, monkeypatch):
    def raise_interrupt(completed, total):
        if completed >= total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_together([BottleneckDetector()], [ROWS], tmp_path, raise_interrupt)
    start_steps, get_batches = [], BatchSampler.get_batches

    def record_start_step(sampler, start, stop):
        start_steps.append(start)
        return get_batches(sampler, start, stop)

    monkeypatch.setattr(BatchSampler, "get_batches", record_start_step)
    resumed = BottleneckDetector().fit(ROWS, checkpoint_dir=tmp_path)
    assert min(start_steps) >= TRAINING.steps / 2
    uninterrupted = BottleneckDetector().fit(ROWS)
    np.testing.assert_array_equal(resumed.anomaly_score(ROWS), uninterrupted.anomaly_score(ROWS))


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_written_to_stderr_only_if_verbose(capsys, verbose):
    BottleneckDetector(verbose=verbose).fit(ROWS)
    captured = capsys.readouterr()
    assert captured.out == ""
    assert ("100%" in captured.err) == verbose
