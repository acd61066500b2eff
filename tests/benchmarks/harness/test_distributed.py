"""Two real processes on loopback, each with an output directory of its own."""

import json
import socket
from types import SimpleNamespace

import jax
import pandas as pd
import pytest

from benchmarks.adbench.registry import METHODS
from benchmarks.data.loading import collect_datasets
from benchmarks.data.splits import Splitter
from benchmarks.harness import distributed


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start_process_pair(start_process, tmp_path):
    def start(line):
        cluster = f"--coordinator 127.0.0.1:{find_free_port()} --num-processes 2"
        return [
            start_process(
                f"{line} {cluster} --process-id {rank} --out", tmp_path / f"machine{rank}"
            )
            for rank in range(2)
        ]

    return start


def test_distributed_run_resumes_after_process_is_killed(
    start_process_pair, tmp_path, read_records, wait_for_record
):
    line = "--datasets builtin-wine,builtin-breast-cancer --methods iforest --seeds"
    first, second = start_process_pair(f"{line} 2000")
    wait_for_record(second, tmp_path / "machine1")
    second.kill()
    first.terminate()  # as a cluster's scheduler would, or JAX after its heartbeat timeout
    for process in (first, second):
        process.communicate()
    saved_records = read_records(tmp_path / "machine0") | read_records(tmp_path / "machine1")

    n_seeds = max(json.loads(record)["seed"] for record in saved_records.values()) + 2
    processes = start_process_pair(f"{line} {n_seeds}")
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert ["Mean over 2 sets" in stdout for stdout, _ in outputs] == [True, False]
    assert all("1/1 jobs" in stderr for _, stderr in outputs), "each machine ran one set"
    assert saved_records.items() < read_records(tmp_path / "machine0").items()  # times included

    merged = pd.read_csv(tmp_path / "machine0/results.csv", index_col=["dataset", "seed"])
    assert len(merged) == 2 * n_seeds
    for dataset in collect_datasets(["builtin-wine", "builtin-breast-cancer"], [], None)[0]:
        expected = METHODS["iforest"].evaluate_split(
            Splitter().split_table(dataset.load_table(), 1), 1
        )
        assert merged.loc[(dataset.name, 1), "aupr"] == pytest.approx(expected["aupr"])


def test_slurm_processes_connect_and_reject_different_options(
    start_process, monkeypatch, output_directory
):
    port = find_free_port()
    monkeypatch.setenv("JAX_COORDINATOR_PORT", str(port))
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", f"127.0.0.1:{port}")
    processes = []
    for rank, protocol in enumerate(["random", "paper"]):
        step = {
            "JOB_ID": 1,
            "STEP_NODELIST": "127.0.0.1",
            "NTASKS": 2,
            "PROCID": rank,
            "LOCALID": 0,
        }
        for name, value in step.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        line = f"--distributed --datasets builtin-wine --methods knn --protocol {protocol} --out"
        processes.append(start_process(line, output_directory))
    for process in processes:
        assert "the machines differ" in process.communicate()[1]
        assert process.returncode == 2


def test_distributed_reports_failed_cluster_detection(run_benchmark, monkeypatch):
    calls = []

    def initialize(*arguments, **keywords):
        calls.append([*arguments, *keywords.values()])
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    result = run_benchmark("--datasets builtin --distributed")
    assert [set(call) for call in calls] == [{None}]
    assert (result.exit_code, "pass --coordinator" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("is_machine_shared", "local_device_ids", "expected"),
    [(False, "", "all"), (True, "", "0"), (False, "0", "0")],
)
def test_sole_process_on_machine_keeps_all_gpus(
    monkeypatch, is_machine_shared, local_device_ids, expected
):
    settings = {"jax_cuda_visible_devices": "all"}
    config = SimpleNamespace(values=settings, update=settings.__setitem__)
    # As JAX does for SLURM_LOCALID=0.
    cluster = SimpleNamespace(
        initialize=lambda *_, **__: settings.update(jax_cuda_visible_devices="0")
    )
    monkeypatch.setattr(distributed, "jax", SimpleNamespace(config=config, distributed=cluster))
    monkeypatch.setattr(
        distributed, "gather_messages", lambda host: [host, host if is_machine_shared else "other"]
    )
    monkeypatch.setenv("JAX_LOCAL_DEVICE_IDS", local_device_ids)
    distributed.join_cluster(None, None, None)
    assert settings["jax_cuda_visible_devices"] == expected
