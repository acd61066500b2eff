"""Fixtures for the benchmarks. Downloads use a per-test loopback server and cache directory."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.adbench.__main__ import main
from benchmarks.data import catalog
from benchmarks.data.splits import LabeledTable
from oneclass_jax import runtime

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """An empty directory served over loopback, which replaces every default URL."""
    directory = tmp_path / "mirror"
    directory.mkdir()
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            requests.append(self.path)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for origin in catalog.BASE_URLS:
            monkeypatch.setitem(catalog.BASE_URLS, origin, url)
        monkeypatch.setenv("ADBENCH_MIRROR", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AGNI_NO_CACHE", "1")
        monkeypatch.delenv("ADBENCH_DIR", raising=False)
        monkeypatch.setattr(runtime, "get_cache_directory", lambda: tmp_path / "cache")
        yield SimpleNamespace(url=url, directory=directory, requests=requests)
        server.shutdown()


@pytest.fixture
def build_table():
    """Gaussian rows with shifted anomalies at random indices. Column 0 holds the row index."""

    def build(n_normal, n_anomalies, n_columns=3, seed=0):
        rng = np.random.default_rng(seed)
        is_anomaly = rng.permutation(np.arange(n_normal + n_anomalies) < n_anomalies)
        rows = rng.normal(size=(len(is_anomaly), n_columns)) + 3 * is_anomaly[:, None]
        rows[:, 0] = np.arange(len(rows))
        return LabeledTable(rows, is_anomaly)

    return build


@pytest.fixture
def data_directory(tmp_path, build_table):
    """Synthetic tables under the file names of glass, wine and wbc."""
    directory = tmp_path / "data"
    directory.mkdir()
    for seed, name in enumerate(["glass", "wine", "wbc"]):
        table = build_table(80, 10, seed=seed)
        np.savez(
            directory / catalog.CATALOG[name].file_name,
            X=table.rows,
            y=table.is_anomaly.astype(int),
        )
    return directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def run_benchmark(output_directory, monkeypatch, capsys):
    """Run the command in this process, whose JAX is configured already."""
    monkeypatch.setattr(runtime, "configure", lambda: None)

    def run(command_line, *arguments):
        exit_code = main(
            ["--out", str(output_directory), *command_line.split(), *map(str, arguments)]
        )
        captured = capsys.readouterr()
        return SimpleNamespace(exit_code=exit_code, stdout=captured.out, stderr=captured.err)

    return run


@pytest.fixture
def start_process():
    """Start the command in a process group of its own, as a terminal would."""
    processes = []

    def start(command_line, *arguments):
        process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "benchmarks.adbench",
                *command_line.split(),
                *map(str, arguments),
            ],
            cwd=REPOSITORY,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        processes.append(process)
        return process

    # A runner in the background ignores Ctrl-C, and its children would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, previous_handler)
    for process in processes:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def read_records():
    """The bytes of each finished run under an output directory, by file name."""
    return lambda directory: {
        path.name: path.read_bytes() for path in directory.glob("runs/*.json")
    }


@pytest.fixture
def wait_for_record(read_records):
    def wait(process, directory):
        while not read_records(directory):
            assert process.poll() is None, process.communicate()[1]
            time.sleep(0.01)

    return wait
