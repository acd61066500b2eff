import numpy as np
import pytest
import scipy.io

from benchmarks.common import UsageError
from benchmarks.data.loading import collect_datasets


def get_names(datasets):
    return [dataset.name for dataset in datasets]


def test_data_directory_disables_downloads(data_directory, mirror):
    datasets, missing = collect_datasets(None, [data_directory], mirror.url)
    assert get_names(datasets) == ["glass", "wbc", "wine"]
    assert len(missing) == 44
    assert mirror.requests == []


def test_file_with_different_hash_has_local_source(data_directory, capsys):
    (dataset,), _ = collect_datasets(["wine"], [data_directory], None)
    assert dataset.source == "local 45_wine.npz"
    assert "differs" in capsys.readouterr().err


def test_collect_searches_directories_and_subdirectories(data_directory, tmp_path):
    (tmp_path / "more/odds").mkdir(parents=True)
    scipy.io.savemat(tmp_path / "more/odds/wbc.mat", {"X": np.eye(2), "y": [[0.0], [1.0]]})
    (adbench, odds), _ = collect_datasets(
        ["wbc", "wbc-odds"], [data_directory, tmp_path / "more"], None
    )
    assert adbench.load_table().rows.shape == (90, 3)
    assert odds.load_table().is_anomaly.tolist() == [False, True]


def test_collect_deduplicates_datasets(data_directory):
    datasets, _ = collect_datasets(["glass", "tuning", "wine"], [data_directory], None)
    assert get_names(datasets) == ["glass", "wine"]


@pytest.mark.parametrize("requested", [["wine", "pima"], ["tuning", "pima"]])
def test_collect_raises_when_named_dataset_is_missing(data_directory, requested):
    with pytest.raises(UsageError, match=r"pima \(29_Pima.npz\) is missing.*--data-dir"):
        collect_datasets(requested, [data_directory], None)


def test_default_falls_back_to_builtin_datasets(capsys):
    datasets, missing = collect_datasets(None, [], None)
    assert get_names(datasets) == ["builtin-wine", "builtin-breast-cancer", "builtin-digits"]
    assert {dataset.source for dataset in datasets} == {"scikit-learn"}
    assert [dataset.load_table().is_anomaly.sum() for dataset in datasets] == [48, 212, 180]
    assert len(missing) == 47
    assert "ADBENCH_DIR" in capsys.readouterr().err


def test_requested_suite_has_no_builtin_fallback():
    with pytest.raises(UsageError, match="none of the data sets"):
        collect_datasets(["tuning"], [], None)
