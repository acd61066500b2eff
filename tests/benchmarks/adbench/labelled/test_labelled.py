"""The benchmark with labelled anomalies. The first column of a table is the row's index."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.adbench.labelled.registry import LABELLED_METHODS
from benchmarks.adbench.labelled.splits import LabelledSplitter
from benchmarks.harness.worker import WorkerProcess


@pytest.mark.parametrize("max_training_rows", [None, 50])
def test_labelled_rows_are_in_neither_the_training_nor_the_test_rows(
    build_table, max_training_rows
):
    table = build_table(1000, 79)
    splitter = LabelledSplitter(label_counts=(5, 20, 40), max_training_rows=max_training_rows)
    splits = splitter.split_with_labels(table, seed=0, raw=True)
    assert [len(split.anomalies) for split in splits] == [5, 20]
    for (split, anomalies, noisy), n_wrong in zip(splits, [0, 2], strict=True):
        train, test, anomalies, noisy = (
            x[:, 0].astype(int) for x in (split.train, split.test, anomalies, noisy)
        )
        assert not {*anomalies, *noisy} & {*train, *test}
        assert table.is_anomaly[anomalies].all()
        assert (~table.is_anomaly[noisy]).sum() == n_wrong
        np.testing.assert_array_equal(table.is_anomaly[test], split.is_anomaly)
        assert len(train) == (max_training_rows or 500)
        assert split.is_anomaly.sum() == (50 if max_training_rows else 79 - len(anomalies))
    scaled = splitter.split_with_labels(table, seed=0)[0]
    raw = splits[0].split.train
    np.testing.assert_allclose(scaled.anomalies, (splits[0].anomalies - raw.mean(0)) / raw.std(0))


def test_command_reports_every_variant_and_resumes(
    run_benchmark, build_table, tmp_path, output_directory, monkeypatch, short_training
):
    monkeypatch.setattr(WorkerProcess, "call_function", lambda self, call, *inputs: call(*inputs))
    for name, n_anomalies in {"many": 30, "few": 5}.items():
        rows, is_anomaly = build_table(200, n_anomalies)
        np.savez(tmp_path / f"{name}.npz", X=rows, y=is_anomaly.astype(int))
    line = (
        "--labelled-anomalies 5,10 --methods disent,disent-updated,extra-trees --seeds 1 "
        f"--datasets {tmp_path / 'many.npz'},{tmp_path / 'few.npz'}"
    )
    result, runs = run_benchmark(line), pd.read_csv(output_directory / "results.csv")
    assert result.exit_code == 0, result.stdout
    assert set(runs["dataset"]) == {"many"}
    assert runs.groupby("variant").size().to_dict() == {
        "labels": 6,
        "no labels": 4,
        "wrong labels": 1,
    }
    assert runs["auroc"].min() > 0.9
    assert "disent minus each, with 10 labels (sets: 1, seeds: 1)" in result.stdout
    resumed = run_benchmark(line)
    assert "6 of 6 runs" in resumed.stderr
    assert resumed.stdout == result.stdout


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["boosting", "devnet"])
def test_baselines_rank_anomalies_first(name, build_table):
    for library in LABELLED_METHODS[name].requirements:
        pytest.importorskip(library)
    [split] = LabelledSplitter(label_counts=(20,)).split_with_labels(build_table(200, 60), seed=0)
    assert LABELLED_METHODS[name].evaluate_labels(split, seed=0)["auroc"] > 0.9


@pytest.mark.parametrize("line", ["--labelled-anomalies 0", "--max-training-rows 100"])
def test_invalid_options_are_usage_errors(run_benchmark, line):
    result = run_benchmark(line)
    assert result.exit_code == 2
    assert "--labelled-anomalies" in result.stderr
