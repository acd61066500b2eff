import jax
import numpy as np
import pytest

from oneclass_jax.scoring.search import MISSING
from oneclass_jax.scoring.stored import DuplicateIndex, StoredRows
from tests.support import sample_normal

find_duplicates = jax.jit(DuplicateIndex.find_duplicates, static_argnums=2)


def test_sample_is_bounded_seeded_and_in_order():
    rows = sample_normal(100, 2)
    stored = StoredRows.sample(rows, max_count=30, seed=0)
    assert len(set(stored.training_indices)) == 30
    assert (np.diff(stored.training_indices) > 0).all()
    np.testing.assert_array_equal(stored.rows, rows[stored.training_indices])
    np.testing.assert_array_equal(StoredRows.sample(rows, 30, seed=0).rows, stored.rows)
    assert (StoredRows.sample(rows, 30, seed=1).rows != stored.rows).any()
    expected = [stored.training_indices[4], MISSING]
    assert stored.get_training_indices(np.array([4, MISSING])).tolist() == expected


@pytest.mark.parametrize("n_columns", [1, 3, 200, 1024])
@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_duplicates_match_brute_force(n_columns, decimals, unit):
    rows = np.float32(unit * sample_normal(900, n_columns).round(decimals))
    stored, queries = np.concatenate([rows[:600], rows[:50]]), rows[::3]
    is_equal = (queries[:, None] == stored[None]).all(axis=2)
    # The rounding of another device must not hide a duplicate.
    rounded = np.nextafter(
        queries, np.where(sample_normal(*queries.shape) > 0, 1e30, -1e30), dtype="f"
    )
    index = DuplicateIndex.from_rows(stored, n_columns + 2)
    found = np.asarray(find_duplicates(index, np.pad(rounded, ((0, 0), (0, 2))), 2))
    np.testing.assert_array_equal((found != MISSING).sum(axis=1), is_equal.sum(axis=1).clip(max=2))
    assert np.take_along_axis(is_equal, found, 1)[found != MISSING].all()
    assert ((found[:, 0] != found[:, 1]) | (found[:, 0] == MISSING)).all()
