import jax
import numpy as np
import pytest

from agni_jax.masking import build_top_k_mask, sample_random_priority
from tests.support import sample_normal

pytestmark = pytest.mark.usefixtures("unoptimized_compilation")

ROWS = sample_normal(2000, 6).astype(np.float32)


@jax.jit
def sample_mask(rows, key):
    return build_top_k_mask(sample_random_priority(rows, 6, key), 3)


@pytest.mark.parametrize("k", [0, 1, 4])
def test_top_k_mask_matches_stable_sort(k):
    priority = np.random.default_rng(k).integers(3, size=(50, 6)).astype(np.float32)
    ranks = np.argsort(np.argsort(-priority, kind="stable"))
    np.testing.assert_array_equal(
        jax.jit(build_top_k_mask, static_argnums=1)(priority, k), ranks < k
    )


def test_random_masks_are_uniformly_distributed():
    mask = np.asarray(sample_mask(ROWS, jax.random.key(0)))
    assert (mask.sum(axis=1) == 3).all()
    np.testing.assert_allclose(mask.mean(axis=0), 0.5, atol=0.05)
    assert len(np.unique(mask, axis=0)) == 20


def test_random_mask_depends_on_row_and_key_but_not_on_batch():
    first, reversed_rows, other_key = (
        np.asarray(sample_mask(rows, jax.random.key(seed)))
        for rows, seed in [(ROWS, 0), (ROWS[::-1], 0), (ROWS, 1)]
    )
    np.testing.assert_array_equal(first, reversed_rows[::-1])
    assert (first == other_key).all(axis=1).mean() < 0.1
