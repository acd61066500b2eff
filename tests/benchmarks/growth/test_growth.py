import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.growth import __main__ as command
from benchmarks.growth.measurements import COLD_START, WARM_START
from benchmarks.growth.probes import build_torch_knn
from tests.support import sample_normal

STUB_LIBRARY = """
class AGNI:
    def __init__(self, random_state):
        pass

    def fit(self, rows):
        assert rows.shape == (30, 4)
        open(__file__ + ".calls", "a").write("fit ")

    def anomaly_score(self, rows):
        assert rows.shape == (7, 4)

    def settings(self):
        return dict(max_stored=10)
"""


def test_baseline_is_measured_with_its_own_library(tmp_path, monkeypatch, capsys):
    checkouts = [tmp_path / "current", tmp_path / "baseline"]
    for checkout in checkouts:
        (checkout / "agni_jax").mkdir(parents=True)
        (checkout / "agni_jax/__init__.py").write_text(STUB_LIBRARY)
    monkeypatch.setattr(command, "REPOSITORY", tmp_path / "current")
    options = ["--methods=agni", "--shape", "30", "4", "--rows=7", "--baseline"]
    command.main([*options, str(tmp_path / "baseline")])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:4] for row in rows] == [
        ["shapes", "agni", "30 x 4", quantity] for quantity in ("Fit, s", "Score, s", "Peak MB")
    ]
    assert [(path / "agni_jax/__init__.py.calls").read_text() for path in checkouts] == ["fit "] * 2


def test_ratio_above_one_is_improvement_for_costs_and_rates():
    values = {COLD_START: 4, WARM_START: 2, "Scoring, rows/s": 3_000, "Compilations": 0}
    baseline = {COLD_START: 12, WARM_START: 8, "Scoring, rows/s": 1_500, "Compilations": 3}
    assert [cells[1:] for cells in command.format_results(values, baseline)] == [
        ["4", "12", "3.00x"],
        ["2", "8", "4.00x"],
        ["3,000", "1,500", "2.00x"],
        ["0", "3", "-"],
        ["2", "12", "6.00x"],
    ]


def test_torch_knn_matches_brute_force_distances():
    pytest.importorskip("torch")
    stored_rows, rows = sample_normal(50, 4), sample_normal(23, 4, seed=1)
    expected = np.sort(cdist(rows, stored_rows), axis=1)[:, :5].mean(axis=1)
    np.testing.assert_allclose(build_torch_knn(stored_rows, "cpu", 10)(rows), expected, rtol=1e-4)
