import math

import numpy as np
import pytest

from disent_jax import DisentConfig
from disent_jax.patches import get_token_columns


def test_published_patches_are_left_center_and_right_aligned():
    for n_columns in range(1, 300):
        size = math.ceil(n_columns / 2)
        expected = [
            list(range(start, start + size))
            for start in (0, (n_columns - size) // 2, n_columns - size)
        ]
        assert get_token_columns(DisentConfig(patches=True), n_columns).tolist() == expected


@pytest.mark.parametrize("n_patches", [2, 3, 5, 16])
@pytest.mark.parametrize("patch_ratio", [0, 0.1, 0.5, 0.7, 0.99])
@pytest.mark.parametrize("shuffle_seed", [None, 0])
def test_patches_cover_all_columns_without_duplicates_in_a_patch(
    n_patches, patch_ratio, shuffle_seed
):
    config = DisentConfig(
        patches=True, n_patches=n_patches, patch_ratio=patch_ratio, shuffle_seed=shuffle_seed
    )
    for n_columns in [*range(1, 100), 1555]:
        token_columns = get_token_columns(config, n_columns)
        assert len(token_columns) == n_patches
        assert set(token_columns.ravel()) == set(range(n_columns))
        assert np.diff(np.sort(token_columns)).all()


def test_patch_size_ignores_floating_point_error():
    assert 0.07 * 100 > 7
    config = DisentConfig(patches=True, n_patches=16, patch_ratio=0.07)
    assert get_token_columns(config, 100).shape == (16, 7)


def test_shuffle_is_determined_by_seed():
    first, repeated, other = (
        get_token_columns(DisentConfig(shuffle_seed=seed), 20).ravel().tolist()
        for seed in (0, 0, 1)
    )
    assert first == repeated != other
    assert first != sorted(first) == list(range(20))
