import json
import os
import signal

import numpy as np
import pandas as pd
import pytest

from benchmarks.adbench.baselines import Baseline
from benchmarks.adbench.registry import METHODS
from benchmarks.data.loading import collect_datasets
from benchmarks.data.splits import Splitter
from benchmarks.harness import fingerprint, jobs
from benchmarks.harness.worker import WorkerProcess


@pytest.fixture
def run_in_process(run_benchmark, data_directory, monkeypatch):
    """Run the command on the synthetic tables, with the baselines in the test process."""
    monkeypatch.setattr(
        WorkerProcess, "call_function", lambda self, function, *arguments: function(*arguments)
    )
    return lambda line: run_benchmark(line, "--data-dir", data_directory)


def test_outputs_are_consistent_and_record_provenance(
    run_benchmark, data_directory, output_directory
):
    result = run_benchmark("--methods knn,iforest --seeds 2 --data-dir", data_directory)
    table = pd.read_csv(output_directory / "results.csv")
    details = json.loads((output_directory / "results.json").read_text())
    assert result.exit_code == 0
    assert list(table) == [
        "dataset",
        "method",
        "protocol",
        "seed",
        "auroc",
        "aupr",
        "f1",
        "fit_s",
        "score_s",
    ]
    assert len(table) == len(table.drop_duplicates(["dataset", "method", "seed"])) == 3 * 2 * 2
    assert [run["auroc"] for run in details["runs"]] == pytest.approx(list(table["auroc"]))
    first = details["runs"][0]
    assert (first["source"], first["shape"]) == ("local 14_glass.npz", [90, 3])
    assert first["setup"]["settings"]["n_neighbors"] == 5
    assert first["setup"]["versions"]["numpy"] == np.__version__
    assert len(details["missing"]) == 44

    means = result.stdout.partition("Mean over 3 sets\n")[2].splitlines()
    assert means[1].split()[:2] == ["knn", f"{table[table.method == 'knn'].auroc.mean():.3f}"]
    assert "Mean over 2 held-out sets" in result.stdout
    assert "aloi" in result.stdout.partition("Missing")[2]
    assert "left" in result.stderr


def test_additional_seeds_reuse_stored_runs(run_in_process, output_directory, read_records):
    run_in_process("--methods knn --seeds 3")
    before = read_records(output_directory)
    assert "9 of 15 runs" in run_in_process("--methods knn --seeds 5").stderr
    assert (
        before.items() < read_records(output_directory).items()
    )  # times included, so none ran again
    assert (
        len(pd.read_csv(output_directory / "results.csv"))
        == len(read_records(output_directory))
        == 15
    )
    run_in_process("--methods knn --seeds 2 --datasets wine")
    assert list(pd.read_csv(output_directory / "results.csv")["seed"]) == [0, 1]


@pytest.mark.parametrize(
    "option", ["--protocol paper", "--contamination 0.05", "--noise-columns 1"]
)
def test_split_options_invalidate_stored_runs(run_in_process, output_directory, option):
    run_in_process("--methods knn --seeds 1")
    default_results = pd.read_csv(output_directory / "results.csv")
    assert "0 of 3 runs" in run_in_process(f"--methods knn --seeds 1 {option}").stderr
    assert list(pd.read_csv(output_directory / "results.csv")["aupr"]) != list(
        default_results["aupr"]
    )
    run_in_process("--methods knn --seeds 1")
    assert pd.read_csv(output_directory / "results.csv").equals(default_results)


def test_key_depends_on_data_settings_and_versions(data_directory, monkeypatch):
    def get_key(knn=METHODS["knn"]):
        (job,) = jobs.plan_jobs(
            collect_datasets(["wine"], [data_directory], None)[0], {"knn": knn}, Splitter(), 1
        )
        return job.get_key(0)

    keys = [get_key(), get_key(Baseline(METHODS["knn"].detector, {"n_neighbors": 1}))]
    assert get_key() == keys[0]
    (data_directory / "14_glass.npz").replace(data_directory / "45_wine.npz")
    keys.append(get_key())
    monkeypatch.setattr(fingerprint, "version", lambda name: "0")
    assert len({*keys, get_key()}) == 4


def test_corrupt_record_is_recomputed(run_in_process, output_directory):
    run_in_process("--methods knn --seeds 1")
    next(output_directory.glob("runs/*.json")).write_text('{"key": ')
    assert "2 of 3 runs" in run_in_process("--methods knn --seeds 1").stderr
    assert len(pd.read_csv(output_directory / "results.csv")) == 3


def test_failed_dataset_is_reported_and_isolated(run_in_process, data_directory, output_directory):
    original_content = (data_directory / "45_wine.npz").read_bytes()
    (data_directory / "45_wine.npz").write_bytes(original_content[:100])
    result = run_in_process("--methods knn,knn-mean --seeds 1")
    assert result.exit_code == 1
    assert ["wine", "local", "failed", "failed"] in map(str.split, result.stdout.splitlines())
    assert "Mean over 2 sets" in result.stdout
    assert "knn on wine: ValueError: cannot use" in result.stdout
    assert set(pd.read_csv(output_directory / "results.csv")["dataset"]) == {"glass", "wbc"}
    (data_directory / "45_wine.npz").write_bytes(original_content)
    assert run_in_process("--methods knn,knn-mean --seeds 1").exit_code == 0


@pytest.mark.parametrize("methods", ["broken", "knn,broken"])
def test_report_omits_means_when_method_always_fails(run_in_process, monkeypatch, methods):
    invalid_arguments = {"n_neighbors": 1_000, "reduction": "mean"}
    monkeypatch.setitem(METHODS, "broken", Baseline(METHODS["knn"].detector, invalid_arguments))
    result = run_in_process(f"--methods {methods} --seeds 1")
    assert result.exit_code == 1
    assert "there are no means" in result.stdout


def test_sigint_exits_and_keeps_finished_runs(
    start_process, output_directory, read_records, wait_for_record
):
    process = start_process(
        "--datasets builtin-wine --methods iforest --seeds 5000 --out", output_directory
    )
    wait_for_record(process, output_directory)
    finished = read_records(output_directory)
    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate()  # returns once the baselines' process has exited too
    assert process.returncode == 130
    assert "Traceback" not in stderr
    assert finished.items() <= read_records(output_directory).items()
    assert len(finished) <= len(pd.read_csv(output_directory / "results.csv")) < 5000
