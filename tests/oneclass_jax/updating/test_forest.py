import numpy as np
from sklearn.tree import ExtraTreeRegressor

from oneclass_jax.updating.forest import Forest
from tests.support import sample_normal

NORMALS, ANOMALIES = sample_normal(60, 5), sample_normal(6, 5, seed=1) + 1
ROWS = 2 * sample_normal(200, 5, seed=2)


def test_trees_predict_as_scikit_learn_does():
    samples = [(NORMALS, ANOMALIES), (NORMALS[:20], ANOMALIES[:2])]
    predictions, random_state = Forest.fit(samples).predict_trees(ROWS), np.random.RandomState(0)
    for actual, (normals, anomalies) in zip(predictions.T, samples, strict=True):
        counts = np.array([len(normals), len(anomalies)])
        tree = ExtraTreeRegressor(max_features="sqrt", max_depth=20, random_state=random_state)
        tree.fit(
            np.vstack([normals, anomalies]),
            np.repeat([0, 1], counts),
            np.repeat(1 / counts, counts),
        )
        np.testing.assert_allclose(actual, tree.predict(ROWS))


def test_gains_sum_to_the_change_from_the_balanced_root():
    gains = np.zeros(ROWS.shape)
    predictions = Forest.fit([(NORMALS, ANOMALIES)] * 3).predict_trees(ROWS, gains)
    np.testing.assert_allclose(gains.sum(axis=1), (predictions - 0.5).sum(axis=1), atol=1e-12)
