import numpy as np

from benchmarks.reasons.faults import (
    build_z_score_attribution,
    read_ai4i_failures,
    shift_cells,
    swap_cells,
)
from tests.support import sample_normal

TRAIN = sample_normal(500, 4) * [1, 100, 0, 0.01]


def test_shift_cells_moves_one_nonconstant_cell_per_row():
    faults = shift_cells(TRAIN, TRAIN, np.random.default_rng(0))
    assert (faults.is_faulty.sum(axis=1) == 1).all()
    assert faults.is_faulty.any(axis=0).tolist() == [True, True, False, True]
    np.testing.assert_allclose(abs(faults.rows - TRAIN), 4 * TRAIN.std(axis=0) * faults.is_faulty)
    assert faults.compute_hit_rate(build_z_score_attribution(TRAIN)) > 0.95
    assert faults.compute_hit_rate(lambda rows: ~faults.is_faulty) == 0


def test_swap_cells_drops_unchanged_rows():
    rows = np.repeat(np.eye(2), 200, axis=0)
    faults = swap_cells(rows, rows, np.random.default_rng(0))
    assert 150 < len(faults.rows) < 250
    assert (faults.rows[:, 0] == faults.rows[:, 1]).all()


def test_ai4i_reader_returns_normal_rows_and_failures_with_cause(shared):
    train, failed = read_ai4i_failures(shared / "data" / "tables" / "ai4i2020.csv")
    assert (train.shape, failed.rows.shape) == ((9661, 5), (330, 5))
    assert 0.3 < failed.is_faulty.mean() < 0.6
