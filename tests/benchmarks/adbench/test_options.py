import os
import subprocess
import sys

import pytest

from benchmarks.adbench.options import parse_options


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--seeds 0", "--seeds: must be at least 1"),
        ("--seeds many", "invalid int value"),
        ("--datasets thyriod", "did you mean thyroid"),
        ("--datasets wine,", "unknown data set ''"),
        ("--methods lunr", "did you mean lunar"),
        ("--methods zzz", "choose from agni"),
        ("--protocol best", "invalid choice"),
        ("--contamination 5", "below 1"),
        ("--protocol scan --contamination 0.1", "omit --contamination"),
        ("--max-rows 5", "at least 100"),
        ("--noise-columns nan", "at least 0"),
        ("--data-dir nowhere", "nowhere does not exist"),
        ("--mirror somewhere", "must be an http"),
        ("--process-id 0", "must be passed together"),
        ("--coordinator 127.0.0.1 --num-processes 2 --process-id 0", "HOST:PORT"),
        ("--num-processes 2", "must be passed together"),
    ],
)
def test_usage_error_prints_one_line(run_benchmark, line, message):
    result = run_benchmark(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr


def test_unwritable_output_directory_is_usage_error(run_benchmark, output_directory):
    output_directory.write_text("a file")
    result = run_benchmark("--datasets builtin")
    assert result.exit_code == 2
    assert "cannot write to" in result.stderr


@pytest.mark.parametrize(
    ("line", "protocol"),
    [
        ("", "random"),
        ("--datasets disent-suite", "disent"),
        ("--datasets disent-suite --protocol paper", "paper"),
    ],
)
def test_default_protocol_depends_on_suite(line, protocol):
    assert parse_options(line.split()).protocol == protocol


def test_data_dir_option_overrides_environment(monkeypatch, tmp_path, data_directory):
    monkeypatch.setenv("ADBENCH_DIR", f"{tmp_path}{os.pathsep}{data_directory}")
    assert parse_options([]).data_dir == [tmp_path, data_directory]
    assert parse_options(["--data-dir", str(data_directory)]).data_dir == [data_directory]


def test_help_imports_no_heavy_library(pytestconfig):
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks.adbench", "--help"]
    result = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--contamination" in result.stdout
    assert "argparse" in imported
    assert not imported & {"jax", "sklearn", "pandas", "scipy", "torch"}
