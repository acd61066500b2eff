"""A user's own data set files, through the command."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.adbench.options import parse_options
from benchmarks.data.loading import collect_datasets

ROWS, LABELS = np.arange(8.0).reshape(4, 2), np.array([0, 0, 0, 1])


def save_table(path, table):
    path.parent.mkdir(exist_ok=True)
    np.savez(path, X=table.rows.astype(np.float32), y=table.is_anomaly[:, None])


def test_command_runs_files_and_directories_beside_named_datasets(
    run_benchmark, build_table, tmp_path, monkeypatch, output_directory, mirror
):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["Own/Pumps.npz", "Own/wine.npz", "Own/.hidden.npz", "valves.npz"]):
        save_table(tmp_path / name, build_table(40, 5, seed=seed))
    datasets = f"Own,valves.npz,{tmp_path / 'Own/Pumps.npz'},Builtin-Wine"
    result = run_benchmark("--methods knn --seeds 1 --datasets", datasets)
    assert (result.exit_code, mirror.requests) == (0, [])
    names = list(pd.read_csv(output_directory / "results.csv")["dataset"])
    assert names == ["Pumps", "Own/wine.npz", "valves", "builtin-wine"]
    assert "held-out" not in result.stdout


def test_files_with_equal_names_stay_distinct(build_table, tmp_path):
    paths = [tmp_path / "a/data.npz", tmp_path / "b/data.npz"]
    for seed, path in enumerate(paths):
        save_table(path, build_table(40, 5, seed=seed))
    first, second = collect_datasets(paths, [], None)[0]
    assert [first.name, second.name] == list(map(str, paths))
    assert first.content_hash != second.content_hash


def test_suite_name_takes_precedence_over_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tuning").mkdir()
    suite, directory = parse_options(["--datasets", "tuning,./tuning"]).datasets
    assert (suite, directory.resolve()) == ("tuning", tmp_path / "tuning")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "not a complete .npz"),
        (b"a,b\n1,2\n", "not a complete .npz"),
        ({"data": ROWS, "y": LABELS}, "named X and y, got ['data', 'y']"),
        ({"X": ROWS.astype(object), "y": LABELS}, "allow_pickle"),
        ({"X": ROWS.astype(str), "y": LABELS}, "X must be numeric"),
        ({"X": ROWS[:3], "y": LABELS}, "got (3, 2) and (4,)"),
        ({"X": ROWS[:, 0], "y": LABELS}, "got (4,) and (4,)"),
        ({"X": ROWS, "y": LABELS.reshape(2, 2)}, "got (4, 2) and (2, 2)"),
        ({"X": np.where(ROWS == 5, np.nan, ROWS), "y": LABELS}, "X[2, 1] = nan"),
        ({"X": ROWS, "y": 1 - 2 * LABELS}, "got [-1, 1]"),
        ({"X": ROWS, "y": 0 * LABELS}, "got [0]"),
    ],
)
def test_invalid_file_is_usage_error_that_names_it(run_benchmark, tmp_path, content, message):
    path = tmp_path / "table.npz"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        np.savez(path, **content)
    result = run_benchmark("--datasets", path)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, message in line, str(path) in line) == (2, True, True)


def test_directory_without_npz_files_is_usage_error(run_benchmark, mirror):
    result = run_benchmark("--datasets", mirror.directory)
    assert (result.exit_code, "contains no .npz file" in result.stderr) == (2, True)
