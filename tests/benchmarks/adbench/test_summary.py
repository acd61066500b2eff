import numpy as np
import pandas as pd
import pytest
import scipy.stats

from benchmarks.adbench import summary


def build_runs(aurocs):
    """Build runs from {(data set, method): an AUROC for each seed}."""
    return pd.DataFrame(
        {"dataset": dataset, "method": method, "seed": seed, "fit_s": 1.0, "score_s": 0.5}
        | {"auroc": auroc, "aupr": 1 - auroc, "f1": 0.0}
        for (dataset, method), values in aurocs.items()
        for seed, auroc in enumerate(values)
    )


def test_overall_statistics_cover_only_complete_datasets():
    runs = build_runs(
        {
            ("a", "x"): [0.9, 0.7],
            ("a", "y"): [0.6, 0.6],
            ("tied", "x"): [0.1, 0.2],
            ("tied", "y"): [0.15, 0.15],
            ("lacks a seed", "x"): [0.0, 0.0],
            ("lacks a seed", "y"): [1.0],
            ("lacks a method", "y"): [1.0, 1.0],
        }
    )
    table = summary.overall(summary.select_complete_datasets(runs, n_methods=2, n_seeds=2))
    assert table["auroc"].to_dict() == pytest.approx({"x": 0.475, "y": 0.375})
    assert table["auroc_spread"].to_dict() == pytest.approx({"x": 0.05 / np.sqrt(2), "y": 0})
    assert table["auroc_rank"].to_dict() == {"x": 1.25, "y": 1.75}
    assert table["aupr_rank"].to_dict() == {"x": 1.75, "y": 1.25}
    assert table["seconds"].to_dict() == {"x": 6.0, "y": 6.0}


def test_mean_difference_interval_matches_paired_t_test():
    rng = np.random.default_rng(0)
    baseline = rng.uniform(0.5, 0.9, 60)  # far more variable than the difference
    aurocs = baseline + rng.normal(0.01, 0.01, 60)
    runs = build_runs(
        {(f"set {i}", "method"): [auroc] for i, auroc in enumerate(aurocs)}
        | {(f"set {i}", "baseline"): [auroc] for i, auroc in enumerate(baseline)}
    )
    expected = [
        np.mean(aurocs - baseline),
        *scipy.stats.ttest_rel(aurocs, baseline).confidence_interval(),
    ]
    assert summary.compute_mean_difference(runs, "auroc", "method", "baseline") == pytest.approx(
        expected, abs=2e-4
    )


def test_false_alarms_are_averaged_over_sets_with_enough_training_rows():
    runs = pd.DataFrame(
        [
            ("small", "agni", [999, 2], 0.5, 0.5),
            ("edge", "agni", [1_000, 2], 0.01, 0.04),
            ("large", "agni", [9_000, 2], 0.02, 0.08),
            ("large", "knn", [9_000, 2], np.nan, np.nan),
        ],
        columns=[
            "dataset",
            "method",
            "train_shape",
            "false_alarms_at_0.01",
            "false_alarms_at_0.05",
        ],
    )
    rates = summary.average_false_alarm_rates(runs)
    assert list(rates.index) == ["agni"]
    assert list(rates.loc["agni"]) == pytest.approx([0.015, 0.06, 2])
