import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.data.catalog import CATALOG, SUITES
from benchmarks.data.loading import collect_datasets
from benchmarks.harness.jobs import plan_jobs
from benchmarks.reproduction import execution, tables
from benchmarks.reproduction.__main__ import main
from benchmarks.reproduction.analysis import compute_ranking, find_best_settings
from benchmarks.reproduction.experiments import EXPERIMENTS
from tests.support import REPOSITORY

RESULTS_DIRECTORY = REPOSITORY / "docs/results"


def build_runs(scores):
    """From {method: {data set: score}}."""
    return pd.DataFrame(
        {
            "dataset": dataset,
            "method": method,
            "seed": 0,
            "auroc": score,
            "aupr": score,
            "f1": score,
        }
        for method, by_dataset in scores.items()
        for dataset, score in by_dataset.items()
    )


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_variants_are_distinct_and_published_datasets_exist(name):
    pytest.importorskip("pyod")
    experiment = EXPERIMENTS[name]
    names = [dataset for item in experiment.datasets for dataset in SUITES.get(item, [item])]
    assert set(tables.read_published_results(name)["dataset"]) <= set(names) <= set(CATALOG)
    setups = {
        json.dumps([method.describe_setup(names[0], splitter.protocol), vars(splitter)])
        for _, method, splitter in experiment.variants.values()
    }
    assert len(setups) == len(experiment.variants)


def test_ranking_matches_closed_form_statistics():
    # With one order on all N sets, Friedman's statistic is N (k - 1). For k = 3, q is 2.343.
    runs = build_runs(
        {method: dict.fromkeys("abcdef", score) for score, method in enumerate("xyz")}
    )
    ranking = compute_ranking(runs, "auroc")
    assert ranking.ranks.to_dict() == {"z": 1, "y": 2, "x": 3}
    assert ranking.p_value == pytest.approx(np.exp(-12 / 2))
    assert ranking.critical_difference == pytest.approx(2.343 * np.sqrt(3 * 4 / (6 * 6)), abs=1e-3)


def test_report_shows_published_values_in_brackets(tmp_path):
    runs = build_runs({"as published": {"thyroid": 0.5}, "one map": {"thyroid": 0.25}})
    text = execution.write_report("disent-ablation", EXPERIMENTS["disent-ablation"], runs, tmp_path)
    assert "AUROC, with the published value in brackets" in text
    assert "| thyroid | 0.500 [0.989] | 0.250 [0.971] |" in text
    assert "not in full: a map and its complement, no disentangling loss." in text
    assert "not in full: arrhythmia, glass-odds, satellite." in text


def test_report_compares_only_complete_splits(tmp_path):
    first = build_runs({"agni": {"wine": 0.8, "pima": 0.8}, "lunar": {"wine": 0.7, "pima": 0.7}})
    second = build_runs({"agni": {"wine": 0.8, "pima": 0.0}, "lunar": {"wine": 0.7}}).assign(seed=1)
    runs = pd.concat([first, second], ignore_index=True).assign(fit_s=1)
    runs["score_s"] = 3 * (runs["method"] == "lunar")
    text = execution.write_report("neural", EXPERIMENTS["neural"], runs, tmp_path)
    assert "Sets with only 1 of the seeds: pima." in text
    assert f"| lunar |{' +0.1000 [+0.1000, +0.1000] |' * 2} 4 |" in text


def test_sweep_report_discloses_use_of_test_labels(tmp_path):
    runs = build_runs(
        {"0.3 x 1": {"wine": 0.9, "pima": 0.1}, "0.8 x 3": {"wine": 0.8, "pima": 0.2}}
    )
    assert find_best_settings(runs).to_numpy().tolist() == [[0.3, 1, 0.9], [0.8, 3, 0.2]]
    text = execution.write_report("agni-sweep", EXPERIMENTS["agni-sweep"], runs, tmp_path)
    assert "chosen with test labels" in text


def test_command_writes_files_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("AGNI_NO_CACHE", "1")
    command = ["defaults", "--datasets=builtin", "--methods=knn,knn-mean,iforest", "--seeds=1"]
    contents = []
    for _ in range(2):
        assert main([*command, f"--out={tmp_path}"]) == 0
        contents.append([(tmp_path / f"defaults.{kind}").read_bytes() for kind in ("csv", "md")])
    assert contents[0] == contents[1]  # times included, so nothing ran again
    assert len(pd.read_csv(tmp_path / "defaults.csv")) == 9
    assert (tmp_path / "defaults.png").read_bytes().startswith(b"\x89PNG")


def test_experiments_share_keys_of_identical_runs():
    def get_keys(experiment, label):
        name, method, splitter = EXPERIMENTS[experiment].variants[label]
        return plan_jobs(datasets, {name: method}, splitter, 1)[0].keys

    datasets, _ = collect_datasets(["builtin"], [], None)
    assert get_keys("agni-main", "agni-paper") == get_keys("agni-components", "as published")
    assert get_keys("agni-main", "agni-paper") == get_keys("agni-sweep", "0.5 x 3")
    assert get_keys("agni-main", "agni-paper") != get_keys("agni-sweep", "0.5 x 2")
    assert get_keys("disent-main", "disent-paper") == get_keys("disent-contamination", "0%")


@pytest.mark.parametrize(
    "name", [name for name in EXPERIMENTS if (RESULTS_DIRECTORY / f"{name}.md").exists()]
)
def test_documented_tables_match_committed_runs(name, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "save_figure", lambda figure, path: None)  # rendering is slow
    text = execution.write_report(
        name, EXPERIMENTS[name], pd.read_csv(RESULTS_DIRECTORY / f"{name}.csv"), tmp_path
    )
    assert text == (RESULTS_DIRECTORY / f"{name}.md").read_text(encoding="utf-8")
