"""The disentangling loss lowers the cosine similarity of the two attention maps."""

import numpy as np

from disent_jax import DisentAD


def compute_trained_similarity(normal_rows, weight):
    detector = DisentAD.paper(
        row_norm="minmax",
        disentangling_weight=weight,
        width=16,
        learning_rate=1e-3,
        batch_size=64,
        epochs=10,
        random_state=0,
    )
    maps = detector.fit(normal_rows[::2]).attention(normal_rows[1::2]).reshape(-1, 2, 36)
    first, second = (maps / np.linalg.norm(maps, axis=2, keepdims=True)).swapaxes(0, 1)
    return (first * second).sum(axis=1).mean()


def test_disentangling_loss_lowers_map_similarity_on_thyroid(shared):
    with np.load(shared / "data" / "adbench" / "38_thyroid.npz") as file:
        normal_rows = file["X"][file["y"] == 0]
    assert compute_trained_similarity(normal_rows, weight=1) < 0.1
    assert compute_trained_similarity(normal_rows, weight=0) > 0.3


def test_disentangling_loss_lowers_map_similarity_on_generated_rows():
    normal_rows = np.random.default_rng(0).uniform(size=(3680, 6))
    assert compute_trained_similarity(normal_rows, weight=1) < 0.1
    assert compute_trained_similarity(normal_rows, weight=0) > 0.3
