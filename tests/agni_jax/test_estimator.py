"""The methods that `AGNI` adds to the base estimator."""

import numpy as np
import pytest

from agni_jax import AGNI
from tests.support import sample_normal

ROWS = sample_normal(40, 7)


@pytest.fixture(scope="module")
def detector():
    sizes = {"width": 8, "heads": 2, "layers": 1, "feedforward": 8, "hidden": 32, "latent": 8}
    return AGNI.paper(epochs=2, batch_size=16, learning_rate=3e-3, random_state=0, **sizes).fit(
        ROWS
    )


def test_in_batch_score_depends_only_on_the_rows_own_batch(detector):
    scores = detector.in_batch_score(ROWS, batch_size=16)
    np.testing.assert_array_equal(detector.in_batch_score(ROWS[16:], batch_size=16), scores[16:])
    assert (detector.in_batch_score(ROWS[8:], batch_size=16) != scores[8:]).any()
    with pytest.raises(ValueError, match="batch_size"):
        detector.in_batch_score(ROWS, batch_size=0)


def test_in_batch_score_of_all_training_rows_equals_anomaly_score(detector):
    np.testing.assert_allclose(detector.in_batch_score(ROWS), detector.anomaly_score(ROWS), 1e-4)


def test_neighbors_returns_the_n_neighbors_nearest_rows(short_training):
    queries = sample_normal(6, 7, seed=1)
    detector = AGNI(n_neighbors=5, options={"scaling": "none"}, random_state=0).fit(ROWS)
    expected = np.linalg.norm(queries[:, None] - ROWS, axis=2).argsort(axis=1)[:, :5]
    np.testing.assert_array_equal(detector.neighbors(queries), expected)


def test_paper_accepts_any_setting_as_a_keyword():
    settings = AGNI.paper(mask_ratio=0.4, fusion="mean", weight_decay=0).settings(6000, 5)
    config, training = settings["model"]["config"], settings["training"]
    assert (config["mask_ratio"], config["fusion"]) == (0.4, "mean")
    assert (training["batch_size"], training["optimizer"]["weight_decay"]) == (256, 0)
